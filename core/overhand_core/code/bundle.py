"""A job's code as it travels. `loading.py` is the other end.

Code travels as source, because the client's Python is often not the workers': whole modules, and
an excerpt for each function that cannot be imported. Only what has no source goes as bytecode, and
that needs the same minor version at both ends.
"""

import contextlib
import contextvars
import functools
import importlib
import pathlib
import struct
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from overhand_core.api.job import Job
from overhand_core.errors import SetupError
from overhand_core.structs import FrozenStruct

from .process_settings import DecimalContext, LogLevels, ProcessSettings

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_ALIGNMENT = 64  # of a buffer in a bundle's file, which is what Arrow likes
_PART_SIZE = struct.Struct(f">Q{_ALIGNMENT - 8}x")

# What the steps refer to but do not copy: classes and functions that came by value, and the
# data on the job's class. It is loaded once for the process.
SHARED: list[Any] = []

_is_importing = contextvars.ContextVar("is_importing", default=False)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """While a job's file is imported for its definitions, it may not run jobs of its own."""
    before = _is_importing.set(True)
    try:
        yield
    finally:
        _is_importing.reset(before)


def is_importing() -> bool:
    return _is_importing.get()


def refuse_while_importing() -> None:
    if is_importing():
        raise SetupError(
            "This file starts a cluster or a job when it is imported, and Overhand has to import "
            'it. Put those lines under `if __name__ == "__main__":`.'
        )


class Module(FrozenStruct):
    filename: str  # on the client, which is what tracebacks should show
    source: str
    is_package: bool = False
    reads_files: bool = False  # whether it may look for files beside itself


REGISTRATION = "<registration>"  # as a Variable's name: a type and function for `singledispatch`


class Variable(NamedTuple):
    """A global, or an attribute of one, as it was at submit."""

    module: str
    owner: str  # a dotted path from the module, in which a number is a cell of a closure
    name: str
    value: Any


class Deferred(NamedTuple):
    """A variable's value that is unpickled only if its module comes to be imported."""

    pickled: bytes


class Unsent(NamedTuple):
    """A variable that importing has to make. If it makes something else, the job is refused."""

    module: str
    owner: str
    name: str
    digest: str  # of its value at submit
    reason: str  # why it could not be sent
    is_direct: bool = True  # If the steps do not spell its name, only its use is refused.
    is_definition: bool = False  # If so, `digest` is only its `outermost_code`.


class Bundle(FrozenStruct):
    steps: tuple[bytes, ...]  # each a pickled Step
    # Three pickles with one memo: SHARED; a list of Variable; and a dict of the classes and
    # functions that __main__ had no source for.
    state: bytes
    modules: dict[str, Module]
    main: str = ""  # the module that stands in for the client's __main__
    python: str = ""  # the version needed, if any code goes as bytecode
    listings: dict[str, str] = {}  # the source of code pickled by value, for tracebacks
    arguments: tuple[bytes, ...] = ()  # sys.argv, which a script may read as it is imported
    data: dict[str, dict[bytes, bytes]] = {}  # the files in each package's folder
    unsent: tuple[Unsent, ...] = ()
    log_levels: LogLevels = msgspec.field(default_factory=LogLevels.here)
    decimal_context: DecimalContext = msgspec.field(default_factory=DecimalContext.here)
    process: ProcessSettings = ProcessSettings()
    shared_folders: tuple[str, ...] = ("/",)  # The client sees what tasks write there.
    buffers: tuple[Any, ...] = ()  # the contents of large arrays, which `state` has out of band

    def to_bytes(self) -> bytes:
        """Plain MessagePack or, if there are buffers, that and each of them after its size."""
        packed = msgspec.msgpack.encode(replace(self, buffers=()))
        if not self.buffers:
            return packed
        pieces: list[bytes] = []
        for part in (packed, *self.buffers):
            pieces += _PART_SIZE.pack(len(part)), part, bytes(-len(part) % _ALIGNMENT)
        return b"".join(pieces)

    @staticmethod
    def from_bytes(data: memoryview) -> "Bundle":
        """Its buffers are views of `data`."""
        if data[0]:  # A size starts with a zero, and a map in MessagePack does not.
            return _DECODER.decode(data)
        parts = []
        while data:
            (size,) = _PART_SIZE.unpack_from(data)
            data = data[_PART_SIZE.size :]
            parts.append(data[:size])
            data = data[size + -size % _ALIGNMENT :]
        return replace(_DECODER.decode(parts[0]), buffers=tuple(parts[1:]))


_DECODER = msgspec.msgpack.Decoder(Bundle)  # made once, before task processes are forked


def other_python(client: str, workers: str) -> str:
    return (
        "Part of this job runs only on the Python that made it: a class that is defined inside a "
        "function, or a function whose source is missing or has been edited since. Define it at "
        "the top level of a file or a notebook's cell. "
        f"The client has Python {client} and the workers have {workers}."
    )


def homes_of(job: Job | None) -> set[str]:
    """The modules of the job's classes, other than Overhand's and Python's own."""
    classes = type(job).__mro__
    homes = {cls.__module__ for cls in classes if issubclass(cls, Job)}
    homes.update(c.__module__ for c in classes if c.__module__ not in sys.stdlib_module_names)
    return {home for home in homes if home.partition(".")[0] not in ("overhand", "overhand_core")}


def shared(number: int) -> Any:
    return SHARED[number]


def path_of(kind: str, text: str) -> Any:
    """A pickled path names a private module that differs between Pythons."""
    return (getattr(pathlib, kind) if kind.startswith("Pure") else pathlib.Path)(text)


def cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def function_in(module: str, code: CodeType, closure: Any) -> FunctionType:
    """A function that was made by one of the bundle's modules, and so shares its globals."""
    return FunctionType(code, vars(importlib.import_module(module)), closure=closure)
