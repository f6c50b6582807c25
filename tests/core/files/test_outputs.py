"""Several outputs from one job, and outputs of which only some partitions are replaced."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pandas
import pyarrow.parquet
import pytest

import overhand
from overhand import Csv, JsonLines, Parquet, Records, UsageError, agg, write_all
from overhand_core.files import filesystem
from overhand_core.files.commit import folders
from support.daemons import Daemons
from support.tools import contents, python

# Runs a program that dies just before its nth rename in a folder.
DYING = """
import itertools, os, sys
renames, fatal, folder = itertools.count(), int(sys.argv.pop(1)), sys.argv.pop(1)
def audit(event, arguments):
    if event == "os.rename" and folder in str(arguments[1]) and next(renames) == fatal:
        os.kill(os.getpid(), 9)
sys.addaudithook(audit)
"""


@pytest.fixture(scope="module")
def apart(server, tmp_path_factory):
    """A cluster that shares only one folder with its client, and can reach S3."""
    with Daemons(tmp_path_factory.mktemp("apart") / "daemons") as daemons:
        daemons.shared = tmp_path_factory.mktemp("shared")
        daemons.master("--share", daemons.shared)
        daemons.worker()
        yield daemons


@pytest.fixture
def inline():
    return overhand.Client("inline")


@pytest.fixture(params=["inline", "in place", "through the store", "s3"])
def way(request, apart, inline, place, tmp_path):
    """A client, and a path for it to write."""
    return {
        "inline": (inline, f"{tmp_path}/out"),
        "in place": (apart.client, f"{apart.shared}/{tmp_path.name}"),
        "through the store": (apart.client, f"{tmp_path}/out"),
        "s3": (inline, f"{place.url}/out"),
    }[request.param]


def lines(folder):
    return sorted(overhand.Client("inline").read(folder, overhand.Text()))


def write_days(client, path, rows, format=None, by="day", **options):
    rows = [{"day": row[0], "n": row[1]} if isinstance(row, tuple) else row for row in rows]
    options = {"partition_by": by, "overwrite": "partitions"} | options
    return client.from_items(rows).write(path, format or Parquet(), **options)


def days(path, format=None):
    rows = overhand.Client("inline").read(path, format)
    return sorted((row["day"], row["n"]) for row in rows)


@pytest.mark.parametrize("is_inline", [True, False])
def test_one_job_writes_to_every_kind_of_place(apart, inline, place, tmp_path, is_inline):
    client = inline if is_inline else apart.client
    numbers = client.from_items(["1", "2", "x", "3"]).map(
        lambda n: overhand.count("seen") or int(n)
    )
    numbers = numbers.with_settings(skip_bad_records=1)
    paths = [f"{tmp_path}/a/out", f"{place.url}/sum", f"{apart.shared}/odd", f"{tmp_path}/b/out"]
    total = numbers.group_by(lambda _: "all").aggregate(agg.sum())
    results = write_all(
        [
            numbers.write(paths[0], lazy=True),
            total.write(paths[1], lazy=True),
            numbers.filter(lambda n: n % 2).write(paths[2], lazy=True, overwrite=True),
            total.write(paths[3], Records(), lazy=True),
        ]
    )
    assert [result.output for result in results] == paths
    assert list(map(lines, paths[:3])) == [["1", "2", "3"], ["all\t6"], ["1", "3"]]
    assert list(results[3]) == list(client.read(results[3])) == [("all", 6)]
    assert results[0].counters["seen"] in (3, 4)  # with or without the call that failed
    assert "'x'" in Path(paths[0], "_skipped/records.jsonl").read_text().replace('"', "'")
    assert not [*tmp_path.glob(".*"), *apart.shared.glob(".*")]
    assert not list(apart.folder.glob("store/cache/result-*_*"))


def test_no_output_appears_if_the_job_fails(client, tmp_path):
    numbers = client.from_items([1, 0]).with_settings(max_attempts=1)
    good = numbers.write(tmp_path / "good", lazy=True)
    with pytest.raises(overhand.JobFailed, match="ZeroDivisionError"):
        write_all([good, numbers.map(lambda n: 1 / n).write(tmp_path / "bad", lazy=True)])
    assert os.listdir(tmp_path) == []


def test_outputs_are_taken_back_if_the_last_cannot_be_published(
    inline, place, tmp_path, monkeypatch
):
    paths = [f"{place.url}/out", f"{tmp_path}/old", f"{tmp_path}/new", f"{tmp_path}/last"]
    write_all(inline.from_items(["old"]).write(path, lazy=True) for path in paths[:2])
    before, switch = (place.contents("out/"), contents(tmp_path)), folders.switch

    def failing(output, files):
        if output.path == paths[-1]:
            raise PermissionError("not now")
        switch(output, files)

    monkeypatch.setattr(folders, "switch", failing)
    with pytest.raises(PermissionError):
        write_all(inline.from_items(["new"]).write(p, overwrite=True, lazy=True) for p in paths)
    assert (place.contents("out/"), contents(tmp_path)) == before


@pytest.mark.parametrize("rename", [1, 2, 3])
def test_a_master_that_is_killed_while_publishing_finishes(daemons, inline, tmp_path, rename):
    folder = tmp_path / "place"
    write_days(inline, folder / "days", [("mon", 1), ("tue", 2)])
    program = DYING + "from overhand_master.cli import main; main()"
    master = daemons.master(program=[sys.executable, "-c", program, str(rename), str(folder)])
    daemons.worker()
    writes = [
        write_days(daemons.client, folder / "days", [("tue", 3)], lazy=True),
        daemons.client.from_items(["a"]).write(folder / "text", lazy=True),
    ]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(write_all, writes)
        assert master.wait() == -9
        daemons.master()
        running.result()
    assert (days(folder / "days"), lines(folder / "text")) == ([("mon", 1), ("tue", 3)], ["a"])
    assert sorted(os.listdir(folder)) == ["days", "text"]


@pytest.mark.parametrize("rename", [1, 3])
def test_a_delivery_that_is_killed_is_finished_by_the_next(apart, tmp_path, rename):
    program = DYING + (
        "import overhand\n"
        "items = overhand.from_items([1])\n"
        "overhand.write_all(items.write(f'{folder}/{name}', lazy=True) for name in 'ab')"
    )
    cluster = str(apart.connection_file)
    assert python("-c", program, rename, tmp_path, OVERHAND_CLUSTER=cluster).returncode == -9
    apart.client.job(apart.client.jobs()[-1].id).wait()
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]
    assert lines(tmp_path / "a") == lines(tmp_path / "b") == ["1"]


def test_bad_use_of_write_all_says_what_to_write(inline, tmp_path, write):
    items = inline.from_items([1])

    def lazy(name, dataset=None, **settings):
        dataset = items if dataset is None else dataset
        return dataset.with_settings(**settings).write(tmp_path / name, lazy=True)

    assert write_all([]) == []
    for writes, message in [
        ([lazy("a"), lazy("a")], "overlap"),
        ([lazy("a/b"), lazy("a")], "overlap"),
        ([lazy("in/a"), lazy("b", inline.read(write("t", "x").parent))], "overlaps the input"),
        ([lazy("a"), lazy("b", overhand.Client("inline").from_items([]))], "different clients"),
        ([lazy("a"), items.write(tmp_path / "done")], "add lazy=True"),
        ([items], r"write\(output, lazy=True\)"),
        (lazy("a"), "needs a list"),
        (items, "needs a list"),
        ([lazy("a", reducers=1), lazy("b", reducers=2)], "reducers=1 while another has reducers=2"),
        ([lazy("a", input_format=Csv()), lazy("b")], "only some have an input_format"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_all(writes)
    assert sorted(os.listdir(tmp_path)) == ["done", "in"]
    results = write_all([lazy("a", compression="gzip"), lazy("b", output_format=JsonLines())])
    assert [result.parts[0].name for result in results] == ["part-m-00000.gz", "part-m-00000.jsonl"]


def test_only_the_partitions_that_are_written_are_replaced(way):
    client, path = way
    write_days(client, path, [])
    assert days(path) == []
    write_days(client, path, [("mon", 1), ("tue", 2), ("tue", 3)])
    for _ in range(2):
        result = write_days(client, path, [("tue", 4), ("wed", 5)])
        assert days(path) == [("mon", 1), ("tue", 4), ("wed", 5)]
    assert days(result) == [("tue", 4), ("wed", 5)]
    assert days(write_days(client, path, [])) == []
    assert days(path) == [("mon", 1), ("tue", 4), ("wed", 5)]
    write_days(client, path, [("thu", 6)], overwrite=True)
    assert days(path) == [("thu", 6)]


class ByDay(overhand.Job):
    output_format = JsonLines()

    def map(self, day, n):
        yield None, {"day": day, "n": n}

    def folder(self, _, row):
        return row["day"]


def run_days(client, path, rows, overwrite="partitions"):
    return client.run(ByDay(), overhand.Pairs(rows), path, overwrite=overwrite, reducers=0)


def test_a_job_replaces_only_the_folders_that_it_writes(way):
    client, path = way
    for rows in ([], [("mon", 1), ("tue", 2), ("tue/late", 3)], [("tue", 4), ("wed", 5)], []):
        run_days(client, path, rows)
    assert days(path) == [("mon", 1), ("tue", 4), ("tue/late", 3), ("wed", 5)]


def test_a_job_that_cannot_replace_partitions_changes_nothing(inline, out):
    run_days(inline, out, [("", 1), ("mon", 2)], overwrite=False)
    before = contents(out)
    with pytest.raises(UsageError, match='or overwrite="partitions"'):
        run_days(inline, out, [("tue", 3)], overwrite=False)
    with pytest.raises(UsageError, match="is not partitioned"):
        run_days(inline, out, [("tue", 3)])
    with pytest.raises(UsageError, match="overwrite must be"):
        run_days(inline, out, [("tue", 3)], overwrite="partition")
    with pytest.raises(UsageError, match="has a folder method"):
        inline.run(overhand.Job(), overhand.Pairs([]), out, overwrite="partitions")
    with pytest.raises(overhand.Error, match="every pair needs a folder"):
        run_days(inline, out.with_name("other"), [("", 3)])
    assert contents(out) == before


WRITING_TUESDAY = """
import overhand
rows = overhand.Client("inline").from_items([{"day": "tue", "n": 3}])
rows.write(sys.argv[1], overhand.JsonLines(), partition_by="day", overwrite="partitions")
"""


@pytest.mark.parametrize(("rename", "n"), [(0, 2), (1, 3)])
def test_no_partition_is_out_of_sight_after_a_kill(inline, out, rename, n):
    write_days(inline, out, [("mon", 1), ("tue", 2)], JsonLines())
    assert python("-c", DYING + WRITING_TUESDAY, rename, out.parent, out).returncode == -9
    assert days(out) == [("mon", 1), ("tue", n)]
    write_days(inline, out, [("wed", 4)], JsonLines())
    assert days(out) == [("mon", 1), ("tue", n), ("wed", 4)]


@pytest.mark.parametrize("day", ["tue", "wed"])
def test_writing_one_partition_leaves_the_others_untouched(inline, out, day):
    write_days(inline, out, [("mon", 1), ("tue", 2)], JsonLines())
    os.utime(out / "_SUCCESS", (0, 0))
    others = [out / "day=mon", *(out / "day=mon").iterdir()]
    before = [(path.stat().st_ino, path.stat().st_ctime_ns) for path in others]
    write_days(inline, out, [(day, 3)], JsonLines())
    assert dict(days(out)) == {"mon": 1, "tue": 2, day: 3}
    assert [(path.stat().st_ino, path.stat().st_ctime_ns) for path in others] == before
    assert (out / "_SUCCESS").stat().st_mtime > 0


def test_a_disk_that_cannot_swap_folders_replaces_one_partition(inline, out, monkeypatch):
    write_days(inline, out, [("mon", 1), ("tue", 2)], JsonLines())
    monkeypatch.setattr(folders, "exchange", lambda *_: False)
    write_days(inline, out, [("tue", 3)], JsonLines())
    assert days(out) == [("mon", 1), ("tue", 3)]


@pytest.mark.parametrize("day", ["tue", "wed"])
def test_one_partition_is_taken_back_if_another_output_fails(inline, tmp_path, monkeypatch, day):
    write_days(inline, tmp_path / "days", [("mon", 1), ("tue", 2)], JsonLines())
    before, switch = contents(tmp_path), folders.switch

    def failing(output, files):
        if not output.partitioning:
            raise PermissionError("not now")
        switch(output, files)

    monkeypatch.setattr(folders, "switch", failing)
    first = write_days(inline, tmp_path / "days", [(day, 3)], JsonLines(), lazy=True)
    with pytest.raises(PermissionError):
        write_all([first, inline.from_items(["a"]).write(tmp_path / "last", lazy=True)])
    assert contents(tmp_path) == before


def test_partitions_that_a_kill_left_aside_are_not_forgotten(inline, out):
    write_days(inline, out, [("mon", 1), ("tue", 2)], JsonLines())
    unable = "import overhand_core.files.commit.folders as f; f.exchange = lambda *_: False\n"
    assert python("-c", DYING + unable + WRITING_TUESDAY, 2, out.parent, out).returncode == -9
    with pytest.raises(UsageError, match="was cut off") as refusal:
        write_days(inline, out, [("wed", 4)], JsonLines())
    os.rename(*re.search(r"rename (\S+) to (\S+)\. ", str(refusal.value)).groups())
    write_days(inline, out, [("wed", 4)], JsonLines())
    assert days(out) == [("mon", 1), ("tue", 2), ("wed", 4)]


def test_partitions_on_s3_are_put_back_after_a_kill(inline, place):
    write_days(inline, path := f"{place.url}/out", [("mon", 1), ("tue", 2)], JsonLines())
    dying = (
        "import os, sys, overhand_core.files.commit.partitions as p\n"
        "p.needed = lambda *_: os.kill(os.getpid(), 9)\n"
    )
    assert python("-c", dying + WRITING_TUESDAY, path).returncode == -9
    with pytest.raises(UsageError, match="was cut off") as refusal:
        write_days(inline, path, [("wed", 4)], JsonLines())
    filesystem.remove(re.search(r"delete (\S+/claim)", str(refusal.value))[1])
    write_days(inline, path, [("wed", 4)], JsonLines())
    assert days(path) == [("mon", 1), ("tue", 2), ("wed", 4)]


def test_the_marker_lists_the_partitions_that_stay(way):
    client, path = way
    for rows in ([], [("mon", 1), ("tue", 2)], [("tue", 3)]):
        write_days(client, path, rows, overhand.Text(), compression="gzip")
    with filesystem.open_read(f"{path}/_SUCCESS") as marker:
        names = sorted(json.load(marker)["files"])
    assert names == ["day=mon/part-m-00000.gz", "day=tue/part-m-00000.gz"]
    assert len(lines(path)) == 2


def test_a_partition_is_the_innermost_folder(inline, out):
    write_days(inline, out, [("mon", 1), ("mon", 2)], JsonLines(), ["day", "n"])
    write_days(inline, out, [("mon", 2), ("mon", 3)], JsonLines(), ["day", "n"])
    assert days(out) == [("mon", 1), ("mon", 2), ("mon", 3)]


def test_other_programs_open_partitions_from_several_runs(inline, out):
    write_days(inline, out, [])
    write_days(inline, out, [{"day": "tue", "n": 1.5, "note": "x"}])
    write_days(inline, out, [{"day": "mon", "note": None, "n": 2}])
    write_days(inline, out, [{"day": "fri", "n": None}])
    write_days(inline, out, [])
    rows = [("fri", None, None), ("mon", 2.0, None), ("tue", 1.5, "x")]
    table = pyarrow.parquet.read_table(out).select(["day", "n", "note"])
    assert [tuple(row.values()) for row in table.to_pylist()] == rows
    query = f"SELECT day, n, note FROM '{out}/**/*.parquet' ORDER BY day"
    assert duckdb.sql(query).fetchall() == rows
    assert pandas.read_parquet(out)["n"].sum() == 3.5


def test_new_csv_partitions_get_the_earlier_header(inline, out):
    write_days(inline, out, [{"day": "mon", "a": 1, "b": 2}], Csv())
    write_days(inline, out, [{"b": 3, "day": "tue"}], Csv())
    assert (out / "day=tue/part-m-00000.csv").read_text() == "day,a,b\ntue,,3\n"


@pytest.mark.parametrize(
    ("earlier", "later", "message"),
    [
        ({}, {"by": "n"}, "partitioned by day, and this write is by n"),
        ({}, {"by": ["day", "n"]}, "is by day, n"),
        ({"by": None, "overwrite": False}, {}, "is not partitioned"),
        ({}, {"format": Csv()}, r"suffix \.parquet, and .* suffix \.csv"),
        ({"format": Records()}, {"format": overhand.Text()}, "holds Records"),
        ({}, {"rows": [("tue", "two")]}, "'n' is string in the new partitions and int64"),
    ],
)
def test_partitions_that_would_not_make_one_table_are_refused(inline, out, earlier, later, message):
    write_days(inline, out, [("mon", 1)], **earlier)
    before = contents(out)
    with pytest.raises(overhand.Error, match=message):
        write_days(inline, out, **{"rows": [("tue", 2)]} | later)
    assert contents(out) == before


def test_foreign_files_are_safe_and_partitions_stay_private(inline, out):
    write_days(inline, out, [("mon", 1), ("tue", 2)])
    (out / "day=mon").chmod(0o700)
    write_days(inline, out, [("tue", 3)])
    assert (out / "day=mon").stat().st_mode & 0o777 == 0o700
    (out / "day=tue/notes.txt").write_text("mine")
    with pytest.raises(UsageError, match=r"holds day=tue/notes\.txt"):
        write_days(inline, out, [("tue", 4)])


def test_programs_that_add_partitions_at_once_lose_none(out):
    program = (
        "import overhand, sys\n"
        "for n in range(15):\n"
        "    rows = overhand.Client('inline').from_items([{'day': sys.argv[1] + str(n), 'n': n}])\n"
        "    rows.write(sys.argv[2], overhand.JsonLines(), partition_by='day',"
        " overwrite='partitions')"
    )
    with ThreadPoolExecutor(2) as pool:
        ended = list(pool.map(lambda name: python("-c", program, name, out), "ab"))
    assert [process.stderr for process in ended] == ["", ""]
    assert len(days(out)) == 30


def test_several_outputs_on_spark(spark, tmp_path):
    client = overhand.Client(spark)
    write_days(client, tmp_path / "days", [("mon", 1), ("tue", 2)])
    text = client.from_items(["a"]).write(tmp_path / "text", lazy=True)
    write_all([text, write_days(client, tmp_path / "days", [("tue", 3)], lazy=True)])
    assert (days(tmp_path / "days"), lines(tmp_path / "text")) == ([("mon", 1), ("tue", 3)], ["a"])
