"""The hooks that nearly every job writes alike, and that the kernel can therefore stand in for.

A hook counts only if it compiles to the very same instructions as one of the models here.
"""

import builtins
import dis
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any


def _yields_sum(key: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    yield key, sum(values)


def _returns_sum(key: Any, values: Any) -> list[tuple[Any, Any]]:
    return [(key, sum(values))]


def _first_part(key: Any) -> Any:
    return key[0]


def adds_up(hook: object) -> bool:
    return _is_one_of(hook, _yields_sum, _returns_sum)


def takes_first_part(hook: object) -> bool:
    return _is_one_of(hook, _first_part)


def _is_one_of(hook: object, *models: Any) -> bool:
    function = hook.__func__ if isinstance(hook, MethodType) else hook
    if not isinstance(function, FunctionType):
        return False
    code = function.__code__
    has_own_meanings = any(
        name in function.__globals__ or not hasattr(builtins, name) for name in code.co_names
    )
    shape = _shape_of(code, bound=int(function is not hook))
    return not has_own_meanings and any(shape == _shape_of(one.__code__, 0) for one in models)


@functools.lru_cache(64)
def _shape_of(code: CodeType, bound: int) -> tuple[object, ...]:
    """Its instructions, with each argument's place for its name."""

    def operand(step: dis.Instruction) -> object:
        if step.opcode not in dis.haslocal:
            return repr(step.argval)
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        return tuple(code.co_varnames.index(name) - bound for name in names)

    if code.co_cellvars or code.co_freevars or code.co_nlocals != code.co_argcount:
        return ()
    steps = ((step.opname, operand(step)) for step in dis.get_instructions(code))
    return code.co_argcount - bound, *steps
