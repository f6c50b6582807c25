"""Whether a call of `map` that raised took earlier records with it.

A `map` may hold records back in its state, and give their pairs in a later call. If that call
fails, skipping its record would lose them. State that has only grown has lost nothing.
"""

import itertools
import operator
from collections import deque
from decimal import Decimal
from numbers import Real
from queue import Queue
from types import FunctionType
from typing import Any, NamedTuple

from overhand_core.code.reach import Reach
from overhand_core.code.snapshot import IsProgram
from overhand_core.inspection import instructions_in
from overhand_core.steps.base import Step

_CONTAINERS = (list, dict, set, deque, bytearray)
_SCALARS = frozenset({type(None), bool, int, float, str, bytes, tuple})
_NUMBERS: Any = (Real, Decimal)
_ASSIGNING = ("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL")
_BY_NAME = ("setattr", "delattr", "vars", "globals", "exec", "__dict__", "__setattr__")
_MOST_PARTS = 32  # This is done for every record, so it looks into no larger container.


class _Seen(NamedTuple):
    name: str
    container: Any
    size: int
    entries: dict[Any, Any] | None  # of a small dict


class HeldRecords:
    """The state of a job and the globals that it names, as it was before the current record."""

    def __init__(self, step: Step, is_program: IsProgram) -> None:
        job = step.job
        self._job, self._is_program = job, is_program
        reach = Reach(step, is_program)
        self._globals = reach.variables
        self._slots = [name for cls in type(job).__mro__ for name in vars(cls).get("__slots__", ())]
        self._variables: dict[str, Any] = {}
        self._seen: list[_Seen] = []
        self.look()
        self._first_sizes = {id(seen.container): seen.size for seen in self._seen}
        # Looking takes longer than most calls of `map` do, and most jobs need none of it.
        self.may_hold_any = bool(self._seen) or any(map(_may_assign, reach.functions))

    def look(self) -> None:
        before, self._variables = self._variables, self._read_variables()
        is_same = len(before) == len(self._variables) and all(
            map(operator.is_, before.values(), self._variables.values())
        )
        if is_same and not self._seen:  # It has no containers, as most jobs have not.
            return
        self._seen = []
        waiting = [item for item in self._variables.items() if type(item[1]) not in _SCALARS]
        for name, value in itertools.islice(waiting, 4 * _MOST_PARTS):
            if not isinstance(value, _CONTAINERS):
                is_open = self._is_program(type(value).__module__) or isinstance(value, Queue)
                if not is_open or not hasattr(value, "__dict__"):
                    continue
                value = vars(value)
            size = len(value)
            entries = dict(value) if isinstance(value, dict) and size <= _MOST_PARTS else None
            self._seen.append(_Seen(name, value, size, entries))
            parts = _parts(value) if size <= _MOST_PARTS else ()
            if not _SCALARS.issuperset(map(type, parts)):
                waiting += [(name, part) for part in parts if type(part) not in _SCALARS]

    def _read_variables(self) -> dict[str, Any]:
        variables = dict(vars(self._job))
        del variables["_overhand_context"]
        for name in self._slots:
            variables[name] = getattr(self._job, name, None)
        for (_, name), space in self._globals.items():
            variables[f"the class's {name}" if name in variables else name] = space.get(name)
        return variables

    def lost(self, gave_pairs: bool, may_flush: bool) -> str | None:
        """The name of a variable that may have lost something since `look`.

        `gave_pairs` is whether the call gave any before it raised, and `may_flush` whether this is
        the kind of job that gives pairs both from `map` and from `finish_map`.
        """
        now = self._read_variables()
        for name, before in self._variables.items():
            if _was_dropped(before, now.get(name), gave_pairs, may_flush):
                return name
        for name, container, size, entries in self._seen:
            if len(container) < size:
                return name
            for key, before in (entries or {}).items():
                if _was_dropped(before, container.get(key), gave_pairs, may_flush):
                    return name
            has_grown = size != self._first_sizes.get(id(container))
            is_unseen = size > _MOST_PARTS and has_grown and isinstance(container, dict)
            if may_flush and is_unseen and isinstance(next(iter(container.values())), _CONTAINERS):
                return name
        return None


def _may_assign(function: FunctionType) -> bool:
    """To an attribute or a global."""
    return any(
        step.opname in _ASSIGNING or (step.opname.startswith("LOAD_") and step.argval in _BY_NAME)
        for step in instructions_in(function.__code__)
    )


def _parts(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _was_dropped(before: Any, now: Any, gave_pairs: bool, may_flush: bool) -> bool:
    if now is before or before is None:
        return False
    if isinstance(before, _CONTAINERS):
        return len(before) > 0
    if isinstance(before, _NUMBERS) and isinstance(now, _NUMBERS):
        was_reset = before != 0 and now == 0
        return (gave_pairs and now < before) or (may_flush and was_reset)
    if isinstance(before, str) and isinstance(now, str) and now.startswith(before):
        return False
    return gave_pairs or may_flush
