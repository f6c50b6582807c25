# Giving each run of equal keys to a sink of its own, as each folder of an output has its own file.


@cython.final
cdef class Routing(Sink):
    cdef object sink_for, key
    cdef Sink out
    # `scratch` has the key as it was last encoded, if it was.

    def __init__(self, sink_for):
        self.sink_for, self.takes_encoded = sink_for, True

    cdef int turn_to(self, object key) except -1:
        if self.out is None or key != self.key:
            self.settle()
            self.out, self.key = self.sink_for(key), key
            self.scratch.size = 0
        return 0

    cdef int put(self, object key, object value) except -1:
        self.turn_to(key)
        return self.out.give(None, value)

    cdef int put_encoded(self, Span key, Span value) except -1:
        if not same(key, span_in(&self.scratch)):
            self.turn_to(decoded(key))
            self.scratch.size = 0
            put_span(&self.scratch, key)
        return self.out.give_encoded(NONE, value)

    cdef int settle(self) except -1:
        return 0 if self.out is None else self.out.settle()
