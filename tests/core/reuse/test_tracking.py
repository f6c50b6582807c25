"""The ways in which running code can depend on a file."""

import contextlib
import glob
import importlib.util
import linecache
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from overhand_core.packages.sites import Sites
from overhand_core.reuse.dependencies import LARGEST_HASHED, Dependencies, changed_file
from overhand_core.reuse.tracking.tracker import DependencyTracker


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")


def watch(action, held=(), own=()):
    """The action's dependencies, or why there are none. A tracker lasts as long as its process."""

    def track():
        tracker = DependencyTracker(b"", Sites())
        tracker.begin(held, own)
        _held_open = action()
        sending.send(tracker.dependencies(()) or tracker.doubt)

    receiving, sending = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=track)
    process.start()
    sending.close()
    with receiving:
        answer = receiving.recv()
    process.join()
    return answer


def what_changed(dependencies):
    return changed_file(dependencies, os.getcwdb()) or None


def put_text(n):
    """The size and the time stay as they were."""
    Path("data/t.py").write_text(f"n = {n}")
    os.utime("data/t.py", (1, 1))


def put_large(n):
    Path("data/t.py").write_text(str(n) * (LARGEST_HASHED + 1))
    os.utime("data/t.py", (1, 1))


def put_another(n):
    Path(f"data/{n}.txt").touch()


def put_link(n):
    Path(f"{n}.txt").write_text(str(n))
    Path("data/t.py").unlink(missing_ok=True)
    os.symlink(f"../{n}.txt", "data/t.py")


def put_table(n):
    pq.write_table(pa.table({"n": [n]}), "data/t.parquet")


def put_array(n):
    np.save("data/t.npy", [n])


def put_row(n):
    with contextlib.closing(sqlite3.connect("data/t.db")) as database:
        database.executescript(f"pragma journal_mode=wal; create table t{n} (n)")


def read():
    return Path("data/t.py").read_text()


def read_if_there():
    with contextlib.suppress(FileNotFoundError):
        Path("data/2.txt").read_text()


def read_on_a_thread():
    (thread := threading.Thread(target=read)).start()
    thread.join()


def import_by_path():
    spec = importlib.util.spec_from_file_location("t", "data/t.py")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))


def query():
    with contextlib.closing(sqlite3.connect("file:data/t.db?mode=rw", uri=True)) as database:
        database.execute("select * from t1")


@pytest.mark.parametrize(
    ("put", "action", "held"),
    [
        (put_text, read, ()),
        (put_large, read, ()),
        (put_link, read, ()),
        (put_text, read_on_a_thread, ()),
        (put_text, import_by_path, ()),
        (put_text, lambda: linecache.updatecache("data/t.py"), ()),
        (put_text, lambda: os.path.getsize("data/t.py"), ()),
        (put_text, lambda: pa.OSFile("data/t.py"), ()),
        (put_another, read_if_there, ()),
        (put_another, lambda: Path("data/2.txt").exists(), ()),
        (put_another, lambda: glob.glob("data/*.txt"), ()),
        (put_another, lambda: list(os.walk("data")), ()),
        (put_row, query, ()),
        (put_array, lambda: np.load("data/t.npy", mmap_mode="r"), ()),
        (put_table, lambda: pq.read_table("data/t.parquet"), ()),
        (put_table, lambda: pq.read_table("data"), ()),
        (put_text, lambda: None, ["data/t.py"]),
        (put_text, lambda: None, ["data"]),
        (put_another, lambda: None, ["data/2.txt"]),
    ],
)
def test_a_change_to_what_was_used_is_found(put, action, held):
    put(1)
    used = watch(action, held)
    assert isinstance(used, Dependencies)
    assert what_changed(used) is None
    put(2)
    assert " data" in what_changed(used)


def test_what_is_only_written_does_not_count():
    def write():
        os.makedirs("data/logs", exist_ok=True)
        if not os.path.exists("log"):
            Path("made").write_text("a")
        with open("log", "a") as log:
            log.write(Path("side").read_text())
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy("side", folder)
            assert Path(folder, *os.listdir(folder)).read_text() == "a"

    Path("side").write_text("a")
    used = watch(write, held=["log", "data/logs"], own=["side"])
    for name in ("log", "made", "side", "data/logs/new"):
        Path(name).write_text("other")
    assert what_changed(used) is None


def test_what_a_job_fetches_once_counts_from_then_on():
    used = watch(lambda: os.path.exists("data/t.py") or put_text(1))
    assert what_changed(used) is None
    put_text(2)
    assert what_changed(used) == "the file data/t.py"


def test_a_file_that_is_saved_again_as_it_was_has_not_changed():
    put_text(1)
    used = watch(read)
    Path("data/t.py").write_text(read())
    assert what_changed(used) is None


def test_what_cannot_be_vouched_for_says_why():
    put_text(1)
    assert "another process" in watch(lambda: subprocess.run(["true"], check=True))
    assert "t.py changed while it ran" in watch(lambda: (read(), put_text(2)))


def test_an_upgraded_package_is_found(tmp_path):
    def use():
        sys.path.append(str(package.parent))
        importlib.import_module("birds")

    (package := tmp_path / "site-packages/birds").mkdir(parents=True)
    (package / "__init__.py").write_text("from . import terns")
    (package / "terns.py").write_text("n = 1")
    used = watch(use)
    assert what_changed(used) is None
    (package / "terns.py").write_text("n = 22")
    assert what_changed(used) == "birds"


def test_python_works_as_usual_while_it_is_tracked():
    put_text(1)
    watch(lambda: (shutil.copytree("data", "copy"), shutil.rmtree("data"), os.stat(path="copy")))
    assert os.path.getmtime("copy/t.py") == 1
