"""Functions that are entered once, awaited, or called many at a time."""

import asyncio
import functools
import itertools
import os
import threading
import time
from pathlib import Path

import pytest

import overhand
from overhand_core.messages.workers import AttemptProgress, Heartbeat
from overhand_core.plan.tasks import Task
from support.relay import relayed
from support.tools import wait_until
from support.transcript import Transcript

LOADED = {}


def note(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def notes(path):
    return Path(path).read_text().split() if os.path.exists(path) else []


class Model:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        note(self.log, "entered")
        LOADED["weight"] = int(overhand.file("weight").read_text())
        self.calls = 0

    def __exit__(self, *_):
        note(self.log, "left")

    def __call__(self, number):
        self.calls += 1
        return LOADED["weight"] * number


def numbers_in_many_tasks(client, write, count=200):
    path = write("numbers", "".join(f"{n}\n" for n in range(count)))
    return client.read(path).with_settings(split_size=50, files=[write("weight", "2")]).map(int)


def test_one_function_in_two_stages_is_entered_once_in_a_process(either, write, tmp_path):
    model = Model(tmp_path / "log")
    doubled = numbers_in_many_tasks(either, write).map(model)
    assert sorted(doubled.distinct().map(model)) == list(range(0, 800, 4))
    log = notes(model.log)
    assert 1 <= log.count("entered") == log.count("left") <= 2


class Scaled(Model):
    def __call__(self, number, by):
        return super().__call__(number) * by


def test_partials_of_one_function_share_its_entering(either, write, tmp_path):
    model, numbers = Scaled(tmp_path / "log"), numbers_in_many_tasks(either, write)
    scaled = numbers.map(functools.partial(model, by=3)).map(functools.partial(model, by=5))
    assert list(scaled) == [60 * n for n in range(200)]
    assert 1 <= notes(model.log).count("entered") <= 2


UNSENT, calls_made, tickets, strays = [], 0, None, []


class InGlobals(Model):
    def __enter__(self):
        global tickets
        note(self.log, "entered")
        self.strays = 0  # which is not the global of that name
        tickets = itertools.count()  # which could not be put back as it was

    def __call__(self, number):
        global calls_made
        calls_made += 1
        UNSENT.append(next(tickets))
        return number

    def __exit__(self, *_):
        note(f"{self.log}.sent", f"{len(UNSENT)} {calls_made}")


def count_strays(number):
    strays.append(number)
    return len(strays)


def test_its_globals_last_as_its_attributes_do_and_others_do_not(client, write, tmp_path):
    numbers = numbers_in_many_tasks(client, write)
    assert max(numbers.map(InGlobals(tmp_path / "log")).map(count_strays)) <= 25
    assert len(notes(tmp_path / "log")) <= 2
    assert sum(map(int, notes(tmp_path / "log.sent"))) == 2 * 200


class Broken(Model):
    def __call__(self, number):
        if number:
            time.sleep(600)
        wait_until(lambda: notes(self.log).count("entered") == 2)
        raise ValueError("no zero")


def test_it_is_left_when_the_job_fails_and_so_is_one_that_is_at_work(client, write, tmp_path):
    numbers = numbers_in_many_tasks(client, write).with_settings(max_attempts=1)
    with pytest.raises(overhand.JobFailed, match="no zero"):
        list(numbers.map(Broken(tmp_path / "log")))
    assert sorted(notes(tmp_path / "log")) == ["entered", "entered", "left", "left"]


class Unflushed(Model):
    def __exit__(self, *_):
        raise OSError("the last rows were not sent")


def test_a_failure_to_leave_is_told(client, write, tmp_path, out):
    result = numbers_in_many_tasks(client, write).map(Unflushed(tmp_path / "log")).write(out)
    (warning,) = result.warnings
    assert "failed as it was left" in warning and "the last rows were not sent" in warning


class SlowToLoad(Model):
    def __enter__(self):
        time.sleep(1.5)
        super().__enter__()


def test_a_slow_load_is_no_stall(client, write, tmp_path):
    numbers = numbers_in_many_tasks(client, write, 9).with_settings(
        task_timeout=0.3, max_attempts=1
    )
    assert list(numbers.map(SlowToLoad(tmp_path / "log"))) == list(range(0, 18, 2))


def test_a_failure_to_enter_names_the_step(client, tmp_path):
    with pytest.raises(overhand.JobFailed, match=r"(?s)no side file.*Step:   map\(Model\)"):
        list(client.from_items([1]).map(Model(tmp_path / "log")))


class Session:
    def __init__(self, log):
        self.log = log

    async def __aenter__(self):
        self.task, self.loop = asyncio.current_task(), asyncio.get_running_loop()
        return self.fetch

    async def __aexit__(self, *_):
        note(self.log, asyncio.current_task() is self.task)

    async def fetch(self, number):
        return number, asyncio.get_running_loop() is self.loop

    def __call__(self, number):
        raise AssertionError("what entering gives is to be called")


def test_an_async_context_manager_lives_on_the_loop_of_its_calls(either, write, tmp_path):
    fetched = numbers_in_many_tasks(either, write).map(Session(tmp_path / "log"), concurrency=9)
    assert list(fetched) == [(n, True) for n in range(200)]
    assert set(notes(tmp_path / "log")) == {"True"}


async def backwards(number):
    """Later items end sooner."""
    await asyncio.sleep((9 - number % 10) / 2000)
    overhand.count("calls")
    return number


async def twice(number):
    row = {}
    for row["n"] in (await backwards(number), -number):
        yield row


def twice_on_a_thread(number):
    row = {}
    overhand.count("calls")
    for row["n"] in (number, -number):
        yield row


TWICE = [{"n": sign * n} for n in range(99) for sign in (1, -1)]
STEPS = {
    "async map": (lambda d: d.map(backwards, concurrency=8), list(range(99))),
    "with no limit": (lambda d: d.map(backwards), list(range(99))),
    "a lambda's coroutine": (lambda d: d.map(lambda n: backwards(n), concurrency=8), [*range(99)]),
    "async filter": (lambda d: d.filter(backwards, concurrency=8), list(range(1, 99))),
    "async generator": (lambda d: d.flat_map(twice, concurrency=8), TWICE),
    "generator": (lambda d: d.flat_map(twice_on_a_thread, concurrency=8), TWICE),
}


@pytest.mark.parametrize("name", STEPS)
def test_items_keep_their_order_and_every_call_counts(either, name, out):
    step, expected = STEPS[name]
    result = step(either.from_items(range(99))).write(out, overhand.Records())
    assert [item for _, item in result] == expected
    assert result.counters["calls"] == 99


async def picky(line):
    overhand.count("calls")
    return int(line)


def test_a_failed_call_names_its_own_line_or_is_skipped(client, write, out):
    lines = client.read(write("n", "1\n2\nthree\n4\n5\n")).map(picky, concurrency=5)
    with pytest.raises(
        overhand.JobFailed, match=r"(?s)in picky.*Item:   'three'\nInput:  .*/n:3\n"
    ):
        list(lines)
    result = lines.with_settings(skip_bad_records=1).write(out)
    assert (len(result), result.counters["calls"]) == (4, 4) and "/n:3: " in result.warnings[0]


def test_no_call_starts_after_one_has_failed(tmp_path):
    def call(number):
        note(tmp_path / "log", number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        list(overhand.Client("inline").from_items(range(999)).map(call, concurrency=1))
    assert notes(tmp_path / "log") == ["0"]


def test_head_ends_the_calls(either):
    assert either.from_items(range(10_000)).map(backwards, concurrency=4).head(2) == [0, 1]
    wait_until(lambda: all(thread.name != "overhand-loop" for thread in threading.enumerate()))


def test_a_task_that_has_enough_leaves_no_call_running(either, tmp_path):
    def call(number):
        note(tmp_path / "log", 1)
        time.sleep(0.3 if number else 0.05)
        note(tmp_path / "log", -1)
        return number

    assert either.from_items(range(99)).map(call, concurrency=4).head(1) == [0]
    assert sum(map(int, notes(tmp_path / "log"))) == 0


async def never(number):
    await asyncio.sleep(600)


def test_a_timeout_says_where_a_call_hangs(client):
    numbers = client.from_items([1]).with_settings(task_timeout=1.5, max_attempts=1)
    with pytest.raises(overhand.JobFailed, match=r"at test_costly.py:\d+: await asyncio.sleep"):
        list(numbers.map(never, concurrency=2))


@pytest.mark.parametrize("concurrency", [0, 1.5, 10_001])
def test_a_concurrency_that_is_refused(concurrency):
    with pytest.raises(overhand.UsageError, match="concurrency"):
        overhand.from_items([]).map(str, concurrency=concurrency)


class Gate:
    """A call notes its start, and then waits until the gate is open."""

    def __init__(self, folder):
        self.log, self.opened = folder / "calls", folder / "open"

    def __call__(self, line):
        note(self.log, 1)
        wait_until(self.opened.exists)
        note(self.log, -1)
        return line

    def calls_at_once(self):
        return list(itertools.accumulate(map(int, notes(self.log)), initial=0))


def test_the_limit_is_reached_and_holds_as_workers_join_and_are_cut_off(daemons, write, tmp_path):
    daemons.master()
    gate, path = Gate(tmp_path), write("n", "1\n" * 300)
    with relayed(daemons.connection_file, tmp_path / "relayed.json") as cut:
        daemons.worker("--cluster", tmp_path / "relayed.json", "--slots", 2)
        lines = daemons.client.read(path).with_settings(split_size=40).map(gate, concurrency=7)
        found = []
        (waiting := threading.Thread(target=lambda: found.extend(lines))).start()
        wait_until(lambda: gate.calls_at_once()[-1] == 7)
        daemons.worker("--slots", 2)
        cut()
        gate.opened.touch()
        waiting.join()
    assert found == ["1"] * 300 and max(gate.calls_at_once()) == 7


# The scheduler's side


def shares(transcript):
    running = {
        attempt for worker in transcript.running() for attempt in transcript.attempts(worker)
    }
    return [task.shares["0:calls"] for task in transcript.messages(Task) if task.attempt in running]


def test_calls_are_shared_among_the_attempts_that_can_run():
    transcript = Transcript("a", "b", "c")
    transcript.submit("job", 5, 1, resources={"calls": 10})
    assert shares(transcript) == [4, 3, 3]
    transcript.join("d")
    assert "d" not in transcript.running()
    transcript.finish("a")
    assert shares(transcript) == [3, 3, 2, 2]


def test_a_lost_workers_calls_are_not_given_away_at_once():
    transcript = Transcript("a", "b")
    transcript.submit("job", 2, 1, resources={"calls": 1}, backup_attempts=False)
    (loser,) = transcript.running()
    transcript.event("lost", loser, "it was cut off")
    transcript.wait(6)
    assert shares(transcript) == []
    transcript.wait(3)
    assert shares(transcript) == [1]


def test_a_straggler_has_a_backup_only_if_a_call_is_free():
    transcript = Transcript("a", "b")
    transcript.submit("job", 2, 1, resources={"calls": 1})
    transcript.finish(next(iter(transcript.running())))
    transcript.wait(20)
    assert shares(transcript) == [1]


def test_an_attempt_that_is_loading_is_no_straggler():
    transcript = Transcript("a", "b")
    transcript.submit("job", 2, 1)
    transcript.finish("a")
    (slow,) = transcript.attempts("b")
    for _ in range(20):
        transcript.event("heard", "b", Heartbeat((AttemptProgress(slow, 0, is_loading=True),)))
        transcript.wait(1)
    assert list(transcript.running()) == ["b"]
    transcript.wait(5)
    assert len(transcript.running()) == 2
