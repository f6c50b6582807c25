"""The work that is kept: what it serves, its bounds, and its damage."""

import functools
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

import overhand
from overhand import JobFailed, Pairs, RangePartitioner, descending
from overhand_core.files.descriptions import InputFile
from overhand_core.plan.graph import KeptWorkConfig
from overhand_core.plan.splits import plan_steady_splits
from overhand_core.reuse.cache import TaskCache
from support.jobs import Gate
from support.ledger import Ledger, entries_in
from support.tools import command, contents, wait_until


@pytest.fixture
def kept(solo, solo_cache):
    """The folder in which `solo` keeps its work, emptied."""
    shutil.rmtree(solo_cache / "overhand", ignore_errors=True)
    return solo_cache / "overhand/kept"


@pytest.fixture
def reusing(solo, kept):
    return functools.partial(solo.run, reuse=True)


@pytest.fixture
def days(write):
    def add(*names):
        for name in names:
            path = write(name, f"{name} 1\nall 2\n")
        return path.parent

    return add


@dataclass
class Totals(overhand.Job):
    ledger: Ledger

    def map(self, _, line):
        self.ledger.note(os.path.basename(self.task.input_path))
        self.count("lines")
        yield self.key(line.split()[0]), int(line.split()[1])

    def key(self, word):
        return word

    def reduce(self, key, amounts):
        yield key, sum(amounts)


class Backwards(Totals):
    partitioner = RangePartitioner()
    reducers = 3

    def key(self, word):
        return descending(word)


class Unreduced(Totals):
    reducers = 0


@pytest.mark.parametrize("job", [Totals, Backwards, Unreduced])
def test_a_file_that_sorts_first_is_mapped_alone(client, days, ledger, tmp_path, job):
    client.run(job(ledger), days("b", "c", "d"), tmp_path / "before", reuse=True)
    ledger.take()
    result = client.run(job(ledger), days("a"), tmp_path / "reused", reuse=True)
    assert ledger.take() == ["a", "a"]
    assert result.outcome.reuse[:2] == ("3 of 4 tasks of map", "map ran on new input")
    plain = client.run(job(ledger), days("a"), tmp_path / "plain", split_size=10)
    assert contents(tmp_path / "reused") == contents(tmp_path / "plain")
    for name in ("lines", "map_input_records", "map_output_records", "reduce_output_records"):
        assert result.counters[name] == plain.counters[name]


def test_a_pipeline_that_sorts_and_joins_parses_only_the_new_file(client, days, ledger):
    def parse(line):
        ledger.note(line)
        return tuple(line.split())

    def run(*names):
        rows = client.read(days(*names)).map(parse).with_settings(reuse=True)
        return list(rows.join(rows.group_by(0).aggregate(overhand.agg.count()), 0).sort())

    run("b", "c")
    ledger.take()
    assert run("a")[:2] == [(("a", "1"), ("a", 1)), (("all", "2"), ("all", 3))]
    assert ledger.take() == ["a 1", "all 2"]


def test_a_sorting_job_in_a_pipeline_maps_only_the_new_file(client, days, ledger):
    def run(*names, reuse=True):
        lines = client.read(days(*names)).with_settings(reuse=reuse)
        return list(lines.apply(SortsLines(ledger)))

    run("b", "c")
    ledger.take()
    reused = run("a")
    assert ledger.take() == ["a 1", "all 2"]
    assert reused == run("a", reuse=False)


@dataclass
class SortsLines(overhand.Job):
    ledger: Ledger
    partitioner = RangePartitioner()
    reducers = 3

    def map(self, _, line):
        self.ledger.note(line)
        yield line, None


# It is a script, since `vars` makes every definition and path of its module count.
TELLING = """
import json, random, sys, overhand

class Indexed(overhand.Job):
    reducers = 0

    def map(self, _, line):
        yield line, vars(self.task)["index"]

class Drawing(overhand.Job):
    reducers = 0

    def __init__(self):
        self.generator = random.Random(7)

    def map(self, _, line):
        yield line, self.generator.random()

class Counting(overhand.Job):
    reducers = 0

    def map(self, _, line):
        self.count("lines")
        yield line, 1

class Shares(overhand.Job):
    reducers = 0

    def map(self, key, amount):
        yield key, amount / self.counters["lines"]

if __name__ == "__main__":
    result = overhand.run(%s, "in", reuse=True)
    print(json.dumps([list(result), result.counters["reused_tasks"]]))
"""


@pytest.mark.parametrize("job", ["Indexed()", "Drawing()", "overhand.chain(Counting(), Shares())"])
def test_a_task_that_can_tell_that_a_file_came_before_it_runs_again(job, rerunner, kept, tmp_path):
    rerunner.run(tmp_path, {"job.py": TELLING % job, "in/b": "b", "in/c": "c"})
    assert rerunner.run(tmp_path, {})[1] >= 2
    after, _ = rerunner.run(tmp_path, {"in/a": "a"})
    shutil.rmtree(kept)
    assert rerunner.run(tmp_path, {}) == [after, 0]


