"""Running a step of a pipeline, in whichever way it takes its items."""

import contextlib
from collections.abc import Iterator
from typing import Any

from overhand_core.code.lasting import Lasting
from overhand_core.kernel import Guard, Holding, Merger, Sink, encode_values
from overhand_core.shuffle.scratch import Scratch
from overhand_core.shuffle.sorting import Sorter
from overhand_core.steps.base import Enough
from overhand_core.steps.copying import copied_wholly

from .batching import Batcher
from .concurrent_calls import ConcurrentCalls
from .running_step import RunningStep
from .skipping import Skipper


@contextlib.contextmanager
def item_sink(step: RunningStep, out: Sink, lasting: Lasting) -> Iterator[Sink]:
    """A sink for the step's items. Leaving the block passes on any that are still held."""
    code = step.code
    if code.function is not None:
        code.loop = lasting.loop  # type: ignore[attr-defined]
    if code.is_concurrent:
        with ConcurrentCalls(step, out).open() as sink:
            yield sink
    elif code.batch_size:
        batcher = Batcher(step, out)
        yield batcher.sink
        batcher.flush()
    elif step.skipper and code.may_skip_items:
        yield _skipping_sink(step, step.skipper, out)
    else:
        try:
            yield code.sink(out, step.explain_item)
        except Enough:
            if not code.stops_early:  # A later step raised it, and will catch it.
                raise


def _skipping_sink(step: RunningStep, skipper: Skipper, out: Sink) -> Sink:
    """Holds back what comes of an item until the step has finished with that item."""
    code = step.code
    keep = copied_wholly if code.may_reuse_objects else None
    # What the shuffle would refuse must fail while it can be skipped.
    held = Holding(_checked if code.has_key else keep, code.has_key)
    step.activity.watch((step, "held"), held)
    return Guard(skipper, None, code.sink(held, step.explain_item), held, out)


def _checked(item: Any) -> Any:
    encode_values([item])
    return item


@contextlib.contextmanager
def grouped_here(step: RunningStep, scratch: Scratch) -> Iterator[Sink]:
    """A sink that stands in for a shuffle, for pairs whose keys no other task has."""
    sorter = Sorter(scratch, 1, group=step.hooks["group"])
    yield sorter.buffer
    for _, run in sorter.runs():
        merger = Merger([(block for block, _ in run)], scratch.folder)
        with step.merging(merger, "reduce"):
            merger.reduce(step.hooks["reduce"], step.out)
