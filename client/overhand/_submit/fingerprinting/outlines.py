"""What has to stay as it was if a job is to be resumed, although its code may change.

A step's *outline* is what kind of step it is. If that differs, resume is refused. A stage's
*layout* is what decides how its tasks' outputs fit together. If that differs, they run again.
"""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from overhand._submit.bundling.closure import Closure
from overhand._submit.bundling.user_code import UserCode
from overhand._submit.inputs import Listing
from overhand._submit.prepared import PreparedStep
from overhand_core.api.aggregates import Aggregate
from overhand_core.digests import digest_of, digest_of_file
from overhand_core.formats.base import Format
from overhand_core.origins import OUR_PACKAGES
from overhand_core.plan.graph import InputFiles, Phase, Stage, ToParts
from overhand_core.reuse.dependencies import stamp_of_files
from overhand_core.steps.base import Step

from . import named_files
from .code_digests import Digests

_NO_MATTER = ("_label",)
_WITH_TRUE_REPRS = ("datetime", "decimal", "fractions", "uuid")
_DEEPEST = 12


def outline_of(step: Step) -> str:
    return digest_of(_described(step.outline()))


def with_layouts(
    stages: Sequence[Stage], steps: Sequence[PreparedStep], code: UserCode
) -> tuple[Stage, ...]:
    placing = functools.cache(lambda step: _placing(steps[step], code))
    layouts = (_layout(stage, steps, placing, code) for stage in stages)
    return tuple(
        replace(stage, layout={name: digest_of(facts) for name, facts in layout})
        for stage, layout in zip(stages, layouts, strict=True)
    )


def _layout(
    stage: Stage, steps: Sequence[PreparedStep], placing: Callable[[int], object], code: UserCode
) -> Iterator[tuple[str, object]]:
    final = steps[stage.steps[-1]]
    first, last = steps[stage.steps[0]].code, final.code
    if any(isinstance(source, InputFiles) for source in stage.inputs):
        yield "the input's format", _described(first.input_formats)
    if any(isinstance(target, ToParts) and target.is_output for target in stage.outputs):
        ending = (type(last).__name__, last.parameters()) if last.job is None else None
        # Parts are read as one output, so here the code counts, which for the input it does not.
        writing = _digest_with_code(final, (), last.output.format, code)
        yield "the output's format", (_described([last.output, ending]), writing)
    # A reducer's pieces begin and end at groups, even if its input comes out as it was.
    if stage.phase is Phase.REDUCE and first.job and "group" in first.hooks():
        yield "the grouping of keys", placing(stage.steps[0])
    if stage.makes_buckets or stage.phase is Phase.SAMPLE:
        if isinstance(aggregate := last.hooks().get("reduce"), Aggregate):
            yield "the aggregate", _described(aggregate)
        yield "the placing of keys", placing(stage.steps[-1])
    if stage.tables:
        yield "the key of a join", [placing(table.step) for table in stage.tables]


def _placing(step: PreparedStep, code: UserCode) -> object:
    """What makes the step's keys and sends them on. Old and new keys must not meet in a shuffle."""
    own = step.code.hooks() if step.code.job else {}
    hooks = [name for name in ("partition", "group") if name in own]
    makers = step.code.partitioner, step.code.key_makers()
    return hooks, _digest_with_code(step, hooks, makers, code)


def _digest_with_code(
    step: PreparedStep, hooks: Collection[str], value: object, code: UserCode
) -> object:
    """Of a value and some hooks of the step's job, with all that they spell.

    What a module does on import is left out, since a mend often changes that, and the values that
    came of it count. No task watches a job that has no `reuse`, so files and environment variables
    go by the names in the code.
    """
    closure, digests = Closure(code), Digests()
    closure.add(value)
    if step.code.job and hooks:
        closure.add_job(step.code.job, {*hooks, "setup"})
        closure.add_assigners()
    if closure.is_open:
        closure.widen()
    facts: list[object] = [sorted(digests.of_closure(closure, {"": value}).values())]
    if not closure.names.attributes and not closure.names.globals:
        return facts
    facts += sorted(step.requirements), named_files.arguments_read_by(closure)
    if "file" in closure.names or "overhand_core.api.helpers" in closure.modules:
        facts += map(digest_of_file, step.side_files.values())
    facts.append(
        ascii([(name, os.environ[name]) for name in sorted(digests.texts & {*os.environ})])
    )
    named = digests.texts, named_files.folders_of(closure), Listing(), ()
    paths = {*named_files.matches_among(*named), *named_files.paths_among(*named)}
    files = sorted(map(os.path.abspath, filter(os.path.isfile, paths)))
    return *facts, stamp_of_files(b"", map(os.fsencode, files))


def _described(thing: Any, depth: int = 0) -> object:
    """Plain data, formats and Overhand's own objects in full, and a user's code by nothing."""
    kind = type(thing)
    if thing is None or kind in (bool, int, float, str, bytes, slice, re.Pattern):
        return ascii(thing)
    if depth == _DEEPEST:
        return ""
    if isinstance(thing, list | tuple):
        return [_described(part, depth + 1) for part in thing]
    if isinstance(thing, set | frozenset):
        return sorted(str(_described(part, depth + 1)) for part in thing)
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
