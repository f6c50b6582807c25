"""Which failures get another attempt."""

import errno
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import overhand
from overhand import Pairs


class Lines(overhand.Job):
    def map(self, offset, line):
        yield line, 1


class NoPair(overhand.Job):
    def map(self, offset, line):
        yield line


class RefusedKey(overhand.Job):
    def map(self, offset, line):
        yield object(), line


class RefusedValue(overhand.Job):
    def map(self, offset, line):
        yield line, (letter for letter in line)


class LongCounterName(overhand.Job):
    def map(self, offset, line):
        self.count(line * 1000)


@pytest.mark.parametrize(
    ("job", "name", "data", "format", "fact"),
    [
        (Lines(), "t", b"\0\0\0\0\1\0\n", overhand.Text(), "binary data"),
        (Lines(), "t", b"{]\n", overhand.JsonLines(), "t:1"),
        (Lines(), "t.gz", b"not gzip", overhand.Text(), "t.gz"),
        (Lines(), "t", b"not Parquet", overhand.Parquet(), "Parquet"),
        (NoPair(), "t", b"abc\n", overhand.Text(), "not a pair"),
        (RefusedKey(), "t", b"a\n", overhand.Text(), "key"),
        (RefusedValue(), "t", b"a\n", overhand.Text(), "pickled"),
        (LongCounterName(), "t", b"a\n", overhand.Text(), "500 characters"),
    ],
    ids=["binary", "unparsable", "gzip", "parquet", "no pair", "key", "value", "limit"],
)
def test_what_cannot_change_is_tried_once(client, write, job, name, data, format, fact):
    with pytest.raises(overhand.JobFailed, match=fact) as caught:
        client.run(job, write(name, data), input_format=format, backup_attempts=False)
    assert "attempt 0 " in str(caught.value)
    assert "attempt 1 " not in str(caught.value)


class UsersOwnError(overhand.Error):
    pass


@dataclass
class FailsAtFirst(overhand.Job):
    error: Exception

    def map(self, key, value):
        if self.task.attempt == 0:
            raise self.error
        yield key, self.task.attempt


@pytest.mark.parametrize(
    "error",
    [ValueError(), OSError(errno.EIO, "I/O"), UsersOwnError(), overhand.ClusterError()],
    ids=lambda error: type(error).__name__,
)
def test_a_hooks_own_exception_is_retried(client, error):
    assert list(client.run(FailsAtFirst(error), Pairs([("a", 0)]))) == [("a", 1)]


@dataclass
class InputIsBackLater(overhand.Job):
    path: Path

    def setup(self):
        aside = self.path.with_name("aside")
        if self.task.phase == "map" and self.task.attempt == 0:
            self.path.rename(aside)
        elif aside.exists():
            aside.rename(self.path)


def test_an_input_that_one_attempt_cannot_see_is_retried(client, write):
    path = write("t", "a\n")
    assert list(client.run(InputIsBackLater(path), path)) == [(0, "a")]


@dataclass
class RemovesFolder(overhand.Job):
    doomed: Path

    def reduce(self, key, values):
        shutil.rmtree(self.doomed)
        yield key, 1


def test_an_output_whose_parent_is_removed_is_explained(client, tmp_path):
    (parent := tmp_path / "parent").mkdir()
    with pytest.raises(overhand.JobFailed, match=f"{parent}/.* is not there any more") as caught:
        client.run(RemovesFolder(parent), Pairs([("a", 0)]), parent / "out")
    assert "FileNotFoundError" not in str(caught.value)
