"""The master's SQLite file: the rows of unfinished jobs, and a bounded history with its logs."""

import sqlite3
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from overhand_core.errors import ClusterError
from overhand_core.model.messages import Printed
from overhand_core.model.status import JobStatus, Outcome

from .scheduler.effects import Effects, Ended
from .scheduler.rows import Key, Row

VERSION = 1
HISTORY_JOBS = 500
DETAILED_JOBS = 100  # those whose attempts and logs are kept too
_LOG_ENTRIES_PER_READ = 64

_SCHEMA = f"""
BEGIN;
CREATE TABLE live (
    job TEXT, stage INTEGER, slot INTEGER, row BLOB NOT NULL, PRIMARY KEY (job, stage, slot)
);
CREATE TABLE history (
    job TEXT NOT NULL UNIQUE, collected INTEGER NOT NULL, status BLOB NOT NULL, outcome BLOB
);
CREATE TABLE attempts (
    job TEXT, attempt TEXT, worker TEXT, phase TEXT, started REAL, ended REAL, ending TEXT,
    is_backup INTEGER, message TEXT
);
CREATE INDEX attempts_by_job ON attempts (job);
CREATE TABLE logs (
    position INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT, attempt TEXT, printed BLOB NOT NULL
);
CREATE INDEX logs_by_job ON logs (job, position);
PRAGMA user_version = {VERSION};
COMMIT;
"""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.decode


class Journal:
    def __init__(self, path: str) -> None:
        try:
            self._db = sqlite3.connect(path)
            # A commit survives the death of the process without waiting for the disk.
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version == 0:
                self._db.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise ClusterError(f"The journal {path} cannot be opened: {error}.") from None
        if version > VERSION:
            raise ClusterError(f"The journal {path} is from a later release of Overhand.")

    def close(self) -> None:
        self._db.close()

    def rows(self) -> Iterator[tuple[Key, Row]]:
        decode = msgspec.msgpack.Decoder(Row).decode
        for *key, row in self._db.execute("SELECT * FROM live ORDER BY job, stage, slot"):
            yield Key(*key), decode(row)

    def write(self, effects: Effects) -> None:
        if not (effects.changes or effects.ended or effects.attempts):
            return
        with self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO live VALUES (?, ?, ?, ?)",
                ((*key, _encode(row)) for key, row in effects.changes.items()),
            )
            self._db.executemany(
                "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                ((row.job, str(row.attempt or ""), *row[2:]) for row in effects.attempts),
            )
            for ended in effects.ended:
                self._retire(ended)

    def _retire(self, ended: Ended) -> None:
        status, outcome = ended
        self._db.execute("DELETE FROM live WHERE job = ?", [status.id])
        self._db.execute(
            "INSERT INTO history VALUES (?, 0, ?, ?)",
            [status.id, _encode(status), outcome and _encode(outcome)],
        )
        too_old = "SELECT job FROM history ORDER BY rowid DESC LIMIT 1 OFFSET ?"
        for table, kept in {
            "logs": DETAILED_JOBS,
            "attempts": DETAILED_JOBS,
            "history": HISTORY_JOBS,
        }.items():
            self._db.execute(f"DELETE FROM {table} WHERE job IN ({too_old})", [kept])

    def ended(self, job: str) -> Ended | None:
        query = "SELECT status, outcome, collected FROM history WHERE job = ?"
        for status, outcome, collected in self._db.execute(query, [job]):
            if outcome:
                outcome = replace(_decode(outcome, type=Outcome), is_collected=bool(collected))
            return Ended(_decode(status, type=JobStatus), outcome)
        return None

    def history(self) -> list[JobStatus]:
        rows = self._db.execute("SELECT status FROM history")
        return [_decode(status, type=JobStatus) for (status,) in rows]

    def ids(self) -> list[str]:
        return [job for (job,) in self._db.execute("SELECT job FROM history")]

    def mark_collected(self, job: str) -> None:
        with self._db:
            self._db.execute("UPDATE history SET collected = 1 WHERE job = ?", [job])

    def uncollected(self) -> list[str]:
        return [job for (job,) in self._db.execute("SELECT job FROM history WHERE NOT collected")]

    def add_to_log(self, printed: Printed) -> None:
        with self._db:
            values = [printed.attempt.job, str(printed.attempt), _encode(printed)]
            self._db.execute("INSERT INTO logs (job, attempt, printed) VALUES (?, ?, ?)", values)

    def read_log(self, job: str, cursor: int) -> tuple[tuple[Printed, ...], int]:
        """Some of the entries after `cursor`, and the cursor after those."""
        rows = self._db.execute(
            "SELECT position, printed FROM logs WHERE job = ? AND position > ? "
            "ORDER BY position LIMIT ?",
            [job, cursor, _LOG_ENTRIES_PER_READ],
        ).fetchall()
        entries = tuple(_decode(printed, type=Printed) for _, printed in rows)
        return entries, rows[-1][0] if rows else cursor
