"""After any edit, `reuse` gives what a run from nothing gives, and repeats only what it must."""

import json
import os
import random

import pytest

from support.tools import command, python

FILES = {
    "job.py": '''{comment}
import functools, json, sys
import overhand
import helper

SCALE = {scale}
LEAST = {least}

def note(name):
    with open("calls.log", "a") as log:
        print(name, file=log)

@functools.cache
def stop_words():
    with open("stop.txt") as file:
        return file.read().split()

def weigh(word, extra={default}):
    """Number {docstring}."""
    return (helper.bonus(word){layout} * SCALE + extra + LATE)

def weighed(line, times):
    name, *words = line.split()
    note(name)
    times += int(overhand.file("side.txt").read_text())
    return [(word, weigh(word) * times) for word in words if word not in stop_words()]

def total(word, weights):
    note("reduce")
    yield word, sum(weights) + {offset}

class Count(helper.Base):
    def map(self, offset, line):
        return weighed(line, self.times * self.factor)

    def reduce(self, word, weights):
        return total(word, weights)

class Largest(overhand.Job):
    def map(self, word, weight):
        if weight > LEAST:
            yield word, weight * {last}

if __name__ == "__main__":
    kind, reuse = sys.argv[1:]
    LATE, output = {late}, "out{output}"
    settings = dict(reuse=bool(reuse), files=["side.txt"])
    open("calls.log", "w").close()
    with overhand.Client(None if reuse else "inline") as client:
        if kind == "chain":
            (count := Count()).times = {times}
            job = overhand.chain(count, Largest())
            result = client.run(job, "in", output, overwrite=True, **settings)
        else:
            pairs = client.read("in").flat_map(functools.partial(weighed, times={times}))
            totals = pairs.group_by(0).reduce(lambda word, all: total(word, [n for _, n in all]))
            large = totals.filter(lambda pair: pair[1] * {last} > LEAST)
            result = large.with_settings(**settings).write(output, overwrite=True)
        lines = sorted(client.read(output))
    print(json.dumps([lines, open("calls.log").read().split()]))
''',
    "helper.py": """import overhand
{helper_comment}
class Base(overhand.Job):
    factor = {factor}

def bonus(word):
    return len(word) + {bonus}

def unused():
    return {unused}
""",
    "stop.txt": "{stop}",
    "side.txt": "{side}",
}
WORDS = ["tern", "skua", "gull", "auk"]
HARMLESS = ["comment", "helper_comment", "docstring", "layout", "output", "unused"]
LATER = ["offset", "least", "last"]
EARLY = ["scale", "default", "late", "times", "factor", "bonus", "stop", "side"]
OF_THE_INPUT = ["add", "rewrite", "remove"]


def files_with(values):
    texts = {name: "# A remark.\n" * values[name] for name in ("comment", "helper_comment")}
    texts |= {"layout": "\n" * values["layout"], "stop": WORDS[values["stop"] % 3]}
    return {name: text.format(**values | texts) for name, text in FILES.items()}


def write_input(path, rng):
    """Always at the same size, and with the same time."""
    words = [*WORDS[:3], rng.choice(WORDS[:3]), rng.choice(WORDS[:3]), "auk"]
    path.write_text(" ".join([path.name, *rng.sample(words, len(words))]) + "\n")
    os.utime(path, (1, 1))


def edit_input(edit, folder, rng):
    """Return the names of the files that have to be mapped."""
    paths = sorted(folder.iterdir())
    if edit == "remove":
        if len(paths) > 1:
            rng.choice(paths).unlink()
        return []
    path = rng.choice(paths) if edit == "rewrite" else folder / f"{rng.randrange(10**6):06}"
    write_input(path, rng)
    return [path.name]


@pytest.mark.parametrize("kind", ["chain", "pipeline"])
def test_random_edits(rerunner, tmp_path, kind):
    rng = random.Random(f"{kind} {os.environ.get('OVERHAND_SEED')}")
    values = dict.fromkeys([*HARMLESS, *LATER, *EARLY], 1)
    (folder := tmp_path / "in").mkdir()
    for _ in range(3):
        edit_input("add", folder, rng)
    rerunner.run(tmp_path, files_with(values), kind, "reuse")
    edits = [*values, *OF_THE_INPUT]
    rng.shuffle(edits)
    for edit in edits:
        if edit in values:
            values[edit] += 1
        new = edit_input(edit, folder, rng) if edit in OF_THE_INPUT else []
        lines, calls = rerunner.run(tmp_path, files_with(values), kind, "reuse")
        assert lines == rerunner.run(tmp_path, {}, kind, "")[0], edit
        if edit not in EARLY:
            assert [call for call in calls if call != "reduce"] == new, edit
        if edit in HARMLESS:
            assert calls == [], edit


def test_a_streaming_job_runs_what_has_changed(tmp_path, write):
    write("a.txt", "tern\n")
    (calls := tmp_path / "calls").touch()
    (table := tmp_path / "table").write_text("1\n")
    (script := tmp_path / "map.sh").write_text(f"cat - {table}\n")

    def run(output, reducer, **variables):
        calls.write_text("")
        options = "-input", "in", "-output", output, "-file", script, "-reducer", reducer
        options += "-mapper", "sh -c 'echo >> $CALLS; sh map.sh'", "--reuse"
        finished = command("streaming", *options, cwd=tmp_path, CALLS=calls, **variables)
        assert finished.returncode == 0, finished.stderr
        return (tmp_path / output / "part-00000").read_text().split(), bool(calls.read_text())

    assert run("a", "cat") == (["1", "tern"], True)
    assert run("b", "tac") == (["tern", "1"], False)
    table.write_text("2\n")
    assert run("c", "cat") == (["2", "tern"], True)
    script.write_text("cat; printenv BIRD\n")
    assert run("d", "cat", BIRD="auk") == (["auk", "tern"], True)
    assert run("e", "cat", BIRD="teal") == (["teal", "tern"], True)


NOTEBOOK = """
import json, sys
from IPython import InteractiveShell
shell = InteractiveShell.instance()
for cell in json.loads(sys.argv[1]):
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_a_notebooks_cells_count_as_they_were_last_run(solo_cluster, tmp_path, write):
    write("a.txt", "tern\n")
    weigh = "def weigh(word):\n    return len(word) * SCALE"
    run = (
        "result = overhand.run(Count(), 'in', reuse=True, reducers=0)\n"
        "print(*result, result.counters['reused_tasks'])"
    )
    count = (
        "class Count(overhand.Job):\n    def map(self, _, line):\n        yield line, weigh(line)"
    )
    cells = ["import overhand\nSCALE = 1", weigh, count, run]
    cells += [f"# Again.\n{weigh}", count, run, "SCALE = 2", run, f"{weigh} + 1", run]
    variables = {"OVERHAND_CLUSTER": solo_cluster.connection_file, "IPYTHONDIR": tmp_path / "ipy"}
    finished = python("-c", NOTEBOOK, json.dumps(cells), cwd=tmp_path, **variables)
    printed = [line for line in finished.stdout.splitlines() if line.startswith("('tern'")]
    assert printed == ["('tern', 4) 0", "('tern', 4) 1", "('tern', 8) 0", "('tern', 9) 0"]
