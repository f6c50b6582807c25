"""Tasks that must not shed work, because the program could tell."""

import os
import random
import time

import pytest

import overhand
from overhand import BalancedPartitioner, HashPartitioner, chain
from overhand._submit.submission import prepare

FEW = "".join(f"{n}\n" for n in range(90))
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


@pytest.mark.parametrize("job", [KeepsAGlobal(), DrawsSeeded(), MeetsAHeaderLate()], ids=type)
def test_state_between_records_keeps_a_task_whole(client, write, monkeypatch, job):
    _seen.clear()
    answers, processes = zip(*client.run(job, path := write("n", FEW), max_attempts=1), strict=True)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    assert list(answers) == [answer for answer, _ in overhand.run(job, path, inline=True)]
    assert len(set(processes)) == 1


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
        (NumbersItself(), {}, [False, False]),
        (chain(Swap(), overhand.Job()), {"reducers": 2}, [False, True, False]),
        (chain(Swap(), Samples()), {}, [False, False, False, True]),
    ],
)
def test_which_stages_may_shed(write, job, settings, shedding):
    submission = prepare(job, write("n", FEW), None, False, settings)
    spec = submission.spec(submission.input.files, submission.output)
    assert [stage.may_shed for stage in spec.stages] == shedding
