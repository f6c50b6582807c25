# Keys as bytes: byte order is sort order, and equal keys have equal bytes.
#
# No key's bytes are a prefix of another's, so keys can be joined, and inverting one reverses its
# order. The bytes alone cannot tell `1` from `1.0`; such a key is *spelled*, which means that it is
# also stored as a value. *Portable* bytes leave out `descending` and module names, so that a key is
# placed alike however it is sorted and wherever its class is imported from. `stable_hash` is
# computed from those, so they can never change. rare_keys.py has the types that are not here.

cdef enum:
    KEY_END = 0x00
    KEY_NONE = 0x05
    KEY_VERY_NEGATIVE = 0x10  # Up to KEY_VERY_POSITIVE, a tag has the sign and length of the floor.
    KEY_MINUS_ONE = 0x19
    KEY_ZERO = 0x1A
    KEY_VERY_POSITIVE = 0x23
    KEY_NAN = 0x24
    KEY_STR = 0x30
    KEY_BYTES_TAG = 0x31
    KEY_DATE = 0x40
    KEY_NAIVE_DATETIME = 0x41
    KEY_REST = 0x4F  # a tuple without its first part, which is its group. Only entries have it.
    KEY_TUPLE = 0x50
    KEY_LIST = 0x51
    KEY_DESCENDING = 0x60

cdef enum:
    SPELLED = 1  # These two are as in rare_keys.py.
    WRAPPED = 2
    MUTABLE = 4  # it may change once the hook goes on

cdef uint64_t SIGN = <uint64_t>1 << 63
cdef dict layouts = {}  # of every rare class that has been a key; None unless it is a dataclass


cdef inline uint64_t bytes_to_escape(uint64_t word) noexcept:
    """Not zero if any of the bytes is 0 or 1."""
    return (word - 0x0202020202020202ULL) & ~word & 0x8080808080808080ULL


cdef inline int put_key_text(Bytes* out, uint8_t tag, Span text) except -1:
    """Copies whole words, because a loop over bytes mispredicts its end for nearly every key.

    The first word and the last may overlap, and those of a short text start before it.
    """
    if not text.size:
        return put_escaped_text(out, tag, text)
    reserve(out, text.size + 2)
    cdef uint8_t* at = out.data + out.size + 1
    cdef size_t index = 8, width = min(text.size, <size_t>8), shift = 64 - 8 * width
    cdef uint64_t word = load_word(text.data + width - 8, 8) >> shift
    cdef uint64_t last = load_word(text.data + text.size - 8, 8) >> shift
    cdef uint64_t padding = ~(~<uint64_t>0 >> shift)
    cdef uint64_t unusual = bytes_to_escape(word | padding) | bytes_to_escape(last | padding)
    memcpy(at, &word, 8)
    while index + 8 < text.size:
        word = load_word(text.data + index, 8)
        unusual |= bytes_to_escape(word)
        memcpy(at + index, &word, 8)
        index += 8
    if unusual:
        return put_escaped_text(out, tag, text)
    memcpy(at + text.size - width, &last, 8)
    out.data[out.size], at[text.size] = tag, KEY_END
    out.size += text.size + 2
    return 0


cdef int put_escaped_text(Bytes* out, uint8_t tag, Span text) except -1:
    cdef size_t index
    cdef uint8_t byte
    put_byte(out, tag)
    for index in range(text.size):
        byte = text.data[index]
        if byte <= 1:
            put_byte(out, 1)
            byte += 1
        put_byte(out, byte)
    return put_byte(out, KEY_END)


cdef inline int put_key_floor(Bytes* out, int64_t number, bint has_fraction) except -1:
    cdef uint64_t magnitude = ~number if number < 0 else number
    cdef uint64_t word
    cdef int length = 0
    while magnitude:
        length += 1
        magnitude >>= 8
    reserve(out, 10)
    cdef uint8_t* at = out.data + out.size
    at[0] = KEY_MINUS_ONE - length if number < 0 else KEY_ZERO + length
    if length:
        word = swap_bytes(<uint64_t>number << (64 - 8 * length))
        memcpy(at + 1, &word, 8)
    at[length + 1] = has_fraction
    out.size += length + 2
    return 0


cdef int put_key_float(Bytes* out, double number) except -1:
    cdef uint64_t bits
    cdef double whole = floor(number)
    if isnan(number):
        return put_byte(out, KEY_NAN)
    if -<double>SIGN <= number < <double>SIGN:
        put_key_floor(out, <int64_t>whole, whole != number)
        if whole == number:
            return SPELLED
    else:
        put_byte(out, KEY_VERY_NEGATIVE if number < 0 else KEY_VERY_POSITIVE)
    memcpy(&bits, &number, 8)
    bits = swap_bytes(~bits if bits & SIGN else bits ^ SIGN)
    put_bytes(out, &bits, 8)
    return put_byte(out, 0)


