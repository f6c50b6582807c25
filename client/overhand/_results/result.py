"""What a job that succeeded gives back."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, Protocol, TextIO

from msgspec.structs import asdict, replace

from overhand_core.api import counters
from overhand_core.errors import Error, UsageError, short
from overhand_core.files import commit, compression, filesystem
from overhand_core.files.descriptions import OutputFile
from overhand_core.formats.base import Batch, Format, Source, Unreadable
from overhand_core.formats.records import Records
from overhand_core.formats.whole_files import WholeFiles
from overhand_core.messages.status import JobReport, State
from overhand_core.observations import KnownColumns, columns_in
from overhand_core.plan.outcome import Outcome
from overhand_core.profile.model import hot_lines, total_seconds
from overhand_core.terminal import printable

from . import temporary
from .status import Partition, StageProfile, public
from .summary import details, last_partitions

_PAIRS_SHOWN = 10


class Stored(Protocol):
    """The files of a result, while only a cluster has them."""

    def fetch(self) -> None: ...
    def definitions(self) -> set[tuple[str, str]]: ...


class Result:
    """Iterate it for the pairs of a job without `output`, or give it to another job as input."""

    def __init__(self, job_id: str, name: str, seconds: float, outcome: Outcome) -> None:
        self.id, self.name, self.seconds = job_id, name, seconds
        self.steps: list[Counter[str]] = [Counter(step.counters) for step in outcome.steps]
        self.counters: Counter[str] = counters.total(self.steps)
        self.partitions = public(last_partitions(outcome), list[Partition])
        self.warnings: list[str] = list(outcome.warnings)
        output = outcome.output
        self.output: str | None = output.name or None
        self.outcome = outcome
        self.parts = [file for file in outcome.files if file.name != commit.SKIPPED_FILE]
        if output.partitioning:  # The part for an empty output may be left out.
            self.parts = [part for part in self.parts if "/" in part.name]
        self.place = output.client_path or str(temporary.folder_for(self))  # where its files go
        self.stored: Stored | None = None
        self.format: Format | None = Records() if output.typed else None
        self.others: list[Result] = []  # of the same job's further outputs
        self.outputs_after = 0  # how many of its job's outputs come after its own
        self._warnings_taken = 0

    @property
    def folder(self) -> str:
        """Where the result's files are, after fetching them if need be."""
        self.fetch()
        return self.place

    @property
    def profile(self) -> list[StageProfile]:
        """How each stage's time was divided, and the most memory that any of its tasks used."""
        return public(self.outcome.profile, list[StageProfile])

    @property
    def hot_lines(self) -> list[tuple[str, float]]:
        """Your own lines, hottest first, each with its share of the tasks' time."""
        stages = self.outcome.profile
        total = total_seconds(stages)
        return [(line.place, min(line.seconds / total, 1)) for line in hot_lines(stages)]

    def fetch(self) -> None:
        """Bring the result's files to this machine, if only the cluster has them."""
        if stored := self.stored:
            stored.fetch()
            self.stored = None

    def describe(self, part: OutputFile) -> filesystem.FileInfo:
        """Describe one of the result's files, without fetching anything."""
        path = f"{self.place}/{part.name}"
        return (
            filesystem.FileInfo(path, part.size, 0, 0) if self.stored else filesystem.describe(path)
        )

    def final_status(self) -> JobReport:
        """The status of a job that has just ended, for when there is no master to ask."""
        return JobReport(
            self.id,
            self.name,
            State.SUCCEEDED,
            time.time() - self.seconds,
            self.seconds,
            counters=dict(self.counters),
            warnings=tuple(self.warnings),
            flow=self.outcome.flow,
            profile=self.outcome.profile,
        )

    def summary(self, stream: TextIO | None) -> list[str]:
        """The lines that close a job, in characters that `stream` can encode."""
        headline = f"{printable(self.name)} succeeded in {self.seconds:.2f} s"
        return [headline, *details(self.outcome, stream)]

    def take_warnings(self) -> list[str]:
        """The warnings that have not been shown yet."""
        new = self.warnings[self._warnings_taken :]
        self._warnings_taken = len(self.warnings)
        return new

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process has no client to fetch with."""
        return vars(self) | {"place": self.folder, "stored": None}

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if not self.outcome.output.typed:
            raise UsageError(
                f"This job's pairs were written to {self.output}. To iterate over a result, run "
                "the job without output, or with output_format=overhand.Records()."
            )
        return _pairs_in(self._batches(Records()))

    def _values(self) -> Iterator[Any]:
        """A pipeline's items, which are kept as values with no keys."""
        return itertools.chain.from_iterable(batch.values for batch in self._batches(Records()))

    def _batches(self, reader: Format, columns: KnownColumns | None = None) -> Iterator[Batch]:
        for file in self.parts:
            path = f"{self.folder}/{file.name}"
            codec = "" if reader.compresses_itself else compression.of_name(path)
            with (
                filesystem.open_read(path) as stored,
                compression.reading(stored, codec, path) as stream,
            ):
                for batch in reader.batches(Source(stream, path, memo={}, columns=columns)):
                    if isinstance(batch, Unreadable):
                        raise Error(f"{path} cannot be read back: {batch.problem}")
                    yield batch

    def _items(self, columns: KnownColumns | None = None) -> Iterator[Any]:
        """As the files are read, `columns` is given the types that they state."""
        if self.outcome.output.typed:
            return iter(self)
        reader = self.format.as_input(self.outcome.schemas) if self.format else None
        if not reader or not reader.can_read():
            raise UsageError(
                f"The format of {self.output} is not one that this result can read. "
                "Read it with overhand.read(path, format)."
            )
        pairs = _pairs_in(self._batches(reader, columns))
        return pairs if isinstance(reader, WholeFiles) else (value for _, value in pairs)

    def __len__(self) -> int:
        """The number of pairs or items, which is known without reading them."""
        if flow := self.outcome.flow:  # The flow ends with a node for each output.
            return flow[-1 - self.outputs_after].records
        return self.steps[-1]["reduce_output_records" if self.partitions else "map_output_records"]

    def __bool__(self) -> bool:
        return True

    def head(self, n: int = 5) -> list[Any]:
        """The first pairs or, if the output has another format than Records, the first rows."""
        if not isinstance(n, int) or n < 0:
            raise UsageError(f"n must be a whole number from 0 up, not {short(n)}.")
        return list(itertools.islice(self._items(), n))

    def to_pandas(self) -> Any:
        """All that `head` starts with, as a DataFrame with the columns that Parquet would write."""
        from overhand_core.formats import frames  # It imports pyarrow, which is slow.

        columns = columns_in(self.outcome.columns)
        items = self._items(columns)
        if self.outcome.output.typed:
            items = (value if key is None else (key, value) for key, value in items)
        return frames.to_pandas(items, columns)

    def _repr_html_(self) -> str:
        summary = "\n".join(self.summary(None))
        html = f"<pre>{escape(summary)}</pre>"
        html += "".join(f"<p>Warning: {escape(warning)}</p>" for warning in self.warnings)
        if self.outcome.output.typed:
            rows = "".join(
                f"<tr><td>{escape(short(key))}</td><td>{escape(short(value))}</td></tr>"
                for key, value in self.head(_PAIRS_SHOWN)
            )
            html += f"<table><tr><th>first keys</th><th>values</th></tr>{rows}</table>"
        return html

    def __repr__(self) -> str:
        noun = "items" if self.outcome.flow else "pairs"
        where = f" in {self.output}" if self.output else ""
        return f"<Result of {self.name}: {len(self):,} {noun}{where}>"


def _pairs_in(batches: Iterator[Batch]) -> Iterator[tuple[Any, Any]]:
    pairs = (zip(batch.keys, batch.values, strict=True) for batch in batches)
    return itertools.chain.from_iterable(pairs)


def result_of(
    job_id: str, name: str, seconds: float, outcome: Outcome, formats: Sequence[Format]
) -> Result:
    """The first output's Result, which holds the others. `formats` is empty if not known."""
    first = Result(job_id, name, seconds, outcome)
    for written in outcome.other_outputs:
        of_output = replace(outcome, **asdict(written), other_outputs=())
        first.others.append(Result(job_id, name, seconds, of_output))
    for number, result in enumerate([first, *first.others]):
        result.outputs_after = len(first.others) - number
        if formats:
            result.format = formats[number]
    return first
