# Finding the lines, or the cells, in a block of a file.


cdef inline const uint8_t* find_byte(const uint8_t* at, const uint8_t* end, char byte) noexcept:
    cdef const uint8_t* found = <const uint8_t*>memchr(at, byte, end - at)
    return end if found == NULL else found


cdef list columns_of_texts(bytes block, data, bytes table, size_t width, encoding):
    """`data` is the block, or a copy in which cells have been mended."""
    cdef Column column
    cdef bint is_utf8 = encoding == "utf-8"
    cdef bint is_ascii = is_utf8 and is_all_ascii(span_of(block).data, len(block))
    if is_utf8 and not is_ascii:
        block.decode()  # Any error has to come now, and not when a cell is looked at.
    kind = TEXTS if is_utf8 else BINARIES
    columns = [column_of_texts(kind, data, table, number, width) for number in range(width)]
    for column in columns:
        column.is_ascii = is_ascii
    if is_utf8 or encoding is None:
        return columns
    return [Column([cell.decode(encoding) for cell in bare(column)]) for column in columns]


cdef Columns take_offsets(Bytes* offsets):
    """The int64s that `offsets` holds, as one column. `offsets` is left empty."""
    cdef size_t length = offsets.size // 8
    return bare(Column.from_buffers("int64", length, 0, [None, take_bytes(offsets)]))


def split_lines(bytes block not None, int64_t offset, encoding, size_t skipped=0):
    cdef Span whole = span_of(block)
    cdef const uint8_t* at = whole.data + min(skipped, whole.size)
    cdef const uint8_t* end = whole.data + whole.size
    cdef const uint8_t* stop
    # Each line end is searched for again only once it is passed, so CR files stay linear.
    cdef const uint8_t* feed = find_byte(at, end, b"\n")
    cdef const uint8_t* carriage = find_byte(at, end, b"\r")
    cdef Bytes table = UNALLOCATED, offsets = UNALLOCATED
    cdef Bounds bounds
    cdef int64_t line_offset = offset
    try:
        while at < end:
            if feed < at:
                feed = find_byte(at, end, b"\n")
            if carriage < at:
                carriage = find_byte(at, end, b"\r")
            stop = feed if feed < carriage else carriage
            bounds = Bounds(at - whole.data, stop - whole.data)
            put_bytes(&table, &bounds, sizeof(Bounds))
            put_bytes(&offsets, &line_offset, 8)
            at = stop + (2 if feed == stop + 1 and feed < end else 1)
            line_offset = offset + (at - whole.data)
        (lines,) = columns_of_texts(block, block, take_bytes(&table), 1, encoding)
        return take_offsets(&offsets), bare(lines)
    finally:
        release(&table)
        release(&offsets)


cdef inline uint64_t marks_in(const uint8_t* data, uint8_t delimiter, uint8_t quote) noexcept:
    """A bit for each of 64 bytes, set where it is one of those two or ends a line."""
    cdef uint8_t[64] flags
    cdef uint8_t byte
    cdef uint64_t marks = 0
    cdef int index
    for index in range(64):  # The compiler turns this into vector instructions.
        byte = data[index]
        flags[index] = (byte == delimiter) | (byte == quote) | (byte == b"\n") | (byte == b"\r")
    for index in range(8):  # The product gathers the lowest bits of eight bytes in its top byte.
        marks |= (load_word(&flags[8 * index], 8) * 0x0102040810204080ULL >> 56) << (8 * index)
    return marks


cdef extern from "Python.h":
    double PyOS_string_to_double(const char* text, char** end, PyObject* overflow) except? -1


cdef inline bint parse_int(Span text, int64_t* number) noexcept:
    """Takes up to 18 digits, which cannot overflow, after an optional minus."""
    cdef size_t index, sign = text.data[0] == b"-"
    number[0] = 0
    if not sign < text.size <= 18:
        return False
    for index in range(sign, text.size):
        if not b"0" <= text.data[index] <= b"9":
            return False
        number[0] = 10 * number[0] + (text.data[index] - ord("0"))
    if sign:
        number[0] = -number[0]
    return True


cdef inline bint parse_float(Span text, double* number) noexcept:
    cdef char* end
    try:
        number[0] = PyOS_string_to_double(<const char*>text.data, &end, NULL)
    except ValueError:
        return False
    return end == <char*>text.data + text.size


