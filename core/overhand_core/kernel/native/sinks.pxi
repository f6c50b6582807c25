# What takes pairs. A pair comes as two objects, as two encoded values, or as a row of some columns.
# A sink needs only `put`, and has the other two ways where it can spare the objects.


cdef inline object pairs_of(str hook, object result):
    if PyGen_CheckExact(result) or type(result) is list:
        return result
    return () if result is None else rules.pairs_of(hook, result)


cdef inline int check_pair(str hook, object pair) except -1:
    if not isinstance(pair, tuple) or PyTuple_GET_SIZE(pair) != 2:
        raise rules.not_a_pair(hook, pair)
    return 0


cdef inline object item_in(object items, Py_ssize_t position):
    return (<list>items)[position] if type(items) is list else (<Columns>items).item(position)


cdef int check_items(object items, Py_ssize_t length) except -1:
    if type(items) not in (list, Columns) or len(items) != length:
        raise ValueError("keys and values must be lists or columns, and equally long")
    if type(items) is Columns:
        items.load()
    return 0


cdef class Sink:
    cdef readonly int64_t records
    cdef readonly Py_ssize_t position
    cdef public bint is_pausing
    cdef bint takes_encoded  # whether `put_encoded` is quicker than `put`
    cdef bint ignores_keys
    cdef Bytes scratch

    def __dealloc__(self):
        release(&self.scratch)

    def map(self, mapper, keys, values):
        cdef Py_ssize_t position, length = len(values)
        cdef bint takes_rows = keys is None and mapper is None and type(values) is Columns
        self.position = 0
        if takes_rows:
            self.prepare(values)
        else:
            check_items(values, length)
            check_items(values if keys is None else keys, length)
        for position in range(length):
            if self.is_pausing:
                length = position
                break
            self.position = position
            if takes_rows:
                self.put_row(<Columns>values, position)
                self.records += 1
                continue
            key = None if keys is None else item_in(keys, position)
            if mapper is None:
                self.put(key, item_in(values, position))
                self.records += 1
            elif type(mapper) is Guard:
                self.take_pairs("map", (<Guard>mapper).pairs_from(key, item_in(values, position)))
            else:
                self.take_pairs("map", mapper(key, item_in(values, position)))
        self.settle()
        return length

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

    @cython.final
    cdef inline int give(self, object key, object value) except -1:
        self.records += 1
        return self.put(key, value)

    @cython.final
    cdef inline int give_encoded(self, Span key, Span value) except -1:
        self.records += 1
        if self.takes_encoded and not is_pickled(value):
            return self.put_encoded(key, value)
        return self.put(decoded(key), decoded(value))

    cdef int put(self, object key, object value) except -1:
        raise NotImplementedError

    cdef int put_encoded(self, Span key, Span value) except -1:
        """Take an encoded pair. Only for a sink that `takes_encoded`, and with no pickle."""
        raise NotImplementedError

    cdef int prepare(self, Columns columns) except -1:
        """Get ready for `put_row` to be called on these columns."""
        columns.load()
        return 0

    cdef int put_row(self, Columns columns, size_t row) except -1:
        """Take an item, as a value with no key."""
        self.scratch.size = 0
        if self.takes_encoded and columns.put_item(&self.scratch, row, 1):
            return self.put_encoded(NONE, span_in(&self.scratch))
        return self.put(None, columns.item(row))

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


cdef class BatchSink(CallSink):
    cdef object take_columns

    def __init__(self, put, take_columns):
        self.call, self.take_columns = put, take_columns

    def map(self, mapper, keys, values):
        if keys is not None or mapper is not None or type(values) is not Columns:
            return CallSink.map(self, mapper, keys, values)
        if (<Columns>values).is_encoded():  # These are items of any shape, and no table.
            return CallSink.map(self, None, None, list(values))
        cdef Py_ssize_t done = 0
        while done < len(values) and not self.is_pausing:
            self.position = done
            done += self.take_columns(values[done:])
            self.records += done - self.position
        return done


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

    @cython.final
    cdef inline int flush_if_full(self) except -1:
        if self.block.size >= self.block_bytes:
            self.flush()
        return 0

    @cython.final
    cdef inline bint wrote_spooled(self, object key, object value) except -1:
        """Hand the pair to `write_spooled` if its value is on disk, and return whether it was."""
        if type(value) is not SpooledType or self.write_spooled is None:
            return False
        self.flush()
        self.write_spooled(key, value)
        return True


cdef class PairSink(BlockSink):
    cdef object dump_key, dump_value

    def __init__(self, write, block_bytes, dump_key, dump_value):
        self.write, self.block_bytes = write, block_bytes
        self.dump_key, self.dump_value, self.takes_encoded = dump_key, dump_value, True

    cdef int put(self, object key, object value) except -1:
        cdef size_t start = self.block.size
        if self.wrote_spooled(key, value):
            return 0
        put_value(&self.block, key, self.dump_key)
        put_value(&self.block, value, self.dump_value)
        return self.end_pair(start)

    cdef int put_encoded(self, Span key, Span value) except -1:
        cdef size_t start = self.block.size
        put_span(&self.block, key)
        put_span(&self.block, value)
        return self.end_pair(start)

    @cython.final
    cdef inline int end_pair(self, size_t start) except -1:
        if self.block.size - start > RECORD_BYTES:
            raise rules.too_large(0, self.block.size - start)
        return self.flush_if_full()
