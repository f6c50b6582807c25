import os
import re
import runpy
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

import overhand
import overhand.spark
from overhand import Pairs
from support.jobs import Collect, Gate, Paths, Positions
from support.s3 import free_ports
from support.tools import ROOT, command, contents, is_gone, parts, wait_until

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.fixture(scope="module", autouse=True)
def java():
    if not shutil.which("java"):
        pytest.skip("Spark needs Java: run .ci/prepare")


@pytest.fixture(scope="module")
def spark():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        builder = SparkSession.builder.master("local[2,2]").config("spark.ui.enabled", "false")
        with builder.config("spark.ui.showConsoleProgress", "false").getOrCreate() as session:
            yield session


def assert_same(ours, theirs):
    assert contents(theirs.folder) == contents(ours.folder)
    assert (theirs.steps, theirs.partitions, theirs.warnings) == (
        ours.steps,
        ours.partitions,
        ours.warnings,
    )


class Enough(Exception):
    """Two rounds of a loop show all that more would."""


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_gives_the_same_files_and_counters(
    spark, client, example, tmp_path, monkeypatch
):
    jobs_run = []

    def on_both(job, input, output=None):
        ours = client.run(job, input, output and "ours")
        assert_same(ours, theirs := overhand.spark.run(spark, job, input, output and "theirs"))
        jobs_run.append(job)
        if len(jobs_run) == 3:
            raise Enough
        return theirs

    class BothClient(ExitStack):
        run = staticmethod(on_both)

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", re.search(r"^python (.*)", example.read_text(), re.MULTILINE)[1].split()
    )
    monkeypatch.setattr(overhand, "run", on_both, raising=False)
    monkeypatch.setattr(overhand, "Client", BothClient, raising=False)
    try:
        runpy.run_path(str(example), run_name="__main__")
    except Enough:
        assert example.stem == "pagerank"
    assert jobs_run


class Mean(overhand.Job):
    def map(self, offset, line):
        if self.task.attempt == 0 and offset == 0:
            os._exit(1)
        yield "all", int(line)

    def reduce(self, key, numbers):
        yield key, sum(numbers) / len(numbers)

    combine = reduce


def test_retries_bad_records_and_an_unsound_combiner(spark, client, write):
    options = {"input": write("t", "0\n0\n0\n8\nx\n"), "split_size": 6, "skip_bad_records": 1}
    assert_same(
        client.run(Mean(), **options), result := overhand.spark.run(spark, Mean(), **options)
    )
    assert list(result) == [("all", 2)]


def test_balanced_placement_and_large_buckets(spark, client, write):
    text = write("t", "".join(f"hot {number % 5000}\n" for number in range(400_000)))
    options = {"partitioner": overhand.BalancedPartitioner(), "split_size": "3MB"}
    assert_same(
        client.run(Positions(), text, **options),
        overhand.spark.run(spark, Positions(), text, **options),
    )


def test_failures_and_refusals(spark, write, out):
    with pytest.raises(overhand.JobFailed, match=r"(?s)int\(line\).*t:2") as caught:
        overhand.spark.run(spark, Paths(), write("t", "1\nx\n"), out)
    assert "org.apache" not in str(caught.value)
    assert os.listdir(out.parent) == ["in"]
    with pytest.raises(overhand.UsageError, match="task_timeout cannot be honoured"):
        overhand.spark.run(spark, Collect(), Pairs([]), task_timeout=5)


@dataclass
class OnlyOnce(overhand.Job):
    mark: Path

    def map(self, offset, line):
        if not self.mark.exists():
            self.mark.touch()
            yield line, 1


def test_a_map_that_spark_has_lost_must_come_out_the_same(spark, write, tmp_path, monkeypatch):
    monkeypatch.setattr(pyspark.RDD, "persist", lambda rdd, level: rdd)
    assert list(overhand.spark.run(spark, Collect(), Pairs([(1, 2)]))) == [(1, [2])]
    with pytest.raises(overhand.JobFailed, match="came out differently"):
        overhand.spark.run(spark, OnlyOnce(tmp_path / "mark"), write("t", "a\n"))


@dataclass
class FailsBesideAnother(overhand.Job):
    gate: Gate

    def map(self, offset, line):
        if offset == 0:
            self.gate.wait("held")
        while not self.gate.arrivals():
            time.sleep(0.01)
        raise ValueError


def test_no_task_outlives_a_job_that_fails(spark, write, tmp_path):
    gate = Gate(tmp_path / "gate")
    with pytest.raises(overhand.JobFailed):
        overhand.spark.run(spark, FailsBesideAnother(gate), write("t", "a\nb\n"), split_size=2)
    ((_, pid),) = gate.arrivals()
    wait_until(lambda: is_gone(pid))


def test_executors_of_another_version_are_refused(spark, monkeypatch):
    monkeypatch.setattr(overhand.spark.driver, "VERSION", "0.0.1")
    with pytest.raises(overhand.JobFailed, match=r"driver has Overhand 0\.0\.1"):
        overhand.spark.run(spark, Collect(), Pairs([(1, 2)]))


def test_a_standalone_master_with_two_workers(write, out, tmp_path):
    port, *web_ports = free_ports(4)
    url, log = f"spark://127.0.0.1:{port}", tmp_path / "log"
    spark_class = Path(pyspark.__file__).with_name("bin") / "spark-class"
    variables = {"PYSPARK_PYTHON": sys.executable, "SPARK_HOME": str(spark_class.parents[1])}
    roles = [["master.Master", "--port", port]] + [
        ["worker.Worker", "--cores", 1, "--memory", "1g", "--work-dir", tmp_path / name, url]
        for name in "ab"
    ]
    with ExitStack() as running, log.open("w") as file:
        for (role, *options), web_port in zip(roles, web_ports, strict=True):
            arguments = (
                f"org.apache.spark.deploy.{role}",
                "--host",
                "127.0.0.1",
                "--webui-port",
                web_port,
            )
            process = subprocess.Popen(
                list(map(str, [spark_class, *arguments, *options])),
                stdout=file,
                stderr=file,
                env=os.environ | variables,
            )
            running.callback(process.wait)
            running.callback(process.terminate)
        wait_until(lambda: log.read_text().count("Successfully registered") == 2, 180)
        text = write("t", "b a b\n" * 8)
        arguments = (
            ROOT / "examples/wordcount.py",
            text,
            "-o",
            out,
            "-psplit_size=6",
            "--spark",
            url,
        )
        finished = command("run", *arguments, **variables)
    assert finished.returncode == 0, finished.stderr
    assert parts(out) == [["a\t8", "b\t16"]]
    assert log.read_text().count("Asked to launch executor") == 2
