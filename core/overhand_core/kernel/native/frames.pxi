cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    object frame_code "(PyObject *) PyFrame_GetCode" (PyFrameObject *frame)
    bint PyFrame_Check(object)


def code_of(frame):
    if not PyFrame_Check(frame):
        raise TypeError("not a frame")
    return frame_code(<PyFrameObject *>frame)
