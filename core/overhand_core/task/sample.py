"""Running `map` on an even spread of the input, and keeping some of its keys."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

from overhand_core.code.program import Program
from overhand_core.files.descriptions import FileRange
from overhand_core.formats.base import Batch, Source, Unreadable
from overhand_core.kernel import CallSink, encode_key, encode_values
from overhand_core.kernel.keys import plain
from overhand_core.plan import placement
from overhand_core.plan.planner import SAMPLE_WINDOW_BYTES
from overhand_core.plan.results import KeySample
from overhand_core.plan.tasks import SampleConfig, Split

from .chain import StepChain
from .reading import FileMapper

_KEY_PREFIX_BYTES = 4 << 10  # Any bytes will do as a cut, so a long key can be cut short.
_MOST_BYTES = 16 << 20
_WIDENING = 8


def take_sample(
    split: Split, config: SampleConfig, new_chain: Callable[[], StepChain], program: Program
) -> KeySample:
    rate = config.rate
    while True:
        sample = _SamplePass(new_chain(), config.keys).run(split, rate)
        # A map that passes few records on, or an input of few large records, needs a higher rate.
        if rate == 1 or len(sample.keys) >= config.keys / _WIDENING:
            return sample
        rate = min(rate * _WIDENING, 1)
        program.restore()  # `map` may remember the records that it has been given.


class _SamplePass:
    _kept_bytes = 0
    _keep_chance = 1.0

    def __init__(self, chain: StepChain, wanted: int) -> None:
        self._chain, self._wanted = chain, wanted
        self._group = chain.steps[-1].hooks["group"]
        self._random = random.Random(chain.steps[0].context.index)
        self._kept: list[tuple[bytes, int]] = []  # the start of a key, and the size of its pair

    def run(self, split: Split, rate: float) -> KeySample:
        for step in self._chain.steps:
            step.context.counts = None
        with contextlib.ExitStack() as stack:
            mapper = self._chain.file_mapper(CallSink(self._consider), stack)
            for number, part in enumerate(split.ranges):
                mapper.step.activity.fraction = number / len(split.ranges)
                self._map_range(mapper, part, rate)
            mapper.step.finish("finish_map")
        records_per_key = 1 / (rate * self._keep_chance)
        load = placement.load_of(len(self._kept), sum(size for _, size in self._kept))
        keys = tuple(key for key, _ in self._kept)
        return KeySample(keys, records_per_key, int(load * records_per_key))

    def _map_range(self, mapper: FileMapper, part: FileRange, rate: float) -> None:
        """Map `rate` of the records: read windows where the file allows it, and thin the rest."""
        with mapper.open(part) as reader:
            window = max(reader.format.granule, SAMPLE_WINDOW_BYTES)
            read_rate = min(rate * window / SAMPLE_WINDOW_BYTES, 1) if part.file.splittable else 1
            for source in self._windows(reader.source, window, read_rate):
                for batch in reader.batches(source):
                    for piece, take in mapper.pieces(batch, part.file):
                        take(self._thinned(piece, rate / read_rate))

    def _windows(self, source: Source, window: int, rate: float) -> Iterator[Source]:
        if rate == 1:
            yield source
            return
        length = source.end - source.start
        count = math.ceil(length * rate / window)
        for number in range(count):
            start = source.start + (number + self._random.random() * (1 - rate)) * length / count
            yield source._replace(start=round(start), end=round(start + length * rate / count))

    def _thinned(self, batch: Batch | Unreadable, rate: float) -> Batch | Unreadable:
        if rate == 1 or isinstance(batch, Unreadable):
            return batch
        chosen = [at for at in range(len(batch.keys)) if self._random.random() < rate]
        return Batch(*([column[at] for at in chosen] for column in batch))

    def _consider(self, key: Any, value: Any) -> None:
        """Keep the key by chance. Whenever too many are kept, drop half, and halve the chance."""
        if self._random.random() >= self._keep_chance:
            return
        group = self._group
        encoded = encode_key(group(plain(key)) if group else key)
        prefix = encoded[:_KEY_PREFIX_BYTES]
        self._kept.append((prefix, len(encoded) + len(encode_values([value]))))
        self._kept_bytes += len(prefix)
        if len(self._kept) > 2 * self._wanted or self._kept_bytes > _MOST_BYTES:
            self._keep_chance /= 2
            self._kept = [kept for kept in self._kept if self._random.random() < 0.5]
            self._kept_bytes = sum(len(prefix) for prefix, _ in self._kept)
