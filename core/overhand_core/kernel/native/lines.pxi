# Writing pairs as lines of text or rows of CSV. Only the usual ones are written here. Python has
# the rules, and is asked about any unusual cell or pair.


cdef int put_digits(Bytes* out, int64_t number) except -1:
    cdef uint8_t[20] digits
    cdef int start = 20
    cdef uint64_t magnitude = -<uint64_t>number if number < 0 else <uint64_t>number
    while magnitude or start == 20:
        start -= 1
        digits[start] = ord("0") + magnitude % 10
        magnitude //= 10
    if number < 0:
        put_byte(out, b"-")
    return put_bytes(out, &digits[start], 20 - start)


cdef int put_repr(Bytes* out, double number) except -1:
    cdef char* digits = PyOS_double_to_string(number, b"r", 0, Py_DTSF_ADD_DOT_0, NULL)
    try:
        return put_bytes(out, digits, strlen(digits))
    finally:
        PyMem_Free(digits)


cdef inline bint has_any(const uint8_t* data, size_t size, Span marks) noexcept:
    """Whether the text, which must lie in a Bytes, has any of the marks. No mark may be 0."""
    cdef uint64_t found = 0, word, other
    cdef size_t at = 0, index
    if size > 32:  # The C library looks at more bytes at once, but a call has its cost.
        for index in range(marks.size):
            if memchr(data, marks.data[index], size) != NULL:
                return True
        return False
    while at < size:
        word = load_word(data + at, size - at)
        for index in range(marks.size):
            other = word ^ (marks.data[index] * 0x0101010101010101ULL)
            found |= (other - 0x0101010101010101ULL) & ~other
        at += 8
    return (found & 0x8080808080808080ULL) != 0


cdef class LineSink(BlockSink):
    cdef object line_of

    def __init__(self, write, line_of):
        self.write, self.line_of, self.block_bytes = write, line_of, 4 * BLOCK_BYTES
        self.takes_encoded = True

    cdef int put(self, object key, object value) except -1:
        cdef Bytes* pair = &self.scratch
        cdef size_t middle
        if self.wrote_spooled(key, value):
            return 0
        pair.size = 0
        if type(value) is not list and put_common(pair, key, 0):
            middle = pair.size
            if put_common(pair, value, 0) and self.tries(
                Span(pair.data, middle), Span(pair.data + middle, pair.size - middle)
            ):
                return 0
        empty(pair)
        return self.put_unusual(key, value)

    cdef int put_encoded(self, Span key, Span value) except -1:
        return 0 if self.tries(key, value) else self.put_unusual(decoded(key), decoded(value))

    @cython.final
    cdef inline int tries(self, Span key, Span value) except -1:
        cdef size_t start = self.block.size
        if not self.put_cells(reader_of(key), reader_of(value)) or self.block.size == start:
            self.block.size = start
            return 0
        self.block.data[self.block.size - 1] = b"\n"
        empty(&self.scratch)
        self.flush_if_full()
        return 1

    @cython.final
    cdef int put_unusual(self, object key, object value) except -1:
        line = self.line_of(key, value)
        put_span(&self.block, span_of(line))
        return self.flush_if_full()

    cdef int put_cells(self, Reader key, Reader value) except -1:
        """Append each cell and a delimiter, and return 1; or return 0 if the pair is unusual."""
        raise NotImplementedError

    @cython.final
    cdef inline int put_scalar(self, Reader* reader) except -1:
        """Append a str, a number or None, and return 1; or leave it unread and return 0."""
        cdef uint8_t tag = peek(reader)
        if tag == VALUE_STR:
            put_span(&self.block, read_sized(reader))
        elif tag >= SMALL_INT or tag == VALUE_INT:
            put_digits(&self.block, read_int(reader))
        elif tag == VALUE_FLOAT:
            put_repr(&self.block, read_float(reader))
        elif tag == VALUE_NONE:
            reader.at += 1
        else:
            return 0
        return 1


cdef inline uint64_t count_fields(Reader* reader) except? 0:
    """None has no fields, a tuple has one for each item, and anything else is one."""
    cdef uint64_t count = 1
    if peek(reader) == VALUE_NONE:
        return 0
    if peek(reader) == VALUE_TUPLE:
        reader.at += 1
        read_varint(reader, &count)
    return count


# 0xED starts every lone surrogate, which UTF-8 cannot hold.
cdef const uint8_t* NOT_IN_A_FIELD = b"\xed\n\r\t"


