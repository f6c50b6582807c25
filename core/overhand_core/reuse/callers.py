"""Telling from the stack whether it is the job that looks at a file, or Python, or the engine."""

import functools
import sys
import traceback
from enum import Enum, auto
from types import FrameType

from overhand_core.origins import OUR_PACKAGES, is_local


class Caller(Enum):
    JOB = auto()  # its own code, or the standard library for it
    PACKAGE = auto()  # an installed package, itself and for the job
    PACKAGE_IMPORT = auto()  # one that is looking around as it is imported
    IMPORTER = auto()
    NO_MATTER = auto()


# What these do changes no result, or is in a task's key already.
_ASIDES = (
    *("traceback", "warnings", "_py_warnings", "inspect"),
    *("importlib.metadata", "importlib_metadata", "platform", "ctypes.util"),
)
_ASIDES_OF_OURS = ("overhand._hadoop.", "overhand_core.combine.sandbox", "overhand_core.reuse.")
# These call a job's functions, which may be a library's, and so have no frame of the job's own.
_CALLING = ("overhand_core.task.", "overhand_core.steps.", "overhand_core.code.lasting")

_is_local = functools.cache(is_local)


def caller_of(first: FrameType) -> Caller:
    if _module_of(first).startswith(("importlib._bootstrap", "_frozen_importlib", "zipimport")):
        return Caller.IMPORTER
    frame: FrameType | None = first
    is_in_package = _is_installed(first)
    while frame:
        module = _module_of(frame)
        if module.startswith(_ASIDES_OF_OURS) or _is_aside(module):
            return Caller.NO_MATTER
        if module.partition(".")[0] in OUR_PACKAGES:
            if module.startswith(_CALLING):
                break
            return Caller.NO_MATTER
        if _is_installed(frame):
            if frame.f_code.co_name == "<module>":
                return Caller.PACKAGE_IMPORT
        elif not _is_pythons(frame):
            break
        frame = frame.f_back
    return Caller.PACKAGE if is_in_package else Caller.JOB


def is_in_a_task(frame: FrameType) -> bool:
    """As opposed to another thread of the program that runs the task inline."""
    modules = (_module_of(one) for one, _ in traceback.walk_stack(frame))
    return any(module.startswith("overhand_core.") for module in modules)


def _is_aside(module: str) -> bool:
    return any(module == name or module.startswith(f"{name}.") for name in _ASIDES)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_pythons(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    is_named_so = _module_of(frame).partition(".")[0] in sys.stdlib_module_names
    return filename.startswith("<frozen") or (is_named_so and not _is_local(filename))


def _is_installed(frame: FrameType) -> bool:
    filename = frame.f_globals.get("__file__")
    return isinstance(filename, str) and not _is_local(filename) and not _is_pythons(frame)
