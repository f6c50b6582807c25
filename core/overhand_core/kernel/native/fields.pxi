# Picking a field from an item or, once it is bound to some columns, straight from those.

from dataclasses import is_dataclass
from operator import is_not

cdef enum FieldKind:
    ITSELF, NAME, INDEX, CALL, SEVERAL, CONSTANT, WITHIN
    # These wrap `inner`:
    DESCENDING, PRESENT, ADDEND, RANK, ENCODED, UNLESS_PLAIN, COUNTABLE, KNOWN, COMPARABLE

cdef enum:
    WHOLE_ROW = -1
    NO_COLUMN = -2

cdef dict WRAPPERS = {
    fields.Present: PRESENT,
    fields.Addend: ADDEND,
    fields.Rank: RANK,
    fields.Encoded: ENCODED,
    fields.UnlessPlain: UNLESS_PLAIN,
    fields.Countable: COUNTABLE,
    fields.Known: KNOWN,
    fields.Comparable: COMPARABLE,
}


cdef extern from "Python.h":
    PyTypeObject* type_at "Py_TYPE"(PyObject*) noexcept


cdef inline bint is_missing(object value) except -1:
    """None, or what pandas and NumPy have for it. A NaN is a number."""
    if type(value) is str or type(value) is int or type(value) is float or is_plain_scalar(value):
        return False
    cdef const char* name = Py_TYPE(value).tp_name
    if value is None or strcmp(name, "NAType") == 0 or strcmp(name, "NaTType") == 0:
        return True
    if strcmp(name, "numpy.datetime64") == 0 or strcmp(name, "numpy.timedelta64") == 0:
        return value != value
    return False


cdef object as_key(object value, bint takes_rows, int depth):
    """As `fields.Known` describes or, if it `takes_rows`, `fields.Comparable`."""
    if is_frozen(value) or is_plain_scalar(value):
        return value
    check_depth(depth)
    if isinstance(value, (tuple, list)):
        parts = [as_key(part, takes_rows, depth + 1) for part in value]
        if not any(map(is_not, parts, value)):
            return value
        return parts if isinstance(value, list) else tuple.__new__(type(value), parts)
    if type(value) is Descending:
        return Descending(as_key(value.value, takes_rows, depth + 1))
    if takes_rows and isinstance(value, dict):
        cells = sorted([encode_key(as_key(cell, True, depth + 1)) for cell in value.items()])
        return fields.digest(b"".join(cells))
    if takes_rows and strcmp(Py_TYPE(value).tp_name, "numpy.ndarray") == 0:
        return as_key(value.tolist(), True, depth + 1)
    if takes_rows and is_dataclass(type(value)):
        parts = [as_key(part, True, depth + 1) for part in plain_keys.compared_parts(value)]
        return plain_keys.with_compared_parts(value, parts)
    return None if is_missing(value) else value


