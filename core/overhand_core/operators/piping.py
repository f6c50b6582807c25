"""Running the steps of a pipeline, and saying which item was at fault."""

import contextlib
from collections.abc import Iterator
from typing import Any

from overhand_core.code.lasting import Lasting
from overhand_core.errors import Error, ask_for_origin, short, step_at_fault
from overhand_core.kernel import CallSink, Holding, Merger, Sink, encode_values
from overhand_core.pipeline.batches import MapBatches
from overhand_core.pipeline.grouping import Keyed, Limit
from overhand_core.pipeline.items import Calling, FlatMap
from overhand_core.pipeline.operator import Enough, Operator
from overhand_core.shuffle.scratch import Scratch
from overhand_core.shuffle.sorting import Sorter

from .activity import Activity
from .batching import Batcher
from .calling import Caller
from .copying import copied_lightly, copied_wholly
from .skipping import Skipper
from .step import RunningStep
from .upstream import Upstream


class Pipe:
    def __init__(
        self,
        step: RunningStep,
        upstream: Upstream,
        out: Sink,
        skipper: Skipper | None,
        activity: Activity,
        lasting: Lasting,
    ) -> None:
        assert isinstance(step.job, Operator)
        self._step, self._operator, self._upstream, self._out = step, step.job, upstream, out
        self._skipper, self._activity, self._lasting = skipper, activity, lasting

    @contextlib.contextmanager
    def open(self) -> Iterator[Sink]:
        operator = self._operator
        copied = copied_wholly if self._upstream.may_yield else copied_lightly
        step, out, skipper, activity = self._step, self._out, self._skipper, self._activity
        if isinstance(operator, Calling) and operator.calls_apart:
            caller = Caller(step, out, copied, self._explain, skipper, activity, self._lasting)
            with contextlib.closing(caller):
                try:
                    yield caller.sink
                    caller.finish()
                except Enough:
                    caller.wind_down()
                    raise
        elif isinstance(operator, MapBatches):
            batcher = Batcher(step, out, copied, skipper, activity)
            yield batcher.sink
            batcher.flush()
        elif self._skipper and operator.takes_one_item:
            yield self._guarded(self._skipper)
        else:
            with contextlib.suppress(*[Enough] * isinstance(operator, Limit)):
                yield operator.sink(self._out, self._explain)

    def _explain(self, error: BaseException, item: Any) -> None:
        if step_at_fault(error) is not None:
            return
        is_refused = isinstance(error, Error)
        if is_refused and (advice := self._operator.advice_for(item)):
            error.add_note(advice)
        self._step.blame(error)
        error.add_note(f"Item:   {short(item)}")
        maker = self._upstream.maker
        if is_refused and maker and not isinstance(self._operator, Calling):
            error.add_note(f"From:   {maker.label}, added at {maker.place}")
        ask_for_origin(error)

    def _guarded(self, skipper: Skipper) -> Sink:
        """Holds back what an item gives until it is through."""
        has_keys, may_yield = isinstance(self._operator, Keyed), isinstance(self._operator, FlatMap)
        # What the shuffle would refuse must fail while it can be skipped.
        held = Holding(_checked if has_keys else copied_wholly if may_yield else _itself, has_keys)
        sink = self._operator.sink(held, self._explain)
        self._activity.watch((self._step.config.step, "held"), held)

        def take(key: Any, item: Any) -> None:
            error = skipper.error_of(sink.map, None, None, [item])
            pairs = held.release()
            if error:
                skipper.give_up(error, self._activity.origin, item)
            else:
                self._out.extend("", pairs)

        return CallSink(take)


@contextlib.contextmanager
def grouped_here(step: RunningStep, out: Sink, scratch: Scratch) -> Iterator[Sink]:
    """In place of a shuffle, for pairs whose keys no other task has."""
    sorter = Sorter(scratch, 1, group=step.hooks["group"])
    yield sorter.buffer
    for _, run in sorter.runs():
        merger = Merger([(block for block, _ in run)], scratch.folder)
        with step.merging(merger, "reduce"):
            merger.reduce(step.hooks["reduce"], out)


def _itself(item: Any) -> Any:
    return item


def _checked(item: Any) -> Any:
    encode_values([item])
    return item
