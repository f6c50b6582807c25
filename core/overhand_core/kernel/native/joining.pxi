# Giving an item its matches in a join. The table's items, its *entries*, are held encoded, so each
# pair gets objects of its own, and a function that changes one spoils no other.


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
        entry = decoded(span_of(entries[0])) if entries else None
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


@cython.final
cdef class Probing(ItemSink):
    cdef Joiner joiner
    cdef Field key_field
    cdef dict table
    cdef bint is_bound

    def __init__(self, Sink out not None, explain, key, rules, dict table not None):
        super().__init__(out, explain)
        self.joiner, self.key_field, self.table = Joiner(rules), Field(key), table

    cdef int take(self, object key, object item) except -1:
        self.scratch.size = 0
        put_key(&self.scratch, self.key_field.of(item), False, 0)
        entries = self.table.get(take_bytes(&self.scratch), ())
        return 0 if self.joiner.drops(entries) else self.joiner.give(self.out, item, entries)

    cdef int prepare(self, Columns columns) except -1:
        self.is_bound = bind_all(columns, (self.key_field,))
        if self.joiner.only_filters:
            return self.out.prepare(columns)
        return ItemSink.prepare(self, columns)

    cdef int take_row(self, Columns columns, size_t row) except -1:
        if not self.is_bound:
            return self.take(None, columns.item(row))
        self.scratch.size = 0
        self.key_field.put_key_at(&self.scratch, row)
        entries = self.table.get(take_bytes(&self.scratch), ())
        if self.joiner.drops(entries):
            return 0
        if self.joiner.only_filters:
            self.out.records += 1
            return self.out.put_row(columns, row)
        if self.out.takes_encoded and columns.put_item(&self.scratch, row, 1):
            return self.joiner.give_encoded(self.out, span_in(&self.scratch), entries)
        return self.joiner.give(self.out, columns.item(row), entries)
