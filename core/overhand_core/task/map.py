"""Giving batches of records to a step, and saying which record was at fault."""

import contextlib
import contextvars
import decimal
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from overhand_core.errors import UnreadableRecord, short
from overhand_core.formats.base import Batch, Unreadable
from overhand_core.kernel import (
    BatchSink,
    Columns,
    Guard,
    Holding,
    PairSink,
    Sink,
    decode_values,
    rules,
)
from overhand_core.kernel.keys import plain
from overhand_core.kernel.values import dump
from overhand_core.steps.copying import copied_by_encoding

from .activity import Where
from .running_step import RunningStep

Locate = Callable[[int], str]  # says where the record with this mark is

_SECONDS_A_BLOCK = 0.02


def map_batch(
    step: RunningStep, sink: Sink, locate: Locate, batch: Batch | Unreadable, hook: Any = None
) -> int:
    """Return how many records were taken: all of them, unless the sink is pausing.

    `sink` takes the pairs from a job's `map` or, for a pipeline's step, the items for that step.
    A `hook` takes the place of the step's `map`.
    """
    size = length_of(batch)
    step.tally["map_input_records"] += size
    if isinstance(batch, Unreadable):
        _reject(step, batch, functools.partial(locate, batch.mark))
        return 1
    if batch_hook := step.hooks.get("map_batch"):
        sink.extend("map", batch_hook(list(batch.keys), list(batch.values)))
        return size

    def origin() -> Where:
        return functools.partial(locate, batch.marks[sink.position])

    def explain(error: BaseException) -> None:
        error.add_note(f"Input:  {locate(batch.marks[sink.position])}")
        if step.code.takes_pairs:
            record = batch.keys[sink.position], batch.values[sink.position]
            error.add_note(f"Record: {short(record)}")

    hook = hook or step.hooks["map"]
    if step.code.takes_pairs:
        sink = step.activity.counting_first(sink)
        if step.skipper:
            held = Holding(copied_by_encoding, step.skipper.checks_keys)
            hook = Guard(step.skipper, hook, held, held)
    keys = batch.keys if step.code.takes_pairs or hook else None  # An item has no key.
    if isinstance(batch.values, Columns):  # Load them first: damage to a file is no record's fault.
        if keys is not None or isinstance(sink, BatchSink):
            batch.values.load()
        else:
            sink.map(None, None, batch.values[:0])  # This loads just what the sink needs.
    step.activity.ticks += 1  # A slow task's batches have one record, so `position` stands still.
    step.activity.watch((step, "input"), sink)
    with step.activity.reading(origin), step.at_work(explain):
        taken = sink.map(hook, keys, batch.values)
    step.tally["map_input_records"] -= size - taken
    return taken


def length_of(batch: Batch | Unreadable) -> int:
    return 1 if isinstance(batch, Unreadable) else len(batch.marks)


def _reject(step: RunningStep, bad: Unreadable, where: Where) -> None:
    if step.skipper and not step.skipper.path:  # A sample need not take the time to find the line.
        return
    place = where()
    error = UnreadableRecord(f"{place}: {bad.problem}\nRecord: {short(bad.content)}")
    if not step.skipper:
        raise error
    step.skipper.skip(error, lambda: place, bad.content, bad.problem)


@contextlib.contextmanager
def pair_sink(step: RunningStep, origin: str, is_paced: Callable[[], bool]) -> Iterator[Sink]:
    """A sink for the pairs of a job that follows another step. It copies them, as a file would.

    While the task `is_paced`, a slow `map` gets small blocks, as a task stops only between blocks.
    The step has its own `contextvars`, so that a `decimal` precision, say, is not shared.
    """
    step.context.task.input_path = origin
    step.tally["map_input_records"] = 0
    surroundings = contextvars.copy_context()
    surroundings.run(decimal.setcontext, decimal.getcontext().copy())

    def take_block(block: bytes) -> None:
        items, first = decode_values(block), step.tally["map_input_records"]
        batch = Batch(items[::2], items[1::2], range(first, first + len(items) // 2))
        began = time.monotonic()
        surroundings.run(
            map_batch, step, step.out, lambda mark: f"{origin}, record {mark + 1}", batch
        )
        sink.block_bytes = rules.BLOCK_BYTES
        if is_paced():
            fitting = len(block) * _SECONDS_A_BLOCK / max(time.monotonic() - began, 1e-6)
            sink.block_bytes = int(min(fitting, 4 * len(block), rules.BLOCK_BYTES))

    first_bytes = 1 if is_paced() else rules.BLOCK_BYTES
    sink = PairSink(take_block, first_bytes, lambda key: dump(plain(key)), dump)
    step.flush = sink.flush
    yield sink
    sink.flush()
    surroundings.run(step.finish, "finish_map")