@cython.final
cdef class Field:
    cdef FieldKind kind
    cdef object what
    cdef Py_ssize_t index  # past any length, if it counts from the end
    cdef Field inner
    cdef tuple parts
    cdef bytes encoded  # a constant's bytes as a value, if it needs no pickle
    cdef Bytes scratch
    # The innermost field, if this is a wrapper that passes on its ints and floats as they are:
    cdef PyObject* unwrapped
    cdef bint passes_texts  # and its strs
    cdef object watch  # the fields.Watched, if this is one
    cdef bint is_watching  # whether that has more to learn from the values
    cdef Py_ssize_t digits  # of the last value that it was shown, if that had nothing else
    # Set by `bind`:
    cdef Columns columns
    cdef Py_ssize_t number  # of the column that this field is
    cdef Column column

    def __init__(self, field):
        self.what = field
        if field is None:
            self.kind = ITSELF
        elif isinstance(field, str):
            self.kind = NAME
        elif isinstance(field, fields.Watched):
            self.kind, self.what, self.watch, self.is_watching = NAME, field.name, field, True
        elif isinstance(field, int):
            self.kind, self.index = INDEX, field if 0 <= field < sys.maxsize else sys.maxsize
        elif isinstance(field, list):
            self.kind, self.parts = SEVERAL, tuple([Field(part) for part in field])
        elif isinstance(field, Descending):
            self.kind, self.inner = DESCENDING, Field(field.value)
        elif isinstance(field, fields.Constant):
            self.kind, self.what = CONSTANT, field.value
            if put_common(&self.scratch, field.value, 0):
                self.encoded = take_bytes(&self.scratch)
        elif isinstance(field, fields.Within):
            self.kind, self.inner, self.what = WITHIN, Field(field.outer), Field(field.inner)
        elif type(field) in WRAPPERS:
            self.kind, self.inner = WRAPPERS[type(field)], Field(field.of)
            self.what = None
            if self.kind == ADDEND or self.kind >= COUNTABLE:
                self.unwrapped, self.passes_texts = <PyObject*>self.inner, self.kind != ADDEND
                if self.inner.unwrapped != NULL:
                    self.unwrapped = self.inner.unwrapped
                    self.passes_texts &= self.inner.passes_texts
        else:
            self.kind = CALL

    def __dealloc__(self):
        release(&self.scratch)

    def __call__(self, item):
        return self.of(item)

    cdef inline object of(self, object item):
        cdef PyObject* found = self.borrowed_from(item)
        return self.picked_from(item) if found == NULL else <object>found

    cdef inline PyObject* borrowed_from(self, object item) noexcept:
        """The commonest kinds of field need no call and no new reference. Others give NULL."""
        cdef PyObject* found = NULL
        cdef PyObject* field = <PyObject*>self.unwrapped
        if field == NULL:
            field = <PyObject*>self
        cdef FieldKind kind = (<Field>field).kind
        if kind == INDEX:
            if type(item) is tuple and (<Field>field).index < PyTuple_GET_SIZE(item):
                found = PyTuple_GET_ITEM(item, (<Field>field).index)
        elif kind == NAME:
            if type(item) is dict and not (<Field>field).is_watching:
                found = PyDict_GetItem(item, (<Field>field).what)
        elif kind == ITSELF:
            found = <PyObject*>item
        elif kind == CONSTANT:
            found = <PyObject*>(<Field>field).what
        if found == NULL or self.unwrapped == NULL or type_at(found) == <PyTypeObject*>int:
            return found
        if type_at(found) == <PyTypeObject*>str:
            return found if self.passes_texts else NULL
        return found if type_at(found) == <PyTypeObject*>float else NULL

    cdef object picked_from(self, object item):
        cdef PyObject* found
        cdef Py_ssize_t number
        if self.kind >= DESCENDING:
            return self.wrapped(self.inner.of(item))
        if self.kind == CALL:
            return self.what(item)
        if self.kind == NAME:
            found = PyDict_GetItem(item, self.what) if type(item) is dict else NULL
            if found != NULL:
                return self.shown(<object>found) if self.is_watching else <object>found
            if self.watch is None:
                return fields.named(item, self.what)
            value = self.watch.of(item)
            if value is fields.LACKING:
                return None
            return self.shown(value) if self.is_watching else value
        if self.kind == SEVERAL:
            several = PyTuple_New(len(self.parts))
            for number in range(PyTuple_GET_SIZE(self.parts)):
                part = (<Field>PyTuple_GET_ITEM(self.parts, number)).of(item)
                Py_INCREF(part)
                PyTuple_SET_ITEM(several, number, part)
            return several
        if self.kind == WITHIN:
            return (<Field>self.what).of(self.inner.of(item))
        try:
            return item[self.what]
        except (LookupError, TypeError):
            raise fields.no_index(item, self.what) from None

    cdef object shown(self, object value):
        """Show a value of the field to its watch, and return it."""
        cdef Py_ssize_t digits = len(value) if type(value) is str and value.isdigit() else 0
        if not digits or digits != self.digits:  # One year or zip code says as much as all.
            self.is_watching = self.watch.see(None if is_missing(value) else value)
        self.digits = digits
        return value

    cdef object wrapped(self, object value):
        if self.kind >= KNOWN:
            return as_key(value, self.kind == COMPARABLE, 0)
        if self.kind == COUNTABLE:
            self.scratch.size = 0
            return plain(value) if put_key(&self.scratch, value, False, 0) & WRAPPED else value
        if self.kind == ADDEND:
            if type(value) is int or type(value) is float or is_plain_scalar(value):
                return value
            return None if is_missing(value) else fields.addend(value, self.inner.what)
        if self.kind == PRESENT:
            return 0 if is_missing(value) else 1
        if self.kind == UNLESS_PLAIN:
            return None if is_frozen(value) else value
        if self.kind == DESCENDING:
            return Descending(value)
        if self.kind == ENCODED:
            return encode_values((value,))
        value = as_key(value, False, 0)
        return None if value is None else encode_key(value)

    cdef bint bind(self, Columns columns, Py_ssize_t given, list used) except -1:
        """Whether the field can be read without making the item, from the row or from one column.

        It notes the columns that it needs. Once they are loaded, call `find_columns`.
        """
        self.columns, self.number = columns, NO_COLUMN
        if self.kind == ITSELF:
            self.number = given
            used.extend(range(len(columns.columns)) if given == WHOLE_ROW else [given])
        elif self.kind in (NAME, INDEX):
            names = columns.names if self.kind == NAME else range(len(columns.columns))
            has_names = columns.names is not None
            if given != WHOLE_ROW or has_names != (self.kind == NAME) or self.what not in names:
                return False
            self.number = names.index(self.what)
            used.append(self.number)
        elif self.kind == SEVERAL:
            return all([(<Field>part).bind(columns, given, used) for part in self.parts])
        elif self.kind == WITHIN:
            return (
                self.inner.bind(columns, given, used)
                and self.inner.number != NO_COLUMN
                and (<Field>self.what).bind(columns, self.inner.number, used)
            )
        elif self.kind != CONSTANT:
            return self.kind != CALL and self.inner.bind(columns, given, used)
        return True

    cdef int find_columns(self) except -1:
        cdef Py_ssize_t row = 0
        self.column = self.columns.column(self.number) if self.number >= 0 else None
        while self.is_watching and row < self.columns.length:
            self.shown(self.at(row) if self.watch.checks_numerals else None)
            row += 1
        for part in self.parts or (self.inner, self.what):
            if isinstance(part, Field) and self.kind != CONSTANT:
                (<Field>part).find_columns()
        if self.kind >= COUNTABLE and self.wraps_plain_cells():
            self.column = self.inner.column
        return 0

    cdef inline bint wraps_plain_cells(self) noexcept:
        return self.inner.column is not None and self.inner.column.kind != OBJECTS

    cdef object at(self, size_t row):
        if self.column is not None:
            return self.column.at(self.columns.first + row)
        if self.kind == ITSELF:
            return self.columns.item(row)
        if self.kind == SEVERAL:
            return tuple([(<Field>part).at(row) for part in self.parts])
        if self.kind == WITHIN:
            return (<Field>self.what).at(row)
        return self.what if self.kind == CONSTANT else self.wrapped(self.inner.at(row))

    cdef inline bint is_some(self, size_t row) noexcept:
        """Whether the field is known not to be None, without making an object."""
        if self.column is None:
            return self.kind == SEVERAL
        return self.column.kind != OBJECTS and not self.column.is_none(self.columns.first + row)

    cdef inline int put_key_at(self, Bytes* out, size_t row) except -1:
        """Append the bound field as an encoded key, to the same bytes as `put_key`."""
        if self.column is not None:
            return self.column.put_key_at(out, self.columns.first + row)
        return self.put_other_key_at(out, row)

    cdef int put_other_key_at(self, Bytes* out, size_t row) except -1:
        cdef int flags
        cdef size_t start
        if self.kind == SEVERAL:
            return self.put_parts_at(out, row, KEY_TUPLE, 0)
        if self.kind == DESCENDING:
            put_byte(out, KEY_DESCENDING)
            start = out.size
            flags = self.inner.put_key_at(out, row)
            invert_from(out, start)
            return flags | WRAPPED
        return put_key(out, self.at(row), False, 0)

    cdef inline int put_parts_at(self, Bytes* out, size_t row, uint8_t tag, int first) except -1:
        cdef int flags = 0, number
        put_byte(out, tag)
        for number in range(first, PyTuple_GET_SIZE(self.parts)):
            flags |= (<Field>PyTuple_GET_ITEM(self.parts, number)).put_key_at(out, row)
        put_byte(out, KEY_END)
        return flags

    cdef inline int put_value_at(self, Bytes* out, size_t row) except -1:
        """Append the bound field as an encoded value, to the same bytes as `put_common`."""
        if self.column is not None:
            return self.column.put_value_at(out, self.columns.first + row, 1)
        if self.encoded is not None and PyBytes_GET_SIZE(self.encoded) == 1:
            put_byte(out, PyBytes_AS_STRING(self.encoded)[0])
            return 1
        return self.put_other_value_at(out, row)

    cdef int put_other_value_at(self, Bytes* out, size_t row) except -1:
        cdef Field inner = self.inner
        if self.kind == ITSELF:
            return self.columns.put_item(out, row, 1)
        if self.kind == WITHIN:
            return (<Field>self.what).put_value_at(out, row)
        if self.kind == SEVERAL:
            put_tagged(out, VALUE_TUPLE, len(self.parts))
            for part in self.parts:
                if not (<Field>part).put_value_at(out, row):
                    return 0
            return 1
        if self.kind == ADDEND and inner.column is not None and inner.column.kind >= INTS:
            return inner.put_value_at(out, row)
        if self.kind == PRESENT and inner.is_some(row):
            put_int(out, 1)
            return 1
        if self.kind == UNLESS_PLAIN and self.wraps_plain_cells():
            put_byte(out, VALUE_NONE)
            return 1
        if self.kind == ENCODED:
            self.scratch.size = 0
            if not inner.put_value_at(&self.scratch, row):
                return 0
            put_sized(out, VALUE_BYTES, span_in(&self.scratch))
            return 1
        return put_common(out, self.at(row), 1)


cdef bint bind_all(Columns columns, tuple wanted) except -1:
    """Whether these fields can be had from the columns. Whatever will be needed is loaded."""
    cdef list used = []
    cdef Py_ssize_t given = 0 if columns.is_bare else WHOLE_ROW
    if not all([(<Field>field).bind(columns, given, used) for field in wanted]):
        columns.load()
        return False
    columns.load(used)
    for field in wanted:
        (<Field>field).find_columns()
    return True
