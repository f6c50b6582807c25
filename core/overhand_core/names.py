"""The names that a piece of code spells, which say what it can come to use.

Whatever asks "which names does this use?" asks here. Each answer covers the functions and classes
inside the code too.
"""

import contextlib
import dis
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_STORES = ("STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_IDLE = ("EXTENDED_ARG", "NOP", "PUSH_NULL", "COPY")


@dataclass
class Names:
    globals: set[str] = field(default_factory=set)  # that it reads
    attributes: set[str] = field(default_factory=set)  # that it reads, of anything
    assigned_globals: set[str] = field(default_factory=set)
    assigned_attributes: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)  # local and captured ones, read or assigned
    imports: set[str] = field(default_factory=set)  # A relative one starts with dots.
    texts: set[str] = field(default_factory=set)  # its string constants

    def update(self, other: "Names") -> None:
        for kind, names in vars(other).items():
            getattr(self, kind).update(names)

    def __contains__(self, name: str) -> bool:
        return name in self.globals or name in self.attributes


@functools.lru_cache(8192)
def names_in(code: CodeType) -> Names:
    """The result is shared, so do not change it."""
    names, steps = Names(), _instructions(code)
    for at, step in enumerate(steps):
        if step.opname in _GLOBAL_LOADS:
            names.globals.add(step.argval)
        elif step.opname in _ATTRIBUTE_LOADS:
            names.attributes.add(step.argval)
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            names.assigned_globals.add(step.argval)
        elif step.opname == "STORE_ATTR":
            names.assigned_attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, members = steps[at - 2].argval, steps[at - 1].argval
            module = "." * level + step.argval
            prefix = f"{module}." if step.argval else module
            names.imports |= {module, *(prefix + member for member in members or ())}
        elif step.opname in ("LOAD_CONST", "RETURN_CONST"):
            names.texts.update(_texts_in(step.argval))
        elif step.opcode in dis.haslocal or step.opcode in dis.hasfree:
            names.variables.update(_texts_in(step.argval))
    return names


def every_name_in(code: CodeType) -> list[str]:
    """Globals and attributes alike. Tasks use this, as it is far quicker than `names_in`."""
    parts = (code, *code_objects(code))
    return list(dict.fromkeys(name for part in parts for name in part.co_names))


def hands_on_self(method: CodeType) -> bool:
    """Whether it does more with its first argument than to get and set attributes by name."""
    if not method.co_argcount:
        return False
    own_name = method.co_varnames[0]
    for step, following in itertools.pairwise(_instructions(method)):
        if "LOAD_FAST" not in step.opname and step.opname != "LOAD_DEREF":
            continue
        # From Python 3.13, one instruction may load two variables.
        *earlier, last = _texts_in(step.argval)
        is_by_name = following.opname in (*_ATTRIBUTE_LOADS, "STORE_ATTR")
        if own_name in earlier or (own_name == last and not is_by_name):
            return True
    return False


def is_generated(code: CodeType) -> bool:
    """Whether `dataclass` wrote it. Such methods spell every field, which means nothing."""
    return code.co_qualname.startswith("__create_fn__")


def variables_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """What it has captured, its defaults, and the globals that it reads."""
    code, space = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            yield name, cell.cell_contents
    parameters = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(parameters, reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    for name in sorted(names_in(code).globals & space.keys()):
        yield name, space[name]


@functools.lru_cache(8192)
def assigned_in(code: CodeType) -> set[str]:
    """The globals and the captured variables that the code assigns."""
    return {step.argval for step in instructions_in(code) if step.opname in _STORES}


@functools.lru_cache(256)
def assigned_in_loops(code: CodeType, offset: int) -> frozenset[tuple[str, bool]]:
    """As `assigned_in`, for the loops around the instruction at `offset`, and no inner code.

    Each name comes with whether it is a captured variable, as opposed to a global.
    """
    steps = list(dis.get_instructions(code))
    jumps = (step for step in steps if step.opcode in dis.hasjrel)
    loops = [
        range(jump.argval, jump.offset) for jump in jumps if jump.argval <= offset < jump.offset
    ]
    stores = (step for step in steps if step.opname in _STORES)
    return frozenset(
        (step.argval, step.opname == "STORE_DEREF")
        for step in stores
        if any(step.offset in loop for loop in loops)
    )


def is_entry(code: CodeType, offset: int) -> bool:
    """Whether a frame at this offset has only just been entered, or resumed."""
    return code.co_code[offset] == dis.opmap["RESUME"]


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code of every function and class within `code`."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from code_objects(constant)


def instructions_in(code: CodeType) -> Iterator[dis.Instruction]:
    """The code's own instructions, and then those of each of its `code_objects`."""
    for part in (code, *code_objects(code)):
        yield from dis.get_instructions(part)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in instructions_in(code) if step.opname not in _IDLE]


def _texts_in(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, tuple | frozenset):
        for part in constant:
            yield from _texts_in(part)