cdef inline int put_key(Bytes* out, object key, bint portable, int depth) except -1:
    """Append a key, and return its flags."""
    cdef Span text
    cdef int overflow
    cdef int64_t number
    if type(key) is str:
        owner = utf8_of(key, &text)
        return put_key_text(out, KEY_STR, text)
    if type(key) is int:
        number = PyLong_AsLongLongAndOverflow(key, &overflow)
        if not overflow:
            return put_key_floor(out, number, False)
    return put_other_key(out, key, portable, depth)


cdef inline int check_depth(int depth) except -1:
    if depth >= KEY_DEPTH:
        raise plain_keys.too_deep()
    return 0


cdef inline void invert_from(Bytes* out, size_t start) noexcept:
    cdef size_t index
    for index in range(start, out.size):
        out.data[index] ^= 0xFF


cdef inline int put_key_parts(Bytes* out, object parts, bint portable, int depth) except -1:
    """Append the parts of a key whose tag has been written, and return their flags."""
    cdef int flags = 0
    check_depth(depth)
    for part in parts:
        flags |= put_key(out, part, portable, depth + 1)
    put_byte(out, KEY_END)
    return flags


cdef int put_other_key(Bytes* out, object key, bint portable, int depth) except -1:
    cdef int flags
    cdef size_t start
    if type(key) is tuple:
        put_byte(out, KEY_TUPLE)
        return put_key_parts(out, key, portable, depth)
    if type(key) is float:
        return put_key_float(out, PyFloat_AS_DOUBLE(key))
    if type(key) is bytes:
        return put_key_text(out, KEY_BYTES_TAG, span_of(<bytes>key))
    if key is None:
        return put_byte(out, KEY_NONE)
    if key is True or key is False:
        put_key_floor(out, key is True, False)
        return SPELLED
    if type(key) is Descending:
        check_depth(depth)
        if portable:
            return put_key(out, key.value, portable, depth + 1) | WRAPPED
        put_byte(out, KEY_DESCENDING)
        start = out.size
        flags = put_key(out, key.value, portable, depth + 1)
        invert_from(out, start)
        return flags | WRAPPED
    return put_rare_key(out, key, portable, depth)


cdef int put_big_endian(Bytes* out, uint64_t number, int length) except -1:
    number = swap_bytes(number << (64 - 8 * length))
    return put_bytes(out, &number, min(<size_t>length, <size_t>8))


cdef int put_key_datetime(Bytes* out, object key) except -1:
    cdef uint64_t days = key.toordinal(), hour = key.hour, minute = key.minute, second = key.second
    cdef uint64_t micro = key.microsecond
    micro += (((days * 24 + hour) * 60 + minute) * 60 + second) * 1000000
    # The nanoseconds need 72 bits.
    cdef uint64_t low = (micro & 0xFFFFFFFFU) * 1000
    put_byte(out, KEY_NAIVE_DATETIME)
    put_big_endian(out, (micro >> 32) * 1000 + (low >> 32), 5)
    return put_big_endian(out, low, 4)


cdef int put_rare_key(Bytes* out, object key, bint portable, int depth) except -1:
    cdef int flags = 0
    kind = type(key)
    if kind is DateType:
        put_byte(out, KEY_DATE)
        put_big_endian(out, key.toordinal(), 3)
        return SPELLED
    if kind is DatetimeType and key.tzinfo is None:
        put_key_datetime(out, key)
        return SPELLED
    if kind not in layouts:
        rare_keys.check_equality(kind)
        layouts[kind] = rare_keys.dataclass_layout(kind, encode_key)
    if isinstance(key, (tuple, list)):
        put_byte(out, KEY_TUPLE if isinstance(key, tuple) else KEY_LIST)
        flags = put_key_parts(out, key, portable, depth)
        return flags | MUTABLE | (0 if kind is list else SPELLED)
    cdef tuple layout = layouts[kind]
    if layout is not None:
        check_depth(depth)
        put_span(out, span_of(layout[portable]))
        for name in <tuple>layout[2]:
            flags |= put_key(out, getattr(key, name), portable, depth + 1)
        put_byte(out, KEY_END)
        return flags | SPELLED | WRAPPED | MUTABLE
    if isinstance(key, (set, frozenset)):
        check_depth(depth)
    cdef PartEncoder parts = PartEncoder.__new__(PartEncoder)
    parts.portable, parts.depth = portable, depth + 1
    encoded, flags = rare_keys.encode_rare(key, portable, parts)
    put_span(out, span_of(encoded))
    return flags | parts.flags | MUTABLE


