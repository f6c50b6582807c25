"""The settings of a job or a pipeline, in one table.

Whatever treats some settings differently from others asks `SETTINGS`, and keeps no list of its own.
To add a setting, give `Job` an attribute with its default, and give it a row here. If the master or
a task needs its value, also give `Settings` a field: that struct reaches both of them whole.
"""

import inspect
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from . import limits
from .api.partitioners import Partitioner
from .errors import UsageError, short
from .files import compression
from .formats.base import Format
from .sizes import parse_size
from .structs import FrozenStruct

_LONGEST_TIMEOUT = 1e9


class Settings(FrozenStruct, omit_defaults=True):
    """The checked values that are plain data. Formats and partitioners travel with the code.

    A field that a message or a journal lacks takes its default, so a new field changes neither.
    """

    split_size: int | None = None
    max_attempts: int = 4
    task_timeout: float = 600
    backup_attempts: bool = True
    skip_bad_records: int = 0
    check_combiner: bool = True
    reuse: bool = False
    resume: str = ""

    def where(self, test: Callable[["Setting"], object]) -> dict[str, Any]:
        """The values, by name, of the settings whose rows pass the test."""
        names = self.__struct_fields__
        return {name: getattr(self, name) for name in names if test(SETTINGS[name])}


class Scope(Enum):
    """Which steps get a setting that is given for a whole chain."""

    EVERY_STEP = auto()
    INPUT = auto()  # the first step
    LAST_SHUFFLE = auto()  # the last step
    OUTPUT = auto()  # the last step. In a pipeline with several writes, each write has its own.


def _keep_own(own: Any, other: Any) -> Any:
    return own


def _keep_both(own: Any, other: Any) -> Any:
    return own if own == other else list(dict.fromkeys([*_listed(other), *_listed(own)]))


def _listed(given: Any) -> Iterable[Any]:
    return [given] if isinstance(given, str | os.PathLike) else given or ()


@dataclass(frozen=True)
class Setting:
    """One row of the table."""

    # Takes the setting's name and what the user gave. Returns the value, or raises UsageError.
    check: Callable[[str, Any], Any]
    # Whether a task that has the same input and the same place in the plan could give another
    # result. If so, the setting is part of a stage's fingerprint.
    affects_results: bool = False
    # A stage's tasks go by its first step's value, so steps that differ need stages of their own.
    must_match_to_fuse: bool = False
    # If Spark can honour only the default, the end of the sentence that refuses any other value.
    refusal_on_spark: str = ""
    scope: Scope = Scope.EVERY_STEP
    # Whether a dataset's value replaces that of a job which the dataset applies.
    overrides_applied_jobs: bool = True
    # Takes a dataset's own value, and that of another dataset which it joins or unites with.
    merge: Callable[[Any, Any], Any] = _keep_own


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    is_whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not is_whole or not least <= value <= most:
        raise UsageError(
            f"{name} must be a whole number from {least} to {most:,}, not {short(value)}."
        )
    return operator.index(value)


def checked_format(name: str, given: Any, is_input: bool) -> Format:
    if not isinstance(given, Format):
        raise UsageError(f"{name} must be a format such as overhand.Text(), not {short(given)}.")
    if not (given.can_read() if is_input else given.can_write()):
        raise UsageError(f"{type(given).__name__} cannot be the {name}.")
    return given


def _reducers(name: str, given: Any) -> int | None:
    return None if given is None else whole_number(name, given, 0, limits.REDUCERS)


def _partitioner(name: str, given: Any) -> Partitioner | None:
    if given is not None and not isinstance(given, Partitioner):
        raise UsageError(
            f"{name} must be one such as HashPartitioner(), not {short(given)}. "
            "To place pairs with a function, give the job a partition method."
        )
    return given


def _compression(name: str, given: Any) -> str:
    if given is not None and given not in tuple(compression.SUFFIXES):
        raise UsageError(
            f"{name} must be one of {', '.join(compression.SUFFIXES)}, not {short(given)}."
        )
    return given or ""


