"""Tasks that must not shed work, because the program could tell."""

import os
import random
import time

import pytest

import overhand
from overhand import BalancedPartitioner, HashPartitioner, chain
from overhand._submit.submission import prepare
from support.jobs import Dawdle

FEW = "".join(f"{n}\n" for n in range(90))
MANY = "".join(f"{n}\n" for n in range(600))
_seen = []


class Slow(overhand.Job):
    reducers = 0

    def map(self, offset, line):
        time.sleep(0.02)
        yield self.answer(int(line)), os.getpid()


class KeepsAGlobal(Slow):
    def answer(self, n):
        _seen.append(n)
        return len(_seen)


class DrawsSeeded(Slow):
    def setup(self):
        random.seed(1)

    def answer(self, n):
        return random.random()


class MeetsAHeaderLate(Slow):
    def answer(self, n):
        if n == 40:
            self.header = "second"
        return self.header if n > 70 else n


class Draws(Slow):
    def answer(self, n):
        return random.random()


class DrawsLate(Slow):
    def answer(self, n):
        return random.random() if n > 80 else n


class ReadsItsIndex(Slow):
    def answer(self, n):
        return self.task.index, n


class ReadsItsIndexLate(Slow):
    def answer(self, n):
        return getattr(self.task, "".join("index")) if n > 80 else n


SENSITIVE = [
    *(KeepsAGlobal(), MeetsAHeaderLate()),
    *(DrawsSeeded(), Draws(), DrawsLate()),
    *(ReadsItsIndex(), ReadsItsIndexLate()),
]


@pytest.mark.parametrize("job", SENSITIVE, ids=type)
def test_state_chance_or_the_index_keeps_a_task_whole(client, write, monkeypatch, job):
    random.seed(0)
    _seen.clear()
    answers, processes = zip(*client.run(job, path := write("n", FEW), max_attempts=1), strict=True)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    random.seed(0)
    assert list(answers) == [answer for answer, _ in overhand.run(job, path, inline=True)]
    assert len(set(processes)) == 1


def test_code_that_could_draw_or_read_the_index_is_cut_while_it_does_not(client, write, tmp_path):
    dawdle = Dawdle(tmp_path / "processes")

    class Could(overhand.Job):
        reducers = 0

        def map(self, offset, line):
            if not line:
                self.last = self.task.index, random.random()
            yield int(dawdle(line)), None

    assert [n for n, _ in client.run(Could(), write("n", MANY))] == list(range(600))
    assert dawdle.has_spread()


def test_concurrent_calls_that_draw_are_cut_all_the_same(client, write, tmp_path):
    dawdle = Dawdle(tmp_path / "processes")

    def with_jitter(line):
        return int(int(dawdle(line)) + random.random() / 2)

    assert list(client.read(write("n", MANY)).map(with_jitter, concurrency=2)) == list(range(600))
    assert dawdle.has_spread()


class Swap(overhand.Job):
    def map(self, offset, line):
        yield int(line), line


class SlowToRead(overhand.Format):
    def read(self, file):
        for line in file:
            time.sleep(0.02)
            yield os.getpid(), line


def test_a_file_whose_reading_is_the_slower_part_is_read_once(client, write):
    result = client.run(overhand.Job(), write("n", FEW), input_format=SlowToRead(), reducers=0)
    assert len({process for process, _ in result}) == 1


class Finishes(Swap):
    def finish_map(self):
        yield -1, ""


class NumbersItself(Swap):
    def reduce(self, key, values):
        yield key, self.task.index


class NamesItsFile(Swap):
    def reduce(self, key, values):
        yield key, self.task.input_path


class Samples(Swap):
    split_size = 1000

    def map(self, key, value):
        yield key, random.random()


@pytest.mark.parametrize(
    ("job", "settings", "shedding"),
    [
        (Swap(), {}, [True, True]),
        (NamesItsFile(), {}, [True, True]),
        (Swap(), {"reducers": 2}, [True, False]),
        (Swap(), {"split_size": 100}, [False, True]),
        (Swap(), {"partitioner": HashPartitioner(on=abs)}, [True, False]),
        (Swap(), {"reducers": 2, "partitioner": BalancedPartitioner()}, [False, False]),
        (Finishes(), {}, [False, True]),
        (NumbersItself(), {}, [True, True]),  # Its tasks see that they read the index.
        (chain(Swap(), overhand.Job()), {"reducers": 2}, [False, True, False]),
        (chain(Swap(), Samples()), {}, [False, False, False, True]),
    ],
)
def test_which_stages_may_shed(write, job, settings, shedding):
    submission = prepare(job, write("n", FEW), None, False, settings)
    spec = submission.spec(submission.input.files, submission.output)
    assert [stage.may_shed for stage in spec.stages] == shedding
