"""What has to stay as it was if a job is to be resumed, although its code may change.

A step's *outline* is what kind of step it is. If that differs, resume is refused. A stage's
*layout* is what decides how its tasks' outputs fit together. If that differs, they run again.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from overhand._submit.prepared import PreparedStep
from overhand_core.api.aggregates import Aggregate
from overhand_core.code.origins import OUR_PACKAGES
from overhand_core.digests import digest_of
from overhand_core.formats.base import Format
from overhand_core.plan.graph import InputFiles, Phase, Stage, ToParts
from overhand_core.steps.base import Step

from .reach import digest_of_reach

_NO_MATTER = ("_label",)
_WITH_TRUE_REPRS = ("datetime", "decimal", "fractions", "uuid")
_DEEPEST = 12


def outline_of(step: Step) -> str:
    return digest_of(_described(step.outline()))


def with_layouts(
    stages: Sequence[Stage], steps: Sequence[PreparedStep], is_inline: bool
) -> tuple[Stage, ...]:
    placing = functools.cache(lambda step: _placing(steps[step], is_inline))
    layouts = (_layout(stage, steps, placing, is_inline) for stage in stages)
    return tuple(
        replace(stage, layout={name: digest_of(facts) for name, facts in layout})
        for stage, layout in zip(stages, layouts, strict=True)
    )


def _layout(
    stage: Stage, steps: Sequence[PreparedStep], placing: Callable[[int], object], is_inline: bool
) -> Iterator[tuple[str, object]]:
    final = steps[stage.steps[-1]]
    first, last = steps[stage.steps[0]].code, final.code
    if any(isinstance(source, InputFiles) for source in stage.inputs):
        yield "the input's format", _described(first.input_formats)
    if any(isinstance(target, ToParts) and target.is_output for target in stage.outputs):
        ending = (type(last).__name__, last.parameters()) if last.job is None else None
        # Parts are read as one output, so here the code counts, which for the input it does not.
        is_own = not _is_ours(type(last.output.format))
        writing = is_own and digest_of_reach(final, (), last.output.format, is_inline)
        yield "the output's format", (_described([last.output, ending]), writing)
    # A reducer's pieces begin and end at groups, even if its input comes out as it was.
    if stage.phase is Phase.REDUCE and "group" in _placing_hooks(first):
        yield "the grouping of keys", placing(stage.steps[0])
    if stage.makes_buckets or stage.phase is Phase.SAMPLE:
        if isinstance(aggregate := last.hooks().get("reduce"), Aggregate):
            yield "the aggregate", _described(aggregate)
        yield "the placing of keys", placing(stage.steps[-1])


def _placing_hooks(step: Step) -> list[str]:
    """A pipeline's are Overhand's own, and follow from its outline."""
    names = () if step.job is None else ("partition", "group")
    return [name for name in names if name in step.hooks()]


def _placing(step: PreparedStep, is_inline: bool) -> object:
    code = step.code
    hooks, kind = _placing_hooks(code), type(code.partitioner)
    if code.partitioner and not _is_ours(kind):
        return hooks, digest_of_reach(step, hooks, code.partitioner, is_inline)
    state = vars(code.partitioner) if code.partitioner else {}
    # As tuples, since nothing changes Overhand's own lists.
    given = tuple(tuple(one) if isinstance(one, list) else one for one in state.values())
    has_more = hooks or any(one not in (None, ()) for one in given)
    return hooks, kind.__name__, has_more and digest_of_reach(step, hooks, given, is_inline)


def _described(thing: Any, depth: int = 0) -> object:
    """Plain data, formats and Overhand's own objects in full, and a user's code by nothing."""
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
    if _is_ours(kind) or isinstance(thing, Format):
        own = getattr(thing, "__dict__", None) or getattr(thing, "value", None)
        return kind.__name__, _described(own, depth + 1)
    if callable(thing):
        return "code"
    return ascii(thing) if kind.__module__ in _WITH_TRUE_REPRS else kind.__name__


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in OUR_PACKAGES
