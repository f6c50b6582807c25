"""The ways in which running code can depend on a file."""

import contextlib
import glob
import importlib.util
import linecache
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

from overhand_core.reuse.seen import LARGEST_HASHED
from overhand_core.reuse.witness import Seen, Witness, what_changed


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")


def watch(action, held=(), own=()):
    with contextlib.closing(Witness()) as witness:
        witness.expect(held, own)
        _held_open = action()
        return witness.seen()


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
def test_a_change_to_what_was_looked_at_is_found(put, action, held):
    put(1)
    seen = watch(action, held)
    assert isinstance(seen, Seen)
    assert what_changed(seen) is None
    put(2)
    assert " data" in what_changed(seen)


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
    seen = watch(write, held=["log", "data/logs"], own=["side"])
    for name in ("log", "made", "side", "data/logs/new"):
        Path(name).write_text("other")
    assert what_changed(seen) is None


def test_what_a_job_fetches_once_counts_from_then_on():
    seen = watch(lambda: os.path.exists("data/t.py") or put_text(1))
    assert what_changed(seen) is None
    put_text(2)
    assert what_changed(seen) == "the file data/t.py"


def test_a_file_that_is_saved_again_as_it_was_has_not_changed():
    put_text(1)
    seen = watch(read)
    Path("data/t.py").write_text(read())
    assert what_changed(seen) is None


def test_a_relative_path_means_another_file_in_another_folder():
    put_text(1)
    seen = watch(read)
    os.chdir("data")
    assert what_changed(seen) == "the current folder"


def test_what_cannot_be_vouched_for_says_why():
    put_text(1)
    assert "another process" in watch(lambda: subprocess.run(["true"], check=True))
    assert "t.py changed while it ran" in watch(lambda: (read(), put_text(2)))


def test_an_upgraded_package_is_found(tmp_path):
    (package := tmp_path / "site-packages/birds").mkdir(parents=True)
    (package / "__init__.py").write_text("from . import terns")
    (package / "terns.py").write_text("n = 1")
    program = (
        "import sys, pathlib; from overhand_core.reuse.witness import *\n"
        "sys.path.append('site-packages'); witness = Witness()\n"
        "import birds; seen = witness.seen(); print(what_changed(seen))\n"
        "pathlib.Path('site-packages/birds/terns.py').write_text('n = 22')\n"
        "print(what_changed(seen))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"None", b"birds"]


def test_python_works_as_usual_while_it_is_watched_and_afterwards():
    put_text(1)
    before = os.stat, os.fspath
    watch(lambda: (shutil.copytree("data", "copy"), shutil.rmtree("data"), os.stat(path="copy")))
    assert os.path.getmtime("copy/t.py") == 1
    assert (os.stat, os.fspath) == before
