"""The check on a combiner: which of a task's values are tried, and what follows a failure.

Mergers call the check's `tripwire` for a thinning sample of keys, and for each key that is much
larger than any before. Three kinds of test case are made from those:

- regroupings of a few values, which show a combiner that is not associative;
- size tests, the largest key whole and then repeated, which show a threshold in `reduce`;
- lists of many lengths, for a `reduce` that takes `len(values)`.
"""

import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from overhand_core.api.job import Context
from overhand_core.errors import UnsoundCombiner
from overhand_core.kernel import Tripwire, encode_values
from overhand_core.kernel.keys import plain
from overhand_core.kernel.values import dump

from . import bytecode
from .trials import Case, CombinerTrials, Hook

_FIRST_KEYS = 12  # are all tried. After those the gaps double, so many keys cost little more.
_VALUES_IN_A_SAMPLE = 6
_LARGE_BYTES = 256 << 10
_SIZE_TEST_BYTES = 4 << 20
_GROWTH_BETWEEN_SIZE_TESTS = 8
_LEAST_INFLATION = 64
_LENGTHS = sorted({round(1.15**power) for power in range(3, 50)})  # from 2 to nearly 1,000
_FREE_SECONDS, _SHARE_OF_THE_TIME = 1.0, 0.02


@dataclasses.dataclass
class _TimeBudget:
    """The time that trials have cost this process, in one stage of one job."""

    since: float = dataclasses.field(default_factory=time.monotonic)
    seconds: float = 0

    def is_spent(self) -> bool:
        return self.seconds > _FREE_SECONDS + _SHARE_OF_THE_TIME * (time.monotonic() - self.since)


@functools.lru_cache(4)
def _time_budget(job: str, stage: int) -> _TimeBudget:
    return _TimeBudget()


