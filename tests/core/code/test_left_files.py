"""Files that functions write on a worker whose disk the client does not see."""

import itertools
import logging
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from support.daemons import Daemons

FOLDERS = ["an empty folder", "a folder with files"]


@pytest.fixture(scope="module", params=FOLDERS)
def distant(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("distant")
    for name in "shared", "theirs":
        (root / name).mkdir()
    with Daemons(root / "state") as daemons:
        daemons.has_files = request.param == "a folder with files"
        if daemons.has_files:
            (root / "theirs" / "model.txt").write_text("weights")
        daemons.master("--share", root / "shared")
        daemons.worker("--slots", 2, cwd=root / "theirs")
        daemons.shared = root / "shared"
        yield daemons


def writes(n):
    Path(f"{n}.txt").write_text("made")


def writes_in_a_folder(n):
    os.makedirs("thumbs", exist_ok=True)
    Path(f"thumbs/{n}.txt").write_text("made")


def writes_and_renames(n):
    Path(f".{n}").write_text("made")
    os.replace(f".{n}", f"renamed-{n}.txt")


def writes_and_checks(n):
    Path(f"checked-{n}.txt").write_text("made")
    assert Path(f"checked-{n}.txt").read_text() == "made"


def has_a_library_write(n):
    import numpy as np

    np.savetxt(f"array-{n}.txt", [n])


def fills_a_database(n):
    sqlite3.connect(f"database-{n}.txt").execute("create table made (n)").close()


def has_compiled_code_write(n):
    pq.write_table(pa.table({"n": [n]}), f"{n}.txt")


def has_a_program_write(n):
    subprocess.run(["touch", f"{n}.txt"], check=True)


@pytest.mark.parametrize(
    ("distant", "function"),
    [
        *itertools.product(FOLDERS, [writes, writes_in_a_folder, writes_and_renames]),
        *itertools.product(FOLDERS, [writes_and_checks, has_a_library_write, fills_a_database]),
        *itertools.product(FOLDERS[:1], [has_compiled_code_write, has_a_program_write]),
    ],
    indirect=["distant"],
)
def test_a_file_that_would_be_lost_fails_the_job(distant, function, tmp_path):
    items = distant.client.from_items([7]).map(function).with_settings(skip_bad_records=5)
    with pytest.raises(overhand.JobFailed, match=r"(?s)7\.txt.*WholeFiles"):
        items.write(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_second_attempt_is_refused_for_the_files_of_the_first(distant, tmp_path):
    def writes_and_fails_once(n):
        Path("again.txt").write_text("made")
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise ConnectionError

    with pytest.raises(overhand.JobFailed, match=r"again\.txt.*WholeFiles"):
        distant.client.from_items([7]).map(writes_and_fails_once).count()


def removes_it(n):
    Path(f"{n}.wav").write_text("sound")
    os.remove(f"{n}.wav")


def uses_tempfile(n):
    Path(tempfile.mkdtemp(), "sound.wav").write_text("sound")


def fills_caches(n):
    for folder in ".models", "joblib_cache":
        os.makedirs(folder, exist_ok=True)
        Path(folder, f"{n}.bin").write_text("weights")


def leaves_a_lock(n):
    Path("model.lock").touch()


def logs(n):
    logging.FileHandler("job.log").emit(logging.makeLogRecord({"msg": n}))


@pytest.mark.parametrize("function", [removes_it, uses_tempfile, fills_caches, leaves_a_lock, logs])
def test_temporary_files_and_caches_do_not_count(distant, function):
    assert distant.client.from_items(range(200)).map(function).count() == 200


def test_a_shared_folder_may_be_written(distant):
    shared = distant.shared
    distant.client.from_items([7]).map(lambda n: (shared / f"{n}.txt").write_text("made")).count()
    assert (shared / "7.txt").read_text() == "made"


def test_a_library_may_fill_a_folder_of_its_own_choice(distant):
    def downloads(n):
        import numpy as np

        # A function that passes for NumPy's own. The worker's folder stands for the user's home.
        library = {"__file__": np.__file__, "os": os, "Path": Path, "data": f"{home}/data"}
        exec("def get(): os.makedirs(data); Path(data, 'words').write_text('a')", library)
        library["get"]()

    home = distant.shared.with_name("theirs")
    assert distant.client.from_items([7]).map(downloads).count() == 1
    shutil.rmtree(home / "data")


def test_a_file_that_is_opened_for_writing_but_not_changed_does_not_count(distant):
    path = distant.shared.with_name("theirs") / "table.bin"
    path.write_text("a")
    opened = distant.client.from_items([path]).map(lambda path: path.open("r+").read())
    assert list(opened) == ["a"]
    path.unlink()


def test_the_workers_own_files_are_found(distant):
    found = distant.client.from_items(["model.txt"]).map(os.path.exists)
    assert list(found) == [distant.has_files]


def test_a_local_cluster_writes_in_the_programs_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with overhand.Client("local") as client:
        client.from_items([7]).map(writes).count()
    assert (tmp_path / "7.txt").read_text() == "made"
