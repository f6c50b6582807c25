"""What has to stay as it was if a job is to be resumed, although its code may change.

A step's *outline* is what kind of step it is. If that differs, resume is refused. A stage's
*layout* is what decides how its tasks' outputs fit together. If that differs, they run again.
"""

import re
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from msgspec.structs import replace

from overhand_core.api.aggregates import Aggregate
from overhand_core.api.job import Job, hook
from overhand_core.code.origins import OUR_PACKAGES
from overhand_core.code.program import StepCode
from overhand_core.digests import digest_of
from overhand_core.inspection import code_called_by
from overhand_core.pipeline.items import Keep, Write
from overhand_core.pipeline.operator import Operator
from overhand_core.plan.graph import InputFiles, Phase, Stage, ToParts

_NO_MATTER = ("label", "_label", "place")
_MAY_BE_MENDED = ("function", "concurrency", "size", "form")
_WITH_TRUE_REPRS = ("datetime", "decimal", "fractions", "uuid")
_DEEPEST = 12


def outline_of(job: Job) -> str:
    """A job goes by the first of the user's classes in it, so a subclass can mend it."""
    if type(job) in (Write, Keep):  # A pipeline may be given another ending.
        return "the end"
    if isinstance(job, Operator):
        own = {name: value for name, value in vars(job).items() if name not in _MAY_BE_MENDED}
        return digest_of(type(job).__name__, _described(own))
    classes = (one for one in reversed(type(job).__mro__) if issubclass(one, Job))
    return next((one.__name__ for one in classes if not _is_ours(one)), type(job).__name__)


def with_layouts(stages: Sequence[Stage], codes: Sequence[StepCode]) -> tuple[Stage, ...]:
    """`codes` are those of the steps."""
    return tuple(
        replace(stage, layout={name: digest_of(facts) for name, facts in _layout(stage, codes)})
        for stage in stages
    )


def _layout(stage: Stage, codes: Sequence[StepCode]) -> Iterator[tuple[str, object]]:
    first, last = codes[stage.steps[0]], codes[stage.steps[-1]]
    if any(isinstance(source, InputFiles) for source in stage.inputs):
        yield "the input's format", _described(first.input_formats)
    if any(isinstance(target, ToParts) and target.is_output for target in stage.outputs):
        ending = last.job if isinstance(last.job, Operator) else None
        yield "the output's format", _described([last.output, ending])
    if stage.makes_buckets or stage.phase is Phase.SAMPLE:
        placing = [getattr(last.partitioner, "on", None)]
        if not isinstance(last.job, Operator):
            placing += hook(last.job, "partition"), hook(last.job, "group")
            if isinstance(aggregate := hook(last.job, "reduce"), Aggregate):
                yield "the aggregate", _described(aggregate)
        instructions = [_instructions(code_called_by(function)) for function in placing]
        yield "the placing of keys", (_described(last.partitioner), instructions)


def _described(thing: Any, depth: int = 0) -> object:
    """Plain data and Overhand's own objects in full, and a user's code by nothing."""
    kind = type(thing)
    if thing is None or kind in (bool, int, float, str, bytes, slice, re.Pattern):
        return ascii(thing)
    if depth == _DEEPEST:
        return ""
    if isinstance(thing, list | tuple):
        return [_described(one, depth + 1) for one in thing]
    if isinstance(thing, set | frozenset):
        return sorted(str(_described(one, depth + 1)) for one in thing)
    if isinstance(thing, dict):
        return _described([item for item in thing.items() if item[0] not in _NO_MATTER], depth)
    if _is_ours(kind):
        own = getattr(thing, "__dict__", None) or getattr(thing, "value", None)
        return kind.__name__, _described(own, depth + 1)
    if callable(thing):
        return "code"
    return ascii(thing) if kind.__module__ in _WITH_TRUE_REPRS else kind.__name__


def _instructions(code: Any) -> object:
    if not isinstance(code, CodeType):
        return _described(code)
    return code.co_code, code.co_names, list(map(_instructions, code.co_consts))


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in OUR_PACKAGES
