"""What runs in a plain script runs in a task."""

import multiprocessing
import os
import signal
import time

import psutil
import pytest

import overhand
import overhand.spark
from overhand_core import machine
from support.tools import python, wait_until

RUN = "print(*(value for _, value in overhand.run(Try(), overhand.Pairs([(0, 0)]))))"
GUARDED = f"if __name__ == '__main__':\n    {RUN}"
JOB = """
import overhand
import overhand.spark
class Try(overhand.Job):
    max_attempts = 1
    def map(self, key, value):
        yield key, attempt()
"""


@pytest.fixture
def launch(cluster, write):
    def launch(source, ending=GUARDED):
        script = write("job.py", source + JOB + ending)
        return python(script, cwd=script.parent, OVERHAND_CLUSTER=cluster.connection_file)

    return launch


POOLS = """
import concurrent.futures, multiprocessing
FACTOR = 1
def scale(number):
    return number * FACTOR
def attempt():
    found = []
    for method in ("fork", "spawn", "forkserver"):
        context = multiprocessing.get_context(method)
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            found += pool.map(scale, [2])
    with multiprocessing.get_context("spawn").Manager() as manager:
        return list(manager.list(found))
if __name__ == "__main__":
    FACTOR = 3
"""


@pytest.mark.parametrize("ending", [GUARDED, RUN], ids=["guarded", "by value"])
def test_pools_and_managers(launch, ending):
    finished = launch(POOLS, ending)
    assert (finished.stdout, finished.stderr) == ("[6, 6, 6]\n", "")


@pytest.mark.parametrize("ending", [GUARDED, RUN], ids=["guarded", "by value"])
def test_ctypes(launch, ending):
    source = """
import ctypes
class Header(ctypes.BigEndianStructure):
    _pack_ = 1
    _fields_ = [("flag", ctypes.c_uint8), ("size", ctypes.c_uint16)]
class Frame(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_uint8), ("tag", ctypes.c_char * 2))
def attempt():
    names = [name for name, _ in Frame._fields_]
    return Header.from_buffer_copy(b"F\\1\\2").size, Frame.from_buffer_copy(b"Aok").tag, names
"""
    finished = launch(source, ending)
    assert (finished.stdout, finished.stderr) == ("(258, b'ok', ['kind', 'tag'])\n", "")


def test_closures_and_function_attributes_are_as_at_submit(launch):
    source = """
def make():
    items = []
    def add(item):
        items.append(item)
        return items
    return add
add = make()
class Outer:
    class Inner:
        size = 0
def attempt(*, extra=[]):
    return add(2), attempt.unit, extra, Outer.Inner.size
if __name__ == "__main__":
    add(1), attempt.__kwdefaults__["extra"].append(3)
    attempt.unit, Outer.Inner.size = "kg", 4
"""
    assert launch(source).stdout == "([1, 2], 'kg', [3], 4)\n"


def test_logging_levels(launch):
    source = """
import logging
def attempt():
    for name in ("plain", "chatty", "quiet"):
        logging.getLogger(name).debug("%s debug", name)
        logging.getLogger(name).info("%s info", name)
if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    logging.getLogger("chatty").setLevel(logging.DEBUG)
    logging.getLogger("quiet").setLevel(logging.ERROR)
"""
    assert launch(source).stderr == "plain info\nchatty debug\nchatty info\n"


def test_decimals_round_as_in_the_script(launch):
    source = """
import decimal
def attempt():
    print(decimal.Decimal("0.125").quantize(decimal.Decimal("0.01")), decimal.Decimal(1) / 3)
if __name__ == "__main__":
    decimal.setcontext(decimal.Context(prec=4, rounding=decimal.ROUND_HALF_UP))
"""
    assert "0.13 0.3333\n" in launch(source).stdout