@cython.final
cdef class TextSink(LineSink):
    cdef int put_cells(self, Reader key, Reader value) except -1:
        return self.put_fields(&key) and self.put_fields(&value)

    cdef inline int put_fields(self, Reader* reader) except -1:
        cdef size_t start, mark_count = 4 if peek(reader) == VALUE_TUPLE else 3
        cdef uint64_t index
        cdef Span marks
        for index in range(count_fields(reader)):
            start, marks = self.block.size, Span(NOT_IN_A_FIELD, mark_count)
            if peek(reader) == VALUE_BYTES:
                marks = Span(NOT_IN_A_FIELD + 1, mark_count - 1)
                put_span(&self.block, read_sized(reader))
            elif not self.put_scalar(reader):
                return 0
            if has_any(self.block.data + start, self.block.size - start, marks):
                return 0
            put_byte(&self.block, b"\t")
        return 1


@cython.final
cdef class CsvSink(LineSink):
    cdef object spell
    cdef uint8_t delimiter
    cdef uint64_t width  # 0 until `expect`
    cdef list names
    cdef bint takes_any_fields
    cdef uint64_t key_shape, value_shape
    cdef size_t header_size, header_sum
    cdef bytes marks
    cdef bint[256] is_unusual_start
    cdef bint has_plain_cell
    cdef Bytes merged

    def __dealloc__(self):
        release(&self.merged)

    def expect(self, delimiter, width, names, shapes, header, marks, starts, spell):
        self.delimiter, self.width = ord(delimiter), width
        self.takes_any_fields = shapes is None
        self.key_shape, self.value_shape = shapes or (0, 0)
        self.header_size, self.header_sum = len(header), sum(header)
        self.names = [encode_values([name]) for name in names]
        self.marks, self.spell = b"\xed" + marks.encode(), spell
        for byte in starts.encode():
            self.is_unusual_start[byte] = True

    cdef int put_cells(self, Reader key, Reader value) except -1:
        cdef uint64_t index, of_key, of_value
        cdef size_t start = self.block.size
        cdef bint is_key_tuple, is_value_tuple, has_shapes
        self.has_plain_cell = False
        if not self.width:
            return 0
        if peek(&key) == VALUE_DICT:
            self.merged.size = 0
            if not put_merged(&self.merged, key, value):
                return 0
            key, value = reader_of(NONE), reader_of(span_in(&self.merged))
        if peek(&key) == VALUE_NONE and peek(&value) == VALUE_DICT:
            value.at += 1
            read_varint(&value, &of_value)
            if of_value != <size_t>len(self.names):
                return 0
            for index in range(of_value):
                if not same(next_value(&value), span_of(<bytes>self.names[index])):
                    return 0
                if not self.put_cell(&value, index == 0):
                    return 0
        else:
            is_key_tuple, is_value_tuple = peek(&key) == VALUE_TUPLE, peek(&value) == VALUE_TUPLE
            of_key, of_value = count_fields(&key), count_fields(&value)
            has_shapes = (
                2 * of_key + is_key_tuple == self.key_shape
                and 2 * of_value + is_value_tuple == self.value_shape
            )
            if not (has_shapes or self.takes_any_fields) or of_key + of_value != self.width:
                return 0
            for index in range(self.width):
                if not self.put_cell(&key if index < of_key else &value, index == 0):
                    return 0
        if self.block.size - start == self.header_size and self.sum_from(start) == self.header_sum:
            return 0  # It may have the header's cells, in some order.
        # Python quotes a row that looks empty, or like the note that Excel takes a delimiter from.
        return self.has_plain_cell and not (
            self.block.size - start >= 4 and memcmp(self.block.data + start, b"sep=", 4) == 0
        )

    cdef size_t sum_from(self, size_t start) noexcept:
        cdef size_t at, total = 0
        for at in range(start, self.block.size):
            total += self.block.data[at]
        return total

    cdef inline int put_cell(self, Reader* reader, bint is_first) except -1:
        cdef Bytes* block = &self.block
        cdef Reader before = reader[0]
        cdef size_t start = block.size
        cdef uint8_t tag = peek(reader)
        cdef bint is_plain = self.put_scalar(reader)
        if is_plain and block.size > start:
            is_plain = not (
                (tag == VALUE_STR and self.is_unusual_start[block.data[start]])
                or has_any(block.data + start, block.size - start, span_of(self.marks))
            )
            self.has_plain_cell |= is_plain
        if not is_plain:
            if not is_scalar(tag):
                return 0
            block.size, reader[0] = start, before
            spelled = self.spell(read_value(reader, 0), is_first)
            if spelled is None:
                return 0
            put_span(block, span_of(spelled))
        put_byte(block, self.delimiter)
        return 1
