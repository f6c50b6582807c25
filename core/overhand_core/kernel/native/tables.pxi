# The small side of a join, which each task holds whole: its entries just as they were shuffled,
# end to end, and an open-addressed index of them.
cdef enum:
    HAS_LATER = 1  # a bit of a slot's hash


@cython.final
cdef class JoinTable:
    cdef Bytes entries, index
    cdef Slot* slots  # in `index`. Each has 1 + the offset of its key's first entry, as its `end`.
    cdef size_t mask
    cdef dict later  # by that number, the values of any other entries of the key

    def __cinit__(self, blocks):
        cdef Reader reader
        cdef Entry entry
        cdef size_t count = 0
        for block in blocks:
            reader = reader_of(span_of(block))
            while reader.at < reader.end:
                read_entry(&reader, &entry)
                count += 1
            put_span(&self.entries, span_of(block))
        if self.entries.size >= MAX_LIMIT_BYTES:
            raise ValueError("the table is too large")
        self.mask, self.later = 1, {}
        while self.mask < count + count // 2:
            self.mask = 2 * self.mask + 1
        reserve(&self.index, (self.mask + 1) * sizeof(Slot))
        self.slots = <Slot*>memset(self.index.data, 0, (self.mask + 1) * sizeof(Slot))
        reader = reader_of(span_in(&self.entries))
        while reader.at < reader.end:
            self.index_some(&reader)

    def __dealloc__(self):
        release(&self.entries)
        release(&self.index)

    cdef int index_some(self, Reader* reader) except -1:
        """Several entries at once, so that the index's cache misses overlap."""
        cdef Slot[QUEUE_LENGTH] queue
        cdef Entry[QUEUE_LENGTH] entries
        cdef Entry first
        cdef Slot* slot
        cdef Span values
        cdef int number, count = 0
        while reader.at < reader.end and count < QUEUE_LENGTH:
            queue[count].end = reader.at - self.entries.data + 1
            read_entry(reader, &entries[count])
            queue[count].hash = self.expect(entries[count].key)
            count += 1
        for number in range(count):
            slot = self.slot_of(entries[number].key, queue[number].hash, &first)
            if not slot.end:
                slot[0] = queue[number]
                continue
            slot.hash |= HAS_LATER
            values = entries[number].values
            self.later.setdefault(slot.end, bytearray()).extend(values.data[: values.size])
        return 0

    cdef inline uint32_t expect(self, Span key) noexcept:
        """The hash of a key that lies in a Bytes. Its slot is prefetched."""
        cdef uint32_t hashed = hash_padded(key.data, key.size) >> 33 << 1
        prefetch(&self.slots[hashed >> 1 & self.mask])
        return hashed

    cdef inline void expect_entry(self, uint32_t hashed) noexcept:
        """Some time after `expect`, prefetch what is likely to be that key's entry."""
        cdef size_t at = hashed >> 1 & self.mask
        at = (at + (self.slots[at].hash != hashed)) & self.mask
        prefetch(self.entries.data + self.slots[at].end)
        prefetch(self.entries.data + self.slots[at].end + 64)

    cdef inline Slot* slot_of(self, Span key, uint32_t hashed, Entry* first) except NULL:
        """The key's slot, with its `first` entry; or else the empty slot where it would go."""
        cdef size_t at = hashed >> 1 & self.mask
        cdef Reader reader = reader_of(span_in(&self.entries))
        while self.slots[at].end:
            if self.slots[at].hash | HAS_LATER == hashed | HAS_LATER:
                reader.at = self.entries.data + self.slots[at].end - 1
                prefetch(reader.at + 64)
                read_entry(&reader, first)
                if same(first.key, key):
                    break
            at = (at + 1) & self.mask
        return &self.slots[at]

    cdef list values_of(self, const Slot* slot, const Entry* first):
        cdef list values = []
        append_values(values, first.values)
        if slot.hash & HAS_LATER:
            later = self.later[slot.end]
            append_values(values, Span(<uint8_t*><char*>later, len(later)))
        for value in values:
            if type(value) is not bytes:
                raise DamagedData("an entry of a table is no encoded item")
        return values
