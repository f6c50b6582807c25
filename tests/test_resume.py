"""A job that has failed goes on from its finished tasks."""

import asyncio
import os
import re
from collections import Counter
from dataclasses import dataclass

import pytest

import overhand
from overhand import JobFailed, Pairs, UsageError, agg
from overhand_core.operators import shedding
from support.jobs import Gate
from support.ledger import Ledger, entries_in
from support.tools import command, wait_until


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "calls")


def failed(action, *arguments, **settings):
    """The id that the failure's text says to resume."""
    with pytest.raises((JobFailed, ValueError)) as raised:
        action(*arguments, **settings)
    text = "\n".join([str(raised.value), *getattr(raised.value, "__notes__", ())])
    (job_id,) = re.findall(r'resume="(\w+)"', text)
    assert f"--resume {job_id}" in text
    assert getattr(raised.value, "id", job_id) == job_id
    return job_id


@dataclass
class Paid(overhand.Job):
    ledger: Ledger
    bad: tuple = ()
    seconds: float = 0
    yields_first: bool = False

    def map(self, _, number):
        self.ledger.note(number, self.seconds)
        self.count("calls")
        if self.yields_first:
            yield "all", 1
        if int(number) in self.bad:
            raise ValueError("declined")
        yield str(int(number) % 3), int(number)

    def reduce(self, key, numbers):
        yield key, list(numbers)


def by_remainder(count):
    return [(str(key), list(range(key, count, 3))) for key in range(3)]


def test_of_4000_paid_calls_that_die_at_90_percent_only_the_bad_one_is_made_again(client, ledger):
    numbers = Pairs(enumerate(range(4000)))
    job_id = failed(client.run, Paid(ledger, (3600,), 0.001), numbers)
    result = client.run(Paid(ledger, (), 0.001), numbers, resume=job_id)
    assert list(result) == by_remainder(4000)
    assert result.counters["calls"] == result.counters["map_input_records"] == 4000
    calls = Counter(ledger.take())
    assert calls.pop("3600") == 5
    # A piece that fails before its pace is known is the worst case.
    assert calls.total() < 4000 * 1.5


def test_records_before_one_that_fails_halfway_are_repeated_only_once(client, ledger):
    job, numbers = Paid(ledger, (39,), 0.02, yields_first=True), Pairs(enumerate(range(40)))
    job_id = failed(client.run, job, numbers)
    assert Counter(ledger.take())["0"] == 2
    result = client.run(Paid(ledger, yields_first=True), numbers, resume=job_id)
    assert list(result) == [*by_remainder(40), ("all", [1] * 40)]
    assert ledger.take() == ["39"]


@dataclass
class Charge:
    ledger: Ledger
    bad: int = -1

    def __call__(self, number, seconds=0.012):
        self.ledger.note(number, seconds)
        overhand.count("charged")
        if number == self.bad:
            raise ValueError("declined")
        return -number

    async def awaited(self, number):
        await asyncio.sleep(0.05)
        return self(number, 0)

    def batch(self, numbers):
        return list(map(self, numbers))

    def group(self, number, _):
        return [self(number)]


def twice(number):
    overhand.count("doubled")
    return [number, number + 0.5]


@dataclass
class Charging(overhand.Job):
    charge: Charge

    def map(self, number, _):
        yield self.charge(number), None


