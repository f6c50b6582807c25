# Between str and UTF-8.

cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT(object text) noexcept
    bint PyUnicode_IS_COMPACT_ASCII(object text) noexcept
    void* PyUnicode_DATA(object text) noexcept
    int PyUnicode_KIND(object text) noexcept
    uint32_t PyUnicode_READ(int kind, const void* data, Py_ssize_t index) noexcept
    Py_ssize_t PyUnicode_GET_LENGTH(object text) noexcept
    object PyUnicode_New(Py_ssize_t length, uint32_t largest)

cdef enum:
    SHORT_TEXT = 64

cdef uint8_t[8 + 4 * SHORT_TEXT] short_utf8


cdef inline object utf8_of(object text, Span* span):
    """Point `span` at the UTF-8 of a str, and return the object that keeps it alive.

    Use the span before anything else runs. As with a bytes object, the eight bytes before it can
    be read too.
    """
    if PyUnicode_IS_COMPACT_ASCII(text):
        span[0] = Span(<const uint8_t*>PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text))
        return text
    if PyUnicode_IS_COMPACT(text) and PyUnicode_GET_LENGTH(text) <= SHORT_TEXT:
        span[0] = write_utf8(&short_utf8[8], text)
        return text
    encoded = (<str>text).encode("utf-8", "surrogatepass")
    span[0] = span_of(encoded)
    return encoded


cdef Span write_utf8(uint8_t* start, object text) noexcept:
    """Encode a short str by hand, since a bytes object would cost more than the encoding."""
    cdef uint8_t* at = start
    cdef const void* data = PyUnicode_DATA(text)
    cdef int kind = PyUnicode_KIND(text), shift
    cdef uint32_t code
    cdef Py_ssize_t index
    for index in range(PyUnicode_GET_LENGTH(text)):
        code = PyUnicode_READ(kind, data, index)
        if code < 0x80:
            at[0], shift = code, 0
        elif code < 0x800:
            at[0], shift = 0xC0 | code >> 6, 6
        elif code < 0x10000:
            at[0], shift = 0xE0 | code >> 12, 12
        else:
            at[0], shift = 0xF0 | code >> 18, 18
        at += 1
        while shift:
            shift -= 6
            at[0] = 0x80 | (code >> shift) & 0x3F
            at += 1
    return Span(start, at - start)


cdef inline object str_of_ascii(Span text):
    if text.size < 2:  # Python has these ready.
        return PyUnicode_DecodeUTF8(<char*>text.data, text.size, NULL)
    made = PyUnicode_New(text.size, 0x7F)
    memcpy(PyUnicode_DATA(made), text.data, text.size)
    return made


cdef inline object str_of(const uint8_t* data, size_t size):
    cdef uint64_t seen
    if 4 <= size <= 16:  # Two loads that overlap tell that a short text is ASCII.
        if size < 8:
            seen = load_half_word(data) | load_half_word(data + size - 4)
        else:
            seen = load_word(data, 8) | load_word(data + size - 8, 8)
        if not seen & 0x8080808080808080ULL:
            return str_of_ascii(Span(data, size))
    return PyUnicode_DecodeUTF8(<char*>data, size, "surrogatepass")
