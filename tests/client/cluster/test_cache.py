"""Datasets that are held on the cluster."""

import errno
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest

import overhand
from overhand import agg
from overhand._cluster import transfer
from overhand._cluster.link import Link
from overhand_core.files.descriptions import Output
from overhand_core.messages.status import JobReport, State
from overhand_core.plan.outcome import Outcome
from overhand_master.journal import journal
from overhand_master.scheduler.effects import Effects, Ended
from support.daemons import Daemons
from support.tools import wait_until

IMPATIENT_MASTER = """
from overhand_master.cli import main
from overhand_master.server import keepalives
keepalives.CALL_SECONDS, keepalives.SECONDS_AFTER_A_BREAK = 0.5, 0.1
keepalives.SECONDS_OF_SILENCE = {}
main()
"""
HOLDER = """
import overhand, sys
cached = overhand.Client(sys.argv[1]).from_items([1, 2]).cache()
print("cached", flush=True)
input()
print(cached.count())
"""


@dataclass
class Point:
    x: int


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """A cluster that shares no folder with its client, and keeps nothing that is spare."""
    with Daemons(tmp_path_factory.mktemp("apart") / "daemons") as daemons:
        daemons.master("--share", daemons.folder / "nothing", "--cache", "1")
        daemons.worker()
        yield daemons


@pytest.fixture
def traffic(monkeypatch):
    """The results that a client on another machine downloads, and the data that it uploads."""
    moved, download, chunks_of = [], Link.download, transfer._chunks_of

    def link(*_):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    def noting_chunks(job, name, file):
        moved.extend([] if name.endswith("bundle") else [name])
        return chunks_of(job, name, file)

    monkeypatch.setattr(os, "link", link)
    monkeypatch.setattr(
        Link, "download", lambda link, job: moved.append(job) or download(link, job)
    )
    monkeypatch.setattr(transfer, "_chunks_of", noting_chunks)
    return moved


def results_in(daemons):
    return sorted(path.name for path in daemons.folder.glob("store/cache/result-*"))


def test_a_cache_travels_only_when_it_is_iterated(apart, traffic):
    with overhand.Client(apart.connection_file) as client:
        points = client.from_items(range(3)).map(Point).cache()
        traffic.clear()
        numbers = points.map(lambda point: point.x).cache()
        assert traffic == []
        assert list(points) == list(points) == [Point(0), Point(1), Point(2)]
        assert traffic == [client.jobs()[-2].id]
        again = points.filter(lambda point: point.x).cache()
        assert len(results_in(apart)) == 3
    assert len(traffic) == 1
    wait_until(lambda: results_in(apart) == [])
    for lost in (numbers, again):
        with pytest.raises(overhand.ClusterError, match="cached dataset cannot be read"):
            list(lost)


def test_a_cache_goes_with_the_last_dataset_that_needs_it(apart):
    cached = apart.client.from_items([1, 2]).cache()
    (first,) = results_in(apart)
    doubled = cached.map(lambda n: 2 * n)
    del cached
    for _ in range(5):
        latest = doubled.cache()
    wait_until(lambda: len(results_in(apart)) == 2)
    assert first in results_in(apart)
    del doubled
    wait_until(lambda: first not in results_in(apart))
    assert list(latest) == [2, 4]
    del latest
    wait_until(lambda: results_in(apart) == [])


def test_a_cache_outlives_the_workers_and_the_master(daemons):
    master, worker = daemons.master("--cache", "1"), daemons.worker()
    cached = daemons.client.from_items(["a", "b", "a"]).group_by().aggregate(agg.count()).cache()
    for process in (worker, master):
        process.kill()
        process.wait()
    daemons.master("--cache", "1")
    daemons.worker()
    assert cached.aggregate(agg.sum(1)) == 3
    name = f"result-{daemons.client.jobs()[0].id}"
    assert name in results_in(daemons)
    del cached
    wait_until(lambda: name not in results_in(daemons))


@pytest.mark.parametrize(("blow", "silence"), [(signal.SIGKILL, 3600), (signal.SIGSTOP, 3)])
def test_the_cache_of_a_client_that_disappears_is_freed(daemons, blow, silence):
    daemons.master(program=[sys.executable, "-c", IMPATIENT_MASTER.format(silence)])
    daemons.worker()
    ours = daemons.client.from_items([7]).cache()
    only_ours = results_in(daemons)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    arguments = [sys.executable, "-c", HOLDER, daemons.connection_file]
    with subprocess.Popen(arguments, text=True, **pipes) as holder:
        try:
            assert holder.stdout.readline() == "cached\n"
            assert len(results_in(daemons)) == 2
            holder.send_signal(blow)
            wait_until(lambda: results_in(daemons) == only_ours)
        finally:
            holder.send_signal(signal.SIGCONT)
        if blow == signal.SIGSTOP:
            assert "Call cache() again" in holder.communicate("\n")[1]
    assert list(ours) == [7]


def test_the_history_never_forgets_a_cache_that_is_held(monkeypatch):
    monkeypatch.setattr(journal, "HISTORY_JOBS", 1)
    monkeypatch.setattr(journal, "UNCOLLECTED_JOBS", 1)
    book = journal.Journal(":memory:")
    cache = Outcome((), (), Output(is_in_store=True, is_cache=True, holder="ann"))
    for job, outcome in [("a", cache), ("b", None), ("c", None)]:
        book.write(Effects(ended=[Ended(JobReport(job, job, State.SUCCEEDED, 0), outcome)]))
    assert (book.uncollected(), book.caches()) == (["a"], {"a": "ann"})
    book.mark_collected("a", is_synced=False)
    assert (book.uncollected(), book.caches()) == ([], {})


def test_caches_inline_and_on_spark(spark):
    for client in (overhand.Client("inline"), overhand.Client(spark)):
        numbers = client.from_items([1, 2]).cache().map(lambda n: n + 1).cache()
        assert list(numbers) == [2, 3]
