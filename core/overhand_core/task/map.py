"""Giving records to `map`, and saying which was at fault."""

import contextlib
import contextvars
import decimal
import functools
import time
from collections.abc import Callable, Iterator

from overhand_core.errors import UnreadableRecord, short
from overhand_core.formats.base import Batch, Unreadable
from overhand_core.kernel import BatchSink, Columns, PairSink, Sink, decode_values, rules
from overhand_core.kernel.keys import plain
from overhand_core.kernel.values import dump

from .activity import Activity
from .running_step import RunningStep
from .skipping import Skipper

Locate = Callable[[int], str]

_SECONDS_A_BLOCK = 0.02


class Mapper:
    def __init__(
        self, step: RunningStep, sink: Sink, skipper: Skipper | None, activity: Activity
    ) -> None:
        self.step, self.sink, self._skipper, self._activity = step, sink, skipper, activity
        self._is_piped = not step.code.takes_pairs
        step.tally["map_input_records"] = 0

    def take(self, batch: Batch | Unreadable, locate: Locate) -> int:
        """Return how many records were taken: all of them, unless the sink is pausing."""
        if isinstance(batch, Unreadable):
            self._reject(batch, locate)
            return 1
        step, sink, size = self.step, self.sink, len(batch.marks)
        step.tally["map_input_records"] += size
        if map_batch := step.hooks.get("map_batch"):
            sink.extend("map", map_batch(list(batch.keys), list(batch.values)))
            return size

        def origin() -> Callable[[], str]:
            return functools.partial(locate, batch.marks[sink.position])

        def explain(error: BaseException) -> None:
            at = sink.position
            error.add_note(f"Input:  {origin()()}")
            if not self._is_piped:
                error.add_note(f"Record: {short((batch.keys[at], batch.values[at]))}")

        hook = step.hooks["map"]
        if self._skipper and not self._is_piped:
            hook = self._skipper.guarded(hook, origin)
        keys = None if self._is_piped and not hook else batch.keys  # An item has no key.
        if isinstance(batch.values, Columns):  # Damage to a file is no record's fault.
            if keys is not None or isinstance(sink, BatchSink):
                batch.values.load()
            else:
                sink.map(None, None, batch.values[:0])  # This loads just what the sink needs.
        with self._activity.reading(origin), step.at_work(explain):
            taken = sink.map(hook, keys, batch.values)
        step.tally["map_input_records"] -= size - taken
        return taken

    def _reject(self, bad: Unreadable, locate: Locate) -> None:
        self.step.tally["map_input_records"] += 1
        if not (
            self._skipper and self._skipper.skip(lambda: locate(bad.mark), bad.content, bad.problem)
        ):
            error = UnreadableRecord(
                f"{locate(bad.mark)}: {bad.problem}\nRecord: {short(bad.content)}"
            )
            raise self._skipper.one_too_many(error) if self._skipper else error

    def finish(self) -> None:
        self.step.finish("finish_map", self.sink)
        if not self._is_piped:
            self.step.tally["map_output_records"] = self.sink.records

    @contextlib.contextmanager
    def fed_from(self, origin: str, is_paced: Callable[[], bool]) -> Iterator[Sink]:
        """A sink for the operator before. Its pairs are copied, just as a file would copy them.

        While it `is_paced`, a slow `map` gets small blocks, as a task can stop only between them.
        The step has its own `contextvars`, so that a `decimal` precision, say, is not shared.
        """
        self.step.context.task.input_path = origin

        surroundings = contextvars.copy_context()
        surroundings.run(decimal.setcontext, decimal.getcontext().copy())

        def take_block(block: bytes) -> None:
            items, first = decode_values(block), self.step.tally["map_input_records"]
            batch = Batch(items[::2], items[1::2], range(first, first + len(items) // 2))
            began = time.monotonic()
            surroundings.run(self.take, batch, lambda mark: f"{origin}, record {mark + 1}")
            sink.block_bytes = rules.BLOCK_BYTES
            if is_paced():
                fitting = len(block) * _SECONDS_A_BLOCK / max(time.monotonic() - began, 1e-6)
                sink.block_bytes = int(min(fitting, 4 * len(block), rules.BLOCK_BYTES))

        first_bytes = 1 if is_paced() else rules.BLOCK_BYTES
        sink = PairSink(take_block, first_bytes, lambda key: dump(plain(key)), dump)
        self.step.flush = sink.flush
        yield sink
        sink.flush()
        surroundings.run(self.finish)
