"""Checking a job and its settings, so that a mistake is refused before anything runs."""

import contextlib
import copy
import difflib
import inspect
import math
import operator
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from overhand_core import limits
from overhand_core.api.job import HELPERS, HOOKS, Job, hook
from overhand_core.api.partitioners import (
    BalancedPartitioner,
    HashPartitioner,
    Partitioner,
    RangePartitioner,
)
from overhand_core.code.program import PartStyle, StepCode
from overhand_core.errors import UsageError, short
from overhand_core.files import compression
from overhand_core.formats.base import Format
from overhand_core.plan.graph import Placement, Step, ToBuckets
from overhand_core.sizes import parse_size

from . import requirements
from .bundling.state import is_class_data
from .side_files import SideFiles
from .spelling import check_spelling

SETTINGS = tuple(name for name in inspect.get_annotations(Job) if not name.startswith("_"))
_LONGEST_TIMEOUT = 1e9
# `overhand run` passes --reuse and --resume on to a script's jobs in these.
REUSE_VARIABLE, RESUME_VARIABLE = "OVERHAND_REUSE", "OVERHAND_RESUME"


@dataclass(frozen=True)
class PreparedStep:
    code: StepCode  # Its job is a copy, whose attributes include the overrides.
    settings: Step
    shuffle: ToBuckets | None  # None if it only maps
    side_files: dict[str, Path]
    split_size: int | None
    packs_files: bool = True
    resume: str = ""
    requirements: tuple[str, ...] = ()

    def with_code(self, **changes: Any) -> "PreparedStep":
        return replace(self, code=replace(self.code, **changes))


def resolve(job: Job, overrides: Mapping[str, Any]) -> PreparedStep:
    _check_shape(job)
    check_names(overrides)
    chosen = {
        name: overrides[name] if name in overrides else getattr(job, name) for name in SETTINGS
    }
    shuffle = shuffle_of(job, chosen["partitioner"], chosen["reducers"])
    timeout = chosen["task_timeout"]
    if not isinstance(timeout, int | float) or math.isnan(timeout) or timeout <= 0:
        raise UsageError(f"task_timeout must be a number of seconds, not {short(timeout)}.")
    settings = Step(
        type(job).__name__,
        whole_number("max_attempts", chosen["max_attempts"], 1, 1000),
        min(timeout, _LONGEST_TIMEOUT),
        backup_attempts=bool(chosen["backup_attempts"]),
        skip_bad_records=whole_number("skip_bad_records", chosen["skip_bad_records"], 0, 10**18),
        check_combiner=bool(chosen["check_combiner"]),
        reuse=_reuse(chosen["reuse"], "reuse" in overrides or _sets_reuse(job)),
    )
    input_format = checked_format("input_format", chosen["input_format"], is_input=True)
    stem = "part-r-{:05}" if shuffle else "part-m-{:05}"
    style = style_of(chosen["output_format"], chosen["compression"], stem)
    job = _with_own_attributes(job, overrides)
    code = StepCode(job, chosen["partitioner"], (input_format,), style)
    split_size = None if chosen["split_size"] is None else _split_size(chosen["split_size"])
    side_files, resume = SideFiles(chosen["files"]), checked_resume(chosen["resume"])
    wanted = requirements.checked(chosen["requirements"])
    return PreparedStep(
        code, settings, shuffle, side_files, split_size, resume=resume, requirements=wanted
    )


def _sets_reuse(job: Job) -> bool:
    return any("reuse" in vars(one) for one in (job, *type(job).__mro__) if one is not Job)


def _reuse(given: Any, is_chosen: bool) -> bool:
    if not is_chosen:
        return os.environ.get(REUSE_VARIABLE) == "1"
    if inspect.isroutine(given):  # The job has a method of that name.
        return False
    if given not in (True, False, None):
        raise UsageError(f"reuse must be True or False, not {short(given)}.")
    return bool(given)


def checked_resume(given: Any) -> str:
    if given is None or inspect.isroutine(given):
        return ""
    if not (isinstance(given, str) and re.fullmatch("[0-9a-f]{8,32}", given)):
        raise UsageError(f"resume must be the whole id of a job that failed, not {short(given)}.")
    return given


def check_names(names: Iterable[str]) -> None:
    for name in set(names).difference(SETTINGS):
        close = difflib.get_close_matches(name, [*SETTINGS, "input", "output", "overwrite"], 1)
        hint = f"Did you mean {close[0]}?" if close else f"They are: {', '.join(SETTINGS)}."
        raise UsageError(f"There is no setting called {name}. {hint}")


def style_of(output_format: Any, kind: Any, stem: str) -> PartStyle:
    output_format = checked_format("output_format", output_format, is_input=False)
    return PartStyle(output_format, _compression(kind, output_format), has_folders=True, stem=stem)


