"""What the master writes to the journal, and reads back."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import msgpack
from msgspec.structs import replace

from overhand_core.messages.status import JobReport, Update
from overhand_core.messages.workers import Printed
from overhand_core.plan.outcome import Outcome
from overhand_master.scheduler.effects import Effects, Ended, Remove
from overhand_master.scheduler.rows import EndingRow, JobRow, Key, Row

from .database import Database

HISTORY_JOBS = 500
UNCOLLECTED_JOBS = 10_000  # how far back a result that awaits its client is remembered
DETAILED_JOBS = 100  # those whose attempts, logs and stacks are kept too
_LOG_ENTRIES_PER_READ = 64

T = TypeVar("T")


class Journal(Database):
    def rows(self) -> Iterator[tuple[Key, Row]]:
        decode = msgpack.Decoder(Row).decode
        with self._explaining():
            for *key, row in self._db.execute("SELECT * FROM live ORDER BY job, stage, slot"):
                yield Key(*key), decode(row)

    def write(self, effects: Effects, printed: Sequence[Printed] = ()) -> None:
        if not (effects.changes or effects.ended or effects.attempts or printed):
            return
        with self._transaction(is_synced=_must_be_synced(effects)):
            self._db.executemany("DELETE FROM live WHERE job = ? AND stage = ?", effects.forgotten)
            self._db.executemany(
                "INSERT OR REPLACE INTO live VALUES (?, ?, ?, ?)",
                ((*key, msgpack.encode(row)) for key, row in effects.changes.items()),
            )
            self._db.executemany(
                "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                ((row.job, str(row.attempt or ""), *row[2:]) for row in effects.attempts),
            )
            self._db.executemany(
                "INSERT INTO logs (job, attempt, printed) VALUES (?, ?, ?)",
                ((text.attempt.job, str(text.attempt), msgpack.encode(text)) for text in printed),
            )
            for ended in effects.ended:
                self._retire(ended)

    def _retire(self, ended: Ended) -> None:
        """Move a job from `live` to `history`, and drop what has now grown too old."""
        status, outcome, profiles = ended
        self._db.execute("DELETE FROM live WHERE job = ?", [status.id])
        is_awaited = bool(outcome and outcome.in_store)
        if outcome and outcome.output.is_cache:
            self._db.execute("INSERT INTO caches VALUES (?, ?)", [status.id, outcome.output.holder])
        stored_outcome = msgpack.encode(outcome) if outcome else None
        self._db.execute(
            "INSERT INTO history VALUES (?, ?, ?, ?)",
            [status.id, not is_awaited, msgpack.encode(status), stored_outcome],
        )
        for stage, profile in enumerate(profiles):
            values = status.id, stage, msgpack.encode(profile)
            self._db.execute("INSERT OR REPLACE INTO profiles VALUES (?, ?, ?)", values)
        too_old = "SELECT job FROM history ORDER BY rowid DESC LIMIT 1 OFFSET ?"
        for table in ("logs", "attempts", "profiles"):
            self._db.execute(f"DELETE FROM {table} WHERE job IN ({too_old})", [DETAILED_JOBS])
        self._db.execute(
            "DELETE FROM history WHERE rowid <= (SELECT max(rowid) FROM history) - ? "
            "AND (collected OR rowid <= (SELECT max(rowid) FROM history) - ?) "
            "AND job NOT IN (SELECT job FROM caches)",
            [HISTORY_JOBS, UNCOLLECTED_JOBS],
        )

    def _decode(self, data: bytes, kind: type[T]) -> T:
        with self._explaining():
            return msgpack.decode(data, type=kind)

    def ended(self, job: str) -> Update | None:
        query = "status, outcome, collected FROM history WHERE job = ?"
        for status, outcome, collected in self._select(query, job):
            if outcome is not None:
                outcome = replace(self._decode(outcome, Outcome), is_collected=bool(collected))
            return Update(self._decode(status, JobReport), outcome=outcome)
        return None

    def statuses(self) -> list[JobReport]:
        rows = self._select("status FROM history")
        return [self._decode(status, JobReport) for (status,) in rows]

    def ids(self) -> list[str]:
        return [job for (job,) in self._select("job FROM history")]

    def mark_collected(self, job: str, is_synced: bool) -> None:
        with self._transaction(is_synced):
            self._db.execute("UPDATE history SET collected = 1 WHERE job = ?", [job])
            self._db.execute("DELETE FROM caches WHERE job = ?", [job])

    def caches(self) -> dict[str, str]:
        """The id of the client that holds each cache, by job."""
        return dict(self._select("job, holder FROM caches"))

    def uncollected(self) -> list[str]:
        return [job for (job,) in self._select("job FROM history WHERE NOT collected")]

    def read_log(self, job: str, cursor: int) -> tuple[tuple[Printed, ...], int]:
        """Some of the entries after `cursor`, and the cursor after those."""
        query = (
            "position, printed FROM logs WHERE job = ? AND position > ? ORDER BY position LIMIT ?"
        )
        rows = self._select(query, job, cursor, _LOG_ENTRIES_PER_READ)
        entries = tuple(self._decode(printed, Printed) for _, printed in rows)
        return entries, rows[-1][0] if rows else cursor


def _must_be_synced(effects: Effects) -> bool:
    """Whether these changes have to reach the disk before the master acts on them.

    Most need not: a task that a power cut makes the journal forget just runs again. But a job's
    start and end are promised to its client, and files that have been published or deleted on the
    strength of a row cannot be called back. Nor can the pieces of a task that was split: cut
    anew, they would give the same attempt ids to different work.
    """
    return (
        bool(effects.ended)
        or effects.has_new_tasks
        or any(isinstance(row, JobRow | EndingRow) for row in effects.changes.values())
        or any(isinstance(command, Remove) for command in effects.commands)
    )
