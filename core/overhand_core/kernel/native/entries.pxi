# The layout of sorted data.
#
# A *run* is a series of blocks whose entries are in key order. An *entry* is one key with some of
# its values: five varints (the lengths of the key, of its group and of its spelling, the number of
# values, and their length), then the key, the spelling and the values. With a `group` hook the
# key's bytes start with its group's, and with `first_part` for that hook they do not repeat them.
# A key with many values takes several entries, so blocks stay small.

cdef struct Entry:
    Span key
    Span spelling
    Span values
    uint64_t group_length
    uint64_t records


cdef inline int read_entry(Reader* reader, Entry* entry) except -1:
    cdef uint64_t key_length, spelling_length, values_length
    read_varint(reader, &key_length)
    read_varint(reader, &entry.group_length)
    read_varint(reader, &spelling_length)
    read_varint(reader, &entry.records)
    read_varint(reader, &values_length)
    if entry.group_length >= key_length:
        cut_short()
    entry.key = Span(take(reader, key_length), key_length)
    entry.spelling = Span(take(reader, spelling_length), spelling_length)
    entry.values = Span(take(reader, values_length), values_length)
    return 0


cdef inline Span group_of(const Entry* entry) noexcept:
    """With no `group` hook, a key is its own group."""
    return Span(entry.key.data, entry.group_length or entry.key.size)


cdef object decode_key(const Entry* entry, bint as_group):
    cdef Reader reader
    if entry.spelling.size:
        reader = reader_of(entry.spelling)
        spelled = read_value(&reader, 0)
        if not entry.group_length:
            return spelled
        group, key = spelled
        return group if as_group else key
    reader = reader_of(entry.key)
    if as_group or not entry.group_length:
        return read_key(&reader, 0)
    if entry.key.data[entry.group_length] == KEY_REST:
        return (read_key(&reader, 0), *read_key(&reader, 0))
    reader.at += entry.group_length
    return read_key(&reader, 0)


cdef int put_key_as_value(Bytes* out, const Entry* entry, bint as_group) except -1:
    """Append the key as an encoded value, as `put_common` would after decoding it."""
    cdef size_t length = group_of(entry).size if as_group else entry.key.size
    cdef Span text = Span(entry.key.data + 1, length - 2)
    if (
        entry.key.data[0] == KEY_STR
        and length >= 2
        and not entry.spelling.size
        and (as_group or not entry.group_length)
        and memchr(text.data, 1, text.size) == NULL
    ):
        put_sized(out, VALUE_STR, text)
        return 1
    return put_common(out, decode_key(entry, as_group), 1)


def first_part(key, /):
    return key[0]


@cython.final
cdef class BlockWriter:
    """Takes entries, and collects (block, records) in `finished`."""

    cdef Bytes block
    cdef uint64_t records
    cdef list finished

    def __cinit__(self):
        self.finished = []

    def __dealloc__(self):
        release(&self.block)

    cdef int add(self, const Entry* entry, Span more_values) except -1:
        cdef size_t values_length = entry.values.size + more_values.size
        reserve(&self.block, 50 + entry.key.size + entry.spelling.size + values_length)
        cdef uint8_t* at = write_varint(self.block.data + self.block.size, entry.key.size)
        at = write_varint(write_varint(at, entry.group_length), entry.spelling.size)
        at = write_varint(write_varint(at, entry.records), values_length)
        at = write_span(write_span(at, entry.key), entry.spelling)
        self.block.size = write_span(write_span(at, entry.values), more_values) - self.block.data
        self.records += entry.records
        if self.block.size >= BLOCK_BYTES:
            self.finish()
        return 0

    cdef int finish(self) except -1:
        if self.block.size:
            self.finished.append((take_bytes(&self.block), self.records))
            self.records = 0
        return 0

    cdef list take_finished(self):
        taken, self.finished = self.finished, []
        return taken


cdef Span NO_BYTES = Span(NULL, 0)
