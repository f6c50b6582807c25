"""Refusing a near miss of a setting or hook, which would otherwise be quietly ignored."""

import difflib
import dis
import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from overhand_core.api.job import HOOKS, Job
from overhand_core.code.bundle import homes_of
from overhand_core.errors import UsageError
from overhand_core.inspection import code_objects

# What other frameworks call them, in lower case and without underscores.
_OTHER_NAMES = {
    "map": "mapper mapp maps mapfn mapfunc",
    "combine": "combiner",
    "reduce": "reducer reducefn reducefunc",
    "partition": "getpartition",
    "setup": "mapperinit reducerinit combinerinit setupmap setupreduce mapsetup reducesetup",
    "finish_map": "mapperfinal mapfinal finalmap mapfinish endmap cleanup teardown finish",
    "finish_reduce": "reducerfinal reducefinal finalreduce reducefinish endreduce cleanup teardown "
    "finish",
    "reducers": "numreducers nreducers numreduces numreducetasks reducetasks reducercount "
    "numberofreducers numreducer nreducer numpartitions npartitions partitions",
    "input_format": "inputfmt informat",
    "output_format": "outputfmt outformat",
    "compression": "compress",
    "files": "sidefiles",
    "max_attempts": "attempts maxretries",
    "task_timeout": "timeout",
    "skip_bad_records": "skipbad maxbadrecords",
}


def check_spelling(job: Job, settings: Sequence[str]) -> None:
    homes = homes_of(job)
    classes = [cls for cls in type(job).__mro__ if cls.__module__ in homes]
    if not classes:
        return
    given = {name: value for cls in reversed(classes) for name, value in vars(cls).items()}
    given |= vars(job)
    for name, value in given.items():
        if name.startswith("_") or name in HOOKS or name in settings:
            continue
        is_method = callable(value) or isinstance(value, staticmethod | classmethod)
        meant = _near(name, HOOKS if is_method else settings)
        if meant and given.keys().isdisjoint(meant) and name not in _names_read(classes, job):
            what, kind = ("a method", "hook") if is_method else ("an attribute", "setting")
            raise UsageError(
                f"{type(job).__name__} has {what} {name}, but the {kind} is called "
                f"{' or '.join(meant)}. If the name is your own, start it with an underscore."
            )


def _near(name: str, rights: Iterable[str]) -> list[str]:
    plain = name.replace("_", "").lower()
    plains = {right.replace("_", ""): right for right in rights}
    if known := [one for one in plains.values() if plain in _OTHER_NAMES.get(one, "").split()]:
        return known
    alike = [one for one in plains if one[0] == plain[0] and abs(len(one) - len(plain)) <= 2]
    jumbled = [one for one in alike if sorted(one) == sorted(plain)]
    return [plains[one] for one in jumbled or difflib.get_close_matches(plain, alike, 1, 0.82)]


def _names_read(classes: list[type], job: Job) -> set[Any]:
    """The attributes that the job's methods, and the functions beside them, may read."""
    members = [member for cls in classes for member in vars(cls).values()]
    for home in homes_of(job) & sys.modules.keys():
        members += vars(sys.modules[home]).values()
    names: set[Any] = set()
    for code in _code_of(members):
        # What @dataclass writes reads every field, and has no name in the source.
        if not code.co_qualname.startswith("__create_fn__"):
            steps = dis.get_instructions(code)
            reads = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
            names.update(step.argval for step in steps if step.opname in reads)
            if "getattr" in code.co_names:
                names.update(constant for constant in code.co_consts if isinstance(constant, str))
    # A method that serves under another name too, as in `combine = add`, is used.
    methods = [item for cls in classes for item in vars(cls).items() if callable(item[1])]
    hooks = [method for name, method in methods if name in HOOKS]
    names.update(method.__name__ for method in hooks if isinstance(method, FunctionType))
    return names


def _code_of(members: Iterable[Any]) -> Iterator[CodeType]:
    for member in members:
        for wrapped in ("fget", "func", "__wrapped__"):
            if inspect.getattr_static(member, wrapped, None):
                member = getattr(member, wrapped)
        if isinstance(member, FunctionType):
            yield member.__code__
            yield from code_objects(member.__code__)
