"""Running the steps of a pipeline, and saying which item was at fault."""

import contextlib
from collections.abc import Iterator
from typing import Any

from overhand_core.code.lasting import Lasting
from overhand_core.errors import Error, ask_for_origin, short, step_at_fault
from overhand_core.kernel import CallSink, Holding, Merger, Sink, encode_values
from overhand_core.shuffle.scratch import Scratch
from overhand_core.shuffle.sorting import Sorter
from overhand_core.steps.base import Enough
from overhand_core.steps.copying import copied_lightly, copied_wholly

from .activity import Activity
from .batching import Batcher
from .calling import Caller
from .running_step import RunningStep
from .skipping import Skipper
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
        self._step, self._code, self._upstream, self._out = step, step.code, upstream, out
        self._skipper, self._activity, self._lasting = skipper, activity, lasting

    @contextlib.contextmanager
    def open(self) -> Iterator[Sink]:
        code = self._code
        copied = copied_wholly if self._upstream.may_reuse_objects else copied_lightly
        step, out, skipper, activity = self._step, self._out, self._skipper, self._activity
        if code.calls_apart:
            caller = Caller(step, out, copied, self._explain, skipper, activity, self._lasting)
            with contextlib.closing(caller):
                try:
                    yield caller.sink
                    caller.finish()
                except Enough:
                    caller.wind_down()
                    raise
        elif code.batch_size:
            batcher = Batcher(step, out, copied, skipper, activity)
            yield batcher.sink
            batcher.flush()
        elif self._skipper and code.may_skip_items:
            yield self._guarded(self._skipper)
        else:
            try:
                yield code.sink(self._out, self._explain)
            except Enough:
                if not code.stops_early:  # A later step raised it, and will catch it.
                    raise

    def _explain(self, error: BaseException, item: Any) -> None:
        if step_at_fault(error) is not None:
            return
        is_refused = isinstance(error, Error)
        if is_refused and (advice := self._code.advice_for(item)):
            error.add_note(advice)
        self._step.blame(error)
        error.add_note(f"Item:   {short(item)}")
        maker = self._upstream.maker
        if is_refused and maker and (note := self._code.note_on_maker(maker)):
            error.add_note(note)
        ask_for_origin(error)

    def _guarded(self, skipper: Skipper) -> Sink:
        """Holds back what an item gives until it is through."""
        keep = copied_wholly if self._code.may_reuse_objects else _itself
        # What the shuffle would refuse must fail while it can be skipped.
        held = Holding(_checked if self._code.has_key else keep, self._code.has_key)
        sink = self._code.sink(held, self._explain)
        self._activity.watch((self._step.config.step, "held"), held)

        def take(key: Any, item: Any) -> None:
            error = skipper.error_of_next(sink.map, None, None, [item])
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
