# Values as bytes: a tag and a payload for Python's common types, and a pickle for the rest.
# Records files hold these bytes, so a tag's meaning can never change.

cdef extern from "datetime.h":
    ctypedef struct PyDateTime_Date:
        uint8_t* data
    ctypedef struct PyDateTime_DateTime:
        uint8_t* data

cdef enum:
    VALUE_NONE
    VALUE_FALSE
    VALUE_TRUE
    VALUE_INT
    VALUE_FLOAT
    VALUE_STR
    VALUE_BYTES
    VALUE_TUPLE
    VALUE_LIST
    VALUE_DICT
    VALUE_PICKLE  # only ever a whole value. Like those after it, it has a size and that many bytes.
    VALUE_DATE
    VALUE_DATETIME  # a naive one
    VALUE_DECIMAL
    VALUE_ARRAY
    VALUE_ZONED  # the bytes of a naive datetime, its fold, and the name of its zone
    SMALL_INT = 0x80  # plus the int, for 0 to 127
    NAMES_KEPT = 1024
    VALUE_DEPTH = 32  # Anything deeper is pickled, which also takes care of cycles.

import_datetime()
cdef list recent_names = [""] * NAMES_KEPT
cdef tuple SMALL_INTS = tuple(range(0x80))
cdef Span NONE = Span(<const uint8_t*>b"\0", 1)


cdef inline int put_sized(Bytes* out, uint8_t tag, Span payload) except -1:
    put_tagged(out, tag, payload.size)
    return put_span(out, payload)


cdef inline int put_int(Bytes* out, int64_t number) except -1:
    if 0 <= number < 0x80:
        return put_byte(out, SMALL_INT + number)
    return put_tagged(out, VALUE_INT, (<uint64_t>number << 1) ^ <uint64_t>(number >> 63))


cdef inline int put_float(Bytes* out, double number) except -1:
    put_byte(out, VALUE_FLOAT)
    return put_bytes(out, &number, 8)


cdef inline int put_common(Bytes* out, object value, int depth) except -1:
    """Append a value and return 1, or return 0 on meeting something that needs a pickle."""
    cdef int overflow
    cdef int64_t number
    if type(value) is not int:
        return put_other_common(out, value, depth)
    number = PyLong_AsLongLongAndOverflow(value, &overflow)
    if overflow:
        return 0
    put_int(out, number)
    return 1


cdef int put_other_common(Bytes* out, object value, int depth) except -1:
    cdef Span text
    if type(value) is str:
        owner = utf8_of(value, &text)
        put_sized(out, VALUE_STR, text)
    elif type(value) is float:
        put_float(out, PyFloat_AS_DOUBLE(value))
    elif value is None:
        put_byte(out, VALUE_NONE)
    elif value is True or value is False:
        put_byte(out, VALUE_TRUE if value is True else VALUE_FALSE)
    elif type(value) is bytes:
        put_sized(out, VALUE_BYTES, span_of(<bytes>value))
    elif depth >= VALUE_DEPTH:
        return 0
    elif type(value) is tuple:
        put_tagged(out, VALUE_TUPLE, PyTuple_GET_SIZE(value))
        for item in <tuple>value:
            if not put_common(out, item, depth + 1):
                return 0
    elif type(value) is list or type(value) is ValuesType:
        put_tagged(out, VALUE_LIST, PyList_GET_SIZE(value))
        for item in value:
            if not put_common(out, item, depth + 1):
                return 0
    elif type(value) is dict:
        put_tagged(out, VALUE_DICT, len(<dict>value))
        for name, item in (<dict>value).items():
            if not (put_common(out, name, depth + 1) and put_common(out, item, depth + 1)):
                return 0
    else:
        return put_library_value(out, value)
    return 1


cdef int put_library_value(Bytes* out, object value) except -1:
    """Dates, Decimals and arrays have tags, since pickling them would take most of the time."""
    cdef bint is_array = strcmp(Py_TYPE(value).tp_name, "numpy.ndarray") == 0
    if type(value) is DateType:
        put_sized(out, VALUE_DATE, Span((<PyDateTime_Date*>value).data, 4))
    elif type(value) is DatetimeType and value.tzinfo is None and not value.fold:
        put_sized(out, VALUE_DATETIME, Span((<PyDateTime_DateTime*>value).data, 10))
    elif type(value) is DatetimeType and (zone := name_of_zone(value.tzinfo)) is not None:
        put_tagged(out, VALUE_ZONED, 11 + len(<bytes>zone))
        put_bytes(out, (<PyDateTime_DateTime*>value).data, 10)
        put_byte(out, value.fold)
        put_span(out, span_of(zone))
    elif type(value) is DecimalType:
        digits = str(value).encode()
        put_sized(out, VALUE_DECIMAL, span_of(digits))
    elif is_array and (packed := pack_array(value)) is not None:
        put_sized(out, VALUE_ARRAY, span_of(packed))
    else:
        return 0
    return 1


cdef object library_value(uint8_t tag, bytes payload):
    """A date's bytes are those of its pickle, which is why its class takes them."""
    try:
        if tag == VALUE_DECIMAL:
            return DecimalType(payload.decode())
        if tag == VALUE_ARRAY:
            return unpack_array(payload)
        if tag == VALUE_ZONED:
            zoned = DatetimeType(payload[:10], zone_named(payload[11:]))
            return zoned.replace(fold=1) if payload[10:11] == b"\1" else zoned
        return (DateType if tag == VALUE_DATE else DatetimeType)(payload)
    except (ArithmeticError, LookupError, OSError, TypeError, ValueError) as error:
        raise DamagedData(f"a value is malformed: {error}") from None


