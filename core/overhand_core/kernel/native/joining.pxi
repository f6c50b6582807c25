# Giving an item its matches in a join. The table's items, its *entries*, are held encoded, so each
# pair gets objects of its own, and a function that changes one spoils no other.

cdef enum:
    KEY_NOT_A_TIME = 0x49  # These two are as in rare_keys.py.
    KEY_NOT_AVAILABLE = 0x4A
    NUMERAL = 0x2E  # Only a kind has these two, in place of KEY_STR.
    EMPTY_TEXT = 0x2F
    LONGEST_KIND = 16  # so that long keys cannot have as many kinds as there are keys


cdef inline uint8_t tag_of_text(Span text) noexcept:
    """A date counts as a numeral too."""
    for byte in text.data[: text.size]:
        if byte not in b"0123456789.-":
            return KEY_STR
    return NUMERAL if text.size else EMPTY_TEXT


@cython.final
cdef class JoinKey:
    cdef readonly dict kinds
    cdef Field field
    cdef bint is_bound
    # Of the key in hand:
    cdef Bytes encoded, kind
    cdef bint is_missing, has_empty_text
    cdef bytes last_kind

    def __init__(self, field):
        self.field, self.kinds, self.last_kind = Field(field), {}, b""

    def __dealloc__(self):
        release(&self.encoded)
        release(&self.kind)

    cdef inline int read(self, object key) except -1:
        self.encoded.size = self.kind.size = self.is_missing = self.has_empty_text = 0
        self.put(key, 0)
        return self.note_kind()

    cdef inline int read_at(self, size_t row) except -1:
        self.encoded.size = self.kind.size = self.is_missing = self.has_empty_text = 0
        self.put_at(self.field, row)
        return self.note_kind()

    cdef int put(self, object key, int depth) except -1:
        """To the same bytes as `put_key`, but a part at a time, so that each one's tag is seen."""
        cdef size_t start = self.encoded.size
        if type(key) is str or not isinstance(key, (tuple, list)):
            put_key(&self.encoded, key, False, depth)
            return self.note_part(start)
        check_depth(depth)
        self.put_tag(KEY_TUPLE if isinstance(key, tuple) else KEY_LIST)
        for part in key:
            self.put(part, depth + 1)
        return self.put_tag(KEY_END)

    cdef int put_at(self, Field field, size_t row) except -1:
        cdef size_t start = self.encoded.size
        if field.kind == SEVERAL:
            self.put_tag(KEY_TUPLE)
            for part in field.parts:
                self.put_at(<Field>part, row)
            return self.put_tag(KEY_END)
        if field.column is None or field.column.kind == OBJECTS:
            return self.put(field.at(row), 0)
        field.put_key_at(&self.encoded, row)
        return self.note_part(start)

    cdef inline int put_tag(self, uint8_t tag) except -1:
        put_byte(&self.encoded, tag)
        return put_byte(&self.kind, tag)

    cdef inline int note_part(self, size_t start) except -1:
        cdef uint8_t tag = self.encoded.data[start]
        if KEY_VERY_NEGATIVE <= tag <= KEY_VERY_POSITIVE:
            tag = KEY_ZERO
        elif tag == KEY_STR and self.kind.size < LONGEST_KIND:
            tag = tag_of_text(Span(self.encoded.data + start + 1, self.encoded.size - start - 2))
            self.has_empty_text |= tag == EMPTY_TEXT
        elif tag in (KEY_NONE, KEY_NAN, KEY_NOT_A_TIME, KEY_NOT_AVAILABLE):
            self.is_missing = True
        return put_byte(&self.kind, tag)

    cdef inline int note_kind(self) except -1:
        self.kind.size = min(self.kind.size, <size_t>LONGEST_KIND)
        if not self.is_missing and not same(span_in(&self.kind), span_of(self.last_kind)):
            self.last_kind = take_bytes(&self.kind)
            self.kinds[self.last_kind] = None
        return 0


@cython.final
cdef class JoinKeying(ItemSink):
    cdef JoinKey key
    cdef Field value
    cdef object no_key
    cdef Buffer buffer  # `out`, if it can take a pair straight from columns

    def __init__(self, Sink out not None, explain, JoinKey key not None, value, no_key):
        super().__init__(out, explain)
        self.key, self.value, self.no_key = key, Field(value), no_key
        if type(out) is Buffer and (<Buffer>out).can_take_fields(key.field):
            self.buffer = out

    cdef int take(self, object key, object item) except -1:
        key = self.key.field.of(item)
        self.key.read(key)
        if self.key.is_missing:
            if self.no_key is None:
                return 0
            key = self.no_key
        return self.out.give(key, self.value.of(item))

    cdef int prepare(self, Columns columns) except -1:
        self.key.is_bound = bind_all(columns, (self.key.field, self.value))
        return 0

    cdef int take_row(self, Columns columns, size_t row) except -1:
        if not self.key.is_bound:
            return self.take(None, columns.item(row))
        self.key.read_at(row)
        if self.key.is_missing:
            return 0 if self.no_key is None else self.out.give(self.no_key, self.value.at(row))
        if self.buffer is None:
            return self.out.give(self.key.field.at(row), self.value.at(row))
        self.buffer.records += 1
        return self.buffer.put_fields(self.key.field, self.value, row)


