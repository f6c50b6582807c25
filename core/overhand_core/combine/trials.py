"""Asking `reduce` about the same values twice: as they are, and partly combined.

Each of the two is a *pass* over the test cases. Both passes make the same calls in the same order,
from the same state. So a reducer that keeps state, as a top ten does, ends both in the same state
unless the combiner has misled it.
"""

import builtins
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from overhand_core.api.job import Context
from overhand_core.errors import short
from overhand_core.kernel import decode_values, encode_values, rules
from overhand_core.kernel.sequences import Values

from .comparing import Comparison, nudged
from .sandbox import Sandbox, Stopped, run_sandboxed

Hook = Callable[..., Any]
Segment = tuple[bytes, ...]  # neighbouring values, encoded, in pieces that cases can share
# What a hook made of a case: its pairs and then its counts, encoded; or its error, in words; or
# None if the case could not be tried.
Conclusion = bytes | str | None
# What a pass made of each case, by its number, and then of `finish`. Empty if the sandbox failed.
PassResult = dict[int, Conclusion]

_SECONDS_FOR_A_PASS = 0.25
_FEWEST_CASES = 8
_SECONDS_FOR_A_SIZE_TEST = 0.025
_NOTHING = encode_values([{}])


class Case(NamedTuple):
    """A key and its values. The segments numbered in `combined` go through the combiner."""

    key: bytes
    segments: tuple[Segment, ...]
    combined: tuple[int, ...]
    twice: bool = False  # whether all that results is then combined again
    is_size_test: bool = False  # one of a series: the largest key at ever greater sizes
    is_inflated: bool = False  # a size test with more values than the task has seen