cdef inline int put_value(Bytes* out, object value, object dump) except -1:
    cdef size_t start = out.size
    if not put_common(out, value, 0):
        out.size = start
        pickled = dump(value)
        put_sized(out, VALUE_PICKLE, span_of(pickled))
    return 0


cdef inline object read_value(Reader* reader, int depth):
    cdef uint8_t tag = take(reader, 1)[0]
    if tag >= SMALL_INT:
        return <object>PyTuple_GET_ITEM(SMALL_INTS, tag - SMALL_INT)
    return read_tagged(reader, tag, depth)


cdef object read_tagged(Reader* reader, uint8_t tag, int depth):
    cdef uint64_t number, index
    cdef double real
    cdef bint has_containers = False
    if tag <= VALUE_TRUE:
        return None if tag == VALUE_NONE else tag == VALUE_TRUE
    if tag == VALUE_FLOAT:
        memcpy(&real, take(reader, 8), 8)
        return real
    read_varint(reader, &number)
    if tag == VALUE_INT:
        return <int64_t>(number >> 1) ^ -<int64_t>(number & 1)
    if tag == VALUE_STR:
        return str_of(take(reader, number), number)
    if tag == VALUE_BYTES or VALUE_PICKLE <= tag <= VALUE_ZONED:
        payload = PyBytes_FromStringAndSize(<char*>take(reader, number), number)
        if tag > VALUE_PICKLE:
            return library_value(tag, payload)
        return payload if tag == VALUE_BYTES else pickle.loads(payload)
    if tag > VALUE_PICKLE or depth > VALUE_DEPTH or number > <uint64_t>(reader.end - reader.at):
        raise DamagedData("a value has an unknown tag, is cut short or is nested too deeply")
    if tag == VALUE_LIST:
        return [read_value(reader, depth + 1) for index in range(number)]
    if tag == VALUE_TUPLE:
        items = PyTuple_New(number)
        for index in range(number):
            item = read_value(reader, depth + 1)
            Py_INCREF(item)
            PyTuple_SET_ITEM(items, index, item)
            has_containers |= PyType_IS_GC(Py_TYPE(item))
        if number and not has_containers:  # The collector would find that out, at more cost.
            PyObject_GC_UnTrack(<void*>items)
        return items
    cdef dict mapping = {}
    for index in range(number):
        name = read_name(reader, depth + 1)
        mapping[name] = read_value(reader, depth + 1)
    return mapping


cdef object read_name(Reader* reader, int depth):
    """Rows repeat their names. A str that is used again needs no memory, and no new hash."""
    if peek(reader) != VALUE_STR:
        return read_value(reader, depth)
    cdef Span text = read_sized(reader)
    if not 0 < text.size <= SHORT_TEXT:
        return str_of(text.data, text.size)
    cdef size_t place = 31 * text.size + 7 * text.data[0] + 3 * text.data[text.size // 2]
    place = (place + text.data[text.size - 1]) % NAMES_KEPT
    name = recent_names[place]
    if not same(Span(<uint8_t*>PyUnicode_DATA(name), PyUnicode_GET_LENGTH(name)), text):
        name = str_of(text.data, text.size)
        if PyUnicode_IS_COMPACT_ASCII(name):
            recent_names[place] = name
    return name


cdef inline object decoded(Span value):
    cdef Reader reader = reader_of(value)
    return read_value(&reader, 0)


cdef inline bint is_pickled(Span value) noexcept:
    return value.size and value.data[0] == VALUE_PICKLE


# The next three take a value whose tag has been peeked at.

cdef inline int64_t read_int(Reader* reader) except? -1:
    cdef uint8_t tag = take(reader, 1)[0]
    cdef uint64_t number
    if tag >= SMALL_INT:
        return tag - SMALL_INT
    read_varint(reader, &number)
    return <int64_t>(number >> 1) ^ -<int64_t>(number & 1)


cdef inline double read_float(Reader* reader) except? -1:
    cdef double number
    memcpy(&number, take(reader, 9) + 1, 8)
    return number


cdef inline Span read_sized(Reader* reader) except *:
    cdef uint64_t size
    take(reader, 1)
    read_varint(reader, &size)
    return Span(take(reader, size), size)


cdef inline Span next_value(Reader* reader) except *:
    cdef const uint8_t* start = reader.at
    reader.at = skip_value(start, reader.end)
    return Span(start, reader.at - start)


cdef const uint8_t* skip_value(const uint8_t* at, const uint8_t* end) except NULL:
    cdef Reader reader = Reader(at, end)
    cdef uint64_t number, remaining = 1
    cdef uint8_t tag
    while remaining:
        remaining -= 1
        tag = take(&reader, 1)[0]
        if tag == VALUE_FLOAT:
            take(&reader, 8)
        elif VALUE_TRUE < tag < SMALL_INT:
            read_varint(&reader, &number)
            if VALUE_TUPLE <= tag <= VALUE_DICT:
                remaining += 2 * number if tag == VALUE_DICT else number
            elif tag != VALUE_INT:
                take(&reader, number)
    return reader.at


cdef inline int append_values(object target, Span encoded) except -1:
    cdef Reader reader = reader_of(encoded)
    while reader.at < reader.end:
        (<list>target).append(read_value(&reader, 0))  # The cast gets past Values.append.
    return 0


def list_header(uint64_t length):
    cdef uint8_t[11] header
    header[0] = VALUE_LIST
    return header[: write_varint(&header[1], length) - &header[0]]


def encode_values(values, dump=_dump):
    cdef Bytes out = UNALLOCATED
    try:
        for value in values:
            put_value(&out, value, dump)
        return take_bytes(&out)
    finally:
        release(&out)


def decode_values(bytes data not None):
    values = []
    append_values(values, span_of(data))
    return values
