"""Read-only queries for the dashboard. Each opens its own connection, so any thread may ask."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from msgspec import msgpack

from overhand_core.messages.status import JobReport
from overhand_core.messages.workers import Printed
from overhand_core.profile.model import Profile

Bar = dict[str, Any]  # of the timeline: an attempt, or several of them, by column

_MOST_DRAWN_ONE_BY_ONE = 1500
_MOST_UNUSUAL = 300
_TIME_SLICES = 150
_BARS = (
    "attempt, worker, phase, started, ended, ending, is_backup, peak_memory "
    "FROM attempts WHERE job = ?"
)
_USUAL = "(ending = 'succeeded' AND attempt LIKE '%-0')"  # at the first try
# One bar for all of a worker's usual attempts of one phase that began in one slice of time.
_MERGED_BARS = (
    "'' AS attempt, worker, phase, min(started) AS started, max(ended) AS ended, ending, "
    "count(*) AS count, max(peak_memory) AS peak_memory "
    f"FROM attempts WHERE job = ? AND {_USUAL} "
    "GROUP BY worker, phase, CAST((started - ?) / ? AS INTEGER)"
)


class JournalReader:
    def __init__(self, path: Path) -> None:
        self._address = f"{path.as_uri()}?mode=ro"

    def _select(self, query: str, *parameters: object) -> list[dict[str, Any]]:
        with contextlib.closing(sqlite3.connect(self._address, uri=True)) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(f"SELECT {query}", parameters)]

    def latest_jobs(self, most: int) -> list[JobReport]:
        rows = self._select("status FROM history ORDER BY rowid DESC LIMIT ?", most)
        return [msgpack.decode(row["status"], type=JobReport) for row in rows]

    def bars(self, job: JobReport) -> tuple[list[Bar], list[Bar]]:
        """The job's latest unusual attempts, and all its ended attempts, thinned for a screen."""
        query = f"{_BARS} AND NOT {_USUAL} ORDER BY rowid DESC LIMIT ?"
        unusual = self._select(query, job.id, _MOST_UNUSUAL)
        bars = self._select(f"{_BARS} LIMIT ?", job.id, _MOST_DRAWN_ONE_BY_ONE + 1)
        if len(bars) > _MOST_DRAWN_ONE_BY_ONE:
            slice_seconds = max(job.seconds, 0.001) / _TIME_SLICES
            bars = unusual + self._select(_MERGED_BARS, job.id, job.submitted_at, slice_seconds)
        return unusual, bars

    def profiles(self, job: str) -> list[Profile]:
        rows = self._select("profile FROM profiles WHERE job = ? ORDER BY stage", job)
        return [msgpack.decode(row["profile"], type=Profile) for row in rows]

    def log_of(self, job_id: str, attempt: str) -> str:
        """What the attempt printed, and then why it failed."""
        where = "WHERE job = ? AND attempt = ?"
        rows = self._select(f"printed FROM logs {where} ORDER BY position", job_id, attempt)
        texts = [msgpack.decode(row["printed"], type=Printed).text for row in rows]
        failures = self._select(f"message FROM attempts {where}", job_id, attempt)
        texts += [f"\n{row['message']}" for row in failures]
        return "".join(texts).strip("\n")
