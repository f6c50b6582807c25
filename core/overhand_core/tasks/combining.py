"""Running a combiner: only while it pays, and only while it seems sound."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from overhand_core.comparing import Comparison
from overhand_core.errors import Error, UnsoundCombiner, brief
from overhand_core.job import BulkJob
from overhand_core.kernel import Buffer, Merger, decode_values
from overhand_core.kernel.sequences import Values
from overhand_core.kernel.twin.sinks import checked_pairs
from overhand_core.kernel.values import encode_value

from .attempt import Attempt

Combine = Callable[[Any, Any], Any]

_RECORDS_TO_JUDGE_BY = 2000
_LONE_VALUES_TO_JUDGE_BY = 5000
_WORTHWHILE_RATIO = 0.9
_USUAL_SAMPLE, _LARGEST_SAMPLE = 6, 256
_SAMPLE_BYTES = 256 << 10
_CHECKS_BEFORE_THINNING = 4
_MOST_DULL_SAMPLES = 100


class Combiner:
    def __init__(self, attempt: Attempt, combine: Combine) -> None:
        self._attempt, self._combine = attempt, combine
        self.watch = CombinerCheck(attempt, combine) if attempt.brief.checks_combiner else None
        self._watched = 0, 0
        self.start_pass()

    def start_pass(self) -> None:
        """A combiner that was no use on small spills may still shrink them once they are merged."""
        self._taken = self._given = 0
        self._lone_trials = _LONE_VALUES_TO_JUDGE_BY
        self.is_useless = False

    def run(self, merger: Merger) -> Iterator[tuple[bytes, int]]:
        if self.is_useless:
            yield from merger.blocks()
            return
        merger.lone_trials = self._lone_trials
        merger.unwatched, merger.most_watched = self._watched
        noted, written = (0, 0), 0

        def note() -> None:
            nonlocal noted
            so_far = merger.records - merger.lone_values, written - merger.lone_values
            self._lone_trials = merger.lone_trials
            self._note(so_far[0] - noted[0], so_far[1] - noted[1])
            noted, merger.lone_trials = so_far, self._lone_trials

        with self._attempt.not_counting(), self._attempt.merging(merger, "combine"):
            for block, records in merger.combine(self._combine):
                written += records
                yield block, records
                note()
        note()
        self._watched = merger.unwatched, merger.most_watched

    def _note(self, taken: int, given: int) -> None:
        """First spare it the keys with one value. If it cannot shrink the others either, stop."""
        self._attempt.tally["combine_input_records"] += taken
        self._attempt.tally["combine_output_records"] += given
        self._taken, self._given = self._taken + taken, self._given + given
        if self._taken >= _RECORDS_TO_JUDGE_BY and self._given > _WORTHWHILE_RATIO * self._taken:
            self.is_useless, self._lone_trials = self._lone_trials == 0, 0
            self._taken = self._given = 0


class BulkCombiner:
    """Has a Combiner's interface. Its pairs come in any order, and so are sorted again."""

    watch = None

    def __init__(self, attempt: Attempt, job: BulkJob) -> None:
        self._attempt, self._job = attempt, job
        self.is_useless = False

    def start_pass(self) -> None:
        self.is_useless = True  # What it made of merged spills might not fit in memory.

    def run(self, merger: Merger) -> Iterator[tuple[bytes, int]]:
        if self.is_useless:
            yield from merger.blocks()
            return
        attempt = self._attempt

        def refuse() -> None:
            raise Error("The combiner gave far more than it was given. Run the job without it.")

        buffer = Buffer(1, attempt.assignment.memory + (64 << 20), refuse, attempt.hooks["group"])
        attempt.merger = merger
        with attempt.not_counting():
            merger.reduce(self._job.combine_group, buffer)
            buffer.extend("combine", self._job.finish_combining())
        attempt.tally["combine_input_records"] += merger.records
        attempt.tally["combine_output_records"] += buffer.records
        for _, block, records in buffer.drain():
            yield block, records


