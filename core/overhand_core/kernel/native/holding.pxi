# Objects that may change while they are held: a record's pairs, until it is known that the record
# will not be skipped, and a large group's values, until they go back to disk.

from enum import Enum

cdef tuple PICKLED_BY_NAME = (type, Enum)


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


cdef inline bint is_plain_scalar(object thing) noexcept:
    """The other common types that never change, and are never missing."""
    return type(thing) in (bool, DateType, DatetimeType, DecimalType)


cdef extern from "Python.h":
    Py_ssize_t references_to "Py_REFCNT"(PyObject*)


cdef struct Sharing:
    size_t fingerprint
    int depth
    bint can_change


cdef int note_sharing(PyObject* part, void* found) except -1:
    """Add up the addresses of the parts that something else refers to, without looking into those.

    A count would not do, since a part that becomes shared hides any shared parts within it.
    """
    cdef Sharing* sharing = <Sharing*>found
    cdef PyTypeObject* kind = Py_TYPE(<object>part)
    if is_frozen(<object>part) or is_plain_scalar(<object>part):
        return 0
    cdef Py_ssize_t references = references_to(part)
    if references > 1 and isinstance(<object>part, PICKLED_BY_NAME):
        return 0
    sharing.can_change |= kind != <PyTypeObject*>tuple or references > 1
    if references > 1 or sharing.depth > KEY_DEPTH:
        # A value whose parts refer back to it has several references from the start.
        sharing.fingerprint += <size_t>part + (0 if sharing.depth else references)
    elif kind.tp_traverse != NULL:
        sharing.depth += 1
        kind.tp_traverse(part, note_sharing, found)
        sharing.depth -= 1
    return 0


def sharing_of(values):
    cdef Sharing sharing = Sharing(0, 0, False)
    cdef Py_ssize_t position
    cdef list fingerprints = []
    for position in range(PyList_GET_SIZE(values)):
        sharing.fingerprint = 0
        note_sharing(PyList_GET_ITEM(values, position), &sharing)
        fingerprints.append(sharing.fingerprint)
    return fingerprints if sharing.can_change else []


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
