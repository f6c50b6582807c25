"""Telling from the stack whether it is the job that uses a file, or Python, or the engine."""

import functools
import sys
from enum import Enum, auto
from types import FrameType

from overhand_core.origins import OUR_PACKAGES, is_local


class CallerKind(Enum):
    JOB = auto()  # its own code, or the standard library for it
    PACKAGE = auto()  # an installed package, itself and for the job
    PACKAGE_IMPORT = auto()  # a package that is looking around as it is imported
    IMPORTER = auto()
    IGNORED = auto()


# What these modules and their submodules do changes no result, or is in a task's key already.
_IGNORED = (
    *("traceback.", "warnings.", "_py_warnings.", "inspect."),
    *("importlib.metadata.", "importlib_metadata.", "platform.", "ctypes.util."),
)
_IMPORTERS = ("importlib._bootstrap", "_frozen_importlib", "zipimport")
# These call a job's functions, which may be a library's, and so have no frame of the job's own.
_CALLING_THE_JOB = ("overhand_core.task.", "overhand_core.steps.", "overhand_core.code.lasting")

_is_local = functools.cache(is_local)


def caller_of(innermost: FrameType) -> CallerKind:
    if _module_of(innermost).startswith(_IMPORTERS):
        return CallerKind.IMPORTER
    frame: FrameType | None = innermost
    while frame:
        module = _module_of(frame)
        if module.startswith(_CALLING_THE_JOB):
            break
        if f"{module}.".startswith(_IGNORED) or module.partition(".")[0] in OUR_PACKAGES:
            return CallerKind.IGNORED
        if _is_installed(frame):
            if frame.f_code.co_name == "<module>":
                return CallerKind.PACKAGE_IMPORT
        elif not _is_pythons(frame):
            break
        frame = frame.f_back
    return CallerKind.PACKAGE if _is_installed(innermost) else CallerKind.JOB


def outside_python(frame: FrameType) -> FrameType:
    """The frame for which the standard library is at work, if this is one of its own."""
    while frame.f_back and _is_pythons(frame):
        frame = frame.f_back
    return frame


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_pythons(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    is_named_so = _module_of(frame).partition(".")[0] in sys.stdlib_module_names
    return filename.startswith("<frozen") or (is_named_so and not _is_local(filename))


def _is_installed(frame: FrameType) -> bool:
    filename = frame.f_globals.get("__file__")
    return isinstance(filename, str) and not _is_local(filename) and not _is_pythons(frame)
