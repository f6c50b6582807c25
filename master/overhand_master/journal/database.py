"""The journal's file: its tables, its version, its transactions and what can go wrong with it."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from overhand_core.errors import ClusterError

from .upgrade import upgrade

VERSION = 3

TABLES = """
CREATE TABLE live (
    job TEXT, stage INTEGER, slot INTEGER, row BLOB NOT NULL, PRIMARY KEY (job, stage, slot)
);
CREATE TABLE history (
    job TEXT NOT NULL UNIQUE, collected INTEGER NOT NULL, status BLOB NOT NULL, outcome BLOB
);
CREATE TABLE caches (job TEXT PRIMARY KEY, holder TEXT NOT NULL);
CREATE TABLE attempts (
    job TEXT, attempt TEXT, worker TEXT, phase TEXT, started REAL, ended REAL, ending TEXT,
    is_backup INTEGER, message TEXT, peak_memory INTEGER
);
CREATE INDEX attempts_by_job ON attempts (job);
CREATE TABLE profiles (job TEXT, stage INTEGER, profile BLOB NOT NULL, PRIMARY KEY (job, stage));
CREATE TABLE logs (
    position INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT, attempt TEXT, printed BLOB NOT NULL
);
CREATE INDEX logs_by_job ON logs (job, position);
"""

_NOT_DAMAGE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")


class DiskTrouble(ClusterError):
    """The journal is sound, and its disk is full or failing."""


class Database:
    """Every commit survives the death of the process. Only a few wait for the disk as well."""

    def __init__(self, path: str, is_temporary: bool = False) -> None:
        self.path = path
        self._usual_syncing = "OFF" if is_temporary else "NORMAL"
        self._full_syncing = "OFF" if is_temporary else "FULL"
        with self._explaining():
            self._db = sqlite3.connect(path)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise ClusterError(
                    f"The journal {path} is from a later release of Overhand. Upgrade Overhand, "
                    "or choose another --state folder."
                )
            self._db.execute(f"PRAGMA synchronous = {self._usual_syncing}")
            self._db.execute("PRAGMA journal_mode = WAL")
            (verdict,) = self._db.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise self.damaged(verdict.splitlines()[-1])
            if version == 0:
                self._db.executescript(f"BEGIN; {TABLES} PRAGMA user_version = {VERSION}; COMMIT;")
        if 0 < version < VERSION:
            with self._transaction(is_synced=True):
                self._db.execute("BEGIN")
                upgrade(self._db, version)
                self._db.execute(f"PRAGMA user_version = {VERSION}")

    def close(self) -> None:
        self._db.close()

    def damaged(self, reason: object) -> ClusterError:
        return ClusterError(
            f"The journal {self.path} is damaged ({reason}). With the master stopped, move that "
            "file and any -wal and -shm files beside it out of the folder. Then start the master "
            "and submit the unfinished jobs again. Outputs that are in place are not affected."
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn SQLite's errors, and those of decoding a row, into advice for the operator."""
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError, LookupError, TypeError, UnicodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                raise DiskTrouble(f"The journal {self.path} cannot be used: {error}.") from None
            raise self.damaged(error) from None

    @contextlib.contextmanager
    def _transaction(self, is_synced: bool) -> Iterator[None]:
        """A synced transaction also syncs all the transactions before it."""
        with self._explaining():
            if is_synced:
                self._db.execute(f"PRAGMA synchronous = {self._full_syncing}")
            with self._db:
                yield
            if is_synced:
                self._db.execute(f"PRAGMA synchronous = {self._usual_syncing}")

    def _select(self, query: str, *parameters: object) -> list[Any]:
        with self._explaining():
            return self._db.execute(f"SELECT {query}", parameters).fetchall()
