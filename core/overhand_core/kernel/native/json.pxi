# Writing pairs as lines of JSON, to the same bytes as Python's `json`, which gets the unusual ones.
cdef inline bint needs_escaping(uint64_t word) noexcept:
    """Whether any byte may be a control, a quote, a backslash or the start of a lone surrogate."""
    cdef uint64_t ones = 0x0101010101010101ULL
    cdef uint64_t quote = word ^ 0x22 * ones, backslash = word ^ 0x5C * ones
    cdef uint64_t surrogate = word ^ 0xED * ones
    cdef uint64_t found = (word - 0x20 * ones) & ~word | (quote - ones) & ~quote
    found |= (backslash - ones) & ~backslash | (surrogate - ones) & ~surrogate
    return (found & 0x80 * ones) != 0


cdef list JSON_ESCAPES = [
    encode_basestring(chr(byte))[1:].removesuffix('"').encode() for byte in range(0x80)
]


cdef int put_json_text(Bytes* out, Span text) except -1:
    cdef size_t at = 0, copied = 0
    cdef uint8_t byte
    put_byte(out, b'"')
    while at < text.size:
        if at + 8 <= text.size and not needs_escaping(load_word(text.data + at, 8)):
            at += 8
            continue
        byte = text.data[at]
        at += 1
        if byte == 0xED and at < text.size and text.data[at] >= 0xA0:
            return 0
        if byte < 0x20 or byte in b'"\\':
            put_bytes(out, text.data + copied, at - 1 - copied)
            put_span(out, span_of(JSON_ESCAPES[byte]))
            copied = at
    put_bytes(out, text.data + copied, text.size - copied)
    put_byte(out, b'"')
    return 1


cdef int put_json(Bytes* out, Reader* reader, int depth) except -1:
    """Append an encoded value, or return 0 if it is unusual."""
    cdef uint8_t tag = peek(reader)
    cdef uint64_t count, index
    cdef double number
    if tag == VALUE_STR:
        return put_json_text(out, read_sized(reader))
    if kind_of(tag) == INTS:
        put_digits(out, read_int(reader))
    elif tag == VALUE_FLOAT:
        number = read_float(reader)
        put_repr(out, number)
        return isfinite(number) != 0
    elif tag <= VALUE_TRUE:
        put_span(out, span_of((b"null", b"false", b"true")[take(reader, 1)[0]]))
    elif VALUE_TUPLE <= tag <= VALUE_DICT and depth <= VALUE_DEPTH:
        reader.at += 1
        read_varint(reader, &count)
        put_byte(out, ord("{") if tag == VALUE_DICT else ord("["))
        for index in range(count):
            put_bytes(out, b", ", 2 if index else 0)
            if tag == VALUE_DICT:
                if peek(reader) != VALUE_STR or not put_json_text(out, read_sized(reader)):
                    return 0
                put_bytes(out, b": ", 2)
            if not put_json(out, reader, depth + 1):
                return 0
        put_byte(out, ord("}") if tag == VALUE_DICT else ord("]"))
    else:
        return 0
    return 1


@cython.final
cdef class JsonSink(LineSink):
    cdef public bint has_pairs, has_values

    cdef int put_cells(self, Reader key, Reader value) except -1:
        cdef Bytes* out = &self.block
        cdef bint is_pair = peek(&key) != VALUE_NONE
        if is_pair:
            put_bytes(out, b'{"key": ', 8)
            if not put_json(out, &key, 0):
                return 0
            put_bytes(out, b', "value": ', 11)
        if not put_json(out, &value, 0):
            return 0
        if is_pair:
            put_byte(out, b"}")
        put_byte(out, b"\n")
        self.has_pairs |= is_pair
        self.has_values |= not is_pair
        return 1
