# Holding a record's pairs back until it is known that the record will not be skipped.


cdef bint is_frozen(object thing) except -1:
    """Whether the object is of a plain type, and can never change."""
    if type(thing) is str or type(thing) is int or type(thing) is float or type(thing) is bytes:
        return True
    if type(thing) is not tuple:
        return thing is None
    for part in <tuple>thing:
        if type(part) is tuple or not is_frozen(part):
            return False
    return True


@cython.final
cdef class Holding(Sink):
    cdef object copied
    cdef bint checks_keys
    cdef list pairs

    def __init__(self, copied, bint checks_keys):
        self.copied, self.checks_keys, self.pairs = copied, checks_keys, []

    cdef int put(self, object key, object value) except -1:
        if not is_frozen(key):
            key = self.copied(key)
            if self.checks_keys:
                self.scratch.size = 0
                put_key(&self.scratch, key, False, 0)
        self.pairs.append((key, value if is_frozen(value) else self.copied(value)))
        return 0

    def release(self):
        pairs, self.pairs = self.pairs, []
        return pairs
