"""The profile puts time where it was spent, whatever kind of function spent it."""

import asyncio
import contextlib
import gc
import linecache
import os
import random
import re
import resource
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import overhand
from overhand._results.summary import profile_lines
from overhand_core.kernel import Buffer
from overhand_core.profile import threads
from overhand_core.profile.meters import MemoryGauge
from overhand_core.profile.model import Frame, HotLine, ProfileSummary
from overhand_core.profile.sampler import Sampler
from overhand_core.profile.totals import MOST_STACKS, CallPath, ProfileTotals
from overhand_master.server.names import WorkerNames
from support.jobs import Gate
from support.tools import wait_until


def hottest(result):
    """Of this file's lines, but for its imports, which take long on a busy machine."""
    places = (place.split(":") for place, _ in result.hot_lines)
    lines = (linecache.getline(__file__, int(n)) for name, n in places if name == "test_profile.py")
    return next(line for line in lines if "import " not in line)


def computes_then_lets_go_of_the_gil(number):
    sum(range(100_000))
    return os.path.exists("/")


async def awaits(number):
    await asyncio.sleep(0.05)


async def awaits_and_yields(number):
    await asyncio.sleep(0.04)
    yield number


def blocks(number):
    time.sleep(0.05)


class Model:
    def __enter__(self):
        time.sleep(0.3)

    def __exit__(self, *_):
        pass

    def __call__(self, batch):
        return batch


STEPS = {
    "sum(range(": lambda items: items(range(2000)).map(computes_then_lets_go_of_the_gil),
    "asyncio.sleep(0.05)": lambda items: items(range(30)).map(awaits, concurrency=5),
    "asyncio.sleep(0.04)": lambda items: items(range(8)).flat_map(awaits_and_yields),
    "time.sleep(0.05)": lambda items: items(range(30)).map(blocks, concurrency=5),
    "time.sleep(0.3)": lambda items: items(range(3)).map_batches(Model()),
    "map(asyncio.sleep)": lambda items: items([0.01] * 30).map(asyncio.sleep),
}


@pytest.mark.parametrize("source", STEPS)
def test_the_hot_line_of_each_kind_of_function(source, client, out):
    assert source in hottest(STEPS[source](client.from_items).write(out))


class Emits(overhand.Job):
    def setup(self):
        self.pairs = [(f"key {number}", number) for number in range(1000)]

    def map(self, key, value):
        return self.pairs


def test_the_kernels_time_is_not_given_to_the_function_that_it_calls():
    mapping, _ = overhand.run(Emits(), overhand.Pairs(enumerate(range(3000))), inline=True).profile
    assert mapping.engine > mapping.functions


def test_a_task_that_keeps_letting_go_of_the_gil_does_not_starve_the_sampler():
    seen = []
    with contextlib.closing(Sampler()) as sampler:
        sampler.begin("stage")
        while len(seen) < 40:
            computes_then_lets_go_of_the_gil(0)
            if sampler.stack and not (seen and sampler.stack is seen[-1]):
                seen.append(sampler.stack)
    assert sum("sum(range(" in stack[-1].source for stack in seen) > 20


def test_the_switch_interval_is_left_alone_once_a_job_has_threads_of_its_own():
    usual = sys.getswitchinterval()
    with contextlib.closing(Sampler()), ThreadPoolExecutor(8) as pool:
        wait_until(lambda: sys.getswitchinterval() < usual)
        all_started = threading.Barrier(8)
        list(pool.map(lambda _: all_started.wait(), range(8)))
        wait_until(lambda: sys.getswitchinterval() == usual)


class Hoards(overhand.Job):
    def reduce(self, key, values):
        yield key, len(b"x" * (200 << 20))


def test_a_peak_of_memory_is_seen_though_it_has_passed(client):
    mapping, reducing = client.run(Hoards(), overhand.Pairs([(1, 1)])).profile
    assert mapping.peak_memory < 200 << 20 < reducing.peak_memory


def test_an_attempts_buffer_is_gone_before_the_next_attempt():
    class CountsBuffers(overhand.Job):
        def map(self, key, value):
            yield os.getpid(), value

        def reduce(self, pid, values):
            yield pid == os.getpid(), sum(type(held) is Buffer for held in gc.get_objects())

    with overhand.LocalCluster(workers=1, slots=1) as cluster, overhand.Client(cluster) as client:
        assert list(client.run(CountsBuffers(), overhand.Pairs([(1, 1)]))) == [(True, 0)]


