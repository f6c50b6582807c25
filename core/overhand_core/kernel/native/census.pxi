# Measuring a run's groups, and taking some of them out, without decoding anything.

cdef uint64_t RECORD_LOAD = rules.RECORD_LOAD


cdef uint64_t hash_of(Span span) except? 0:
    cdef Bytes padded = UNALLOCATED
    put_span(&padded, span)
    cdef uint64_t hashed = hash_padded(padded.data, padded.size)
    release(&padded)
    return hashed


@cython.final
cdef class Census:
    cdef uint64_t load, group_load, least_heavy
    cdef list heaviest
    cdef Span key, group
    cdef bytes block  # which `key` and `group` point into

    def __cinit__(self):
        self.heaviest = []

    def add(self, bytes block not None):
        cdef Reader reader = reader_of(span_of(block))
        cdef Entry entry
        while reader.at < reader.end:
            read_entry(&reader, &entry)
            if not same(group_of(&entry), self.group):
                self.end_group()
                self.group_load = entry.key.size
            elif not same(entry.key, self.key):
                self.group_load += entry.key.size
            self.key, self.group, self.block = entry.key, group_of(&entry), block
            self.group_load += RECORD_LOAD * entry.records + entry.values.size

    def finish(self):
        self.end_group()
        return self.load, self.heaviest

    cdef inline int end_group(self) except -1:
        if self.group_load > self.least_heavy:
            self.least_heavy = rules.note_large(self.heaviest, self.group_load, hash_of(self.group))
        self.load += self.group_load
        self.group_load = 0
        return 0


def sift(bytes block not None, hashes, bint keep):
    cdef Reader reader = reader_of(span_of(block))
    cdef BlockWriter writer = BlockWriter()
    cdef Entry entry
    while reader.at < reader.end:
        read_entry(&reader, &entry)
        if (hash_of(group_of(&entry)) in hashes) == keep:
            writer.add(&entry, NO_BYTES)
    writer.finish()
    return b"".join([part for part, _ in writer.finished])
