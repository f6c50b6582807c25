"""The trials. Each changes one thing about a plain run, so a difference has one explanation."""

import contextlib
import copy
import dataclasses
import io
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from overhand._results.result import Result
from overhand._submit.inputs import Listing, list_input
from overhand._submit.prepared import PreparedStep
from overhand._submit.seeding import take_seeds
from overhand._submit.submission import Submission, of_jobs
from overhand_core.api import counters
from overhand_core.api.partitioners import HashPartitioner
from overhand_core.combine.comparing import Comparison
from overhand_core.errors import Error, UsageError, short
from overhand_core.files.descriptions import Output
from overhand_core.formats.records import Records
from overhand_core.kernel import encode_key
from overhand_core.plan.graph import Placement, ToBuckets
from overhand_core.steps.base import PartStyle
from overhand_core.task.failure import explain

from ..inline import run_inline
from .sampling import take_sample

_MAP_TASKS = (2, 7, 40)
_REDUCERS = (2, 5)
_ROUNDING = Comparison(relative=1e-9)  # Whole jobs add up many more terms than the running check.
_ORDER_TOO = Comparison(any_order=True, relative=1e-9)


class Verdict(NamedTuple):
    subject: str
    problem: str = ""


def check(submission: Submission, records: int) -> Iterator[Verdict]:
    """An error in the plain run is raised: there is then nothing to compare."""
    listing, earlier = submission.input, dict[str, int]()
    formats = submission.steps[0].code.input_formats
    for step in submission.steps:
        name = step.code.label
        with tempfile.TemporaryDirectory(prefix="overhand-") as folder:
            files, readers = take_sample(listing.files, formats, records, Path(folder))
            sampled = step.with_code(output=PartStyle())
            trials = _Trials(submission.id, sampled, Listing(files, readers), earlier)
            count = trials.plain.counters["map_input_records"]
            if not trials.plain.counters["map_output_records"]:
                raise UsageError(
                    f"{name} made no pairs from a sample of {count:,} records, so there is "
                    "nothing to check. Give it other input, or raise --records."
                )
            yield Verdict(f"{name} runs on a sample of {count:,} records")
            yield from trials.verdicts()
        listing = list_input(trials.plain, Records())
        formats = tuple(listing.formats)
        earlier = counters.total([earlier, counters.own(trials.plain.counters)])


