# The steps of a pipeline. Each is a sink that passes what it makes straight to the next one. An
# item travels as the value of a pair, whose key means nothing.


cdef bint is_failing() except -1:
    return isinstance(sys.exception(), (Exception, SystemExit))


cdef class ItemSink(Sink):
    cdef Sink out
    cdef object explain, function

    def __init__(self, Sink out not None, explain, function=None):
        self.out, self.explain, self.function = out, explain, function
        self.ignores_keys = True

    # These use `finally`, which costs nothing while all goes well, and `except` does.

    cdef int put(self, object key, object value) except -1:
        cdef int outcome = -1
        try:
            outcome = self.take(key, value)
        finally:
            if outcome < 0 and is_failing():
                self.explain(sys.exception(), value)
        return 0

    cdef int put_encoded(self, Span key, Span value) except -1:
        cdef int outcome = -1
        try:
            outcome = self.take_encoded(value)
        finally:
            if outcome < 0 and is_failing():
                self.explain(sys.exception(), decoded(value))
        return 0

    cdef int put_row(self, Columns columns, size_t row) except -1:
        cdef int outcome = -1
        try:
            outcome = self.take_row(columns, row)
        finally:
            if outcome < 0 and is_failing():
                self.explain(sys.exception(), columns[row])
        return 0

    # A step overrides these. As they stand here, they pass the item on unchanged.

    cdef int take(self, object key, object item) except -1:
        return self.out.give(None, item)

    cdef int take_encoded(self, Span item) except -1:
        return self.out.give_encoded(NONE, item)

    cdef int take_row(self, Columns columns, size_t row) except -1:
        self.scratch.size = 0
        if self.takes_encoded and columns.put_item(&self.scratch, row, 1):
            return self.take_encoded(span_in(&self.scratch))
        return self.take(None, columns.item(row))

    cdef int settle(self) except -1:
        return self.out.settle()


cdef extern from *:
    """
    #define may_be_awaitable(value) (Py_TYPE(value)->tp_as_async != NULL && \
        (Py_TYPE(value)->tp_as_async->am_await != NULL || PyAsyncGen_CheckExact(value)))
    """
    bint may_be_awaitable(object value)


cdef class Calling(ItemSink):
    cdef public object step  # which deals with the unusual things that a function returns

    @cython.final
    cdef inline object awaited(self, object result):
        return self.step.awaited(result) if may_be_awaitable(result) else result


cdef class Mapping(Calling):
    cdef int take(self, object key, object item) except -1:
        return self.out.give(None, self.awaited(self.function(item)))


cdef class Filtering(Calling):
    cdef int take(self, object key, object item) except -1:
        return self.out.give(None, item) if self.awaited(self.function(item)) else 0


cdef class Flattening(Calling):
    cdef int take(self, object key, object item) except -1:
        items = self.function(item)
        if type(items) is not list and type(items) is not tuple and not PyGen_CheckExact(items):
            items = self.step.items_of(self.awaited(items))
        for item in items:
            self.out.give(None, self.awaited(item))
        return 0


@cython.final
cdef class Keying(ItemSink):
    cdef Field key_field, value_field
    cdef Buffer buffer  # `out`, if it can take a pair straight from columns
    cdef bint is_bound

    def __init__(self, Sink out not None, explain, key, value):
        super().__init__(out, explain)
        self.key_field, self.value_field = Field(key), Field(value)
        if type(out) is Buffer and (<Buffer>out).can_take_fields(self.key_field):
            self.buffer = out

    cdef int take(self, object key, object item) except -1:
        cdef PyObject* found = self.key_field.borrowed_from(item)
        cdef PyObject* value = self.value_field.borrowed_from(item)
        if found != NULL and value != NULL:
            return self.out.give(<object>found, <object>value)
        return self.out.give(self.key_field.of(item), self.value_field.of(item))

    cdef int prepare(self, Columns columns) except -1:
        self.is_bound = bind_all(columns, (self.key_field, self.value_field))
        return 0

    cdef int take_row(self, Columns columns, size_t row) except -1:
        if not self.is_bound:
            return self.take(None, columns.item(row))
        if self.buffer is None:
            return self.out.give(self.key_field.at(row), self.value_field.at(row))
        self.buffer.records += 1
        return self.buffer.put_fields(self.key_field, self.value_field, row)


cdef class Limiting(ItemSink):
    cdef public int64_t most

    cdef int take(self, object key, object item) except -1:
        if self.out.records < self.most:
            self.out.give(None, item)
        if self.out.records == self.most:
            self.out.settle()
            self.function(item)
        return 0


cdef class Forking(Sink):
    cdef list sinks

    def __init__(self, sinks):
        self.sinks = [<Sink?>sink for sink in sinks]

    cdef int put(self, object key, object value) except -1:
        for sink in self.sinks:
            (<Sink>sink).give(key, value)
        return 0

    cdef int prepare(self, Columns columns) except -1:
        for sink in self.sinks:
            (<Sink>sink).prepare(columns)
        return 0

    cdef int put_row(self, Columns columns, size_t row) except -1:
        for sink in self.sinks:
            (<Sink>sink).put_row(columns, row)
        return 0

    cdef int settle(self) except -1:
        for sink in self.sinks:
            (<Sink>sink).settle()
        return 0


cdef class Forwarding(ItemSink):
    def __init__(self, Sink out not None, explain):
        super().__init__(out, explain)
        self.takes_encoded = out.takes_encoded


cdef class Marking(ItemSink):
    cdef Sink source
    cdef object file, marks
    cdef bint has_named_file

    def __init__(self, BlockSink out not None, explain):
        super().__init__(out, explain)

    def follow(self, Sink source not None, file, marks):
        self.source, self.file, self.marks, self.has_named_file = source, file, marks, False

    cdef int take(self, object key, object item) except -1:
        if self.file is None:
            return self.out.give(None, item)
        mark = self.marks[self.source.position]
        if self.has_named_file and (<BlockSink>self.out).block.size:
            return self.out.give(mark, item)
        self.has_named_file = True
        return self.out.give((self.file, mark), item)


cdef class Pairing(Forwarding):
    cdef public object missing_key

    cdef int take(self, object key, object item) except -1:
        if type(item) is tuple and PyTuple_GET_SIZE(item) == 2:
            key = <object>PyTuple_GET_ITEM(item, 0)
            return self.out.give(
                self.missing_key if key is None else key, <object>PyTuple_GET_ITEM(item, 1)
            )
        return self.out.give(None, item)

    cdef int take_encoded(self, Span item) except -1:
        cdef Reader reader = reader_of(item)
        cdef Span key = NONE
        if item.size > 2 and item.data[0] == VALUE_TUPLE and item.data[1] == 2:
            reader.at += 2
            key = next_value(&reader)
            if self.missing_key is not None and same(key, NONE):
                return self.out.give(self.missing_key, read_value(&reader, 0))
        return self.out.give_encoded(key, Span(reader.at, reader.end - reader.at))


cdef class Unpairing(ItemSink):
    def __init__(self, Sink out not None, explain):
        super().__init__(out, explain)
        self.ignores_keys = False

    cdef int take(self, object key, object item) except -1:
        return self.out.give(None, (key if key is None or type(key) is str else plain(key), item))
