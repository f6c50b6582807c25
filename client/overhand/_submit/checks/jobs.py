"""Checking a job and its settings, so that a mistake is refused before anything runs."""

import contextlib
import copy
import difflib
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any

from overhand._submit import requirements
from overhand._submit.bundling.state import is_class_data
from overhand._submit.prepared import PreparedStep
from overhand_core import limits
from overhand_core.api.job import HELPERS, HOOKS, Job
from overhand_core.api.partitioners import (
    BalancedPartitioner,
    HashPartitioner,
    Partitioner,
    RangePartitioner,
)
from overhand_core.errors import UsageError, short
from overhand_core.plan.graph import Placement, ToBuckets
from overhand_core.settings import SETTINGS, Settings, checked, whole_number
from overhand_core.steps.base import Step
from overhand_core.steps.job import step_of

from .side_files import SideFiles
from .spelling import check_spelling

# `overhand run` passes --reuse and --resume on to a script's jobs in these.
REUSE_VARIABLE, RESUME_VARIABLE = "OVERHAND_REUSE", "OVERHAND_RESUME"


def resolve(job: Job, overrides: Mapping[str, Any]) -> PreparedStep:
    """The step has no formats yet, since only those at the ends of a chain need any."""
    _check_shape(job)
    given = {name: setting_of(job, overrides, name) for name in SETTINGS}
    if "reuse" not in overrides and not _sets_reuse(job):
        given["reuse"] = os.environ.get(REUSE_VARIABLE) == "1"
    chosen = {name: checked(name, value) for name, value in given.items()}
    code = step_of(_with_own_attributes(job, overrides))
    partitioner, reducers = chosen["partitioner"], chosen["reducers"]
    return PreparedStep(
        code.replace(partitioner=partitioner),
        Settings(*(chosen[name] for name in Settings.__struct_fields__)),
        None if reducers == 0 else shuffle_of(code, partitioner, reducers),
        SideFiles(chosen["files"]),
        requirements.checked(chosen["requirements"]),
    )


def setting_of(job: Job, overrides: Mapping[str, Any], name: str) -> Any:
    return overrides[name] if name in overrides else getattr(job, name)


def _sets_reuse(job: Job) -> bool:
    return any("reuse" in vars(owner) for owner in (job, *type(job).__mro__) if owner is not Job)


def check_names(names: Iterable[str]) -> None:
    for name in set(names).difference(SETTINGS):
        close = difflib.get_close_matches(name, [*SETTINGS, "input", "output", "overwrite"], 1)
        hint = f"Did you mean {close[0]}?" if close else f"They are: {', '.join(SETTINGS)}."
        raise UsageError(f"There is no setting called {name}. {hint}")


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
    check_spelling(job)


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


def shuffle_of(step: Step, partitioner: Partitioner | None, reducers: int | None) -> ToBuckets:
    if "partition" in step.hooks() and partitioner:
        raise UsageError("A job can have a partition method or a partitioner, but not both.")
    if isinstance(partitioner, RangePartitioner) and partitioner.cuts is not None:
        ranges = whole_number("The number of ranges", len(partitioner.cuts) + 1, 1, limits.REDUCERS)
        if reducers not in (None, ranges):
            raise UsageError(f"{ranges - 1} cuts make {ranges} ranges, but reducers is {reducers}.")
        return ToBuckets(Placement.FIXED, ranges)
    for name in ("partition", "finish_reduce"):
        if reducers is None and name in step.hooks():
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
