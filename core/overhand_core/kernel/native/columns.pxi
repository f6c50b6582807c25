# Items that are kept column by column, so that an object is made only for what Python looks at.

cdef enum ColumnKind:
    OBJECTS, TEXTS, BINARIES, INTS, FLOATS, BOOLS

cdef tuple KIND_NAMES = (None, "string", "binary", "int64", "double", "bool")  # as Arrow has them

cdef struct Bounds:
    uint32_t start
    uint32_t end


cdef inline bint bit_at(const uint8_t* bits, size_t index) noexcept:
    return bits[index >> 3] >> (index & 7) & 1


cdef inline void set_bit(uint8_t* bits, size_t index, bint value) noexcept:
    bits[index >> 3] |= value << (index & 7)


cdef const uint8_t* address_of(const uint8_t[::1] buffer, size_t least) except NULL:
    if <size_t>buffer.shape[0] < least:
        raise ValueError("a buffer is too short for its array")
    return &buffer[0] if buffer.shape[0] else <const uint8_t*>""


cdef bint is_all_ascii(const uint8_t* data, size_t size) noexcept:
    cdef uint8_t seen = 0
    cdef size_t index
    for index in range(size):
        seen |= data[index]
    return seen < 0x80


@cython.final
cdef class Column:
    cdef ColumnKind kind
    cdef Py_ssize_t length
    cdef readonly bint is_ascii
    cdef const uint8_t* data
    cdef const uint8_t* validity  # a bit for each cell, or NULL if none is None
    cdef size_t first_bit  # of `validity`, and of the data of BOOLS
    # A text's start and end are neighbours here. With a stride of 1 these are Arrow's offsets.
    cdef const uint32_t* bounds
    cdef size_t stride
    cdef list objects  # If OBJECTS has none, each cell is an encoded value, bounded as a text is.
    cdef object owners  # of the memory that the pointers are into

    def __init__(self, list objects not None):
        self.objects, self.length = objects, len(objects)

    def __len__(self):
        return self.length

    @staticmethod
    def from_buffers(str kind not None, uint32_t length, uint32_t offset, list buffers not None):
        cdef Column column = Column.__new__(Column)
        cdef size_t index, end = <size_t>offset + length
        cdef bint is_disordered = False
        column.kind = <ColumnKind><int>KIND_NAMES.index(kind)
        if len(buffers) != (3 if column.kind in (TEXTS, BINARIES) else 2):
            raise ValueError("an array has the wrong number of buffers")
        column.length, column.first_bit = length, offset
        column.owners = views = [memoryview(buffer or b"").cast("B") for buffer in buffers]
        if buffers[0] is not None:
            column.validity = address_of(views[0], (end + 7) // 8)
        if column.kind == BOOLS:
            column.data = address_of(views[1], (end + 7) // 8)
        elif column.kind in (INTS, FLOATS):
            column.data = address_of(views[1], 8 * end) + 8 * <size_t>offset
        elif length:
            column.bounds = <const uint32_t*>address_of(views[1], 4 * end + 4) + offset
            column.stride = 1
            for index in range(length):
                is_disordered |= column.bounds[index] > column.bounds[index + 1]
            if is_disordered:
                raise ValueError("an array's offsets are out of order")
            column.data = address_of(views[2], column.bounds[length])
            column.is_ascii = is_all_ascii(
                column.data + column.bounds[0], column.bounds[length] - column.bounds[0]
            )
        return column

    cdef inline bint is_none(self, size_t row) noexcept:
        return self.validity != NULL and not bit_at(self.validity, self.first_bit + row)

    cdef inline Span text(self, size_t row) noexcept:
        cdef const uint32_t* bounds = self.bounds + row * self.stride
        return Span(self.data + bounds[0], bounds[1] - bounds[0])

    cdef inline int64_t whole(self, size_t row) noexcept:
        return (<const int64_t*>self.data)[row]

    cdef inline double real(self, size_t row) noexcept:
        return (<const double*>self.data)[row]

    cdef inline object at(self, size_t row):
        cdef Span text
        if self.kind == OBJECTS:
            return decoded(self.text(row)) if self.objects is None else self.objects[row]
        if self.is_none(row):
            return None
        if self.kind == INTS:
            return self.whole(row)
        if self.kind == FLOATS:
            return self.real(row)
        if self.kind == BOOLS:
            return bit_at(self.data, self.first_bit + row)
        text = self.text(row)
        if self.kind == BINARIES:
            return text.data[: text.size]
        return str_of_ascii(text) if self.is_ascii else str_of(text.data, text.size)

    cdef inline int put_key_at(self, Bytes* out, size_t row) except -1:
        cdef Span text
        if self.is_none(row):
            return put_byte(out, KEY_NONE)
        if self.kind == TEXTS:
            text = self.text(row)
            if text.data - self.data < 8:  # The quick way reads the bytes before the text.
                return put_escaped_text(out, KEY_STR, text)
            return put_key_text(out, KEY_STR, text)
        if self.kind == INTS:
            return put_key_floor(out, self.whole(row), False)
        if self.kind == FLOATS:
            return put_key_float(out, self.real(row))
        return put_key(out, self.at(row), False, 0)

    cdef inline int put_value_at(self, Bytes* out, size_t row, int depth) except -1:
        """Append the cell as an encoded value, to the same bytes as `put_common`."""
        if self.kind in (OBJECTS, BOOLS) or self.is_none(row):
            return put_common(out, self.at(row), depth)
        if self.kind == INTS:
            put_int(out, self.whole(row))
        elif self.kind == FLOATS:
            put_float(out, self.real(row))
        else:
            put_sized(out, VALUE_STR if self.kind == TEXTS else VALUE_BYTES, self.text(row))
        return 1

    cdef list buffers(self, size_t first, size_t count):
        """The buffers of an Arrow array of these cells."""
        cdef size_t row, size = 0
        cdef Span text
        validity = None if self.validity == NULL else self.bits(self.validity, first, count)
        if self.kind == BOOLS:
            return [validity, self.bits(self.data, first, count)]
        if self.kind in (INTS, FLOATS):
            return [validity, self.data[8 * first : 8 * (first + count)]]
        offsets = PyBytes_FromStringAndSize(NULL, 4 * count + 4)
        cdef uint32_t* ends = <uint32_t*>PyBytes_AS_STRING(offsets)
        ends[0] = 0
        for row in range(count):
            size += self.text(first + row).size
            ends[row + 1] = size
        data = PyBytes_FromStringAndSize(NULL, size)
        for row in range(count):
            text = self.text(first + row)
            memcpy(PyBytes_AS_STRING(data) + ends[row], text.data, text.size)
        return [validity, offsets, data]

    cdef bytearray bits(self, const uint8_t* bits, size_t first, size_t count):
        cdef bytearray moved = bytearray((count + 7) // 8)
        cdef size_t row
        for row in range(count):
            set_bit(<uint8_t*><char*>moved, row, bit_at(bits, self.first_bit + first + row))
        return moved


cdef Column column_of_texts(ColumnKind kind, data, bytes table, size_t number, size_t width):
    """`table` has the Bounds in `data` of each cell of some rows, one row after another."""
    cdef Column column = Column.__new__(Column)
    column.kind, column.length = kind, len(table) // (width * sizeof(Bounds))
    column.owners, column.data = (data, table), <const uint8_t*><char*>data
    column.bounds, column.stride = <const uint32_t*>PyBytes_AS_STRING(table) + 2 * number, 2 * width
    return column


@cython.final
cdef class Columns:
    cdef readonly tuple names
    cdef readonly bint is_bare
    cdef list columns  # None for those that `read` has yet to give. Slices share it.
    cdef object read
    cdef Py_ssize_t first, length, unsliced_length
    cdef dict template
    cdef list encoded_names

    def __init__(self, Py_ssize_t length, columns, names=None, *, is_bare=False, read=None):
        self.length = self.unsliced_length = length
        self.names = None if names is None else tuple(names)
        self.is_bare, self.read = is_bare, read
        self.columns = [None if column is None else self.checked(column) for column in columns]
        if len(self.columns) != (1 if is_bare else len(self.columns if names is None else names)):
            raise ValueError("there must be a column for each name")

    cdef Column checked(self, object column):
        if not isinstance(column, Column) or (<Column>column).length != self.unsliced_length:
            raise ValueError("a column has the wrong length")
        return column

    def load(self, numbers=None):
        wanted = range(len(self.columns)) if numbers is None else sorted(set(numbers))
        if missing := [number for number in wanted if self.columns[number] is None]:
            for number, column in zip(missing, self.read(missing), strict=True):
                self.columns[number] = self.checked(column)

    def __len__(self):
        return self.length

    def __iter__(self):
        self.load()
        return iter([self.item(row) for row in range(self.length)])

    def __getitem__(self, index):
        cdef Columns part
        rows = range(self.length)[index]
        if type(rows) is not range:
            self.load()
            return self.item(rows)
        if rows.step != 1:
            return list(self)[index]
        part = Columns(self.unsliced_length, self.columns, self.names, is_bare=self.is_bare)
        part.columns, part.read = self.columns, self.read
        part.first, part.length = self.first + rows.start, len(rows)
        return part

    def arrays(self):
        cdef Column column
        self.load()
        return [
            (None, [column.at(self.first + row) for row in range(self.length)])
            if column.kind == OBJECTS
            else (KIND_NAMES[column.kind], column.buffers(self.first, self.length))
            for column in self.columns
        ]

    cdef bint is_encoded(self) except -1:
        cdef Column only = self.columns[0] if self.is_bare else None
        return only is not None and only.kind == OBJECTS and only.objects is None

    cdef inline Column column(self, Py_ssize_t number):
        return <Column>PyList_GET_ITEM(self.columns, number)

    cdef inline object item(self, size_t row):
        """Make one item as an object. All the columns must be loaded."""
        return self.column(0).at(self.first + row) if self.is_bare else self.row(self.first + row)

    cdef object row(self, size_t row):
        cdef Py_ssize_t number, width = PyList_GET_SIZE(self.columns)
        if self.names is None:
            return [self.column(number).at(row) for number in range(width)]
        if self.template is None:
            self.template = dict.fromkeys(self.names)
        cdef dict named = self.template.copy()  # The copy has all its keys, so never grows.
        for number in range(width):
            named[self.names[number]] = self.column(number).at(row)
        return named

    cdef int put_item(self, Bytes* out, size_t row, int depth) except -1:
        """Append the item as an encoded value, to the same bytes as `put_common`."""
        cdef Py_ssize_t number, width = PyList_GET_SIZE(self.columns)
        cdef Span name
        if self.is_bare:
            return self.column(0).put_value_at(out, self.first + row, depth)
        put_tagged(out, VALUE_LIST if self.names is None else VALUE_DICT, width)
        if self.encoded_names is None:
            self.encoded_names = [encode_values((each,)) for each in self.names or ()]
        for number in range(width):
            if self.names is not None:
                name = span_of(<bytes>PyList_GET_ITEM(self.encoded_names, number))
                if is_pickled(name):
                    return 0
                put_span(out, name)
            if not self.column(number).put_value_at(out, self.first + row, depth + 1):
                return 0
        return 1


cdef Columns bare(Column column):
    return Columns(column.length, [column], is_bare=True)
