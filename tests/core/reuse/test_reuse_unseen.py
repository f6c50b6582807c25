"""Which of the files that libraries read, with no call of Python's `open`, count for `reuse`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

SCRIPT = """
import json, overhand, duckdb
YEAR = 2020
def total(query):
    return duckdb.sql(query).fetchall()[0][0]
if __name__ == "__main__":
    with overhand.Client() as client:
        result = {}.with_settings(reuse=True).write("out", overwrite=True)
        print(json.dumps([*client.read("out"), result.counters["reused_tasks"]]))
"""
LIST = "client.read('list.txt')"
OF_A_PATH = """.map(lambda path: total(f"select sum(n) from '{path}'"))"""
OF_A_GLOB = """.map(lambda _: total("select sum(n) from 'rates_*.csv'"))"""


@pytest.mark.parametrize(
    ("pipeline", "edited", "total"),
    [
        (LIST + OF_A_PATH, "rates_2020.csv", "2"),
        (LIST + OF_A_GLOB, "rates_2021.csv", "3"),
        (LIST + """.map(lambda _: total(f"from 'rates_{YEAR}.csv'"))""", "rates_2020.csv", "2"),
    ],
    ids=["named by a record", "a new match of a glob", "a name that is put together"],
)
def test_a_file_that_compiled_code_opens(rerunner, tmp_path, pipeline, edited, total):
    listed = "rates_2020.csv" if OF_A_PATH in pipeline else "once"
    files = {"job.py": SCRIPT.format(pipeline), "list.txt": listed, "rates_2020.csv": "n\n1\n"}
    assert rerunner.run(tmp_path, files) == ["1", 0]
    assert rerunner.run(tmp_path, files) == ["1", 1]
    assert rerunner.run(tmp_path, {edited: "n\n2\n"}) == [total, 0]


def test_a_file_that_a_job_within_a_task_reads(rerunner, tmp_path):
    step = ".flat_map(lambda _: overhand.Client('inline').read('n'))"
    script = SCRIPT.replace(", duckdb", "").format(LIST + step)
    assert rerunner.run(tmp_path, {"job.py": script, "list.txt": "once", "n": "1"}) == ["1", 0]
    assert rerunner.run(tmp_path, {"n": "2"}) == ["2", 0]


def test_a_file_behind_a_lazy_frame(rerunner, tmp_path):
    pytest.importorskip("polars")
    step = ".map(lambda _, rates=polars.scan_csv('rates.csv'): rates.collect()['n'][0])"
    script = SCRIPT.replace("duckdb", "polars").format(LIST + step)
    files = {"job.py": script, "list.txt": "once", "rates.csv": "n\n1\n"}
    assert rerunner.run(tmp_path, files) == ["1", 0]
    assert rerunner.run(tmp_path, {"rates.csv": "n\n2\n"}) == ["2", 0]


def test_a_glob_of_the_jobs_own_output_is_no_change(rerunner, tmp_path):
    script = SCRIPT.format(f"{LIST}.map(lambda line: duckdb and line + 'out/part*')")
    files = {"job.py": script, "list.txt": "in "}
    assert [rerunner.run(tmp_path, files)[1] for _ in range(2)] == [0, 1]


def test_a_second_parquet_file_leaves_the_first_as_it_was(rerunner, tmp_path):
    script = SCRIPT.replace(", duckdb", "").format("client.read('*.parquet').map(len)")
    for count, name in enumerate(["mon.parquet", "tue.parquet"]):
        pq.write_table(pa.table({"n": [1]}), tmp_path / name)
        assert rerunner.run(tmp_path, {"job.py": script})[-1] == count
