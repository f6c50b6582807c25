"""Read-only queries for the dashboard. Each opens its own connection, so any thread may ask."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from overhand_core.messages.status import JobReport
from overhand_core.messages.workers import Printed
from overhand_core.profile.model import Profile

from . import history

Bar = dict[str, Any]  # an attempt, or several of them, by column
BAR_COLUMNS = (
    "attempt",
    "worker",
    "phase",
    "started",
    "ended",
    "ending",
    "is_backup",
    "peak_memory",
)
_BARS = f"{', '.join(BAR_COLUMNS)} FROM attempts WHERE job = ?"
_USUAL = "(ending = 'succeeded' AND attempt LIKE '%-0')"  # at the first try


class JournalReader:
    def __init__(self, path: Path) -> None:
        self._address = f"{path.as_uri()}?mode=ro"

    def _select(self, query: str, *parameters: object) -> list[dict[str, Any]]:
        with contextlib.closing(sqlite3.connect(self._address, uri=True)) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(f"SELECT {query}", parameters)]

    def latest_jobs(self, most: int) -> list[JobReport]:
        rows = self._select("status FROM history ORDER BY rowid DESC LIMIT ?", most)
        return [history.decode(row["status"], JobReport) for row in rows]

    def attempts(self, job: str, most: int) -> list[Bar]:
        return self._select(f"{_BARS} LIMIT ?", job, most)

    def unusual_attempts(self, job: str, most: int) -> list[Bar]:
        return self._select(f"{_BARS} AND NOT {_USUAL} ORDER BY rowid DESC LIMIT ?", job, most)

    def usual_attempts(self, job: str, start: float, seconds: float) -> list[Bar]:
        """One bar for all of a worker's attempts of one phase that began in one slice of time."""
        query = (
            "'' AS attempt, worker, phase, min(started) AS started, max(ended) AS ended, ending, "
            "count(*) AS count, max(peak_memory) AS peak_memory "
            f"FROM attempts WHERE job = ? AND {_USUAL} "
            "GROUP BY worker, phase, CAST((started - ?) / ? AS INTEGER)"
        )
        return self._select(query, job, start, seconds)

    def profiles(self, job: str) -> list[Profile]:
        rows = self._select("profile FROM profiles WHERE job = ? ORDER BY stage", job)
        return [history.decode(row["profile"], Profile) for row in rows]

    def log_of(self, job: str, attempt: str) -> str:
        """What the attempt printed, and then why it failed."""
        where = "WHERE job = ? AND attempt = ?"
        rows = self._select(f"printed FROM logs {where} ORDER BY position", job, attempt)
        texts = [history.decode(row["printed"], Printed).text for row in rows]
        failures = self._select(f"message FROM attempts {where}", job, attempt)
        texts += [f"\n{row['message']}" for row in failures]
        return "".join(texts).strip("\n")
