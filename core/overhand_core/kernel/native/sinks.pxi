# Where records come from, and the places other than the shuffle where pairs go.


def split_lines(bytes block not None, int64_t offset, encoding):
    cdef Span whole = span_of(block)
    cdef const uint8_t* at = whole.data
    cdef const uint8_t* end = at + whole.size
    cdef const uint8_t* stop
    # Each line end is searched for again only once it is passed, so CR files stay linear.
    cdef const uint8_t* feed = find_byte(at, end, b"\n")
    cdef const uint8_t* carriage = find_byte(at, end, b"\r")
    cdef bytes codec = (encoding or "").encode()
    cdef bint is_utf8 = encoding == "utf-8"
    cdef list offsets = [], lines = []
    while at < end:
        if feed < at:
            feed = find_byte(at, end, b"\n")
        if carriage < at:
            carriage = find_byte(at, end, b"\r")
        stop = feed if feed < carriage else carriage
        offsets.append(offset + (at - whole.data))
        if is_utf8:
            lines.append(PyUnicode_DecodeUTF8(<char*>at, stop - at, NULL))
        elif codec:
            lines.append(PyUnicode_Decode(<char*>at, stop - at, codec, NULL))
        else:
            lines.append(at[: stop - at])
        at = stop + (2 if feed == stop + 1 and feed < end else 1)
    return offsets, lines


def named_rows(list names not None, list rows not None):
    cdef dict template = dict.fromkeys(names), named
    cdef list row, result = []
    cdef Py_ssize_t column
    for row in rows:
        if len(row) != len(names):
            raise ValueError("a row must have a cell for each name")
        named = template.copy()  # which never has to grow
        for column in range(len(names)):
            named[names[column]] = row[column]
        result.append(named)
    return result


cdef inline const uint8_t* find_byte(const uint8_t* at, const uint8_t* end, char byte) noexcept:
    cdef const uint8_t* found = <const uint8_t*>memchr(at, byte, end - at)
    return end if found == NULL else found


cdef inline object pairs_of(str hook, object result):
    if PyGen_CheckExact(result) or type(result) is list:
        return result
    return () if result is None else rules.pairs_of(hook, result)


cdef inline int check_pair(str hook, object pair) except -1:
    if not isinstance(pair, tuple) or PyTuple_GET_SIZE(pair) != 2:
        raise rules.not_a_pair(hook, pair)
    return 0


cdef class Sink:
    cdef readonly int64_t records
    cdef readonly Py_ssize_t position
    cdef public bint is_pausing

    def map(self, mapper, list keys not None, list values not None):
        cdef Py_ssize_t position, taken = 0
        if len(keys) != len(values):
            raise ValueError("there must be as many keys as values")
        for position in range(len(keys)):
            if self.is_pausing:
                break
            self.position = position
            if mapper is None:
                self.put(keys[position], values[position])
                self.records += 1
            else:
                self.take_pairs("map", mapper(keys[position], values[position]))
            taken += 1
        self.settle()
        return taken

    def extend(self, str hook, result):
        self.take_pairs(hook, result)
        self.settle()

    cpdef flush(self):
        pass

    @cython.final
    cdef inline int take_pairs(self, str hook, object result) except -1:
        for pair in pairs_of(hook, result):
            check_pair(hook, pair)
            self.put(<object>PyTuple_GET_ITEM(pair, 0), <object>PyTuple_GET_ITEM(pair, 1))
            self.records += 1
        return 0

    cdef int put(self, object key, object value) except -1:
        raise NotImplementedError

    cdef int settle(self) except -1:
        """Finish any work that `put` has put off."""
        return 0


cdef class CallSink(Sink):
    cdef object call

    def __init__(self, put):
        self.call = put

    cdef int put(self, object key, object value) except -1:
        self.call(key, value)
        return 0


cdef class BlockSink(Sink):
    cdef public size_t block_bytes
    cdef public object write_spooled
    cdef object write
    cdef Bytes block

    def __dealloc__(self):
        release(&self.block)

    cpdef flush(self):
        if self.block.size:
            self.write(take_bytes(&self.block))

    cdef int put_spooled(self, object key, object values) except -1:
        self.flush()
        self.write_spooled(key, values)
        return 0


cdef int put_decimal(Bytes* out, int64_t number) except -1:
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


cdef int put_field(Bytes* out, object field, bint in_tuple) except -1:
    """Append a field and a tab and return 1, or return 0 if the field is unusual in any way."""
    cdef Span text
    cdef size_t index
    cdef uint8_t byte, unusual = 0, tab = b"\t" if in_tuple else b"\n"
    cdef int overflow
    cdef int64_t number
    cdef char* digits
    cdef uint8_t surrogate = 0xED if type(field) is str else b"\n"
    if type(field) is str or type(field) is bytes:
        if type(field) is str:
            owner = utf8_of(field, &text)
        else:
            text = span_of(<bytes>field)
        for index in range(text.size):
            byte = text.data[index]
            # 0xED starts every lone surrogate, which UTF-8 cannot hold.
            unusual |= (byte == b"\n") | (byte == b"\r") | (byte == tab) | (byte == surrogate)
        if unusual:
            return 0
        put_bytes(out, text.data, text.size)
    elif type(field) is int:
        number = PyLong_AsLongLongAndOverflow(field, &overflow)
        if overflow:
            return 0
        put_decimal(out, number)
    elif type(field) is float:
        digits = PyOS_double_to_string(PyFloat_AS_DOUBLE(field), b"r", 0, Py_DTSF_ADD_DOT_0, NULL)
        try:
            put_bytes(out, digits, strlen(digits))
        finally:
            PyMem_Free(digits)
    elif field is not None:
        return 0
    put_byte(out, b"\t")
    return 1


cdef inline int put_fields(Bytes* out, object item) except -1:
    if type(item) is not tuple:
        return 1 if item is None else put_field(out, item, False)
    for field in <tuple>item:
        if not put_field(out, field, True):
            return 0
    return 1


cdef class TextSink(BlockSink):
    cdef object line_of

    def __init__(self, write, line_of):
        self.write, self.line_of, self.block_bytes = write, line_of, 4 * BLOCK_BYTES

    cdef int put(self, object key, object value) except -1:
        cdef Bytes* block = &self.block
        cdef size_t start = block.size
        cdef Span line
        if type(value) is SpooledType and self.write_spooled is not None:
            return self.put_spooled(key, value)
        if put_fields(block, key) and put_fields(block, value) and block.size > start:
            block.data[block.size - 1] = b"\n"
        else:
            block.size = start
            owner = self.line_of(key, value)
            line = span_of(owner)
            put_bytes(block, line.data, line.size)
        if block.size >= self.block_bytes:
            self.flush()
        return 0


cdef class PairSink(BlockSink):
    cdef object dump_key, dump_value

    def __init__(self, write, block_bytes, dump_key, dump_value):
        self.write, self.block_bytes = write, block_bytes
        self.dump_key, self.dump_value = dump_key, dump_value

    cdef int put(self, object key, object value) except -1:
        cdef size_t start = self.block.size
        if type(value) is SpooledType and self.write_spooled is not None:
            return self.put_spooled(key, value)
        put_value(&self.block, key, self.dump_key)
        put_value(&self.block, value, self.dump_value)
        if self.block.size - start > RECORD_BYTES:
            raise rules.too_large(0, self.block.size - start)
        if self.block.size >= self.block_bytes:
            self.flush()
        return 0