def test_no_task_stands_in_for_its_twin(solo, days):
    folder = days("a")
    tokens = solo.read([folder / "a", folder / "a"]).map(lambda _: time.perf_counter_ns())
    assert len(set(tokens.with_settings(reuse=True))) == 4


def test_a_file_is_known_by_more_than_its_size_and_time(reusing, write, ledger):
    before = write("a", "x 1\n").stat()
    reusing(Totals(ledger), path := write("a", "x 1\n"))
    os.utime(write("a", "x 2\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    result = reusing(Totals(ledger), path)
    assert list(result) == [("x", 2)]
    assert f"map ran again: `{path}` changed" in result.outcome.reuse


def test_data_in_memory_and_earlier_results_are_known_by_their_contents(client, ledger):
    def run(text):
        earlier = client.run(overhand.Job(), Pairs([(0, text)]))
        return list(client.run(Totals(ledger), [earlier, Pairs([(0, text)])], reuse=True))

    assert (run("x 1"), len(ledger.take())) == ([("x", 2)], 2)
    assert (run("x 1"), len(ledger.take())) == ([("x", 2)], 0)
    assert (run("x 2"), len(ledger.take())) == ([("x", 4)], 2)


def test_skipped_records_are_reused_too(reusing, write, ledger, tmp_path):
    path = write("a", "x 1\nx y\n")
    first, again = (reusing(Totals(ledger), path, tmp_path / n, skip_bad_records=1) for n in "12")
    assert (again.counters["reused_tasks"], again.warnings) == (2, first.warnings)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    with pytest.raises(JobFailed, match="invalid literal"):
        reusing(Totals(ledger), path)


def test_a_task_that_shed_is_put_together_from_whatever_pieces_are_left(daemons, ledger):
    def slow(number):
        ledger.note(number, 0.015)
        return number

    def run():
        numbers = daemons.client.from_items(range(200)).with_settings(reuse=True)
        assert list(numbers.map(slow)) == list(range(200))
        return len(ledger.take())

    daemons.master()
    daemons.worker("--slots", 4)
    assert (run(), run()) == (200, 0)
    pieces = entries_in(daemons.folder / "store/kept")
    _, second, *later = sorted(pieces, key=lambda path: int(path.name.split(".")[2]))
    start, stop = map(int, second.name.split(".")[2:4])
    second.unlink()
    assert later and run() == stop - start
    listed = command("cache", "--cluster", daemons.connection_file).stdout
    assert "--reuse" in listed and str(daemons.folder) in listed
    command("cache", "clear", "--cluster", daemons.connection_file)
    assert not entries_in(daemons.folder / "store/kept")


@pytest.mark.parametrize("files", [40, 9000])
def test_a_new_file_hardly_disturbs_the_splits(files):
    every = [InputFile(str(n), str(n), 40 << 20 if n % 1000 == 3 else 100) for n in range(files)]
    before, after = (set(plan_steady_splits(some, None)) for some in (every[1:], every))
    assert len(before - after) <= (files > 2000)
    assert min(files, 1000) <= len(after) <= 2000


def test_damage_anywhere_is_a_miss(reusing, kept, days, ledger):
    expected, rng = list(reusing(Totals(ledger), folder := days("a", "b"))), random.Random(1)
    for trial in range(12):
        for path in entries_in(kept):
            data = bytearray(path.read_bytes())
            at = -rng.randrange(1, 60) if trial % 3 else rng.randrange(len(data))
            data[at] ^= 1
            path.write_bytes(data if trial % 4 else data[:at])
        result = reusing(Totals(ledger), folder)
        assert (list(result), result.counters["reused_tasks"]) == (expected, 0)
        assert "map ran again: what was kept is damaged" in result.outcome.reuse


def test_an_entry_under_the_name_of_another_is_a_miss(reusing, kept, days, ledger):
    expected = list(reusing(Unreduced(ledger), folder := days("a", "b")))
    shutil.copy(*entries_in(kept))
    result = reusing(Unreduced(ledger), folder)
    assert (list(result), result.counters["reused_tasks"]) == (expected, 1)


def test_it_is_private_and_not_trusted_once_others_could_write_there(reusing, kept, days, ledger):
    reusing(Totals(ledger), folder := days("a"))
    assert not any(path.stat().st_mode & 0o077 for path in (kept.parent, *kept.parent.rglob("*")))
    (versioned,) = kept.iterdir()
    versioned.chmod(0o777)
    assert reusing(Totals(ledger), folder).counters["reused_tasks"] == 0


def test_a_job_succeeds_where_nothing_can_be_kept(reusing, kept, days, ledger):
    kept.parent.write_text("a file, where the folder should be")
    try:
        assert dict(reusing(Totals(ledger), days("a"))) == {"a": 1, "all": 2}
    finally:
        kept.parent.unlink()


def test_an_edit_to_the_output_does_not_reach_what_is_kept(reusing, days, ledger, out):
    reusing(Totals(ledger), folder := days("a"), out)
    expected = contents(out)
    for _ in range(2):
        with (out / "part-r-00000").open("r+") as file:
            file.write("edited")
        reusing(Totals(ledger), folder, out, overwrite=True)
        assert contents(out) == expected


def noise(seed):
    return Pairs([(seed, random.Random(seed).randbytes(2_000_000))])


def test_what_was_used_longest_ago_goes_first(reusing, kept):
    def is_reused(seed):
        for path in entries_in(kept):  # An hour passes.
            os.utime(path, (at := path.stat().st_mtime - 3600, at))
        return bool(reusing(overhand.Job(), noise(seed), reducers=0).counters["reused_tasks"])

    assert list(map(is_reused, [1, 2, 3, 1, 4, 1, 3, 2])) == [0, 0, 0, 1, 0, 1, 1, 0]
    assert sum(path.stat().st_size for path in entries_in(kept)) <= 7 << 20


def test_a_job_that_is_too_large_keeps_what_fits(reusing):
    given = list(map(noise, range(8)))
    runs = [reusing(overhand.Job(), given, reducers=0) for _ in range(3)]
    assert [run.counters["reused_tasks"] for run in runs] == [0, 3, 3]


def test_it_takes_less_of_the_disk_than_is_left_free(reusing, kept, monkeypatch):
    reusing(overhand.Job(), list(map(noise, range(3))), reducers=0)
    usage = shutil.disk_usage(kept)._replace(free=3_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    TaskCache(KeptWorkConfig(str(kept), 1 << 30)).sweep()
    assert len(entries_in(kept)) == 2


@dataclass
class Waiting(Totals):
    gate: Gate

    def reduce(self, key, amounts):
        self.gate.wait("reduce")
        yield key, sum(amounts)


def test_nothing_is_cleared_from_under_a_running_job(client, days, ledger, tmp_path):
    gate, folder = Gate(tmp_path / "gate"), days("a", "b")
    handle = client.submit(Waiting(ledger, gate), folder, reuse=True)
    wait_until(lambda: gate.arrivals() and tasks_kept(client, "Waiting") == 2)
    client.link.kept(is_clearing=True)
    assert tasks_kept(client, "Waiting") == 2
    gate.open()
    handle.wait()
    client.link.kept(is_clearing=True)
    assert tasks_kept(client, "Waiting") == 0


def tasks_kept(client, name):
    rows = client.link.kept(is_clearing=False).work
    return sum(row.tasks for row in rows if row.name == name)


def test_the_work_of_a_failed_job_goes_after_a_day(solo, kept, write, ledger):
    with pytest.raises(JobFailed, match="resume"):
        solo.run(Totals(ledger), write("a", "x 1\nx y\n"), split_size=3, max_attempts=1)
    assert entries_in(kept)
    for hours, rows in ((23, 1), (25, 0)):
        for path in kept.rglob("*"):
            os.utime(path, (at := time.time() - hours * 3600, at))
        assert len(solo.link.kept(is_clearing=False).work) == rows
    assert not entries_in(kept)


def test_jobs_share_it_while_it_is_being_cleared(client, days, ledger):
    folder = days(*"abcdef")
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(client.run, Totals(ledger), folder, reuse=True) for _ in range(6)]
        while not all(run.done() for run in runs):
            client.link.kept(is_clearing=True)
    assert [dict(run.result())["all"] for run in runs] == [12] * 6


def test_a_store_on_s3_keeps_work_through_a_change_of_every_process(daemons, place, days, ledger):
    def run(**settings):
        master, worker = daemons.master("--store", f"{place.url}/store"), daemons.worker()
        try:
            return daemons.client.run(Totals(ledger), days_folder, **settings)
        finally:
            for process in (worker, master):
                process.kill()
                process.wait()

    days_folder = days("a", "b")
    first, again = run(reuse=True), run(reuse=True)
    assert (list(again), again.counters["reused_tasks"]) == (list(first), 3)


def test_inline_every_task_runs_and_a_warning_says_so(days, ledger):
    folder = days("a")
    for _ in range(2):
        result = overhand.run(Totals(ledger), folder, inline=True, reuse=True)
        assert ledger.take() == ["a", "a"]
        assert "Inline, every task runs: reuse and resume need a cluster." in result.warnings
