# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The kernel in Cython. compiled.pyi documents the interface."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.conversion cimport PyOS_double_to_string
from cpython.datetime cimport date_new, datetime_new, import_datetime
from cpython.dict cimport PyDict_GetItem
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.math cimport NAN, fabs, floor, isfinite, isnan
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcmp, memcpy, memset, strcmp, strlen

import pickle
import sys
from datetime import date, datetime
from decimal import Decimal
from json.encoder import encode_basestring

from overhand_core import limits
from overhand_core.errors import DamagedData, takes_origin
from overhand_core.kernel import arrays, fields, keys as plain_keys, rare_keys, rules, zones
from overhand_core.kernel.sequences import SpooledValues, Values
from overhand_core.kernel.values import dump as _dump

cdef size_t BLOCK_BYTES = rules.BLOCK_BYTES
cdef size_t VALUES_IN_MEMORY_BYTES = rules.VALUES_IN_MEMORY_BYTES
cdef size_t KEY_BYTES = limits.KEY_BYTES
cdef size_t RECORD_BYTES = limits.RECORD_BYTES
cdef int KEY_DEPTH = limits.KEY_DEPTH
cdef object Descending = plain_keys.Descending
cdef object plain = plain_keys.plain
cdef object dump = _dump
cdef object ValuesType = Values, SpooledType = SpooledValues
cdef object DateType = date, DatetimeType = datetime, DecimalType = Decimal
cdef object name_of_zone = zones.name_of, zone_named = zones.named
cdef object pack_array = arrays.pack, unpack_array = arrays.unpack

include "native/references.pxi"
include "native/pages.pxi"
include "native/memory.pxi"
include "native/text.pxi"
include "native/keys.pxi"
include "native/values.pxi"
include "native/columns.pxi"
include "native/transposing.pxi"
include "native/times.pxi"
include "native/splitting.pxi"
include "native/fields.pxi"
include "native/sinks.pxi"
include "native/holding.pxi"
include "native/routing.pxi"
include "native/lines.pxi"
include "native/json.pxi"
include "native/hooks.pxi"
include "native/folding.pxi"
include "native/entries.pxi"
include "native/sorting.pxi"
include "native/buffer.pxi"
include "native/items.pxi"
include "native/merging.pxi"
include "native/tables.pxi"
include "native/joining.pxi"
include "native/tournament.pxi"
include "native/merger.pxi"
include "native/census.pxi"
include "native/frames.pxi"
