import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

import overhand
from overhand._cli import pipelines
from support.tools import ROOT, command, is_gone, parts, wait_until

JOBS = """
import time
from dataclasses import dataclass, field
from datetime import date
import overhand

@dataclass
class Show(overhand.Job):
    size: int
    day: date | None = None
    words: list[str] = field(default_factory=list)
    loud: bool = False
    ratio = 0.5

    def map(self, offset, line):
        yield None, repr((self.size, self.day, self.words, self.loud, self.ratio))

class Fail(overhand.Job):
    def map(self, offset, line):
        yield int(line), None

class Stuck(overhand.Job):
    def map(self, offset, line):
        print("started")
        time.sleep(1000)
"""


@pytest.fixture
def run(cluster, write, out):
    def run(job, *options):
        arguments = f"{write('jobs.py', JOBS)}{job}", write("t", "x\n"), "-o", out
        return command("run", *arguments, *options, OVERHAND_CLUSTER=cluster.connection_file)

    return run


def test_version():
    assert command("--version").stdout == f"overhand {overhand.__version__}\n"


def test_plain_progress_and_summary(cluster, write, out):
    arguments = ROOT / "examples/wordcount.py", write("t", "a a a b\n"), "-o", out, "--reducers", 2
    finished = command("run", *arguments, "--cluster", cluster.connection_file)
    assert (finished.returncode, finished.stdout, len(parts(out))) == (0, "", 2)
    for fact in (
        "map 100%",
        "succeeded in",
        "1 record in, 4 out",
        "saved 2 records (50.0%)",
        " B, to",
    ):
        assert fact in finished.stderr
    assert "\x1b" not in finished.stderr


def test_bars_on_a_terminal(write, out):
    ours, theirs = pty.openpty()
    arguments = ["run", ROOT / "examples/wordcount.py", write("t", "a\n"), "-o", out]
    variables = {"TERM": "xterm", "LANG": "C.UTF-8", "OVERHAND_CLUSTER": "local"}
    with subprocess.Popen(
        [sys.executable, "-m", "overhand", *arguments], stderr=theirs, env=variables
    ):
        shown = b""
        while b"output" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert "Using a temporary local cluster" in shown.decode()
    assert "━" in shown.decode()


@pytest.mark.parametrize("where", [[], ["--inline"]])
def test_parameters_are_converted(run, out, where):
    given = "size=3", "day=2024-02-29", "words=a,b", "loud=yes", "ratio=2", "max_attempts=1"
    assert run(":Show", *where, *(f"-p{assignment}" for assignment in given)).returncode == 0
    assert parts(out) == [["(3, datetime.date(2024, 2, 29), ['a', 'b'], True, 2.0)"]]


@pytest.mark.parametrize(
    ("arguments", "status", "fact"),
    [
        ([""], 2, "several jobs: Show, Fail, Stuck"),
        ([":Nope"], 2, "no job called Nope"),
        ([".missing"], 2, "does not exist"),
        ([":Show"], 2, "-p size=VALUE"),
        ([":Show", "-psize=many"], 2, "type int"),
        ([":Show", "-psize=1", "-pcolour=red"], 2, "no parameter colour"),
        ([":Fail"], 1, "yield int(line), None"),
        ([":Fail", "--inline"], 1, "yield int(line), None"),
        ([":Fail", "--cluster", "nowhere.json"], 1, "nowhere.json cannot be read"),
    ],
)
def test_errors(run, out, arguments, status, fact):
    finished = run(*arguments)
    assert finished.returncode == status
    assert fact in finished.stderr
    assert str(ROOT / "c") not in finished.stderr  # neither client/ nor core/
    assert not out.exists()


