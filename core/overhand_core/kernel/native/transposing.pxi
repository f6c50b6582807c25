# From encoded values back to columns.


cdef int put_merged(Bytes* out, Reader key, Reader value) except -1:
    """One dict for a pair of them, as after a join. Return 0 unless they agree on shared names."""
    cdef uint64_t of_key, of_value, number
    cdef Reader others
    cdef Span name, cell
    cdef size_t header = out.size
    if take(&key, 1)[0] != VALUE_DICT or take(&value, 1)[0] != VALUE_DICT:
        return 0
    read_varint(&key, &of_key)
    read_varint(&value, &of_value)
    if of_key + of_value >= 0x80:  # The count could outgrow its byte.
        return 0
    put_tagged(out, VALUE_DICT, of_key)
    put_bytes(out, key.at, key.end - key.at)
    for number in range(of_value):
        name, cell, others = next_value(&value), next_value(&value), key
        while others.at < others.end and not same(next_value(&others), name):
            next_value(&others)
        if others.at == others.end:
            put_bytes(out, name.data, name.size + cell.size)
            out.data[header + 1] += 1
        elif not same(next_value(&others), cell) or cell.data[0] == VALUE_FLOAT:  # perhaps a NaN
            return 0
    return 1


cdef bytes with_pairs_merged(bytes block):
    cdef Reader reader = reader_of(span_of(block)), key
    cdef Bytes merged = UNALLOCATED
    try:
        while reader.at < reader.end:
            put_span(&merged, NONE)
            key = reader_of(next_value(&reader))
            if not put_merged(&merged, key, reader_of(next_value(&reader))):
                return b""
        return take_bytes(&merged)
    finally:
        release(&merged)


def columns_in(bytes block not None, bint has_keys):
    if has_keys and block and block[0] == VALUE_DICT:
        block = with_pairs_merged(block)
    cdef Span whole = span_of(block)
    cdef Reader reader = reader_of(whole)
    cdef Bytes table = UNALLOCATED
    cdef list names, encoded_names = []
    cdef size_t rows = 0
    if not 0 < whole.size < 1 << 31:
        return None
    try:
        while reader.at < reader.end:
            if not note_cells(&reader, whole.data, &table, has_keys, encoded_names, rows == 0):
                return None
            rows += 1
        bounds = take_bytes(&table)
    finally:
        release(&table)
    names = decode_values(b"".join(encoded_names))
    if not names or len(set(names)) < len(names) or set(map(type, names)) != {str}:
        return None
    columns = [typed_column(block, bounds, number, len(names)) for number in range(len(names))]
    return Columns(rows, columns, names)


cdef bytes KEY_NAME = encode_values(["key"]), VALUE_NAME = encode_values(["value"])


cdef int note_cells(
    Reader* reader, const uint8_t* start, Bytes* table, bint has_key, list names, bint is_first
) except -1:
    """Add the Bounds of one record's cells. Return 0 unless it is just like the first."""
    cdef uint64_t count, number = 0
    if has_key and peek(reader) == VALUE_NONE:
        reader.at += 1
    elif has_key:
        if not is_scalar(peek(reader)) or not has_name(names, 0, span_of(KEY_NAME), is_first):
            return 0
        note_cell(reader, start, table)
        number = 1
    if peek(reader) != VALUE_DICT or number:
        # A pair whose value is None has no such column.
        if not is_scalar(peek(reader)) or (has_key and peek(reader) == VALUE_NONE):
            return 0
        note_cell(reader, start, table)
        is_named_alike = has_name(names, number, span_of(VALUE_NAME), is_first)
        return is_named_alike and <size_t>len(names) == number + 1
    reader.at += 1
    read_varint(reader, &count)
    for number in range(count):
        if not has_name(names, number, next_value(reader), is_first):
            return 0
        note_cell(reader, start, table)
    return <size_t>len(names) == count


cdef inline bint is_scalar(uint8_t tag) noexcept:
    return tag < VALUE_TUPLE or (tag >= VALUE_DATE and tag != VALUE_ARRAY)


cdef inline bint has_name(list names, size_t number, Span name, bint is_first) except -1:
    if is_first:
        names.append(name.data[: name.size])
    return number < <size_t>len(names) and same(span_of(<bytes>names[number]), name)


cdef inline int note_cell(Reader* reader, const uint8_t* start, Bytes* table) except -1:
    cdef Span cell = next_value(reader)
    cdef Bounds bounds = Bounds(cell.data - start, reader.at - start)
    return put_bytes(table, &bounds, sizeof(Bounds))


cdef inline ColumnKind kind_of(uint8_t tag) noexcept:
    if tag >= SMALL_INT or tag == VALUE_INT:
        return INTS
    if tag in (VALUE_FALSE, VALUE_TRUE):
        return BOOLS
    if tag == VALUE_STR:
        return TEXTS
    return FLOATS if tag == VALUE_FLOAT else BINARIES if tag == VALUE_BYTES else OBJECTS


cdef Column typed_column(bytes block, bytes table, size_t number, size_t width):
    cdef Column cells = column_of_texts(BINARIES, block, table, number, width)
    cdef Py_ssize_t row, length = cells.length
    cdef int kinds = 0
    cdef ColumnKind kind = OBJECTS
    cdef Reader reader
    cdef Span text
    for row in range(length):
        if cells.text(row).data[0] != VALUE_NONE:
            kind = kind_of(cells.text(row).data[0])
            kinds |= 1 << kind
    if kind == OBJECTS or kinds != 1 << kind:
        return Column([decoded(cells.text(row)) for row in range(length)])
    cdef bytearray validity = bytearray((length + 7) // 8)
    cdef bytes data = bytes(8 * length)  # Nothing else has it yet, so it can be filled in.
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(data)
    cdef bint has_none = False
    for row in range(length):
        reader = reader_of(cells.text(row))
        if reader.at[0] == VALUE_NONE:
            has_none = True
            continue
        set_bit(<uint8_t*><char*>validity, row, True)
        if kind == INTS:
            (<int64_t*>out)[row] = read_int(&reader)
        elif kind == FLOATS:
            memcpy(out + 8 * row, reader.at + 1, 8)
        elif kind == BOOLS:
            set_bit(out, row, reader.at[0] == VALUE_TRUE)
        else:
            text = read_sized(&reader)
            (<Bounds*>out)[row] = Bounds(text.data - cells.data, reader.at - cells.data)
    if kind not in (TEXTS, BINARIES):
        buffers = [validity if has_none else None, data]
        return Column.from_buffers(KIND_NAMES[kind], length, 0, buffers)
    cdef Column column = column_of_texts(kind, block, data, 0, 1)
    if has_none:
        column.owners, column.validity = (column.owners, validity), <uint8_t*><char*>validity
    return column


def pairs_in(bytes block not None):
    cdef Reader reader = reader_of(span_of(block))
    cdef const uint8_t* start = reader.at
    cdef Bytes table = UNALLOCATED
    cdef list keys = []
    if len(block) > 2 * BLOCK_BYTES:
        return None
    try:
        while reader.at < reader.end:
            keys.append(read_value(&reader, 0))
            if peek(&reader) == VALUE_PICKLE:
                return None
            note_cell(&reader, start, &table)
        return keys, bare(column_of_texts(OBJECTS, block, take_bytes(&table), 0, 1))
    finally:
        release(&table)