@cython.final
cdef class Joiner:
    cdef bint keeps_lone_probes, keeps_lone_entries, is_swapped, only_filters, wants_match
    cdef Bytes pair

    def __init__(self, rules):
        self.keeps_lone_probes, self.is_swapped = rules.keeps_lone_probes, rules.is_swapped
        self.keeps_lone_entries = rules.keeps_lone_entries
        self.only_filters, self.wants_match = rules.wants_match is not None, bool(rules.wants_match)

    def __dealloc__(self):
        release(&self.pair)

    cdef inline bint drops(self, object entries) except -1:
        if self.only_filters:
            return bool(entries) != self.wants_match
        return not (entries or self.keeps_lone_probes)

    cdef int give(self, Sink out, object item, object entries) except -1:
        """Pass on the pairs of an item that the join does not drop."""
        if self.only_filters:
            return out.give(None, item)
        if len(entries) > 1:
            encoded = encode_values((item,))
            return self.give_encoded(out, span_of(encoded), entries)
        return self.give_one(out, item, decoded(span_of(entries[0])) if entries else None)

    cdef inline int give_one(self, Sink out, object item, object entry) except -1:
        return out.give(None, (entry, item) if self.is_swapped else (item, entry))

    cdef int give_encoded(self, Sink out, Span item, object entries) except -1:
        if self.only_filters:
            return out.give_encoded(NONE, item)
        if not entries:
            return self.give_pair(out, item, NONE)
        for entry in entries:
            self.give_pair(out, item, span_of(entry))
        return 0

    cdef int give_pair(self, Sink out, Span item, Span entry) except -1:
        if self.is_swapped:
            item, entry = entry, item
        if not out.takes_encoded or is_pickled(item) or is_pickled(entry):
            return out.give(None, (decoded(item), decoded(entry)))
        self.pair.size = 0
        put_tagged(&self.pair, VALUE_TUPLE, 2)
        put_span(&self.pair, item)
        put_span(&self.pair, entry)
        return out.give_encoded(NONE, span_in(&self.pair))


cdef enum:
    ROWS_AHEAD = 8  # how long before its turn a row's entry is prefetched, and its slot before that


@cython.final
cdef class Probing(ItemSink):
    cdef Joiner joiner
    cdef JoinKey key
    cdef JoinTable table
    cdef Merging merging  # `out`, if it can take a match straight from columns
    cdef uint32_t[ROWS_AHEAD] hashes_ahead
    # The matches of the key in hand: nearly always just one, which needs no list and no copy.
    cdef Span only_match
    cdef object entries

    def __init__(
        self, Sink out not None, explain, JoinKey key not None, rules, JoinTable table not None
    ):
        super().__init__(out, explain)
        self.joiner, self.key, self.table = Joiner(rules), key, table
        if type(out) is Merging and out.takes_encoded:
            self.merging = out

    cdef inline bint finds_matches(self) except -1:
        """Look the key in hand up. Return False if the join drops its item."""
        cdef Entry entry
        cdef Reader reader
        cdef Span key = span_in(&self.key.encoded)
        cdef Slot* slot = self.table.slot_of(key, self.table.expect(key), &entry)
        self.only_match = NO_BYTES
        if self.key.is_missing or not slot.end:
            self.entries = ()
            return not self.joiner.drops(())
        if self.key.has_empty_text:  # The job will be refused, so spare it the pairs.
            return False
        if self.joiner.only_filters:
            return self.joiner.wants_match
        if entry.records == 1 and not slot.hash & HAS_LATER and self.merging is None:
            reader = reader_of(entry.values)
            self.only_match = read_sized(&reader)
        else:
            self.entries = self.table.values_of(slot, &entry)
        return True

    cdef inline int give_matches(self, object item) except -1:
        if self.only_match.data == NULL:
            return self.joiner.give(self.out, item, self.entries)
        return self.joiner.give_one(self.out, item, decoded(self.only_match))

    cdef int take(self, object key, object item) except -1:
        self.key.read(self.key.field.of(item))
        return self.give_matches(item) if self.finds_matches() else 0

    cdef int prepare(self, Columns columns) except -1:
        self.key.is_bound = bind_all(columns, (self.key.field,))
        if self.joiner.only_filters:
            return self.out.prepare(columns)
        if self.merging is not None:
            return self.merging.expect(columns)
        return ItemSink.prepare(self, columns)

    cdef inline int look_ahead(self, Columns columns, size_t row) except -1:
        cdef size_t ahead = row + 2 * ROWS_AHEAD
        cdef Field field = self.key.field
        if field.column is None or field.column.kind == OBJECTS or ahead >= <size_t>columns.length:
            return 0
        self.scratch.size = 0
        field.put_key_at(&self.scratch, ahead)
        self.table.expect_entry(self.hashes_ahead[row % ROWS_AHEAD])
        self.hashes_ahead[row % ROWS_AHEAD] = self.table.expect(span_in(&self.scratch))
        return 0

    cdef int take_row(self, Columns columns, size_t row) except -1:
        if not self.key.is_bound:
            return self.take(None, columns.item(row))
        self.look_ahead(columns, row)
        self.key.read_at(row)
        if not self.finds_matches():
            return 0
        if self.joiner.only_filters:
            self.out.records += 1
            return self.out.put_row(columns, row)
        if self.merging is not None:
            return self.merging.take_matches(row, self.entries, self.joiner.is_swapped)
        self.scratch.size = 0
        if not (self.out.takes_encoded and columns.put_item(&self.scratch, row, 1)):
            return self.give_matches(columns.item(row))
        if self.only_match.data == NULL:
            return self.joiner.give_encoded(self.out, span_in(&self.scratch), self.entries)
        return self.joiner.give_pair(self.out, span_in(&self.scratch), self.only_match)
