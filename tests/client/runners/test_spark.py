"""What is particular to Spark. test_every_runner.py runs the features there."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyspark
import pytest
from pyspark.errors import PySparkAttributeError

import overhand
import overhand.spark
from overhand import Pairs
from support.jobs import Collect, Gate, Paths, Positions, WordCount
from support.s3 import free_ports
from support.tools import ROOT, command, contents, is_gone, parts, wait_until


def assert_same(ours, theirs):
    assert contents(theirs.folder) == contents(ours.folder)
    assert (theirs.steps, theirs.partitions, theirs.warnings) == (
        ours.steps,
        ours.partitions,
        ours.warnings,
    )


class CrashesAtFirst(WordCount):
    def setup(self):
        if self.task.attempt == 0:
            os._exit(1)


def test_spark_retries_a_crash(spark, write):
    result = overhand.spark.run(spark, CrashesAtFirst(), write("t", "b a b\n"))
    assert list(result) == [("a", 1), ("b", 2)]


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
    wait_until(lambda: is_gone(pid))  # It ends itself on seeing Spark's worker go.


def test_a_spark_connect_session_is_refused():
    class ConnectSession:
        """A real one needs a server, and packages that nothing else here uses."""

        def __getattr__(self, name):
            raise PySparkAttributeError(f"Attribute `{name}` is not supported in Spark Connect.")

    with pytest.raises(overhand.UsageError, match="Spark Connect cannot run RDDs"):
        overhand.spark.run(ConnectSession(), Collect(), Pairs([(1, 2)]))


def test_executors_of_another_version_are_refused(spark, monkeypatch):
    monkeypatch.setattr("overhand._runners.spark.driver.VERSION", "0.0.1")
    with pytest.raises(overhand.JobFailed, match=r"driver has Overhand 0\.0\.1"):
        overhand.spark.run(spark, Collect(), Pairs([(1, 2)]))


def test_a_standalone_master_with_two_workers(java, write, out, tmp_path):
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


def test_a_client_runs_pipelines_on_spark(spark, write, tmp_path):
    def greet(name):
        return overhand.file("greeting").read_text() + name

    (workspace := tmp_path / "workspace").mkdir()
    with overhand.Client(spark, workspace=workspace) as client:
        names = client.from_items(["ann", "bo"]).with_settings(files=[write("greeting", "hi ")])
        pairs = names.map(greet).map(greet).join(client.from_items(["hi hi bo"]), None)
        assert list(pairs) == [("hi hi bo", "hi hi bo")]
        assert [job.state for job in client.jobs()] == ["succeeded"]
    assert os.listdir(workspace) == []
