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
        if self.copied is None:
            self.pairs.append((key, value))
            return 0
        if not is_frozen(key):
            key = self.copied(key)
            if self.checks_keys:
                self.scratch.size = 0
                put_key(&self.scratch, key, False, 0)
        self.pairs.append((key, value if is_frozen(value) else self.copied(value)))
        return 0


@cython.final
cdef class Guard(Sink):
    cdef object skipper, hook, served
    cdef Sink sink, out
    cdef Holding held

    def __init__(self, skipper, hook, Sink sink not None, Holding held not None, Sink out=None):
        self.skipper, self.hook, self.sink, self.held, self.out = skipper, hook, sink, held, out
        self.served = skipper.served

    def __call__(self, key, value, /):
        return self.pairs_from(key, value)

    cdef int put(self, object key, object value) except -1:
        for pair in self.pairs_from(None, value):
            self.out.give(<object>PyTuple_GET_ITEM(pair, 0), <object>PyTuple_GET_ITEM(pair, 1))
        return 0

    cdef int settle(self) except -1:
        return self.out.settle()

    cdef list pairs_from(self, object key, object value):
        skipper = self.skipper
        if skipper.known_bad is None:
            skipper.records += 1
        elif skipper.skips_next(value):
            return []
        counts = (self.served() or skipper.context_in_use()).counts
        before = (<dict>counts).copy() if counts else None
        cdef list pairs = []
        try:
            if self.hook is None:
                self.sink.give(key, value)
            else:
                self.sink.take_pairs("map", self.hook(key, value))
            self.sink.settle()
            pairs, self.held.pairs = self.held.pairs, pairs
        except Exception as error:
            self.held.pairs = []
            if not skipper.undoes(error, before):
                raise
            skipper.skip_failed(skipper.records, error, skipper.activity.origin(), value)
        if skipper.records >= skipper.next_state_check:
            skipper.check_state_if_due()
        return pairs