cdef Column column_of_numbers(Column texts, bint is_int):
    """An empty cell is None. So is the result, if any other is not a plain number."""
    cdef bytearray cells = bytearray(8 * texts.length), present = bytearray(texts.length // 8 + 1)
    cdef Py_ssize_t row
    cdef Span text
    cdef bint has_gaps = False
    for row in range(texts.length):
        text = texts.text(row)
        set_bit(<uint8_t*><char*>present, row, text.size != 0)
        if not text.size:
            has_gaps = True
        elif is_int:
            if not parse_int(text, <int64_t*><char*>cells + row):
                return None
        elif not parse_float(text, <double*><char*>cells + row):
            return None
    buffers = [present if has_gaps else None, cells]
    return Column.from_buffers("int64" if is_int else "double", texts.length, 0, buffers)


cdef inline uint8_t rough_hash(Span text) noexcept:
    return 37 * text.size + text.data[0] if text.size else 0


@cython.final
cdef class CellSplitter:
    cdef uint8_t delimiter, quote
    cdef bint is_spaced
    cdef size_t width
    cdef object encoding
    cdef Bytes table, offsets
    cdef bytearray mended  # a copy of the block, once a doubled quote has to be taken out
    cdef list columns  # of the last block
    cdef frozenset header
    cdef bint[256] is_in_header  # by rough_hash, which spares nearly every row a look in the set

    def __init__(self, str delimiter, quote, bint is_spaced, size_t width, encoding):
        if not width:
            raise ValueError("a row has at least one cell")
        self.delimiter, self.quote = ord(delimiter), ord(quote or delimiter)
        self.is_spaced, self.width, self.encoding = is_spaced, width, encoding

    def __dealloc__(self):
        release(&self.table)
        release(&self.offsets)

    def look_out_for(self, header):
        self.header = frozenset(header)
        for cell in self.header:
            self.is_in_header[rough_hash(span_of(cell))] = True

    def column(self, Py_ssize_t number, kind):
        cdef Column texts = self.columns[number]
        if kind is None:
            return texts
        return column_of_numbers(texts, kind is int) if texts.kind == TEXTS else None

    def split(self, bytes block not None, int64_t offset, names):
        if not block.endswith((b"\n", b"\r")):
            block += b"\n"
        self.table.size = self.offsets.size = 0
        self.mended = None
        if not self.find_cells(block, offset):
            return None
        offsets = take_offsets(&self.offsets)
        data, table = self.mended or block, take_bytes(&self.table)
        if self.header and self.has_header(<const uint8_t*><char*>data, table):
            return None
        self.columns = columns_of_texts(block, data, table, self.width, self.encoding)
        return offsets, Columns(len(offsets), self.columns, names)

    cdef bint has_header(self, const uint8_t* data, bytes table) except -1:
        """A row's first cell counts only if it is alone, since it may start with a BOM."""
        cdef const Bounds* cells = <const Bounds*>PyBytes_AS_STRING(table)
        cdef size_t width = self.width, row, at
        for row in range(len(table) // (width * sizeof(Bounds))):
            at = (row + 1) * width - 1
            while self.is_name(Span(data + cells[at].start, cells[at].end - cells[at].start)):
                if at <= row * width + 1:
                    return True
                at -= 1
        return False

    cdef inline bint is_name(self, Span cell) except -1:
        return self.is_in_header[rough_hash(cell)] and cell.data[: cell.size] in self.header

    cdef int find_cells(self, bytes block, int64_t offset) except -1:
        cdef const uint8_t* data = span_of(block).data
        cdef size_t size = len(block), base = 0, at, start = 0, row_start = 0
        cdef size_t cells = 0, row_cells = 0
        cdef size_t passed = 0  # Marks before this have been dealt with.
        cdef uint8_t delimiter = self.delimiter, quote = self.quote
        cdef bint is_spaced = self.is_spaced
        cdef uint8_t[64] padded
        cdef uint64_t marks
        cdef Bounds* table
        cdef Bounds cell
        cdef int64_t row_offset
        while base < size:
            if base + 64 <= size:
                marks = marks_in(data + base, delimiter, quote)
            else:
                memcpy(memset(padded, 0xFF, 64), data + base, size - base)
                marks = marks_in(padded, delimiter, quote)
            self.table.size = cells * sizeof(Bounds)
            reserve(&self.table, 64 * sizeof(Bounds))
            table = <Bounds*>self.table.data
            while marks:
                at, marks = base + lowest_bit(marks), marks & (marks - 1)
                if at < passed:
                    continue
                while is_spaced and start < at and data[start] == b" ":
                    start += 1
                cell = Bounds(start, at)
                if data[at] != delimiter and data[at] == quote:
                    if at > start:  # Within a cell it is only text.
                        continue
                    at = self.read_quoted(block, at + 1, &table[cells])
                    if not at:
                        return 0
                    cell, passed = table[cells], at + 1
                table[cells] = cell
                cells, start = cells + 1, at + 1
                if data[at] == delimiter:
                    continue
                if cells - row_cells != self.width or self.is_blank(data + row_start):
                    return 0
                row_offset = offset + row_start
                put_bytes(&self.offsets, &row_offset, 8)
                if data[at] == b"\r" and data[at + 1] == b"\n":
                    start = passed = at + 2
                row_start, row_cells = start, cells
            base += 64
        self.table.size = cells * sizeof(Bounds)
        return 1

    cdef Py_ssize_t read_quoted(self, bytes block, size_t at, Bounds* cell) except -1:
        """Return where the cell's delimiter or line end is, or 0 if it is not a usual cell."""
        cdef const uint8_t* data = span_of(block).data
        cdef uint8_t* mended = NULL
        cell[0] = Bounds(at, at)
        while data[at] != self.quote or data[at + 1] == self.quote:
            if data[at] in b"\n\r":
                return 0
            if data[at] == self.quote:
                if self.mended is None:
                    self.mended = bytearray(block)
                mended, at = <uint8_t*><char*>self.mended, at + 1
            if mended != NULL:
                mended[cell.end] = data[at]
            cell.end, at = cell.end + 1, at + 1
        at += 1
        return at if data[at] == self.delimiter or data[at] in b"\n\r" else 0

    cdef inline bint is_blank(self, const uint8_t* line) noexcept:
        while line[0] == self.delimiter or line[0] in b" \t":
            line += 1
        return line[0] in b"\n\r"