def test_inline_on_another_thread_leaves_the_process_as_it_was(out):
    def state():
        names = {thread.name for thread in threading.enumerate()}
        return sys.getswitchinterval(), random.getstate(), "overhand-profile" in names

    pipeline = overhand.Client("inline").from_items(range(6)).map(blocks)  # This draws its seed.
    before = state()
    with ThreadPoolExecutor() as pool, mock.patch("time.sleep", wraps=time.sleep) as sleep:
        result = pool.submit(pipeline.write, out).result()
    assert "time.sleep(0.05)" in hottest(result)
    assert sleep.call_args_list.count(mock.call(0.05)) == 6
    assert state() == before


def test_looking_at_a_stack_keeps_no_variable_alive():
    """Or else the file in `json.dump(data, open(path, "w"))` would be closed too late."""

    def use(thing):
        for _ in range(100):
            pass

    def is_dropped_at_once():
        reference = weakref.ref(thing := set())
        use(thing)
        del thing
        return reference() is None

    def watch(thread):
        seen, turns = set(), set()
        while len(turns) < 500:
            turns.add(outcomes[True])
            for stack in threads.stacks_of([thread]):
                seen.update(frame.code for frame in stack)
        return seen

    outcomes = {True: 0, False: 0}
    with ThreadPoolExecutor() as pool, threads.prompt_switching():
        watching = pool.submit(watch, threading.get_ident())
        while not watching.done():
            outcomes[is_dropped_at_once()] += 1
    assert use.__code__ in watching.result()
    assert outcomes[False] == 0


def test_weighing_a_task_that_can_open_no_more_files_does_not_fail_it():
    assert len(b"x" * (100 << 20))  # The process's peak is now behind it, so /proc is read.
    (gauge := MemoryGauge()).restart()
    earlier, limits = gauge.peak(), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        assert gauge.peak() >= earlier > 0
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_cells_call_that_holds_the_gil_on_another_thread_is_found(client, out):
    source = "def f(text):\n    time.sleep(0.3)\n    re.match('(a+)+b', text)"
    exec(compile(source, "<cell-1>", "exec"), cell := {"re": re, "time": time})
    texts = client.from_items(["a" * 100]).with_settings(task_timeout=7, max_attempts=1)
    with pytest.raises(overhand.JobFailed, match="last seen at <cell-1>:3"):
        texts.map(cell["f"], concurrency=2).write(out)


def test_totals_stay_small_and_lose_no_time():
    totals, outer = ProfileTotals(), Frame("map", "job.py:1", "parse(line)", True)
    for number in range(5000):
        totals.add(CallPath((outer, Frame(f"inner {number}", "library")), True), 1, 2)
    assert len(totals.profile().stacks) <= MOST_STACKS
    stage = ProfileTotals([totals.profile()]).of_stage("map")
    assert (stage.functions, stage.engine, stage.waiting) == (5000, 0, 10_000)
    assert stage.hot_lines == (HotLine("job.py:1", "parse(line)", 15_000, 10_000),)


def test_the_summary_names_a_line_when_it_matters_and_as_text():
    def summary(seconds, hot):
        line = HotLine("job.py:1", "print('\x1b[2J')", hot, 0)
        return "\n".join(profile_lines([ProfileSummary("map", seconds, 0, 0, 1, (line,))]))

    assert r"90% job.py:1  print('\x1b[2J')" in summary(10, 9)
    assert "job.py" not in summary(10, 1)
    assert summary(0.1, 0.1) == ""


def test_idle_slots_beside_a_task_that_stays_whole_are_explained(daemons, tmp_path):
    class Whole(overhand.Job):
        split_size = "1MB"

        def map(self, key, gate):
            gate.wait("whole")

    daemons.master()
    assert daemons.worker("--slots", 8).id == "worker-1"
    handle = daemons.client.submit(Whole(), overhand.Pairs([(0, Gate(tmp_path / "gate"))]))
    wait_until(lambda: "split_size" in str(daemons.client.link.status(handle.id).profile))


def test_no_two_workers_get_one_name(tmp_path):
    names = WorkerNames(file := tmp_path / "last-worker")
    assert [names.of(key, "") for key in "aba"] == ["worker-1", "worker-2", "worker-1"]
    restarted = WorkerNames(file)
    assert (restarted.of("c", ""), restarted.of("b", "worker-2")) == ("worker-3", "worker-2")
    file.unlink()
    forgetful = WorkerNames(file)
    assert (forgetful.of("d", ""), forgetful.of("a", "worker-1")) == ("worker-1", "worker-2")