class _SortedSet(set[Any]):
    """Stands in for `set` in a sandbox, to show whether a difference comes from a set's order."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=repr))

    def union(self, *others: Iterable[Any]) -> "_SortedSet":
        return _SortedSet(itertools.chain(self, *others))

    __or__ = union


@dataclass(frozen=True)
class CombinerTrials:
    combine: Hook
    reduce: Hook
    finish: Hook | None
    context: Context
    needs_sandbox: bool
    sorts_sets: bool = False

    def counterexample(self, cases: Sequence[Case], numbers: list[int] | None = None) -> str | None:
        """Describe a case in which combining changes the result.

        Return "" if the combiner has passed, and None if nothing could be tried. `numbers` are as
        for `_run_pass`.
        """
        raw = self._run_pass(cases, numbers, combines=False)
        numbers = [number for number in raw if number < len(cases)]
        have_run = [isinstance(raw[number], bytes) for number in numbers]
        if not any(have_run) or (self.sorts_sets and not all(have_run)):
            return None
        combined = self._run_pass(cases, numbers, combines=True)
        if not combined:
            return None
        # When combine is compared with itself, the order of its results is for reduce to settle.
        any_order = self.reduce is self.combine
        repeats: list[PassResult] = []
        for number, expected in raw.items():
            found = combined[number]
            if not isinstance(expected, bytes) or found in (None, expected):
                continue
            if not repeats:
                repeats = [self._run_pass(cases, numbers, False, nudge) for nudge in (1, -1)]
            others = [result.get(number) for result in repeats]
            is_finish = number == len(cases)
            case = cases[0 if is_finish else number]
            if not _differ(case, expected, found, others, any_order):
                continue
            if not self.sorts_sets and not _differ(case, expected, found, others, any_order=True):
                # Only an order differs. If it was a set's, it goes once all sets are sorted.
                sorting = replace(self, needs_sandbox=True, sorts_sets=True)
                if sorting.counterexample(cases, numbers) == "":
                    break
            return _described(None if is_finish else case, expected, found)
        return ""

    def effects_of(self, case: Case) -> list[str]:
        """What `reduce` would do outside the process, given this case's raw values."""

        def work(sandbox: Sandbox) -> list[str]:
            self._try(case, combines=False)
            return sandbox.effects

        return run_sandboxed(work) or []

    def _run_pass(
        self, cases: Sequence[Case], numbers: list[int] | None, combines: bool, nudge: int = 0
    ) -> PassResult:
        """Try the cases with these `numbers` or, if None, as many as there is time for.

        With `nudge`, floats are moved slightly up or down, to measure the effect of rounding.
        """

        def work(sandbox: Sandbox | None) -> PassResult:
            if sandbox and self.sorts_sets:
                vars(builtins)["set"] = _SortedSet
            conclusions: PassResult = {}
            for number in numbers or self._affordable(cases, conclusions):
                if sandbox:
                    sandbox.restart_timeout()
                conclusions[number] = self._try(cases[number], combines, nudge)
            if self.finish:
                conclusions[len(cases)] = self._conclude(self.finish)
            return conclusions

        return (run_sandboxed(work) or {}) if self.needs_sandbox else work(None)

    def _affordable(self, cases: Sequence[Case], so_far: PassResult) -> Iterator[int]:
        """The numbers of the cases to try. The caller adds each conclusion to `so_far`."""
        deadline = time.monotonic() + _SECONDS_FOR_A_PASS
        at_each_size: set[Conclusion] = set()
        quickest = math.inf  # what a call costs however few its values
        for number, case in enumerate(cases):
            # A slow reducer gets fewer samples, but all size tests, which alone show thresholds.
            if not case.is_size_test and number > _FEWEST_CASES and time.monotonic() > deadline:
                continue
            # A reducer that has said the same at every size may have a threshold further up.
            # Only a stage's first task looks for that, unless the reducer has given nothing.
            is_first_task = self.context.index == 0
            is_undecided = at_each_size == {_NOTHING} or (len(at_each_size) == 1 and is_first_task)
            if case.is_inflated and not is_undecided:
                return
            started = time.thread_time()
            yield number
            seconds = time.thread_time() - started
            quickest = min(quickest, seconds)
            if case.is_size_test:
                at_each_size.add(so_far[number])
                if seconds > _SECONDS_FOR_A_SIZE_TEST + 2 * quickest:
                    return

    def _try(self, case: Case, combines: bool, nudge: int = 0) -> Conclusion:
        (key,) = decode_values(case.key)
        segments = case.segments
        # A combiner may change the job's state, so in a sandbox both passes call it.
        if combines or self.needs_sandbox:
            try:
                combined = tuple(
                    self._combined(key, [segment]) if place in case.combined else segment
                    for place, segment in enumerate(segments)
                )
            except (Exception, SystemExit, Stopped):
                return None  # If it fails on real values too, so will the job.
            try:
                if case.twice:
                    combined = (self._combined(key, combined),)
            except Stopped:
                return None
            except (Exception, SystemExit) as error:
                if combines:
                    return f"combine fails on its own results, with {short(error)}"
            if combines:
                segments = combined
            del combined  # The values may be large.
        values = _decoded(segments)
        if nudge:
            values = Values(nudged(values, nudge * 2 * min(len(values), 1000)))
        return self._conclude(self.reduce, key, values)

    def _combined(self, key: Any, segments: Iterable[Segment]) -> Segment:
        pairs = rules.pairs_of("combine", self.combine(key, _decoded(segments)))
        return tuple(encode_values([value]) for _, value in pairs)

    def _conclude(self, hook: Hook, *arguments: Any) -> Conclusion:
        counts: dict[str, int] = {}
        if self.needs_sandbox:
            self.context.counts = counts
        try:
            pairs = rules.pairs_of("reduce", hook(*arguments))
            return encode_values(itertools.chain(pairs, [counts]))
        except Stopped:
            return None
        except (Exception, SystemExit) as error:
            return f"it fails with {short(error)}"


def _differ(
    case: Case, expected: bytes, found: Conclusion, repeats: list[Conclusion], any_order: bool
) -> bool:
    if not isinstance(found, bytes):
        return True
    comparison = Comparison(_decoded(case.segments[:1])[:100], any_order)
    again = [decode_values(repeat) for repeat in repeats if isinstance(repeat, bytes)]
    return comparison.differ(decode_values(expected), decode_values(found), again)


def _decoded(segments: Iterable[Segment]) -> Values:
    """Fresh copies for each call, because a hook may change its values."""
    values = Values()
    for piece in itertools.chain.from_iterable(segments):
        list.extend(values, decode_values(piece))
    return values


def _described(case: Case | None, expected: Conclusion, found: Conclusion) -> str:
    question = "After some keys, finish_reduce makes"
    if case:
        values = _decoded(case.segments)
        amount = f"{len(values):,} values such as " if len(values) > 20 else ""
        (key,) = decode_values(case.key)
        question = f"From the key {short(key)} and {amount}{short(values[:20])}, reduce makes"
    outcome = f"it makes {_shown(found)}" if isinstance(found, bytes) else found
    return f"{question} {_shown(expected)}, but once combine has had some of the values, {outcome}."


def _shown(conclusion: Any) -> str:
    *pairs, counts = decode_values(conclusion)
    text = ", ".join(map(short, pairs[:3])) or "nothing"
    if len(pairs) > 3:
        text += ", ..."
    return f"{text} and counts {short(counts)}" if counts else text
