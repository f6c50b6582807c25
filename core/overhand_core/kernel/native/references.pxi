# Counting references without stalls.
#
# Python 3.12 and 3.13 raise a count by storing its lower half, and lower it by loading the whole.
# A processor cannot forward a narrow store to a wide load, and Cython does one after the other for
# nearly every variable. These load the half and store the whole, which suits either neighbour.
cdef extern from *:
    """
    #if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000 && SIZEOF_VOID_P > 4 \
        && !defined(Py_GIL_DISABLED) && !defined(Py_REF_DEBUG)
    static CYTHON_INLINE PyObject* add_references(PyObject* object, int change) {
        int32_t count = object->ob_refcnt_split[0];  /* negative if it is immortal */
        if (count >= 0 && (object->ob_refcnt = (Py_ssize_t) count + change) == 0 && change < 0)
            _Py_Dealloc(object);
        return object;
    }
    #undef Py_INCREF
    #undef Py_DECREF
    #undef Py_XDECREF
    #undef Py_NewRef
    #define Py_NewRef(object) add_references((PyObject*) (object), 1)
    #define Py_INCREF(object) ((void) Py_NewRef(object))
    #define Py_DECREF(object) ((void) add_references((PyObject*) (object), -1))
    #define Py_XDECREF(object) \
        do { PyObject* held = (PyObject*) (object); if (held) Py_DECREF(held); } while (0)
    #endif
    """