WORDS = """
import importlib.resources, pkgutil
from pathlib import Path
HERE = Path(__file__).parent
def read():
    by_resources = importlib.resources.files(__name__).joinpath("lists/stop.txt").read_text()
    by_glob = [path.read_text() for path in HERE.glob("*/*.txt")]
    return by_resources, pkgutil.get_data(__name__, "lists/stop.txt").decode(), by_glob
"""
# The folder goes once the job is packed, so that the workers cannot see it.
HIDING = """
if __name__ == "__main__":
    import overhand._submit.submission, os
    def pack_and_hide(*arguments, pack=overhand._submit.submission.build_bundle):
        bundle = pack(*arguments)
        os.rename(os.getcwd(), os.getcwd() + "-hidden")
        return bundle
    overhand._submit.submission.build_bundle = pack_and_hide
"""


@pytest.mark.parametrize("hiding", ["", HIDING], ids=["shared disk", "other disk"])
def test_package_data(launch, write, hiding):
    write("words/__init__.py", WORDS), write("words/lists/stop.txt", "the")
    finished = launch(f"from words import read as attempt\n{hiding}")
    assert (finished.stdout, finished.stderr) == ("('the', 'the', ['the'])\n", "")


def test_a_folder_that_the_worker_lacks_is_not_taken_for_empty(launch, write):
    write("stop.txt", "the")
    source = "import pathlib\ndef attempt():\n  return [*pathlib.Path(__file__).parent.glob('*')]\n"
    assert "is on the client, and this worker cannot see it" in launch(source + HIDING).stderr


class Threads(overhand.Job):
    def map(self, key, value):
        yield key, os.environ["OMP_NUM_THREADS"]


@pytest.mark.parametrize("workers, chosen", [(1, None), (2, None), (1, "7")])
def test_threads_fit_the_slot(monkeypatch, workers, chosen):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if chosen:
        monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    with overhand.LocalCluster(workers, slots=1) as cluster, overhand.Client(cluster) as client:
        ((_, threads),) = client.run(Threads(), overhand.Pairs([(0, 0)]), reducers=0)
    assert threads == (chosen or str(max(machine.cores() // workers, 1)))


class WaitsForFile(overhand.Job):
    reducers, task_timeout, max_attempts = 0, 1, 1

    def map(self, started, go):
        started.touch()
        while not go.exists():
            self.count("looks")
            time.sleep(0.01)
        yield "done", None


def test_a_pause_of_the_machine_is_no_timeout(tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    with overhand.LocalCluster(1, slots=1) as cluster, overhand.Client(cluster) as client:
        handle = client.submit(WaitsForFile(), overhand.Pairs([(started, go)]))
        wait_until(started.exists)
        daemons = [psutil.Process(one.pid) for one in (cluster.master, *cluster.workers)]
        everyone = [*daemons, *daemons[1].children(recursive=True)]
        try:
            for process in everyone:
                process.send_signal(signal.SIGSTOP)
            time.sleep(2)  # the pause itself
        finally:
            for process in everyone:
                process.send_signal(signal.SIGCONT)
        go.touch()
        assert list(handle.wait()) == [("done", None)]


def double(number):
    return 2 * number


class Pooled(overhand.Job):
    def map(self, key, method):
        context = multiprocessing.get_context(method)
        with context.Pool(1) as pool, context.Manager() as manager:
            yield key, list(manager.list(pool.map(double, [key])))


def test_pools_and_managers_on_spark(spark):
    pairs = overhand.Pairs(enumerate(["fork", "spawn", "forkserver"]))
    assert list(overhand.spark.run(spark, Pooled(), pairs)) == [(0, [0]), (1, [2]), (2, [4])]


def test_what_the_script_registers_as_it_runs_reaches_the_workers(cluster, tmp_path):
    (tmp_path / "job.py").write_text("""
import functools, overhand

@functools.singledispatch
def kind(thing):
    return "other"

@kind.register
def _(thing: float):
    return "float"

if __name__ == "__main__":
    kind.register(int, lambda thing: "int")
    print(*overhand.from_items([1, 0.5, "a"]).map(lambda thing: kind(thing)))
""")
    finished = python("job.py", cwd=tmp_path, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.stdout == "int float other\n", finished.stderr