class CombinerCheck:
    """A Merger's `watch`: tries the combiner on a key's values, whole and regrouped."""

    def __init__(self, attempt: Attempt, combine: Combine) -> None:
        self._attempt, self._combine = attempt, combine
        self._checks = self._dull_samples = self._longest = 0

    def __call__(self, key: Any, values: list[Any]) -> int:
        is_longest = len(values) > 8 * self._longest
        self._longest = len(values) if is_longest else self._longest
        sample = _sample(values, _LARGEST_SAMPLE if is_longest else _USUAL_SAMPLE)
        if not is_longest and len(set(sample)) == 1 and self._dull_samples < _MOST_DULL_SAMPLES:
            self._dull_samples += 1
            return 0
        with self._attempt.not_counting():
            self._check(key, sample)
        self._checks += not is_longest
        # The gaps double, so the cost grows only with the logarithm of the number of keys.
        return (
            1 << self._checks - _CHECKS_BEFORE_THINNING
            if self._checks > _CHECKS_BEFORE_THINNING
            else 0
        )

    def _check(self, key: Any, sample: list[bytes]) -> None:
        comparison = Comparison(_decoded(sample), any_order=True)
        # Repeats make the groups uneven even when there are only two values.
        for values in (sample, [*sample[:1] * 2, *sample, *sample[-1:]]):
            whole = self._try(key, values)
            if whole is None:
                continue
            for cut in dict.fromkeys((len(values), len(values) - 1, min(2, len(values)))):
                problem = self._regroup(key, values, cut, whole, comparison)
                # A combiner that disagrees with itself is random, and cannot be judged.
                if problem and not comparison.differ(
                    _decoded(whole), _decoded(self._try(key, values) or [])
                ):
                    raise UnsoundCombiner(
                        f"For the key {brief(key)}, combine makes {brief(_decoded(whole))} from "
                        f"{brief(_decoded(values))}, but {problem}."
                    )

    def _regroup(
        self,
        key: Any,
        values: list[bytes],
        cut: int,
        whole: Sequence[bytes],
        comparison: Comparison,
    ) -> str | None:
        """What goes wrong when the values before `cut`, or after it, or both are combined first."""
        left, right = values[:cut], values[cut:]
        new_left, new_right = self._try(key, left), self._try(key, right)
        if new_left is None or new_right is None:
            return None
        for first, second in dict.fromkeys(
            [(new_left, new_right), (new_left, tuple(right)), (tuple(left), new_right)]
        ):
            regrouped = self._try(key, [*first, *second])
            if regrouped is None or comparison.differ(_decoded(whole), _decoded(regrouped)):
                outcome = (
                    "it fails" if regrouped is None else f"it makes {brief(_decoded(regrouped))}"
                )
                return (
                    f"{outcome} once an earlier call has turned those into "
                    f"{brief(_decoded([*first, *second]))}"
                )
        return None

    def _try(self, key: Any, values: Sequence[bytes]) -> tuple[bytes, ...] | None:
        """Every call gets fresh copies, because a combiner may change its values."""
        if not values:
            return ()
        with contextlib.suppress(Exception):
            pairs = checked_pairs("combine", self._combine(key, Values(_decoded(values))))
            return tuple(encode_value(value) for _, value in pairs)
        return None


def _decoded(values: Sequence[bytes]) -> list[Any]:
    return decode_values(b"".join(values))


def _sample(values: list[Any], most: int) -> list[bytes]:
    """Values from all along the list, in order, and with two that differ if any do."""
    places = (
        {round(n * (len(values) - 1) / (most - 1)) for n in range(most)}
        if len(values) > most
        else set(range(len(values)))
    )
    with contextlib.suppress(Exception):
        if values.count(values[0]) < len(values):
            places.add(next(place for place, value in enumerate(values) if value != values[0]))
    sample, size = [], 0
    for place in sorted(places):
        sample.append(encode_value(values[place]))
        size += len(sample[-1])
        if size > _SAMPLE_BYTES and len(sample) >= 2:
            break
    return sample
