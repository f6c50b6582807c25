"""What a hook's bytecode shows about it, without running it.

`adds_up` and `takes_first_part` recognise the hooks that nearly every job writes alike, so that
`fold_in_kernel` can put the kernel in their place. A hook counts only if it compiles to the very
same instructions as a model here.

The other functions tune the check on a combiner: whether its trials need a sandbox, and which cases
are worth trying. No answer from here can excuse a difference that a trial has found.
"""

import dis
import functools
import itertools
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from overhand_core.api.aggregates import Merged
from overhand_core.kernel import Folding, first_part
from overhand_core.names import code_objects, instructions_in, names_in

_HARMLESS_BUILTINS = (
    "abs all any bool bytes dict divmod enumerate filter float frozenset int isinstance iter "
    "len list map max min next pow range reversed round set sorted str sum tuple zip"
)
_HARMLESS_MODULES = {"collections", "functools", "heapq", "itertools", "math", "operator"}


def adds_up(hook: object) -> bool:
    bodies = "yield key, sum(values)", "return [(key, sum(values))]"
    return any(_compiles_like(hook, "key, values", body) for body in bodies)


def takes_first_part(hook: object) -> bool:
    return _compiles_like(hook, "key", "return key[0]")


def _compiles_like(hook: object, arguments: str, body: str) -> bool:
    function = _function_of(hook)
    if not function or not function.__globals__.keys().isdisjoint(function.__code__.co_names):
        return False  # `sum`, say, is not the builtin there.
    if isinstance(hook, MethodType):
        arguments = f"self, {arguments}"
    return _compiles_from(function.__code__, f"def model({arguments}): {body}")


@functools.lru_cache(64)
def _compiles_from(code: CodeType, source: str) -> bool:
    (model,) = code_objects(compile(source, "", "exec"))
    return _shape_of(code) == _shape_of(model)


def _shape_of(code: CodeType) -> object:
    """The code's instructions, with each variable's number in place of its name."""
    steps = [
        (step.opname, step.arg if step.opcode in dis.haslocal else repr(step.argval))
        for step in dis.get_instructions(code)
    ]
    return code.co_argcount, code.co_nlocals, steps


def is_self_contained(hook: object) -> bool:
    """Whether the hook names only its arguments and harmless builtins, and so has no effects."""
    function = _function_of(hook)
    if not function or function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return False
    names = names_in(function.__code__)
    if names.imports or names.assigned_globals or names.assigned_attributes:
        return False
    if isinstance(hook, MethodType) and function.__code__.co_varnames[0] in names.variables:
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