SHAPES = {
    "map": lambda numbers, charge: numbers.map(charge).flat_map(twice),
    "threads": lambda numbers, charge: numbers.flat_map(twice).map(charge, concurrency=2),
    "awaited": lambda numbers, charge: numbers.map(charge.awaited, concurrency=4).map(abs),
    "batches": lambda numbers, charge: numbers.map_batches(charge.batch, size=5),
    "groups": lambda numbers, charge: numbers.group_by(int).reduce(charge.group),
    "after a sort": lambda numbers, charge: numbers.sort().map(charge),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_slow_task_keeps_all_that_came_before_the_record_that_fails(shape, ledger):
    numbers, pipeline = overhand.Client("inline").from_items(range(60)), SHAPES[shape]
    job_id = failed(pipeline(numbers, Charge(ledger, bad=55)).write, ledger.path.with_name("none"))
    assert "0" in ledger.take()
    mended = pipeline(numbers, Charge(ledger))
    resumed = mended.with_settings(resume=job_id).write(ledger.path.with_name("resumed"))
    assert min(map(float, ledger.take())) == 55
    whole = mended.write(ledger.path.with_name("whole"))
    assert joined(resumed.output) == joined(whole.output)
    assert len({tuple(node.records for node in one.outcome.flow) for one in (resumed, whole)}) == 1
    for name in ("reused_tasks", "shuffle_bytes"):
        del resumed.counters[name], whole.counters[name]
    assert resumed.counters == whole.counters


def joined(folder):
    return list(overhand.Client("inline").read(folder))


def test_a_slow_task_stops_now_and_then_so_that_an_interruption_loses_little(ledger, monkeypatch):
    def interrupted(number):
        if number == 50:
            raise KeyboardInterrupt
        return mended(number)

    def mended(number):
        ledger.note(number, 0.02 * (number < 50))
        return number

    monkeypatch.setattr(shedding, "_SECONDS_WORTH_KEEPING", 0)
    monkeypatch.setattr(shedding, "_MOST_SHARE_FOR_TOLLS", 1)
    numbers = overhand.Client("inline").from_items(range(200))
    with pytest.raises(KeyboardInterrupt) as raised:
        list(numbers.map(interrupted))
    (job_id,) = re.findall(r'resume="(\w+)"', raised.value.__notes__[-1])
    ledger.take()
    assert list(numbers.map(mended).with_settings(resume=job_id)) == list(range(200))
    assert "0" not in ledger.take()


@dataclass
class Later(overhand.Job):
    is_broken: bool

    def map(self, key, numbers):
        yield len(numbers), key

    def reduce(self, count, keys):
        if self.is_broken:
            raise ValueError("no")
        yield count, list(keys)


@pytest.mark.parametrize("partitioner", [None, overhand.RangePartitioner()])
def test_steps_that_had_finished_are_not_run_again(either, ledger, partitioner):
    numbers, settings = Pairs(enumerate(range(30))), {"partitioner": partitioner, "reducers": 2}
    job_id = failed(either.run, overhand.chain(Paid(ledger), Later(True)), numbers, **settings)
    ledger.take()
    job = overhand.chain(Paid(ledger), Later(False))
    result = either.run(job, numbers, resume=job_id, **settings)
    assert (list(result), ledger.take()) == ([(10, ["0", "1", "2"])], [])
    assert result.counters["calls"] == 30


@pytest.mark.parametrize("reuse", [False, True])
def test_a_resumed_job_that_fails_is_resumed_in_its_turn(either, ledger, write, reuse):
    for number in range(12):
        folder = write(f"{number}.txt", f"{number}\n").parent
    settings = {"split_size": 1, "max_attempts": 1}
    job_id = failed(either.run, Paid(ledger, (5,)), folder, reuse=reuse, **settings)
    job_id = failed(either.run, Paid(ledger, (5, 0)), folder, resume=job_id, **settings)
    ledger.take()
    result = either.run(Paid(ledger), folder, resume=job_id, **settings)
    assert [(key, sorted(numbers)) for key, numbers in result] == by_remainder(12)
    calls = ledger.take()
    assert "0" not in calls and "5" in calls
    assert result.counters["reused_tasks"] >= 12 - len(calls)


class Mended(Paid):
    def map(self, _, number):
        yield "mended", number


class Regrouped(Paid):
    def group(self, key):
        return key[0]


def test_it_is_refused_unless_the_input_and_the_steps_are_the_same(either, ledger, write):
    first, second = write("a.txt", "1\n" * 9), write("b.txt", "2\n")
    job_id = failed(either.run, Paid(ledger, (2,)), first.parent, split_size=2, max_attempts=1)

    def resume(job=None, given=first.parent, job_id=job_id):
        return either.run(job or Paid(ledger), given, split_size=2, resume=job_id)

    assert dict(resume(Mended(ledger)))["1"][0] == 1
    regrouped = resume(Regrouped(ledger))
    assert regrouped.counters["reused_tasks"] == 0
    assert "map ran again: the placing of keys changed" in regrouped.outcome.reuse
    for job in (Later(False), overhand.chain(Paid(ledger), Paid(ledger))):
        with pytest.raises(UsageError, match="steps are not those of Paid"):
            resume(job)
    with pytest.raises(UsageError, match="b.txt has gone"):
        resume(given=first)
    with pytest.raises(UsageError, match="nothing of it is kept"):
        resume(job_id="0123456789ab")
    with pytest.raises(UsageError, match="whole id"):
        resume(job_id="../x")
    before = second.stat()
    second.write_text("3\n")
    os.utime(second, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UsageError, match="b.txt has changed"):
        resume()


def test_a_pipeline_may_have_other_functions_but_not_other_aggregates(client, ledger):
    def totals(function, aggregate):
        return client.from_items(range(9)).group_by(bool).aggregate(aggregate).map(function)

    job_id = failed(list, totals(int, agg.sum()).with_settings(max_attempts=1))
    assert list(totals(list, agg.sum()).with_settings(resume=job_id)) == [[False, 0], [True, 36]]
    written = totals(list, agg.sum()).with_settings(resume=job_id).write(ledger.path)
    assert written.counters["reused_tasks"] == 1
    with pytest.raises(UsageError, match="steps"):
        list(totals(list, agg.max()).with_settings(resume=job_id))


@dataclass
class Held(Paid):
    gate: Gate = None

    def reduce(self, key, numbers):
        if self.gate:
            self.gate.wait("reduce")
        yield key, list(numbers)


def test_a_job_that_is_cancelled_can_be_resumed_and_a_running_one_cannot(client, ledger, tmp_path):
    gate, numbers = Gate(tmp_path / "gate"), Pairs(enumerate(range(9)))
    handle = client.submit(Held(ledger, gate=gate), numbers, reuse=True)
    wait_until(gate.arrivals)
    with pytest.raises(UsageError, match="still running"):
        client.run(Held(ledger), numbers, resume=handle.id)
    handle.cancel()
    ledger.take()
    assert list(client.run(Held(ledger), numbers, resume=handle.id)) == by_remainder(9)
    assert ledger.take() == []


def test_a_costly_task_outlives_its_worker_and_goes_when_the_job_succeeds(
    daemons, ledger, tmp_path
):
    daemons.master()
    worker, gate = daemons.worker(), Gate(tmp_path / "gate")
    job = Held(ledger, seconds=0.7, gate=gate)
    handle = daemons.client.submit(job, Pairs(enumerate(range(3))))
    kept = daemons.folder / "store/kept/v1/jobs"
    wait_until(lambda: gate.arrivals() and entries_in(kept))
    worker.kill()
    gate.open()
    daemons.worker()
    assert list(handle.wait()) == by_remainder(3)
    assert ledger.take() == ["0", "1", "2"]
    assert not list(kept.iterdir())


SCRIPT = """
import os, time, overhand

def check(line):
    with open("calls", "a") as calls:
        calls.write(line + "\\n")
    while line == "b" and os.environ.get("STALL"):
        time.sleep(0.01)
    assert line != {bad!r}
    return line

def pipeline(lines):
    return lines.map(check).with_settings(split_size=1, max_attempts=1)

if __name__ == "__main__":
    print(list(overhand.from_items([1])), list(pipeline(overhand.read("in"))))
"""


@pytest.mark.parametrize("arguments", [["in", "-o", "out", "--overwrite", "--inline"], []])
def test_the_command_line_resumes_a_pipeline_or_a_script(tmp_path, write, ledger, arguments):
    cache = tmp_path / "cache"  # Beside the script, its overhand folder would hide the package.

    def run(bad, *more):
        (tmp_path / "job.py").write_text(SCRIPT.format(bad=bad))
        return command("run", "job.py", *arguments, *more, cwd=tmp_path, XDG_CACHE_HOME=cache)

    for name in "abcd":
        write(name, f"{name}\n")
    (job_id,) = re.findall(r"--resume (\w+)", run("d").stderr)
    assert f"--resume {job_id}" in command("cache", XDG_CACHE_HOME=cache).stdout
    ledger.take()
    assert run("none", "--resume", job_id).returncode == 0
    assert "a" not in ledger.take()
    assert "Nothing is kept" in command("cache", "clear", XDG_CACHE_HOME=cache).stdout
    assert "nothing of it is kept" in run("none", "--resume", job_id).stderr
