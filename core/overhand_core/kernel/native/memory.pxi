# Growing byte strings, bounded reading, and the few things that need the C compiler's help.

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define prefetch(address) __builtin_prefetch(address)
    #define swap_bytes(word) __builtin_bswap64(word)
    #define lowest_bit(word) __builtin_ctzll(word)
    #else
    #define prefetch(address) ((void) 0)
    #define swap_bytes(word) _byteswap_uint64(word)
    #define lowest_bit(word) _tzcnt_u64(word)
    #endif
    """
    void prefetch(const void* address) noexcept
    uint64_t swap_bytes(uint64_t word) noexcept
    int lowest_bit(uint64_t word) noexcept

cdef extern from "Python.h":
    bint PyGen_CheckExact(object candidate) noexcept
    object PyType_GenericAlloc(PyTypeObject* kind, Py_ssize_t items)
    bint PyType_IS_GC(PyTypeObject* kind) noexcept
    void PyObject_GC_UnTrack(void* container) noexcept
    int Py_DTSF_ADD_DOT_0

# Every Bytes has this much room past its end, so that whole words can be read and written there.
cdef enum:
    SLACK = 32

cdef struct Bytes:
    uint8_t* data
    size_t size
    size_t capacity

cdef struct Span:
    const uint8_t* data
    size_t size

cdef struct Reader:
    const uint8_t* at
    const uint8_t* end

cdef Bytes UNALLOCATED = Bytes(NULL, 0, 0)  # what a Bytes starts as, and is after `release`


cdef int grow(Bytes* out, size_t extra) except -1:
    cdef size_t wanted = max(out.size + extra + SLACK, out.capacity * 3 // 2, <size_t>256)
    cdef size_t capacity = fitting_capacity(wanted)
    cdef uint8_t* data = <uint8_t*>reallocate(out.data, out.capacity, capacity)
    if data == NULL:
        raise MemoryError
    out.data, out.capacity = data, capacity
    return 0


cdef inline int reserve(Bytes* out, size_t extra) except -1:
    if out.size + extra + SLACK > out.capacity:
        grow(out, extra)
    return 0


cdef inline void release(Bytes* out) noexcept:
    deallocate(out.data, out.capacity)
    out[0] = UNALLOCATED


cdef inline int put_byte(Bytes* out, uint8_t byte) except -1:
    reserve(out, 1)
    out.data[out.size] = byte
    out.size += 1
    return 0


cdef inline uint8_t* write_span(uint8_t* at, Span span) noexcept:
    """A short span is copied as two words that overlap, which spares a call."""
    if span.size > 16:
        memcpy(at, span.data, span.size)
    elif span.size >= 8:
        memcpy(at, span.data, 8)
        memcpy(at + span.size - 8, span.data + span.size - 8, 8)
    elif span.size >= 4:
        memcpy(at, span.data, 4)
        memcpy(at + span.size - 4, span.data + span.size - 4, 4)
    elif span.size:
        at[0], at[span.size - 1] = span.data[0], span.data[span.size - 1]
        at[span.size // 2] = span.data[span.size // 2]
    return at + span.size


cdef inline int put_bytes(Bytes* out, const void* data, size_t size) except -1:
    reserve(out, size)
    write_span(out.data + out.size, Span(<const uint8_t*>data, size))
    out.size += size
    return 0


cdef inline int put_span(Bytes* out, Span span) except -1:
    return put_bytes(out, span.data, span.size)


cdef inline void copy_padded(uint8_t* target, const uint8_t* source, size_t size) noexcept:
    """memcpy between two Bytes. Overshooting into their slack spares short copies a call."""
    if size <= SLACK:
        memcpy(target, source, SLACK)
    else:
        memcpy(target, source, size)


cdef inline uint8_t* write_varint(uint8_t* at, uint64_t number) noexcept:
    while number >= 0x80:
        at[0] = <uint8_t>number | 0x80
        at += 1
        number >>= 7
    at[0] = <uint8_t>number
    return at + 1


cdef inline int put_tagged(Bytes* out, uint8_t tag, uint64_t number) except -1:
    reserve(out, 11)
    out.data[out.size] = tag
    out.size = write_varint(out.data + out.size + 1, number) - out.data
    return 0


cdef inline void empty(Bytes* out) noexcept:
    """The room that one huge value has needed is not kept."""
    out.size = 0
    if out.capacity > 8 << 20:
        release(out)


cdef inline bytes take_bytes(Bytes* source):
    cdef bytes taken = PyBytes_FromStringAndSize(<char*>source.data, source.size)
    empty(source)
    return taken


cdef inline Span span_of(bytes data) noexcept:
    return Span(<const uint8_t*>PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef inline Span span_in(const Bytes* source) noexcept:
    return Span(source.data, source.size)


cdef inline Reader reader_of(Span span) noexcept:
    return Reader(span.data, span.data + span.size)


cdef int cut_short() except -1:
    raise DamagedData("the data is cut short")


cdef inline const uint8_t* take(Reader* reader, uint64_t size) except NULL:
    if size > <uint64_t>(reader.end - reader.at) or reader.at == NULL:
        cut_short()
    reader.at += size
    return reader.at - size


cdef inline uint8_t peek(const Reader* reader) except? 0xFF:
    if reader.at >= reader.end:
        cut_short()
    return reader.at[0]


cdef inline int read_varint(Reader* reader, uint64_t* number) except -1:
    cdef uint8_t byte = take(reader, 1)[0]
    cdef int shift = 7
    number[0] = byte & 0x7F
    while byte >= 0x80:
        if shift > 63:
            cut_short()
        byte = take(reader, 1)[0]
        number[0] |= <uint64_t>(byte & 0x7F) << shift
        shift += 7
    return 0


# Masks to look up, because a branch on the size of a key is mispredicted half the time.
cdef extern from *:
    """
    static const uint64_t LOW_BYTES[] = {
        0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, 0xFFFFFFFFFFFFFF, ~0ULL
    };
    """
    const uint64_t[9] LOW_BYTES


cdef inline uint64_t load_word(const uint8_t* data, size_t size) noexcept:
    """Up to eight bytes, padded with zeros. All eight must be readable."""
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word & LOW_BYTES[min(size, <size_t>8)]


cdef inline uint32_t load_half_word(const uint8_t* data) noexcept:
    cdef uint32_t word
    memcpy(&word, data, 4)
    return word


cdef inline uint64_t load_second_word(const uint8_t* data, size_t size) noexcept:
    return load_word(data + 8, size - min(size, <size_t>8))


cdef inline bint same(Span left, Span right) noexcept:
    cdef size_t size = left.size
    if size != right.size:
        return False
    if 4 <= size <= 8:  # For a name or a number, a call would cost more than the comparison.
        return load_half_word(left.data) == load_half_word(right.data) and (
            load_half_word(left.data + size - 4) == load_half_word(right.data + size - 4)
        )
    if 8 < size <= 16:
        return load_word(left.data, 8) == load_word(right.data, 8) and (
            load_word(left.data + size - 8, 8) == load_word(right.data + size - 8, 8)
        )
    return memcmp(left.data, right.data, size) == 0


cdef inline int compare(Span left, Span right) noexcept:
    cdef size_t common = min(left.size, right.size), at = 0
    cdef uint64_t left_word, right_word
    cdef int order
    if 8 <= common <= 48:  # For most keys, a call would cost more than the comparison.
        while at + 8 < common and load_word(left.data + at, 8) == load_word(right.data + at, 8):
            at += 8
        at = min(at, common - 8)
        left_word = swap_bytes(load_word(left.data + at, 8))
        right_word = swap_bytes(load_word(right.data + at, 8))
        order = (left_word > right_word) - (left_word < right_word)
    else:
        order = memcmp(left.data, right.data, common)
    return order if order else (left.size > right.size) - (left.size < right.size)
