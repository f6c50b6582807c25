"""The ways in which a change can hide from `reuse`, and the edits that should cost nothing."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

import pytest

from support.edits import version
from support.rerunning import Rerunner

# It prints the fingerprint of the first stage.
SCRIPT = """
import dataclasses, functools, json, random, sys
import overhand
from overhand._dataset import actions
from overhand._submit.compiler.call import Call
from overhand._submit.submission import prepare

{top}

class Count({base}):
    def map(self, offset, line):
        yield line, {value}

    def reduce(self, word, counts):
        yield word, {total}

{members}

{main}:
    job, output, settings = Count(), "out", {{"reuse": True}}
{driver}
    if isinstance(job, overhand.Dataset):
        made = actions.prepare(actions.Action(Call("list", ""), job._node, settings))
    else:
        made = prepare(job, "in.txt", output, False, settings)
    spec = made.with_digests(made.spec(made.input.files, made.output))
    print(json.dumps(spec.stages[0].fingerprint))
"""
GUARD, NO_GUARD = 'if __name__ == "__main__"', "if True"
LINES = "job = overhand.read('in.txt')"


def case(
    value="1", top="", members="", driver="", total="sum(counts)", base="overhand.Job", **more
):
    """Each «one|other» in it is the edit. `more` are files: p__h_dot_py stands for p/h.py."""
    members, driver = (textwrap.indent(text, "    ") for text in (members, driver))
    parts = {"value": value, "top": top, "total": total, "base": base}
    files = {name.replace("__", "/", 1).replace("_dot_", "."): more[name] for name in more}
    return parts | {"members": members, "driver": driver}, files


HIDDEN = {
    "a constant": case("«1|1.0»"),
    "a global": case("N", "N = «1|2»"),
    "a global that the driver sets": case("N", driver="N = «1|2»"),
    "a global that the driver changes": case("T['n']", "T = {}", driver="T['n'] = «1|2»"),
    "the order of a dict": case("[*T][0]", "T = «{1: 0, 2: 0}|{2: 0, 1: 0}»"),
    "a default": case("f()", "def f(n=«1|2»): return n"),
    "a closure": case("f()", "def make(n): return lambda: n\nf = make(«1|2»)"),
    "a partial": case("self.f()", driver="job.f = functools.partial(abs, «1|2»)"),
    "a decorator": case("f()", "def d(f): return lambda: «1|2»\n@d\ndef f(): pass"),
    "a cached function": case("f()", "@functools.cache\ndef f(): return «1|2»"),
    "a table of functions": case("T['a']()", "def f(): return «1|2»\nT = {'a': f}"),
    "a registry": case("T[0]()", "T = []\n@T.append\ndef f(): return «1|2»"),
    "subclasses": case("B.__subclasses__()[0].n", "class B: pass\nclass C(B): n = «1|2»"),
    "globals()": case("globals()['f' + line]()", "def fa(): return «1|2»"),
    "getattr": case("getattr(self, 'f' + line)()", members="def fa(self): return «1|2»"),
    "a docstring that is read": case("f.__doc__", "def f(): '«one|two»'"),
    "a class in an annotation": case(
        "O", "class I: n = «1|2»\n@dataclasses.dataclass\nclass O: inner: 'list[I] | None'"
    ),
    "a method": case("self.f()", members="def f(self): return «1|2»"),
    "a property": case("self.n", members="@property\ndef n(self): return «1|2»"),
    "a private name": case("self.__n", members="__n = «1|2»"),
    "a class attribute": case("self.n", members="n = «1|2»"),
    "a parameter": case("self.n", driver="job.n = «1|2»"),
    "a parameter in vars": case("str(vars(self))", driver="job.n = «1|2»"),
    "a job that is handed on": case("json.dumps(self)", driver="job.n = «1|2»"),
    "a setting that is read": case("self.reducers", driver="settings['reducers'] = «1|2»"),
    "a base class": case("self.f()", "class B(overhand.Job):\n def f(s): return «1|2»", base="B"),
    "a method that Python calls": case("V()", "class V:\n def __reduce__(s): return int, («1|2»,)"),
    "setup": case(members="def setup(self): print(«1|2»)"),
    "combine = reduce": case(total="«sum|max»(counts)", members="combine = reduce"),
    "combine = reduce, unchecked": case(
        total="«sum|max»(counts)", members="combine = reduce\ncheck_combiner = False"
    ),
    "the combiner's check": case(
        total="«sum|len»(counts)", members="def combine(self, k, v): yield k, sum(v)"
    ),
    "a map that reduces": case("[*self.reduce(0, [1])]", total="«sum|max»(counts)"),
    "a helper": case("h.f()", "import h", h_dot_py="def f(): return «1|2»"),
    "a helper's helper": case(
        "f()",
        "from h import f",
        h_dot_py="from g import N\ndef f(): return N",
        g_dot_py="N = «1|2»",
    ),
    "a helper's global": case("h.N", "import h", driver="h.N = «1|2»", h_dot_py="N = 0"),
    "a helper by getattr": case("getattr(h, line)", "import h", h_dot_py="a = «1|2»"),
    "a late import": case(
        "f()", "def f():\n from p import h\n return h.N", p__h_dot_py="N = «1|2»"
    ),
    "import_module": case(
        "importlib.import_module('h').N", "import importlib", h_dot_py="N = «1|2»"
    ),
    "a module by its name": case("__import__(line).N", driver="import a", a_dot_py="N = «1|2»"),
    "a pickle's class": case(
        "loads(line)", "from pickle import loads", driver="import h", h_dot_py="class C: n = «1|2»"
    ),
    "a base that registers": case(
        "T", "T = []\nclass B:\n def __init_subclass__(c): T.append(c)\nclass C(B): n = «1|2»"
    ),
    "a patched library": case("json.n", "import h", h_dot_py="import json\njson.n = «1|2»"),
    "package data": case(
        "p.f()",
        "import p",
        p____init___dot_py="def f(): return __file__",
        p__words_dot_txt="«one|two»",
    ),
    "a side file": case(driver="settings['files'] = ['s.txt']", s_dot_txt="«one|two»"),
    "the format": case(driver="settings['input_format'] = overhand.Text(«|encoding=None»)"),
    "the partitioner": case(driver="settings['partitioner'] = overhand.RangePartitioner([«1|2»])"),
    "skipping": case(driver="settings['skip_bad_records'] = «1|2»"),
    "the arguments": case("sys.argv[1]", driver="sys.argv.append('«a|b»')"),
    "rounding": case(driver="import decimal; decimal.getcontext().prec = «5|6»"),
    "a lambda": case(driver=f"{LINES}.map(lambda line: «1|2»)"),
    "a captured value": case(driver=f"{LINES}.map((lambda n: lambda line: n)(«1|2»))"),
    "the order of steps": case(driver=f"{LINES}«.map(len).map(str)|.map(str).map(len)»"),
    "the kind of step": case(driver=f"{LINES}.«map|filter»(len)"),
    "a key": case(driver=f"{LINES}.group_by('«a|b»').aggregate(overhand.agg.sum())"),
    "an aggregate": case(driver=f"{LINES}.group_by(len).aggregate(overhand.agg.«min|max»())"),
    "a callable object": case(
        top="class F:\n def __call__(self, line): return «1|2»", driver=f"{LINES}.map(F())"
    ),
}

# Code that travels by value leaves these behind, so no task can see the edit in them.
UNSENT = {
    *("subclasses", "globals()", "a class in an annotation", "a patched library"),
    *("import_module", "a module by its name", "a pickle's class"),
}
HARMLESS = {
    "a comment": case("f()", "«|# Why.\n\n»def f(): return 1"),
    "docstrings": case("f()", "def f():\n«| 'Weighs.'\n» return 1", members="«|'Counts.'»"),
    "layout": case("«(1 if line and 'a' else 2)|(1 if (line\n and \"a\")\n else 2)»"),
    "reduce": case(total="«sum|max»(counts)"),
    "reduce's helper": case(total="f(counts)", top="def f(counts): return «1|2»"),
    "reduce's method": case(total="self.f()", members="def f(self): return «1|2»"),
    "reduce's global": case(total="N", top="N = «1|2»"),
    "reduce's parameter": case("self.m", total="self.n", driver="job.m, job.n = 0, «1|2»"),
    "reduce's module": case(total="h.f()", top="import h", h_dot_py="def f(): return «1|2»"),
    "another job": case(top="class Other(overhand.Job):\n def map(self, k, v): yield «1|2», v"),
    "a dataclass as the job": case(
        "self.m",
        "@dataclasses.dataclass\nclass B(overhand.Job): m: int = 0; n: int = 0",
        driver="job.n = «1|2»",
        base="B",
    ),
    "a new import": case(total="«1|math.pi»", top="«|import math»"),
    "an unchecked combiner": case(
        total="«sum|len»(counts)",
        members="check_combiner = False\ndef combine(self, k, v): yield k, sum(v)",
    ),
    "a later job": case(
        top="class Top(overhand.Job):\n def map(self, k, v): yield «1|2», v",
        driver="job = overhand.chain(job, Top())",
    ),
    "the output": case(top="OUT = '«a|b»'", driver="output = OUT"),
    "the output's format": case(driver="settings['output_format'] = overhand.«Text|Csv»()"),
    "the driver": case("line", driver="import time; line = time.time(); print(«1|2»)"),
    "a main function": case(top="def main(): print(«1|2»)", driver="main()"),
    "arguments that are not read": case(driver="sys.argv.append('«a|b»')"),
    "retries": case(driver="settings['max_attempts'] = «1|2»"),
    "no seed": case("random.random()"),
    "a logger and a lock": case(
        "LOG, LOCK", "import logging, threading\nLOG, LOCK = logging.getLogger(), threading.Lock()"
    ),
    "a dataclass and an enum": case(
        "P(E.A)", "import enum\nclass E(enum.Enum): A = 1\n@dataclasses.dataclass\nclass P: n: E"
    ),
    "a later lambda": case(driver=f"{LINES}.map(lambda a: a).distinct().map(lambda a: «1|2»)"),
    "a moved lambda": case(driver=f"«|\n\n»{LINES}.map(lambda «a: a| a :(a)»)"),
    "a group's function": case(driver=f"{LINES}.group_by(len).reduce(lambda k, v: [«1|2»])"),
}


@pytest.fixture(scope="module")
def rerunner():
    with contextlib.closing(Rerunner()) as rerunner:
        yield rerunner


def before_and_after(rerunner, folder, given, main):
    parts, files = given
    files = files | {"job.py": SCRIPT.format(**parts, main=main), "in.txt": "a\n"}
    return [rerunner.run(folder, version(files, side)) for side in (0, 1)]


# Without the guard, the script's code travels as a notebook's does.
@pytest.mark.parametrize(
    ("name", "main"),
    [(name, GUARD) for name in HIDDEN]
    + [(name, NO_GUARD) for name in HIDDEN if name not in UNSENT],
)
def test_a_change_cannot_hide(rerunner, tmp_path, name, main):
    before, after = before_and_after(rerunner, tmp_path, HIDDEN[name], main)
    assert before != after
    assert rerunner.run(tmp_path, {}) == after


@pytest.mark.parametrize("main", [GUARD, NO_GUARD], ids=["guarded", "by value"])
@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_changes_nothing(rerunner, tmp_path, name, main):
    before, after = before_and_after(rerunner, tmp_path, HARMLESS[name], main)
    assert before == after


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("a helper", {"h.py"}),
        ("a global that the driver sets", {"the global N"}),
        ("a parameter", {"the parameter n"}),
        ("a side file", {"the side file s.txt"}),
        ("a lambda", {"the step map"}),
    ],
)
def test_what_changed_has_a_name_that_users_know(rerunner, tmp_path, name, titles):
    before, after = before_and_after(rerunner, tmp_path, HIDDEN[name], GUARD)
    assert {title for title, _ in before.items() ^ after.items()} == titles


@pytest.mark.parametrize("has_source", [True, False])
def test_another_process_has_the_same_fingerprint(tmp_path, has_source):
    top = (
        "import enum, re, typing, numpy\n"
        "class E(enum.Enum): A, B = 'ab'\n"
        "class P(typing.NamedTuple): n: int\n"
        "T = [{*'abcdefg'}, {('a', E.A), ('b', E.B), None}, re.compile('a'), P(1), numpy.ones(3)]"
    )
    parts, _ = case("T, line in {'a', 'b', 'c', 'd'}", top)
    (tmp_path / "in.txt").write_text("a\n")

    def fingerprints(seed):
        (tmp_path / "job.py").write_text(text := "#\n" * seed + SCRIPT.format(**parts, main=GUARD))
        command = [sys.executable, *(["job.py"] if has_source else ["-c", text])]
        variables = os.environ | {"PYTHONHASHSEED": str(seed)}
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=variables))

    assert fingerprints(1) == fingerprints(2)