def test_ctrl_c_cancels_and_leaves_nothing(write, tmp_path, out):
    (temporary := tmp_path / "tmp").mkdir()
    arguments = ["run", f"{write('jobs.py', JOBS)}:Stuck", write("t", "x\n"), "-o", out]
    with subprocess.Popen(
        [sys.executable, "-m", "overhand", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={"TMPDIR": str(temporary), "OVERHAND_CLUSTER": "local"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"started\n"
        descendants = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert all(is_gone(other.pid) for other in descendants)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in", "jobs.py", "t", "tmp"]


def test_managing_a_detached_job(cluster, write, out):
    def overhand(*arguments):
        finished = command(*arguments, OVERHAND_CLUSTER=cluster.connection_file)
        assert (finished.returncode, "\x1b" in finished.stdout) == (0, False), finished.stderr
        return finished.stdout

    job = f"{write('jobs.py', JOBS)}:Stuck"
    job_id = overhand("run", job, write("t", "x\n"), "-o", out, "--detach").strip()
    arguments = ["logs", job_id[:8], "--follow", "--cluster", cluster.connection_file]
    with subprocess.Popen(
        [sys.executable, "-m", "overhand", *arguments], stdout=subprocess.PIPE
    ) as logs:
        assert logs.stdout.readline() == b"[stage 0 task 0 attempt 0] started\n"
        assert json.loads(overhand("logs", job_id, "--json"))["text"] == "started\n"
        assert "0/1 tasks" in overhand("status", job_id[:8])
        assert overhand("jobs").splitlines()[-1].split()[:3] == [job_id, "Stuck", "running"]
        assert sum(worker["running"] for worker in json.loads(overhand("workers", "--json"))) == 1
        assert overhand("workers").count("alive") == 2
        assert "cancelled" in overhand("cancel", job_id[:8])
    assert json.loads(overhand("jobs", "--json"))[-1]["state"] == "cancelled"


@pytest.mark.parametrize(
    ("reducers", "drawing"), [(2, "▇" * 30 + " 1"), (40, "from 0 to 1 records")]
)
def test_status_draws_the_reducers(cluster, write, out, reducers, drawing):
    arguments = ROOT / "examples/wordcount.py", write("t", "a\n"), "-o", out, "--reducers", reducers
    where = {"OVERHAND_CLUSTER": cluster.connection_file, "PYTHONUTF8": 1}
    finished = command("run", *arguments, "--json", **where)
    result = json.loads(finished.stdout)
    assert (len(result["partitions"]), result["counters"]["map_input_records"]) == (reducers, 1)
    assert drawing in finished.stderr
    assert drawing in command("status", result["id"], **where).stdout


def test_a_detached_jobs_output_is_brought_home(daemons, write, out):
    daemons.master("--share", daemons.folder / "nothing")
    arguments = ROOT / "examples/wordcount.py", write("t", "a\n"), "-o", out, "--detach"
    assert command("run", *arguments, "--cluster", daemons.connection_file).returncode == 0
    daemons.worker()
    wait_until(out.exists)
    assert parts(out) == [["a\t1"]]


def test_commands_that_need_a_cluster_do_not_start_one():
    finished = command("jobs")
    assert (finished.returncode, "already running" in finished.stderr) == (1, True)


def test_in_a_notebook(cluster, monkeypatch):
    monkeypatch.setenv("OVERHAND_CLUSTER", str(cluster.connection_file))
    manager, kernel_client = start_new_kernel()
    shown = []
    cell = (
        "import overhand\nclass Tag(overhand.Job):\n  def map(self, k, v): yield f'<{k}>', v\n"
        "overhand.run(Tag(), overhand.Pairs([('b', 1)]))"
    )
    try:
        kernel_client.execute_interactive(
            cell, output_hook=lambda message: shown.append(message["content"])
        )
    finally:
        kernel_client.stop_channels()
        manager.shutdown_kernel()
    *_, progress, result = (item["data"]["text/html"] for item in shown if "data" in item)
    assert "<progress value='1.000'>" in progress
    assert "<td>&#x27;&lt;b&gt;&#x27;</td><td>1</td>" in result


PIPELINES = """
import overhand
from overhand import agg

def pipeline(lines, least=1):
    counts = lines.flat_map(str.split).group_by().aggregate(n=agg.count())
    return counts.filter(lambda row: row["n"] >= least).sort("key")

def common(left, right):
    return left.cache().join(right, None, how="semi")

def broken(lines):
    return lines.map(int)

numbers = overhand.from_items(range(3))
squares = numbers.map(lambda n: n * n)
"""

SCRIPT = """
import os, sys, overhand
pids = overhand.read(sys.argv[2]).map(lambda line: os.getpid())
print(sys.argv[1], __name__, pids.head() == [os.getpid()], pids.count())
pids.write(sys.argv[3], overwrite=True)
"""


@pytest.fixture
def run_pipeline(cluster, write):
    def run(name, *arguments):
        target = f"{write('report.py', PIPELINES)}{name}"
        return command("run", target, *arguments, OVERHAND_CLUSTER=cluster.connection_file)

    return run


def written(folder):
    return "".join(path.read_text() for path in sorted(folder.glob("part-*"))).split()


def test_a_function_of_a_dataset_is_run_and_summarised(run_pipeline, cluster, write, out):
    inputs = write("a", "a b\n"), write("b", "b c b\n")
    finished = run_pipeline("", "-o", out, *inputs, "-p", "least=2", "--format", "csv", "--json")
    assert written(out) == ["key,n", "b,3"], finished.stderr
    facts = json.loads(finished.stdout)
    assert [node["records"] for node in facts["flow"]] == [2, 5, 3, 1, 1, 1]
    status = command("status", facts["id"], "--cluster", cluster.connection_file)
    for text in (finished.stderr, status.stdout):
        assert ["filter(lambda)", "3", "1"] in map(str.split, text.splitlines())
        assert "Step" not in text


def test_datasets_and_functions_of_several(run_pipeline, client, write, out):
    job = run_pipeline("", "-o", out, "--detach").stdout.strip()
    client.job(job).wait()
    assert written(out) == ["0", "1", "4"]
    inputs = write("a", "x\ny\n"), write("b", "y\nz\n")
    finished = run_pipeline(":common", *inputs, "-o", out, "--overwrite")
    assert written(out) == ["y"], finished.stderr


def test_a_pipeline_is_explained_or_refused_without_running(run_pipeline, write, out):
    text = write("t", "x\n")
    assert "for sort('key')" in run_pipeline("", text, "-o", out, "--explain").stdout
    for arguments, status, message in [
        (("", text), 2, "-o/--output"),
        (("", text, "-o", out, "-p", "most=1"), 2, "no parameter most"),
        ((":squares", text, "-o", out), 2, "names its own input"),
        ((":common", text, "-o", out), 2, "(left, right), and was given 1"),
        ((":broken", text, "-o", out, "--inline"), 1, "map(int)"),
    ]:
        finished = run_pipeline(*arguments)
        assert (finished.returncode, message in finished.stderr) == (status, True), finished.stderr
    assert not out.exists()


def test_a_script_runs_where_it_is_told(cluster, write, out):
    script, arguments = write("script.py", SCRIPT), ("--", "--day", write("t", "x\n"), out)
    inline = command("run", script, "--inline", *arguments)
    assert inline.stdout == "--day __main__ True 1\n", inline.stderr
    apart = command("run", script, "--cluster", cluster.connection_file, *arguments)
    assert apart.stdout == "--day __main__ False 1\n", apart.stderr
    assert "is a script" in command("run", script, "--detach").stderr
    assert "is a pipeline" in command("check", script).stderr


A_JOB = "class Count(overhand.Job):\n    pass\n"
A_MAIN_PART = "if __name__ == '__main__':\n    main()\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (A_MAIN_PART, True),
        ("for day in days:\n    report(day)", True),
        ("try:\n    main()\nfinally:\n    pass", True),
        ("assert rows.count() == 3", True),
        ("result = (\n    rows.map(str)\n    .write('out')\n)", True),
        (f"{A_JOB}rows = overhand.read('in')\n{A_MAIN_PART}", True),
        (f"{A_JOB}words = open('in').read()\n{A_MAIN_PART}", False),
        ('"""Rows\nfor each day:\n"""\nrows: Dataset = overhand.read("in")', False),
        ("LOG = 'log'\n@cache\ndef pipeline(rows):\n    open(LOG, 'w').write('a')", False),
        ("def (", False),
    ],
)
def test_a_script_is_told_from_a_file_that_needs_an_output(text, expected, write):
    assert pipelines.is_script(str(write("file.py", text))) == expected
