"""Each mistake gets a message that names its cause, and leaves nothing behind."""

import ctypes
import os
import re
import sys
import threading
import time
from dataclasses import dataclass

import pytest

import overhand
from overhand import Pairs
from support.jobs import Collect, WordCount
from support.tools import contents, leftovers, parts


@pytest.fixture
def fails(client, cluster, write, tmp_path):
    def fails(job, *facts, text="1\n2\n", error=overhand.JobFailed, **options):
        options.setdefault("input", write("data.txt", text))
        with pytest.raises(error) as caught:
            client.run(job, output=tmp_path / "deep" / "out", **options)
        message = str(caught.value)
        assert [fact for fact in facts if fact not in message] == [], message
        assert not re.search(r"overhand_(core|worker)", message), message
        assert os.listdir(tmp_path) == ["in"]
        assert leftovers(cluster.folder) == []

    return fails


@dataclass
class Mapping(overhand.Job):
    action: object

    def map(self, offset, line):
        return self.action(line)


@pytest.mark.parametrize(
    ("action", "facts"),
    [
        (
            lambda line: [(1 / (int(line) - 2), 0)],
            ["ZeroDivisionError", "1 / (int", "data.txt:2", "'2'"],
        ),
        (lambda line: sys.exit(0), ["sys.exit(0)", "data.txt:1"]),
        (lambda line: os._exit(7), ["exit status 7", "attempt 3"]),
        (lambda line: ctypes.string_at(0), ["SIGSEGV", "string_at"]),
        (lambda line: os.kill(os.getpid(), 9), ["SIGKILL", "memory"]),
        (lambda line: (line, 1), ["returned the tuple", "data.txt:1"]),
        (lambda line: [line], ["not a pair"]),
        (lambda line: [({line: 1}, 1)], ["A dict cannot be a key", "data.txt:1"]),
        (lambda line: [(line, threading.Lock())], ["cannot be pickled"]),
        (lambda line: [(line, "a\nb")], ["line break", "JsonLines"]),
        (lambda line: [(line, ("a\tb", 1))], ["tab", "Csv"]),
        (lambda line: __import__("no_such_package"), ["no_such_package", "Install it"]),
    ],
)
def test_faults_in_map(fails, action, facts):
    fails(Mapping(action), *facts)


def test_a_hung_task(fails):
    job = Mapping(lambda line: time.sleep(1000))
    fails(job, "timed out", "task_timeout", "in <lambda>", task_timeout=0.2, max_attempts=1)


def test_a_fault_in_reduce_names_the_key(fails):
    class Broken(WordCount):
        def reduce(self, word, counts):
            counts.sort()

    fails(Broken(), "read-only", "for the key '1'", "counts.sort()")


def test_a_combiner_may_not_change_the_key(fails):
    class Renaming(WordCount):
        def combine(self, word, counts):
            yield word + "!", sum(counts)

    fails(Renaming(), "combine changed the key '1' to '1!'", text="1")


def test_a_partition_out_of_range(fails):
    class Wild(WordCount):
        def partition(self, word, count, n):
            return int(word)

    fails(Wild(), "partition returned 2", "('2', 1)", "data.txt:2", reducers=2)


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        (b"ok\r\ncaf\xe9\r\n", ["data.txt:2", "0xe9", "encoding="]),
        ("wide\n".encode("utf-16"), ["data.txt:1", "utf-16"]),
        ("wide\n".encode("utf-16-le"), ["data.txt:1", "utf-16"]),
    ],
)
def test_bytes_not_in_the_encoding(fails, text, facts):
    fails(WordCount(), *facts, text=text, split_size=3, max_attempts=1)


def test_a_file_that_is_not_records(fails):
    options = {"input_format": overhand.Records(), "error": overhand.Error}
    fails(Collect(), "data.txt is not a Records file", **options)


@dataclass
class HidesHook(overhand.Job):
    group: str
    size: int


class HidesHelper(overhand.Job):
    def __init__(self):
        self.task = "counting"


class Partitioned(overhand.Job):
    def partition(self, key, value, n):
        return 0


class Mrjob(overhand.Job):
    def mapper(self, key, value):
        yield key, value


@pytest.mark.parametrize(
    ("job", "options", "fact"),
    [
        (WordCount, {}, "WordCount()"),
        (HidesHook("a", 1), {}, "'group' hides the hook"),
        (HidesHelper(), {}, "'task' hides the helper"),
        (Mrjob(), {}, "the hook is called map"),
        (Mapping(threading.Lock()), {}, "setup()"),
        (Partitioned(), {}, "set reducers"),
        (Partitioned(), {"reducers": 2, "partitioner": overhand.HashPartitioner()}, "not both"),
        (WordCount(), {"reducer": 2}, "Did you mean reducers?"),
        (WordCount(), {"reducers": -1}, "reducers must be"),
        (WordCount(), {"reducers": 10**9}, "20,000"),
        (WordCount(), {"split_size": 0}, "split_size"),
        (WordCount(), {"files": ["nowhere.txt"]}, "nowhere.txt does not exist"),
        (WordCount(), {"input_format": overhand.Text}, "overhand.Text()"),
        (WordCount(), {"partitioner": overhand.RangePartitioner([1]), "reducers": 5}, "2 ranges"),
        (WordCount(), {"input": "nowhere"}, "nowhere does not exist"),
        (WordCount(), {"input": "nowhere/*.txt"}, "matches no files"),
        (WordCount(), {"input": [("a", 1)]}, "overhand.Pairs"),
        (WordCount(), {"input": os.devnull}, "not a regular file"),
    ],
)
def test_refused_at_submit(fails, job, options, fact):
    fails(job, fact, error=overhand.UsageError, **options)


@pytest.mark.parametrize(
    ("given", "output"),
    [("in", "in"), ("in", "in/out"), ("in/a/t", "in"), ("in/*", "in/out"), ("in", "link/out")],
)
def test_output_may_not_overlap_input(client, write, tmp_path, given, output):
    write("a/t", "x\n")
    (tmp_path / "link").symlink_to("in")
    with pytest.raises(overhand.UsageError, match="overlaps"):
        client.run(WordCount(), input=tmp_path / given, output=tmp_path / output, overwrite=True)


def test_only_an_earlier_output_is_overwritten(client, out):
    client.run(Collect(), input=Pairs([(1, 1)]), output=out, reducers=2)
    with pytest.raises(overhand.UsageError, match="overwrite=True"):
        client.run(Collect(), input=Pairs([]), output=out)
    client.run(Collect(), input=Pairs([(2, 2)]), output=out, reducers=1, overwrite=True)
    assert parts(out) == [["2\t[2]"]]
    (out / "part-r-00001").write_text("mine")
    before = contents(out)
    with pytest.raises(overhand.UsageError, match="part-r-00001"):
        client.run(Collect(), input=Pairs([]), output=out, overwrite=True)
    assert contents(out) == before


def test_inline_errors_are_not_wrapped(write, out):
    with pytest.raises(ValueError, match="seven") as caught:
        overhand.run(Mapping(int), input=write("t", "seven"), output=out, inline=True)
    assert "t:1" in caught.value.__notes__[0]
    assert os.listdir(out.parent) == ["in"]