class CombinerCheck:
    """Give `tripwire` to the task's mergers, and call `conclude` before the task ends."""

    def __init__(self, hooks: Mapping[str, Any], context: Context, stage: int) -> None:
        self._hooks, self._context = hooks, context
        self._time_budget = _time_budget(context.job_id, stage)
        self.tripwire = Tripwire(self._take_sample)
        self._key_gaps = _gaps(context.index)
        self._varied_key_gaps = _gaps(context.index)  # for keys whose values differ
        self._cases: list[Case] = []
        self._cases_of_the_largest: list[Case] = []  # of the largest key so far
        self._has_tried_large_values = self._has_checked_effects = False
        self._counts_its_values = bytecode.counts_its_values(hooks["reduce"])
        names = ("combine", "reduce", "group", "finish_reduce")
        self._needs_sandbox = not all(
            bytecode.is_self_contained(hooks[name]) for name in names if hooks[name]
        )

    def conclude(self) -> None:
        """Try the samples so far, and raise UnsoundCombiner if one is a counterexample."""
        cases = self._cases + self._cases_of_the_largest
        self._cases, self._cases_of_the_largest = [], []
        if cases:
            self._judge(cases)

    def _take_sample(self, key: Any, values: Sequence[Any]) -> None:
        tripwire = self.tripwire
        is_largest = len(values) > tripwire.records
        if is_largest:
            tripwire.records = 4 * len(values)
        if tripwire.keys < 0:
            tripwire.keys = next(self._key_gaps)
        if tripwire.varied_keys < 0:
            tripwire.varied_keys = next(self._varied_key_gaps)
        if self._has_tried_large_values and not isinstance(values, list):
            return
        encoded_key = self._encoded([key])
        sample = self._sample(values)
        if sum(map(len, sample)) > _LARGE_BYTES:
            self._try_large_values(encoded_key, sample)
            return
        cases = _regroupings(encoded_key, sample)
        self._refuse_side_effects(cases[0])
        self._cases += cases
        if is_largest:
            most = _SIZE_TEST_BYTES // max(map(len, sample))
            head = values if len(values) <= most else list(itertools.islice(values, most))
            lengths = _of_many_lengths(encoded_key, sample) if self._counts_its_values else []
            size_tests = self._size_tests(encoded_key, self._encoded(head))
            self._cases_of_the_largest = lengths + size_tests

    def _sample(self, values: Sequence[Any]) -> list[bytes]:
        """Values from all along the list, in order, and with two that differ if any do."""
        last = len(values) - 1
        places = {n * last // (_VALUES_IN_A_SAMPLE - 1) for n in range(_VALUES_IN_A_SAMPLE)}
        first = values[0]
        is_plain = type(first) in (int, float, str) and isinstance(values, list)
        is_uniform = is_plain and all(values[place] == first for place in places)
        if is_uniform and values.count(first) < len(values):
            places.add(next(place for place, value in enumerate(values) if value != first))
        sample = []
        for place in sorted(places):
            sample.append(self._encoded([values[place]]))
            if len(sample) > 1 and sum(map(len, sample)) > _LARGE_BYTES:
                break
        return sample

    def _encoded(self, values: Sequence[Any]) -> bytes:
        def noting_dump(value: Any) -> bytes:
            self._needs_sandbox = True  # The methods of a user's class could do anything.
            return dump(value)

        return encode_values(values, noting_dump)

    def _try_large_values(self, key: bytes, sample: list[bytes]) -> None:
        """Try large values only once, and straight away, so that copies need not be held."""
        if not self._has_tried_large_values:
            self._has_tried_large_values = True
            first, last = sample[0], sample[-1]
            self._judge([Case(key, ((first, last), (last,)), (0,))])

    def _size_tests(self, key: bytes, values: bytes) -> list[Case]:
        """The largest key whole, and then repeated, up to the size that it may have in the job."""
        cases = [Case(key, ((values,),), (0,), is_size_test=True)]
        tasks_at_least = self._context.index + 1
        copies = 1
        while copies < max(_LEAST_INFLATION, 2 * tasks_at_least):
            copies *= _GROWTH_BETWEEN_SIZE_TESTS
            if copies * len(values) > _SIZE_TEST_BYTES:
                break
            segments, everything = ((values,),) * copies, tuple(range(copies))
            cases.append(Case(key, segments, everything, is_size_test=True, is_inflated=True))
        return cases

    def _refuse_side_effects(self, case: Case) -> None:
        """With `combine = reduce`, an effect meant for a whole key would happen for each part."""
        is_same_hook = self._hooks["combine"] == self._hooks["reduce"]
        is_due = self._context.task.phase == "map" and not self._has_checked_effects
        if is_same_hook and is_due and self._needs_sandbox:
            self._has_checked_effects = True
            if effects := self._trials(self._reduce).effects_of(case):
                raise UnsoundCombiner(f"combine is reduce, which {effects[0]}.")

    def _judge(self, cases: list[Case]) -> None:
        if self._needs_sandbox and self._time_budget.is_spent():
            return
        started = time.monotonic()
        flaw = self._trials(self._reduce, self._hooks["finish_reduce"]).counterexample(cases)
        if flaw is None:  # reduce needs the network, say, or something that setup makes later.
            flaw = self._trials(self._hooks["combine"]).counterexample(cases)
            if self._counts_its_values:
                flaw = flaw or "reduce takes len(values), and cannot be tried without its effects."
        self._time_budget.seconds += time.monotonic() - started
        if flaw:
            raise UnsoundCombiner(flaw)

    def _reduce(self, key: Any, values: Sequence[Any]) -> Any:
        reduce, group = self._hooks["reduce"], self._hooks["group"]
        if not reduce:
            return [(key, value) for value in values]
        return reduce(plain(group(key)) if group else key, values)

    def _trials(self, reduce: Hook, finish: Hook | None = None) -> CombinerTrials:
        combine, context = self._hooks["combine"], self._context
        return CombinerTrials(combine, reduce, finish, context, self._needs_sandbox)


def _gaps(task: int) -> Iterator[int]:
    """How many keys to pass over before each sample. Each task picks different ones."""
    yield from itertools.repeat(0, _FIRST_KEYS - 1)
    for power in itertools.count(1):
        yield (1 << power) + task * 7919 % (1 << power)


def _of_many_lengths(key: bytes, sample: list[bytes]) -> list[Case]:
    """Cases for a reducer that picks out the keys with, say, 20 to 30 values."""
    most = _LARGE_BYTES // max(map(len, sample))
    values = tuple(itertools.islice(itertools.cycle(sample), _LENGTHS[-1]))
    return [Case(key, (values[:length],), (0,)) for length in _LENGTHS if length <= most]


def _regroupings(key: bytes, sample: list[bytes]) -> list[Case]:
    """Cases that combine different parts of a sample.

    Repeats make the segments uneven even when there are only two values.
    """
    first, last = sample[0], sample[-1]
    uneven = Case(key, ((first, first, *sample[:-1]), (last,), (last,)), (0, 1), twice=True)
    if len(set(sample)) == 1:
        return [uneven]
    return [
        uneven,
        Case(key, (tuple(sample[:-1]), (last,)), (0,)),
        Case(key, ((first,), (*sample[1:], last)), (1,)),
    ]
