# Objects that may change while they are held: a record's pairs, until it is known that the record
# will not be skipped, and a large group's values, until they go back to disk.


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


cdef extern from "Python.h":
    Py_ssize_t references_to "Py_REFCNT"(PyObject*)


cdef struct Sharing:
    Py_ssize_t shared_parts
    int depth
    bint can_change


cdef int note_sharing(PyObject* part, void* found) except -1:
    """Count the parts of a value that something else refers to, without looking into those."""
    cdef Sharing* sharing = <Sharing*>found
    cdef PyTypeObject* kind = Py_TYPE(<object>part)
    if is_frozen(<object>part) or type(<object>part) in (bool, DateType, DatetimeType, DecimalType):
        return 0
    cdef Py_ssize_t references = references_to(part)
    sharing.can_change |= kind != <PyTypeObject*>tuple or references > 1
    if references > 1 or sharing.depth > KEY_DEPTH:
        # A value whose parts refer back to it has several references from the start.
        sharing.shared_parts += 1 if sharing.depth else references
    elif kind.tp_traverse != NULL:
        sharing.depth += 1
        kind.tp_traverse(part, note_sharing, found)
        sharing.depth -= 1
    return 0


def count_shared_parts(values):
    cdef Sharing sharing = Sharing(0, 0, False)
    cdef Py_ssize_t position
    cdef list counts = []
    for position in range(PyList_GET_SIZE(values)):
        sharing.shared_parts = 0
        note_sharing(PyList_GET_ITEM(values, position), &sharing)
        counts.append(sharing.shared_parts)
    return counts if sharing.can_change else []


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
