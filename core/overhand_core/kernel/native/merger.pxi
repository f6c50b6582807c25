# Handing each key's values, from all the runs, to a hook or to what stands in for one.

cdef object NO_VALUES = ValuesType()  # Not None, so that an error names the key.


@cython.final
cdef class Merger(Tournament):
    cdef readonly int64_t lone_spared, lone_kept, lone_changed
    cdef readonly list largest, emptied
    cdef readonly object values
    cdef public bint spares_lone_values, is_pausing
    cdef Tripwire tripwire
    cdef int64_t least_large
    cdef object spool_folder
    cdef Bytes chunk, lone_value, key_as_value
    cdef State[MOST_FOLDS] states

    def __cinit__(self, runs, spool_folder, Tripwire tripwire=None):
        self.tripwire, self.largest, self.emptied = tripwire, [], []
        self.spool_folder = spool_folder

    def __dealloc__(self):
        release(&self.chunk)
        release(&self.lone_value)
        release(&self.key_as_value)

    cdef int fold(self, Folding folding) except -1:
        """Return 1 if all the key's values went into `states`, or else leave the rest unread.

        Those that did are then in `chunk`, as one. An entry is folded whole or not at all.
        """
        cdef State[MOST_FOLDS] before
        cdef Reader reader
        cdef bint has_any = False
        memset(self.states, 0, folding.state_bytes())
        while True:
            reader = reader_of(self.top().values)
            if self.top().records > 1:
                memcpy(before, self.states, folding.state_bytes())
            while reader.at < reader.end:
                if not folding.fold(self.states, &reader):
                    if self.top().records > 1:
                        memcpy(self.states, before, folding.state_bytes())
                    if has_any:
                        folding.put_states(&self.chunk, self.states)
                    return 0
            if not self.advance_within_key():
                return 1
            has_any = True

    cdef int spare_lone_value(self) except -1:
        """Return 1 if the key has one value. The values read so far are in `chunk`."""
        if self.chunk.size or self.first.records != 1:
            return 0
        put_span(&self.chunk, self.top().values)
        if self.advance_within_key():
            return 0
        self.lone_spared += 1
        return 1

    cdef int gather(self) except -1:
        """Set `values`, from any in `chunk` and the rest of the key's."""
        cdef size_t length = self.key_length, size
        cdef Py_ssize_t of_first_key
        cdef bint is_first_key = True
        self.key_in_hand()
        head = PyType_GenericAlloc(<PyTypeObject*>ValuesType, 0)
        size, self.chunk.size = self.chunk.size, 0
        append_values(head, Span(self.chunk.data, size))
        of_first_key = PyList_GET_SIZE(head)
        while size < VALUES_IN_MEMORY_BYTES:
            append_values(head, self.top().values)
            if is_first_key:
                of_first_key = PyList_GET_SIZE(head)
            size += self.top().values.size
            if not self.advance_within_key():
                self.values = head
                break
            if is_first_key and length < self.first.key.size:
                is_first_key = self.top_shares(self.first.key.size)
        else:
            self.values = self.spool(head)
        return self.show_tripwire(head, of_first_key)

    cdef inline int show_tripwire(self, object head, Py_ssize_t of_first_key) except -1:
        if self.tripwire is not None and self.tripwire.trips(head, of_first_key):
            # A group's later values may belong to other keys.
            shown = self.values if self.key_length == self.first.key.size else head[:of_first_key]
            self.tripwire.call(decode_key(&self.first, False), shown)
        return 0

    cdef inline int note_size(self, int64_t records) except -1:
        if records > self.least_large:
            self.least_large = rules.note_large(self.largest, records, self.key_in_hand())
        return 0

    cdef object spooled(self, object head):
        folder = self.spool_folder
        return SpooledValues(head, folder, decode_values, encode_values, sharing_of)

    cdef object spool(self, object head):
        cdef uint64_t records = 0
        cdef bint more = True
        spooled = self.spooled(head)
        while more:
            put_span(&self.chunk, self.top().values)
            records += self.top().records
            more = self.advance_within_key()
            if self.chunk.size >= BLOCK_BYTES or not more:
                spooled.add_chunk(take_bytes(&self.chunk), records)
                records = 0
        return spooled

    def blocks(self):
        cdef BlockWriter writer = BlockWriter()
        self.start()
        while self.top() != NULL:
            writer.add(self.top(), NO_BYTES)
            self.advance()
            if writer.finished:
                yield from writer.take_finished()
        writer.finish()
        yield from writer.finished

    def combine(self, combine):
        cdef BlockWriter writer = BlockWriter()
        cdef Folding folding = combine if type(combine) is Folding else None
        self.start()
        while self.top() != NULL:
            if type(combine) is ForManyValues and self.top().values.size < BLOCK_BYTES // 4:
                self.lone_spared += self.top().records
                writer.add(self.top(), NO_BYTES)
                self.advance()
                if writer.finished:
                    yield from writer.take_finished()
                continue
            self.take_key(False)
            self.groups += 1
            self.lone_value.size = 0
            if not self.spares_lone_values and self.first.records == 1:
                put_span(&self.lone_value, self.first.values)
            self.first.values = NO_BYTES
            if folding is not None and self.fold(folding):
                folding.put_states(&self.chunk, self.states)
                self.first.records = 1
                self.write_chunk(writer)
            elif self.spares_lone_values and self.spare_lone_value():
                self.write_chunk(writer)
            else:
                self.gather()
                self.write_combined(writer, combine(self.decoded_key, self.values))
                self.values = None
            if writer.finished:
                yield from writer.take_finished()
        writer.finish()
        yield from writer.finished

    cdef int write_combined(self, BlockWriter writer, object result) except -1:
        cdef size_t start
        cdef int64_t given = 0
        cdef bint is_same = False
        self.first.records = 0
        for pair in pairs_of("combine", result):
            check_pair("combine", pair)
            if PyTuple_GET_ITEM(pair, 0) != <PyObject*>self.decoded_key:
                if encode_key(plain(pair[0])) != encode_key(plain(self.key)):
                    raise rules.changed_key(self.key, pair[0])
            start = self.chunk.size
            put_value(&self.chunk, <object>PyTuple_GET_ITEM(pair, 1), dump)
            if self.chunk.size - start > RECORD_BYTES:
                raise rules.too_large(0, self.chunk.size - start)
            self.first.records += 1
            given += 1
            is_same = same(span_in(&self.chunk), span_in(&self.lone_value))
            if self.chunk.size >= BLOCK_BYTES:
                self.write_chunk(writer)
        if not given and not self.emptied:
            self.emptied.append(self.key)
        if self.lone_value.size and len(self.values) == 1:
            if given == 1 and is_same:
                self.lone_kept += 1
            else:
                self.lone_changed += 1
        return self.write_chunk(writer) if self.first.records else 0

    cdef inline int write_chunk(self, BlockWriter writer) except -1:
        writer.add(&self.first, span_in(&self.chunk))
        self.first.records = self.chunk.size = 0
        return 0

    def pass_over(self, int64_t until):
        self.start()
        while self.top() != NULL and self.groups < until:
            self.take_key(True)
            self.groups += 1
            while self.advance_within_key():
                pass

    def reduce(self, reduce, Sink sink not None, int64_t until=-1):
        cdef int64_t before
        cdef bint is_same_group
        self.start()
        while self.top() != NULL:
            before = self.records
            is_same_group = self.first.group_length and self.top_shares(self.first.group_length)
            if not is_same_group:
                if self.is_pausing or self.groups == until:
                    break
                self.groups += 1
            self.take_key(reduce is not None)
            if reduce is None:
                self.pass_on(sink)
            elif type(reduce) is Joiner:
                self.join(reduce, sink)
            elif type(reduce) is Folding and self.fold(reduce):
                self.give_folded(reduce, sink)
            else:
                self.gather()
                self.give_reduced(reduce, sink)
            self.note_size(self.records - before)
            self.values = None
        sink.settle()

    cdef inline int give_reduced(self, object reduce, Sink sink) except -1:
        if type(reduce) is not ItemsOf:
            return sink.take_pairs("reduce", reduce(self.decoded_key, self.values))
        items = (<ItemsOf>reduce).hook(self.decoded_key, self.values)
        if type(items) is not list and not PyGen_CheckExact(items):
            items = rules.items_of_a_group(items)
        for item in items:
            sink.give(None, item)
        return 0

    cdef int give_folded(self, Folding folding, Sink sink) except -1:
        cdef Bytes* key = &self.key_as_value
        cdef Bytes* outcome = &self.lone_value
        self.values = NO_VALUES
        key.size = outcome.size = 0
        if put_key_as_value(key, &self.first, True):
            if folding.put_outcome(outcome, span_in(key), self.states):
                return sink.give_encoded(
                    NONE if folding.gives_items else span_in(key), span_in(outcome)
                )
        folding.put_states(&self.chunk, self.states)
        self.values = ValuesType(decode_values(take_bytes(&self.chunk)))
        return sink.take_pairs("reduce", folding(self.key_in_hand(), self.values))

    cdef int pass_on(self, Sink sink) except -1:
        cdef Bytes* key = &self.key_as_value
        cdef Reader reader
        self.values = NO_VALUES
        key.size = 0
        cdef bint is_encoded = sink.takes_encoded and (
            sink.ignores_keys or put_key_as_value(key, &self.first, False)
        )
        while True:
            reader = reader_of(self.top().values)
            while reader.at < reader.end:
                if is_encoded:
                    sink.give_encoded(span_in(key) if key.size else NONE, next_value(&reader))
                else:
                    value = read_value(&reader, 0)
                    sink.give(None if sink.ignores_keys else self.key_in_hand(), value)
            if not self.advance_within_key():
                return 0

    cdef int join(self, Joiner joiner, Sink sink) except -1:
        """A key's entries come first, as bytes. Its probing items follow, each in a tuple."""
        cdef Reader reader = reader_of(self.top().values)
        cdef Span value
        cdef size_t size = 0, held = 0
        cdef bint is_entry, is_probed = False
        self.values, entries = NO_VALUES, []
        while reader.at < reader.end or self.read_on(&reader):
            value = next_value(&reader)
            is_entry = value.data[0] == VALUE_BYTES
            if is_entry and size < VALUES_IN_MEMORY_BYTES:
                entries.append(decoded(value))
                size += value.size
            elif is_entry:
                if type(entries) is list:
                    entries = self.spooled(entries)
                put_span(&self.chunk, value)
                held += 1
            if held and (self.chunk.size >= BLOCK_BYTES or not is_entry):
                entries.add_chunk(take_bytes(&self.chunk), held)
                held = 0
            if is_entry:
                continue
            is_probed = True
            if joiner.drops(entries):
                continue
            if is_pickled(value) or value.size < 3:
                (item,) = decoded(value)
                joiner.give(sink, item, entries)
            else:
                joiner.give_encoded(sink, Span(value.data + 2, value.size - 2), entries)
        if held:
            entries.add_chunk(take_bytes(&self.chunk), held)
        if joiner.keeps_lone_entries and not is_probed:
            for entry in entries:
                joiner.give_pair(sink, NONE, span_of(entry))
        return 0

    cdef inline int read_on(self, Reader* reader) except -1:
        """Move to the values of the key's next entry, or return 0."""
        if not self.advance_within_key():
            return 0
        reader[0] = reader_of(self.top().values)
        return 1