def _check_shape(job: Job) -> None:
    if isinstance(job, type) and issubclass(job, Job):
        raise UsageError(f"Pass an instance of the job, {job.__name__}(), and not its class.")
    if not isinstance(job, Job):
        raise UsageError(f"{short(job)} is not a job. A job's class is made from overhand.Job.")
    kind = type(job)
    for name in (*HOOKS, *HELPERS):
        defined = inspect.getattr_static(kind, name)
        if name in HELPERS:
            is_hidden = defined is not vars(Job)[name]
        else:
            is_hidden = defined is not None and not callable(getattr(kind, name))
        if name in vars(job):
            is_hidden = name != "combine" or vars(job)[name] is not None
        if is_hidden:
            raise UsageError(
                f"{kind.__name__}'s attribute {name!r} hides the "
                f"{'hook' if name in HOOKS else 'helper'} of that name. Rename it."
            )
    if inspect.isgeneratorfunction(job.setup):
        raise UsageError("setup cannot yield. Make such pairs in finish_map or finish_reduce.")
    check_spelling(job, SETTINGS)


def _with_own_attributes(job: Job, overrides: Mapping[str, Any]) -> Job:
    """Data kept on the class moves to the instance, so that every attempt has it afresh."""
    job = copy.copy(job)
    for name in set(dir(type(job))) - vars(job).keys() - vars(Job).keys():
        if is_class_data(name, value := inspect.getattr_static(job, name)):
            vars(job)[name] = value
    for name, value in overrides.items():
        if name == "requirements":  # They are the client's business, and may have addresses.
            continue
        with contextlib.suppress(AttributeError):  # a property
            object.__setattr__(job, name, value)
    return job


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    is_whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not is_whole or not least <= value <= most:
        raise UsageError(
            f"{name} must be a whole number from {least} to {most:,}, not {short(value)}."
        )
    return operator.index(value)


def _split_size(size: int | str) -> int:
    try:
        return parse_size(size)
    except UsageError as error:
        raise UsageError(f"split_size: {error}") from None


def shuffle_of(job: Job, partitioner: Any, reducers: Any) -> ToBuckets | None:
    if partitioner is not None and not isinstance(partitioner, Partitioner):
        raise UsageError(
            f"partitioner must be one such as HashPartitioner(), not {short(partitioner)}. "
            "To place pairs with a function, give the job a partition method."
        )
    if reducers is not None:
        reducers = whole_number("reducers", reducers, 0, limits.REDUCERS)
    if reducers == 0:
        return None
    if hook(job, "partition") and partitioner:
        raise UsageError("A job can have a partition method or a partitioner, but not both.")
    if isinstance(partitioner, RangePartitioner) and partitioner.cuts is not None:
        ranges = whole_number("The number of ranges", len(partitioner.cuts) + 1, 1, limits.REDUCERS)
        if reducers not in (None, ranges):
            raise UsageError(f"{ranges - 1} cuts make {ranges} ranges, but reducers is {reducers}.")
        return ToBuckets(Placement.FIXED, ranges)
    for name in ("partition", "finish_reduce"):
        if reducers is None and hook(job, name):
            raise UsageError(
                f"The result of {name} depends on the number of reducers: set reducers."
            )
    if isinstance(partitioner, HashPartitioner):
        isolated = len(partitioner.isolate)
        if isolated and (reducers or 0) <= isolated:
            raise UsageError(f"To isolate {isolated} keys, set reducers to {isolated + 1} or more.")
        return ToBuckets(Placement.FIXED if reducers else Placement.FOLDED, reducers)
    if isinstance(partitioner, RangePartitioner) and reducers != 1:
        return ToBuckets(Placement.SAMPLED, reducers)
    is_measured = not reducers or (isinstance(partitioner, BalancedPartitioner) and reducers > 1)
    return ToBuckets(Placement.BALANCED if is_measured else Placement.FIXED, reducers)


def checked_format(name: str, given: Any, is_input: bool) -> Format:
    if not isinstance(given, Format):
        raise UsageError(f"{name} must be a format such as overhand.Text(), not {short(given)}.")
    if not (given.can_read() if is_input else given.can_write()):
        raise UsageError(f"{type(given).__name__} cannot be the {name}.")
    return given


def _compression(kind: Any, output_format: Format) -> str:
    if kind is not None and kind not in tuple(compression.SUFFIXES):
        raise UsageError(
            f"compression must be one of {', '.join(compression.SUFFIXES)}, not {short(kind)}."
        )
    if kind and output_format.compresses_itself:
        raise UsageError(
            f"{type(output_format).__name__} compresses itself: leave compression out."
        )
    return kind or ""