def _size(name: str, given: Any) -> int | None:
    try:
        return None if given is None else parse_size(given)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _seconds(name: str, given: Any) -> float:
    if not isinstance(given, int | float) or math.isnan(given) or given <= 0:
        raise UsageError(f"{name} must be a number of seconds, not {short(given)}.")
    return min(float(given), _LONGEST_TIMEOUT)


def _truth(name: str, given: Any) -> bool:
    return bool(given)


def _true_or_false(name: str, given: Any) -> bool:
    if inspect.isroutine(given):  # The job has a method of that name.
        return False
    if given not in (True, False, None):
        raise UsageError(f"{name} must be True or False, not {short(given)}.")
    return bool(given)


def _job_id(name: str, given: Any) -> str:
    if given is None or inspect.isroutine(given):
        return ""
    if not (isinstance(given, str) and re.fullmatch("[0-9a-f]{8,32}", given)):
        raise UsageError(f"{name} must be the whole id of a job that failed, not {short(given)}.")
    return given


def _as_given(name: str, given: Any) -> Any:
    """For files and packages, which the client checks as it looks for them."""
    return given


_SPARK_RUNS_ATTEMPTS = "which runs the attempts itself. Leave it at its default, and see "
_SPARK_KEEPS_NOTHING = (
    "where Overhand keeps no finished tasks. Leave it out, or run the job on an Overhand cluster."
)

SETTINGS = {
    "reducers": Setting(_reducers, scope=Scope.LAST_SHUFFLE, overrides_applied_jobs=False),
    "partitioner": Setting(_partitioner, affects_results=True, overrides_applied_jobs=False),
    "input_format": Setting(
        partial(checked_format, is_input=True),
        affects_results=True,
        scope=Scope.INPUT,
        overrides_applied_jobs=False,
    ),
    "output_format": Setting(
        partial(checked_format, is_input=False),
        affects_results=True,
        scope=Scope.OUTPUT,
        overrides_applied_jobs=False,
    ),
    "compression": Setting(
        _compression, affects_results=True, scope=Scope.OUTPUT, overrides_applied_jobs=False
    ),
    "files": Setting(
        _as_given, affects_results=True, overrides_applied_jobs=False, merge=_keep_both
    ),
    "requirements": Setting(
        _as_given, affects_results=True, overrides_applied_jobs=False, merge=_keep_both
    ),
    "split_size": Setting(_size, overrides_applied_jobs=False),
    "max_attempts": Setting(
        partial(whole_number, least=1, most=1000),
        must_match_to_fuse=True,
        refusal_on_spark=f"{_SPARK_RUNS_ATTEMPTS}spark.task.maxFailures.",
    ),
    "task_timeout": Setting(
        _seconds,
        must_match_to_fuse=True,
        refusal_on_spark=f"{_SPARK_RUNS_ATTEMPTS}spark.speculation.",
    ),
    "backup_attempts": Setting(
        _truth,
        must_match_to_fuse=True,
        refusal_on_spark=f"{_SPARK_RUNS_ATTEMPTS}spark.speculation.",
    ),
    "skip_bad_records": Setting(partial(whole_number, least=0, most=10**18), affects_results=True),
    "check_combiner": Setting(_truth, affects_results=True),
    "reuse": Setting(_true_or_false, refusal_on_spark=_SPARK_KEEPS_NOTHING),
    "resume": Setting(_job_id, refusal_on_spark=_SPARK_KEEPS_NOTHING, overrides_applied_jobs=False),
}


def checked(name: str, given: Any) -> Any:
    return SETTINGS[name].check(name, given)


def merged(own: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a dataset that is made of two. Other keys, such as `name`, go as most do."""
    both = {**other, **own}
    for name in own.keys() & other.keys() & SETTINGS.keys():
        both[name] = SETTINGS[name].merge(own[name], other[name])
    return both
