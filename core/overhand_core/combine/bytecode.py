"""What a hook's bytecode shows about it, without running it.

`adds_up` and `takes_first_part` recognise the hooks that nearly every job writes alike, so that
`fold_in_kernel` can put the kernel in their place. A hook counts only if it compiles to the very
same instructions as one of the models here.

The other functions tune the check on a combiner: whether its trials need a sandbox, and which cases
are worth trying. No answer from here can excuse a difference that a trial has found.
"""

import builtins
import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from overhand_core.api.aggregates import Merged
from overhand_core.kernel import Folding, first_part
from overhand_core.names import instructions_in, names_in

_HARMLESS_BUILTINS = (
    "abs all any bool bytes dict divmod enumerate filter float frozenset int isinstance iter "
    "len list map max min next pow range reversed round set sorted str sum tuple zip"
)
_HARMLESS_MODULES = {"collections", "functools", "heapq", "itertools", "math", "operator"}


def _yields_sum(key: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    yield key, sum(values)


def _returns_sum(key: Any, values: Any) -> list[tuple[Any, Any]]:
    return [(key, sum(values))]


def _first_part(key: Any) -> Any:
    return key[0]


def adds_up(hook: object) -> bool:
    return _compiles_like(hook, _yields_sum) or _compiles_like(hook, _returns_sum)


def takes_first_part(hook: object) -> bool:
    return _compiles_like(hook, _first_part)


def _compiles_like(hook: object, model: Any) -> bool:
    function = _function_of(hook)
    if not function:
        return False
    for name in function.__code__.co_names:
        if name in function.__globals__ or not hasattr(builtins, name):
            return False  # `sum`, say, is not the builtin there.
    bound_arguments = 1 if isinstance(hook, MethodType) else 0
    return _shape_of(function.__code__, bound_arguments) == _shape_of(model.__code__, 0)


@functools.lru_cache(64)
def _shape_of(code: CodeType, bound_arguments: int) -> tuple[object, ...]:
    """The code's instructions, with each argument's position in place of its name."""
    if code.co_cellvars or code.co_freevars or code.co_nlocals != code.co_argcount:
        return ()
    shape: list[object] = [code.co_argcount - bound_arguments]
    for step in dis.get_instructions(code):
        if step.opcode in dis.haslocal:
            operand = [code.co_varnames.index(name) - bound_arguments for name in _operands(step)]
            shape.append((step.opname, operand))
        else:
            shape.append((step.opname, repr(step.argval)))
    return tuple(shape)


def _operands(step: dis.Instruction) -> tuple[Any, ...]:
    """Since Python 3.13, one instruction can name two variables."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def is_self_contained(hook: object) -> bool:
    """Whether the hook names only its arguments and harmless builtins, and so has no effects."""
    function = _function_of(hook)
    if not function or function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return False
    names = names_in(function.__code__)
    if names.imports or names.assigned_globals or names.assigned_attributes:
        return False
    if isinstance(hook, MethodType) and _uses_self(function.__code__):
        return False
    return all(_is_harmless(name, function.__globals__) for name in names.globals)


def counts_its_values(hook: object) -> bool:
    """Whether the hook's code contains `len(values)`."""
    function = _function_of(hook)
    if not function or not function.__code__.co_argcount:
        return False
    values = function.__code__.co_varnames[function.__code__.co_argcount - 1]
    names = (step.argval for step in instructions_in(function.__code__))
    return ("len", values) in itertools.pairwise(names)


def _function_of(hook: object) -> FunctionType | None:
    function = hook.__func__ if isinstance(hook, MethodType) else hook
    return function if isinstance(function, FunctionType) else None


@functools.lru_cache(64)
def _uses_self(method: CodeType) -> bool:
    return any(method.co_varnames[0] in _operands(step) for step in instructions_in(method))


def _is_harmless(name: str, scope: dict[str, Any]) -> bool:
    if name not in scope:
        return name in _HARMLESS_BUILTINS.split()
    value = scope[name]
    if isinstance(value, ModuleType):
        return value.__name__ in _HARMLESS_MODULES
    return type(value) in (int, float, str)


def fold_in_kernel(hooks: dict[str, Any]) -> bool:
    """Replace those of `hooks` that the kernel can stand in for.

    Return whether `combine` and `reduce` are both the plain sum, which needs no check.
    """
    combine, reduce = hooks["combine"], hooks["reduce"]
    if takes_first_part(hooks["group"]):
        hooks["group"] = first_part
    if isinstance(reduce, Merged) and reduce.merges_items and reduce.fold:
        hooks["reduce"] = Folding(reduce, [reduce.fold])
        if combine == reduce.combine:
            hooks["combine"] = Folding(combine, [reduce.fold])
    elif adds_up(reduce):
        # A count takes only ints, and so leaves it to Python to refuse a None.
        hooks["reduce"] = Folding(reduce, ["count"])
        if adds_up(combine):
            hooks["combine"] = Folding(combine, ["count"])
            return True
    return False
