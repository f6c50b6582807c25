# What a Merger is given beside its hooks, or in their place.


cdef inline bint are_alike(object items, Py_ssize_t count) except -1:
    cdef Py_ssize_t index
    if count < 2:
        return True
    first = <object>PyList_GET_ITEM(items, 0)
    kind = type(first)
    if kind not in (int, float, str, bytes, bool) and first is not None:
        return False
    for index in range(1, count):
        if PyList_GET_ITEM(items, index) != <PyObject*>first:
            item = <object>PyList_GET_ITEM(items, index)
            if type(item) is not kind or item != first:
                return False
    return True


@cython.final
cdef class Tripwire:
    cdef public int64_t keys, varied_keys, records
    cdef object call

    def __init__(self, call):
        self.call = call

    cdef inline bint trips(self, object values, Py_ssize_t count) except -1:
        self.keys -= 1
        if not are_alike(values, count):
            self.varied_keys -= 1
        return self.keys < 0 or self.varied_keys < 0 or count > self.records


cdef class StandIn:
    """Wraps a hook whose work the kernel can do itself. Anyone else calls it as the hook."""

    cdef object hook

    def __init__(self, hook):
        self.hook = hook

    def __call__(self, key, values, /):
        return self.hook(key, values)


cdef class ForManyValues(StandIn):
    pass


cdef class ItemsOf(StandIn):
    def __call__(self, key, values, /):
        return ((None, item) for item in rules.items_of_a_group(self.hook(key, values)))
