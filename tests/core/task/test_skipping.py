import itertools
import json
import os
from collections import Counter

import pytest

import overhand
from support.tools import contents, parts


class Sum(overhand.Job):
    reducers = 1

    def map(self, offset, line):
        self.count("lines")
        yield "lines", 1
        yield "sum" if line != "set" else {line: 0}, 0 if line == "set" else int(line)

    def reduce(self, key, numbers):
        yield key, sum(numbers)


class DiesFirst(Sum):
    def finish_map(self):
        if self.task.attempt == 0:
            os._exit(1)


TEXT = b"1\noops\n2\r\ncaf\xe9\n" + b"3\n" * 30 + b"set\n"


def test_records_are_skipped_whole_and_exactly_once(client, write, tmp_path):
    text, outputs = write("n.txt", TEXT), []
    for job, size in ((Sum(), 1000), (DiesFirst(), 20)):
        outputs.append(out := tmp_path / str(size))
        result = client.run(job, input=text, output=out, skip_bad_records=3, split_size=size)
        assert parts(out) == [["lines\t32", "sum\t93"]]
        assert (result.counters["lines"], result.counters["skipped_records"]) == (32, 3)
        assert [warning.split(": ")[0] for warning in result.warnings] == [
            f"Skipped {text}:{line}" for line in (2, 4, 35)
        ]
    assert contents(outputs[0]) == contents(outputs[1])
    kept = list(map(json.loads, (out / "_skipped/records.jsonl").read_text().splitlines()))
    assert [entry["record"] for entry in kept] == ["oops", "caf\\xe9", "set"]
    assert (kept[0]["input"], kept[0]["error"][:10]) == (f"{text}:2", "ValueError")
    client.run(overhand.Job(), input=write("clean", "1"), output=out, overwrite=True)
    assert not (out / "_skipped").exists()


@pytest.mark.parametrize("split_size", [5, 1000])
def test_the_limit_is_for_the_whole_job(client, write, out, split_size):
    with pytest.raises(overhand.JobFailed, match="(?s)(?=.*skip_bad_records=2)(?=.*n.txt:35)"):
        client.run(
            Sum(), input=write("n.txt", TEXT), output=out, skip_bad_records=2, split_size=split_size
        )
    assert not out.exists()


@pytest.mark.parametrize(
    "settings", [{"reducers": 0}, {"reducers": 2, "partitioner": overhand.RangePartitioner()}]
)
def test_other_kinds_of_job(client, write, settings):
    result = client.run(
        Sum(), input=write("t", "x\n" * 30 + "5\n"), skip_bad_records=30, **settings
    )
    assert list(result) == [("lines", 1), ("sum", 5)]
    assert result.warnings[-1].startswith("Skipped 10 more records")


class Batch:
    def __init__(self):
        self.numbers = []


WAITING = []


class Buffered(overhand.Job):
    """It fails on 7, in a later record's call."""

    reducers, skip_bad_records = 0, 100

    def __init__(self, where):
        self.where, self.numbers, self.batch, self.by_key = where, [], Batch(), {"all": []}

    def waiting(self):
        places = {"batch": self.batch.numbers, "by_key": self.by_key["all"], "WAITING": WAITING}
        return places.get(self.where, self.numbers)

    def map(self, key, number):
        self.waiting().append(number)
        if len(self.waiting()) == 5:
            yield from self.finish_map()

    def finish_map(self):
        numbers = list(self.waiting())
        self.waiting().clear()
        return [(number, 1 / (number - 7)) for number in numbers]


@pytest.mark.parametrize("where", ["numbers", "batch", "by_key", "WAITING"])
def test_a_record_is_not_skipped_if_others_would_go_with_it(client, where):
    with pytest.raises(overhand.JobFailed, match="(?s)ZeroDivisionError.*cannot be skipped"):
        client.run(Buffered(where), overhand.Pairs(enumerate(range(20))), max_attempts=1)


class RunningTotal(overhand.Job):
    reducers, skip_bad_records = 0, 1
    user, total = None, 0

    def map(self, user, amount):
        if user != self.user:
            yield from self.finish_map()
            self.user, self.total = user, 0
        self.total += int(amount)

    def finish_map(self):
        return [(self.user, self.total)] if self.user else []


def test_a_bad_record_takes_no_run_of_others_with_it(client):
    within = overhand.Pairs([("a", "1"), ("a", "x"), ("a", "2"), ("b", "4")])
    assert list(client.run(RunningTotal(), within)) == [("a", 3), ("b", 4)]
    after = overhand.Pairs([("a", "1"), ("b", "x")])
    assert list(client.run(RunningTotal(), after)) == [("a", 1)]


def test_a_bad_record_leaves_no_trace_in_the_jobs_state(client):
    class Counting(overhand.Job):
        skip_bad_records = 2

        def setup(self):
            self.lines, self.last, self.cache, self.counts = 0, None, {}, Counter()

        def map(self, key, text):
            self.lines += 1
            self.last = text
            words = self.cache.setdefault(text, text.split())
            self.counts[int(words[0]) % 2] += 1

        def finish_map(self):
            return [*self.counts.items(), ("lines", self.lines)]

    texts = ["1", "x", *map(str, range(100)), "y"]
    result = client.run(Counting(), overhand.Pairs(enumerate(texts)))
    assert dict(result) == {0: 50, 1: 51, "lines": 101}


TEXTS = ["1", "x", "2", "y", "3"]
SEEN = []
TICKETS = itertools.count(1)


def logged(log, text):
    with open(log, "a") as file:
        file.write(f"{text}\n")
    return text


def test_a_task_without_state_runs_once(either, tmp_path):
    log = tmp_path / "log"
    texts = either.from_items(TEXTS).with_settings(skip_bad_records=2)
    assert list(texts.map(lambda text: int(logged(log, text)))) == [1, 2, 3]
    assert log.read_text().split() == TEXTS


def numbered(text):
    SEEN.append(text)
    overhand.count("calls")
    return len(SEEN), int(text)


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_task_with_state_runs_once_more_without_its_bad_records(either, out, in_batches):
    SEEN.clear()
    texts = either.from_items(TEXTS).with_settings(skip_bad_records=2)
    if in_batches:
        numbers = texts.map_batches(lambda batch: list(map(numbered, batch)), size=2)
    else:
        numbers = texts.map(numbered)
    result = numbers.write(out)
    assert parts(out) == [["1\t1", "2\t2", "3\t3"]]
    assert (result.counters["calls"], result.counters["skipped_records"]) == (3, 2)
    skipped = map(json.loads, (out / "_skipped/records.jsonl").read_text().splitlines())
    assert [(entry["record"], entry["error"][:10]) for entry in skipped] == [
        ("x", "ValueError"),
        ("y", "ValueError"),
    ]


def test_state_that_cannot_be_put_back_takes_a_new_process(client, tmp_path):
    def with_ticket(text):
        logged(tmp_path / "log", os.getpid())
        return next(TICKETS), int(text)

    texts = client.from_items(TEXTS).with_settings(skip_bad_records=2, max_attempts=1)
    assert list(texts.map(with_ticket)) == [(1, 1), (2, 2), (3, 3)]
    assert list(Counter((tmp_path / "log").read_text().split()).values()) == [5, 3]
