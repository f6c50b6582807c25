"""A slow task that fails keeps the records before the failure, if its output is untouched."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

import overhand

NUMBERS = list(range(70))
BAD = 60


@pytest.fixture(scope="module")
def one_slot():
    """With no idle slot, a task stops early only for a failure."""
    with overhand.LocalCluster(workers=1, slots=1) as cluster, overhand.Client(cluster) as client:
        yield client


@pytest.fixture
def numbers(write):
    return write("numbers", "".join(f"{n}\n" for n in NUMBERS))


@dataclass
class Flaky:
    log: Path

    def is_first_call_for_bad(self, number):
        time.sleep(0.02)
        with open(self.log, "a") as file:
            file.write(f"{number}\n")
        return number == BAD and self.calls()[BAD] == 1

    def calls(self):
        return Counter(map(int, self.log.read_text().split()))

    def repeated(self):
        return [number for number, calls in self.calls().items() if calls > 1]

    def __call__(self, line):
        if self.is_first_call_for_bad(int(line)):
            raise ValueError("not yet")
        return int(line)


@pytest.fixture
def flaky(tmp_path):
    return Flaky(tmp_path / "log")


class Unpicklable:
    def __reduce__(self):
        raise ValueError("not yet")


@dataclass
class FailsInMap(overhand.Job):
    flaky: Flaky
    how: str
    reducers = 0

    def map(self, offset, line):
        return self.pairs(int(line))

    def pairs(self, number):
        self.count("calls")
        fails = self.flaky.is_first_call_for_bad(number)
        if fails and self.how == "before its pair":
            raise ValueError("not yet")
        yield number, Unpicklable() if fails and self.how == "within its pair" else None
        if fails:
            raise ValueError("not yet")


class FailsInReduce(FailsInMap):
    reducers = None

    def map(self, offset, line):
        yield int(line), None

    def reduce(self, number, values):
        return self.pairs(number)


@pytest.mark.parametrize("job", [FailsInMap, FailsInReduce])
@pytest.mark.parametrize("how", ["before its pair", "within its pair", "after its pair"])
def test_a_job_repeats_earlier_records_only_if_the_output_was_touched(
    one_slot, numbers, flaky, job, how
):
    result = one_slot.run(job(flaky, how), numbers)
    assert list(result) == [(number, None) for number in NUMBERS]
    assert result.counters["calls"] == result.counters["map_output_records"] == len(NUMBERS)
    assert flaky.repeated() == ([BAD] if how == "before its pair" else NUMBERS[: BAD + 1])


@pytest.mark.parametrize("concurrency", [None, 1])
def test_a_pipeline_repeats_only_the_failed_item(one_slot, numbers, flaky, concurrency):
    assert list(one_slot.read(numbers).map(flaky, concurrency=concurrency)) == NUMBERS
    assert flaky.repeated() == [BAD]


def test_the_function_that_fails_may_be_a_builtin(one_slot, numbers, flaky):
    def spoilt_at_first(line):
        return "?" if flaky.is_first_call_for_bad(int(line)) else line

    assert list(one_slot.read(numbers).map(spoilt_at_first).map(int)) == NUMBERS
    assert flaky.repeated() == [BAD]


def test_a_slow_map_that_gives_nothing_is_not_taken_for_stuck(one_slot, write):
    class FindsNothing(overhand.Job):
        reducers, task_timeout, max_attempts = 0, 1.5, 1

        def map(self, offset, line):
            time.sleep(0.02)

    assert list(one_slot.run(FindsNothing(), write("lines", "line\n" * 200))) == []


def test_nothing_is_kept_of_an_input_that_has_changed(one_slot, numbers):
    class Touches(overhand.Job):
        reducers = 0

        def map(self, offset, line):
            time.sleep(0.02)
            if int(line) == BAD:
                numbers.write_text("0\n")

    handle = one_slot.submit(Touches(), numbers)
    with pytest.raises(overhand.JobFailed, match="changed while the job was running"):
        handle.wait()
    assert handle.status().stages[0].tasks == 1


def test_a_task_with_state_starts_again_from_its_first_record(one_slot, numbers, flaky):
    class Numbering(overhand.Job):
        reducers, seen = 0, 0

        def map(self, offset, line):
            self.seen += 1
            yield flaky(line), self.seen

    assert list(one_slot.run(Numbering(), numbers)) == [(n, n + 1) for n in NUMBERS]
    assert flaky.repeated() == NUMBERS[: BAD + 1]