@cython.final
cdef class PartEncoder:
    """Encodes the parts of a rare key, and gathers their flags."""

    cdef bint portable
    cdef int depth, flags

    def __call__(self, part):
        cdef Bytes out = UNALLOCATED
        try:
            self.flags |= put_key(&out, part, self.portable, self.depth)
            return take_bytes(&out)
        finally:
            release(&out)


cdef object read_key_text(Reader* reader, uint8_t tag):
    cdef const uint8_t* end = <const uint8_t*>memchr(reader.at, KEY_END, reader.end - reader.at)
    if end == NULL:
        cut_short()
    cdef Span text = Span(reader.at, end - reader.at)
    reader.at = end + 1
    if memchr(text.data, 1, text.size) != NULL:
        unescaped = text.data[: text.size].replace(b"\1\1", b"\0").replace(b"\1\2", b"\1")
        text = span_of(unescaped)
    return str_of(text.data, text.size) if tag == KEY_STR else text.data[: text.size]


cdef object read_key_number(Reader* reader, uint8_t tag):
    cdef uint64_t bits = 0 if tag >= KEY_ZERO else ~<uint64_t>0
    cdef double number
    if KEY_VERY_NEGATIVE < tag < KEY_VERY_POSITIVE:
        for _ in range(tag - KEY_ZERO if tag >= KEY_ZERO else KEY_MINUS_ONE - tag):
            bits = bits << 8 | take(reader, 1)[0]
        if not take(reader, 1)[0]:
            return <int64_t>bits
    memcpy(&bits, take(reader, 9), 8)
    bits = swap_bytes(bits)
    bits = bits ^ SIGN if bits & SIGN else ~bits
    memcpy(&number, &bits, 8)
    return number


cdef object read_key(Reader* reader, int depth):
    cdef uint8_t tag = take(reader, 1)[0]
    cdef Reader inner
    cdef Py_ssize_t index
    cdef list items
    if tag in (KEY_STR, KEY_BYTES_TAG):
        return read_key_text(reader, tag)
    if KEY_VERY_NEGATIVE <= tag <= KEY_VERY_POSITIVE:
        return read_key_number(reader, tag)
    if tag == KEY_NONE:
        return None
    if tag == KEY_NAN:
        return NAN
    if KEY_REST <= tag <= KEY_LIST and depth <= KEY_DEPTH:
        items = []
        while take(reader, 1)[0] != KEY_END:
            reader.at -= 1
            items.append(read_key(reader, depth + 1))
        return items if tag == KEY_LIST else tuple(items)
    if tag == KEY_DESCENDING and depth <= KEY_DEPTH:
        inverted = PyBytes_FromStringAndSize(NULL, reader.end - reader.at)
        inner = reader_of(span_of(inverted))
        for index in range(reader.end - reader.at):
            (<uint8_t*>inner.at)[index] = ~reader.at[index]
        key = read_key(&inner, depth + 1)
        reader.at = reader.end - (inner.end - inner.at)
        return key
    raise DamagedData("a key has an unknown tag or is nested too deeply")


cdef inline uint64_t mixed(uint64_t state, uint64_t word) noexcept:
    state = (state ^ word) * 0x9E3779B97F4A7C15ULL
    return state ^ (state >> 32)


cdef inline uint64_t hash_padded(const uint8_t* data, size_t size) noexcept:
    """Multiply and fold, eight bytes at a time, for bytes that lie in a Bytes."""
    cdef uint64_t[3] states  # after no word, one and two: picking one spares short keys a branch
    states[0] = 0x243F6A8885A308D3ULL ^ size
    states[1] = mixed(states[0], load_word(data, size))
    states[2] = mixed(states[1], load_second_word(data, size))
    cdef uint64_t state = states[min((size + 7) // 8, <size_t>2)]
    cdef size_t at = 16
    while at < size:
        state = mixed(state, load_word(data + at, size - at))
        at += 8
    state *= 0xD6E8FEB86659FD93ULL
    return state ^ (state >> 32)


def encode_key(key):
    cdef Bytes out = UNALLOCATED
    try:
        put_key(&out, key, False, 0)
        return take_bytes(&out)
    finally:
        release(&out)


cpdef uint64_t stable_hash(key) except? 0:
    """A 64-bit hash that is the same for equal keys, in every process, job and release."""
    cdef Bytes out = UNALLOCATED
    try:
        put_key(&out, key, True, 0)
        return hash_padded(out.data, out.size)
    finally:
        release(&out)
