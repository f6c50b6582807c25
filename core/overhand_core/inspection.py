"""Walking a function's code, with that of the functions and classes inside it."""

import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code of every function and class within `code`."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from code_objects(constant)


def instructions_in(code: CodeType) -> Iterator[dis.Instruction]:
    """Its own, and then those of each of its `code_objects`."""
    for part in (code, *code_objects(code)):
        yield from dis.get_instructions(part)


def code_called_by(function: object) -> CodeType | None:
    """That of the first frame that a call of it has, if it is written in Python."""
    while isinstance(function, functools.partial):
        function = function.func
    if callable(function) and not inspect.isroutine(function):
        function = getattr(function, "__wrapped__", type(function).__call__)
    code = getattr(function, "__code__", None)
    return code if isinstance(code, CodeType) else None