class _Trials:
    def __init__(
        self, job_id: str, step: PreparedStep, listing: Listing, earlier_counters: dict[str, int]
    ) -> None:
        self._job_id, self._step, self._listing = job_id, step, listing
        self._earlier_counters = earlier_counters
        self._hooks, self._partitioner = step.code.hooks(), step.code.partitioner
        # What finish_reduce makes is meant to depend on the reducers.
        self._needs_its_reducers = not self._step.shuffle or "finish_reduce" in self._hooks
        self.plain = self._run()

    def verdicts(self) -> Iterator[Verdict]:
        repeated = self._compare(
            "A second run gives the same result",
            "A hook depends on more than its arguments: on chance, the time, or a global or class "
            "variable that it changes. Keep state on self, and set it up in setup().",
            {"the second time": {"takes_new_seeds": True}},
        )
        yield repeated
        if repeated.problem:
            return
        cuts = {f"with {maps} map tasks": {"maps": maps} for maps in _MAP_TASKS}
        yield self._compare(
            "The split size makes no difference",
            "map keeps state between calls, and so depends on which records share its task. To "
            "relate records to each other, give them one key and do that in reduce.",
            cuts,
        )
        if not self._needs_its_reducers and "partition" not in self._hooks:
            yield self._compare(
                "The number of reducers makes no difference",
                "reduce keeps state between calls, and so depends on which keys share its task.",
                {f"with {count} reducers": {"reducers": count} for count in _REDUCERS},
            )
        if self._step.shuffle and ("partition" in self._hooks or self._partitioner):
            yield self._placement(self._step.shuffle.reducers or max(_REDUCERS))

    def _placement(self, reducers: int) -> Verdict:
        """Watch where each group goes, which the result alone would not always show."""
        partitioner = self._partitioner
        partition, group = self._hooks.get("partition"), self._hooks.get("group")
        subject = "Each key goes to one reducer"
        if not partition and not (isinstance(partitioner, HashPartitioner) and partitioner.on):
            return Verdict(subject)
        places: dict[bytes, int] = {}
        result = self._run(maps=max(_MAP_TASKS), reducers=reducers, shows_placement=True)
        for key, place in result:
            if (other := places.setdefault(encode_key(key), place)) != place:
                return Verdict(
                    subject,
                    f"The {'group' if group else 'key'} {short(key)} goes to reducers {other} and "
                    f"{place}, so reduce is called for it more than once, each time with only some "
                    "of its values. Unless you mean that, partition by "
                    f"{'the group' if group else 'the key'} alone.",
                )
        return Verdict(subject)

    def _compare(self, subject: str, meaning: str, ways: dict[str, dict[str, Any]]) -> Verdict:
        expected = _by_key(self.plain)
        for way, changes in ways.items():
            try:
                found = _by_key(self._run(**changes))
            except (Exception, SystemExit) as error:
                return Verdict(subject, f"The job fails {way}. {meaning}\n{explain(error)}")
            for name in {**expected, **found}:
                before, after = expected.get(name, []), found.get(name, [])
                plain, changed = (
                    sorted((v for _, v in pairs), key=repr) for pairs in (before, after)
                )
                if _ROUNDING.differ(plain, changed):
                    key = (before or after)[0][0]
                    if not _ORDER_TOO.differ(plain, changed):
                        meaning = "Only the order differs. If it comes from a set, sort that."
                    return Verdict(
                        subject,
                        f"The key {short(key)} gives {_shown(plain, changed)} in a plain run, but "
                        f"{_shown(changed, plain)} {way}. {meaning}",
                    )
        return Verdict(subject)

    def _run(
        self,
        maps: int = 1,
        reducers: int = 1,
        shows_placement: bool = False,
        takes_new_seeds: bool = False,
    ) -> Result:
        job: Any = copy.copy(self._step.code.job)
        partitioner, shuffle = self._partitioner, self._step.shuffle
        vars(job)["combine"] = None  # Every run checks that by itself.
        if shows_placement:
            hooks = {"reduce": _own_index, "finish_reduce": None}
            job.__class__ = type(type(job).__name__, (type(job),), hooks)
            shuffle = ToBuckets(Placement.FIXED, reducers)
        elif not self._needs_its_reducers:
            vars(job)["partition"] = None
            # Keys that the job keeps together may rely on that.
            on = partitioner.on if isinstance(partitioner, HashPartitioner) else None
            partitioner, shuffle = HashPartitioner(on), ToBuckets(Placement.FIXED, reducers)
        elif shuffle and shuffle.placement in (Placement.SAMPLED, Placement.BALANCED):
            shuffle = ToBuckets(Placement.FIXED, 1)
        size = sum(file.size for file in self._listing.files)
        step = self._step.with_code(job=job, partitioner=partitioner)
        if takes_new_seeds:  # as another submit of the job would
            step = step.with_code(seeds=take_seeds([], job))
        settings = replace(step.settings, split_size=max(size // maps, 1))
        step = step._replace(shuffle=shuffle, settings=settings)
        changed = of_jobs([step], self._listing, Output(typed=True))
        changed = dataclasses.replace(changed, id=self._job_id)
        with contextlib.redirect_stdout(io.StringIO()):
            return run_inline(changed, earlier_counters=self._earlier_counters)


def _own_index(job: Any, key: Any, values: Any) -> list[tuple[Any, int]]:
    return [(key, job.task.index)]


def _by_key(result: Result) -> dict[bytes | str, list[tuple[Any, Any]]]:
    pairs = defaultdict[bytes | str, list[tuple[Any, Any]]](list)
    for key, value in result:
        try:
            # Keys that a job computes are rounded like its values.
            pairs[f"{key:.9g}" if isinstance(key, float) else encode_key(key)].append((key, value))
        except Error:
            pairs[repr(key)].append((key, value))
    return pairs


def _shown(values: list[Any], others: list[Any]) -> str:
    if len(values) > 5:
        differing = (
            value
            for value, other in zip(values, others, strict=False)
            if _ROUNDING.differ(value, other)
        )
        return f"{len(values):,} values, such as {short(next(differing, values[-1]))},"
    return ", ".join(map(short, values)) or "nothing"
