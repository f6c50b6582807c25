"""A pipeline's functions reach their tasks from wherever they were written, and start afresh."""

import functools
import pickle
import random
import sqlite3
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import overhand
from overhand import agg
from overhand._submit.bundling.pickling import CodePickler
from support.other_python import OTHER_PYTHON, copy_for_other_python
from support.tools import python

HEAD = """
import collections, contextlib, dataclasses, enum, functools, sys, threading, typing
import overhand
from overhand import agg
"""
FUNCTIONS = """
numbers = overhand.from_items([1, 2, 3])
unused = [threading.Lock(), numbers, bytes(300 << 20)]

def counter():
    total = 0
    def add(n):
        nonlocal total
        total += n
    return add, lambda: total

add, total = counter()

def twice(function):
    @functools.wraps(function)
    def wrapper(n):
        return function(function(n))
    return wrapper

@twice
def grown(n: "int", by=lambda n: n + 1, *, more: list["Unknown"] = [10]) -> int | None:
    return by(n) + more[0]

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def is_even(n):
    return n == 0 or is_odd(n - 1)

def is_odd(n):
    return n != 0 and is_even(n - 1)

@contextlib.contextmanager
def given(n):
    yield n

def within(n):
    with given(n) as same:
        return same, '''a
  b'''

class Adds:
    def __call__(self, n):
        return n + 1

class Scales(Adds):
    __factor = 3
    def __call__(self, n):
        return super().__call__(n) * (lambda: self.__factor)()

def annotating(kind):
    def annotated(n):
        same: kind = n
        class Holder:
            value: kind = same
        return Holder.value
    def declaring(n):
        same: kind = annotated(n)
        return same
    return declaring

late = 0
cases = [
    (lambda n: "é" * n, ["é", "éé", "ééé"]), (lambda n: -n, [-1, -2, -3]), (lambda n: 7, [7] * 3),
    (lambda n: (lambda a: lambda b: a - b)(n)(1), [0, 1, 2]),
    (lambda n: [f() for f in [lambda k=k: k * n for k in (lambda: [2])()]], [[2], [4], [6]]),
    (lambda n: n +
        late, [6, 7, 8]),
    (lambda n: add(n) or total(), [1, 3, 6]),
    (grown, [23, 24, 25]),
    (functools.partial(lambda a, b: a * b, 4), [4, 8, 12]),
    (lambda n: fibonacci(n + 9), [55, 89, 144]),
    (is_even, [False, True, False]),
    (within, [(n, "a\\n  b") for n in (1, 2, 3)]),
    (Scales(), [6, 9, 12]),
    (annotating(int), [1, 2, 3]),
    (lambda n: sys.version_info[:2], [WORKERS] * 3),
]
functions = [function for function, _ in cases]
made = numbers.map(lambda n: [function(n) for function in functions])
late = 5
assert list(map(list, zip(*made))) == [expected for _, expected in cases], list(made)
assert numbers.group_by(lambda n: n % 2).aggregate(agg.sum(lambda n: n * late)).count() == 2
print("right")
"""
CLASSES = """
Point = collections.namedtuple("Point", "x y", defaults=[9])

class Span(typing.NamedTuple):
    start: Point
    length: int = 2
    def end(self):
        return self.start._replace(x=self.start.x + self.length)

class Colour(enum.Enum):
    RED = 1
    BLUE = 2

class Options(typing.TypedDict):
    loud: bool

@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Key:
    colour: Colour

@dataclasses.dataclass
class Base:
    span: Span
    unit: typing.ClassVar[str] = "m"
    def __post_init__(self, scale):
        self.notes.append(f"{scale}{self.unit}")

@dataclasses.dataclass
class Row(Base):
    scale: dataclasses.InitVar[int] = 1
    notes: list[str] = dataclasses.field(default_factory=list, kw_only=True)

def row(point: Point, options: Options | None = None):
    made = Row(Span(point), point.x)
    return dataclasses.replace(made, scale=0, notes=[repr(made.span.end()), *made.notes])

rows = overhand.from_items([Point(1), Point(2)]).map(row)
groups = rows.group_by(lambda row: Key(Colour(row.span.start.x))).reduce(lambda k, v: [(k, *v)])
assert dict(groups) == {Key(Colour(x)): row(Point(x)) for x in (1, 2)}
print("right")
"""
CLUSTER = """
import overhand
with overhand.LocalCluster(workers=1, slots=1) as cluster:
    input(f"{cluster.connection_file}\\n")
"""
NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell(open("cell.txt").read()).raise_error()
"""


def indented(code):
    return textwrap.indent(code, "    ").replace("'''a\n      b", "'''a\n  b")


def guarded(code):
    return f"\nif __name__ == '__main__':\n{indented(code)}"


@pytest.fixture(scope="module")
def other_path(tmp_path_factory):
    return copy_for_other_python(tmp_path_factory.mktemp("other"))


@pytest.fixture
def launch(cluster, write, other_path):
    """Runs a script on another Python than the cluster's."""

    def launch(source):
        script = write("script.py", source.replace("WORKERS", repr(sys.version_info[:2])))
        variables = {"PYTHONPATH": other_path, "OVERHAND_CLUSTER": str(cluster.connection_file)}
        finished = subprocess.run(
            [OTHER_PYTHON, script], cwd=script.parent, env=variables, capture_output=True, text=True
        )
        return finished.stdout + finished.stderr

    return launch


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(HEAD + FUNCTIONS + CLASSES, id="no guard"),
        pytest.param(HEAD + guarded(FUNCTIONS + CLASSES), id="under the guard"),
        pytest.param(
            f"from __future__ import annotations\n{HEAD}def main():{indented(FUNCTIONS)}"
            + guarded("main()" + CLASSES),
            id="in main",
        ),
    ],
)
def test_a_script_on_another_python(launch, source):
    *printed, warning = launch(source).splitlines()
    assert printed == ["right", "right"] and "The job changed total." in warning


def test_a_notebooks_cell_on_workers_with_another_python(write, other_path):
    with subprocess.Popen(
        [OTHER_PYTHON, "-uc", CLUSTER],
        env={"PYTHONPATH": other_path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as cluster:
        address = cluster.stdout.readline().strip()
        folder = write("cell.txt", HEAD + FUNCTIONS.replace("WORKERS", "(3, 12)") + CLASSES).parent
        finished = python("-c", NOTEBOOK, cwd=folder, OVERHAND_CLUSTER=address, IPYTHONDIR=folder)
        cluster.communicate("\n")
    assert finished.stdout == "right\nright\n", finished.stderr


def test_a_class_whose_items_would_carry_bytecode_is_refused(launch):
    code = "Point = collections.namedtuple('Point', 'x')\nlist(overhand.from_items([1]).map(Point))"
    assert "defined inside a function" in launch(f"{HEAD}def main():\n{indented(code)}\nmain()")


def test_a_function_that_pytest_has_rewritten_goes_as_source():
    def checked(n):
        assert n > 0
        return n + 1

    pickler = CodePickler(None)
    data = pickler.dumps(checked)
    assert not pickler.needs_same_python
    assert b"_pytest.assertion" not in data
    assert pickle.loads(data)(1) == 2


@pytest.fixture
def run(cluster, write):
    def run(source, **modules):
        for name, text in modules.items():
            write(f"{name}.py", text)
        script = write("script.py", HEAD + source)
        finished = python("-B", script, cwd=script.parent, OVERHAND_CLUSTER=cluster.connection_file)
        return finished.stdout + finished.stderr

    return run


EDIT = """
import pathlib
def edit(name):
    file = pathlib.Path(name)
    file.write_text(file.read_text().replace("n " + "+ 1", "n - 1"))
def show(function):
    print(*overhand.from_items([10]).map(function))
"""


def test_a_script_that_has_been_edited_runs_as_it_was(run):
    main = "edit(__file__)\nshow(named)\nshow(lambda n: n + 1)"
    assert run(f"{EDIT}def named(n):\n    return n + 1\n{guarded(main)}") == "11\n11\n"


def test_an_edited_module_runs_as_it_was_imported_or_not_at_all(run):
    main = """
import importlib, early, late
show(early.add)
edit("early.py"), edit("late.py")
show(early.add)
show(importlib.reload(early).add)
show(late.add)
"""
    module = "def add(n):\n    return n + 1\n"
    output = run(EDIT + main, early=module, late=module)
    assert output.startswith("11\n11\n9\n")
    assert "late.py has been edited since it was imported" in output


@pytest.mark.parametrize("top", ["client = overhand.Client()", "client = overhand"])
def test_a_guarded_scripts_client_and_datasets_stay_behind(run, top):
    source = f"""
{top}
numbers = client.from_items([1, 2])
def double(n):
    return 2 * n
def main():
    print(*numbers.map(double), *more)
"""
    assert run(source + guarded("more = numbers.map(double)\nmain()")) == "2 4 2 4\n"


def test_a_global_that_is_opened_under_the_guard_is_named(run):
    source = "def locked(n):\n    with lock:\n        return n\n"
    main = "lock = threading.Lock()\nlist(overhand.from_items([1]).map(locked))"
    output = run(source + guarded(main))
    assert "map(locked) at " in output and "script.py:11 " in output
    assert "it uses the variable lock" in output and "During handling" not in output


def test_what_cannot_travel_is_named_with_its_step_and_a_remedy(client, tmp_path):
    numbers = client.from_items([1])

    def refusal(thing):
        def inner(n):
            return inner(n - 1) if n else things

        things = {"a": [thing]}
        sums = numbers.map(abs).group_by().aggregate(agg.sum(lambda n: inner(n)))
        with pytest.raises(overhand.UsageError, match=f"aggregate.* at {__file__}:") as caught:
            sums.count()
        assert "inner's variable things['a'][0]" in str(caught.value)
        assert "setup()" not in str(caught.value)
        return str(caught.value)

    assert "functools.cache" in refusal(threading.Lock())
    assert "sqlite3.Connection" in refusal(sqlite3.connect(":memory:"))
    assert "Make a list" in refusal(n for n in [1])
    assert "cannot start jobs" in refusal(client)
    assert "Join the two" in refusal(numbers)
    with open(tmp_path / "log", "w") as file:
        assert "overhand.file" in refusal(file)


class Holding:
    def __init__(self, thing):
        self.thing = thing

    def __call__(self, item):
        self.thing.append(item)
        return len(self.thing)


@pytest.fixture(params=["cluster", "inline"])
def either(request, client):
    return client if request.param == "cluster" else overhand.Client("inline")


def test_an_object_that_cannot_be_copied_is_named(either):
    with pytest.raises(overhand.UsageError, match=r"map\(Holding\) at .* Holding.thing \(lock\)"):
        either.from_items([1]).map(Holding(threading.Lock())).count()


def test_the_remedy_works(either):
    @functools.cache
    def database():
        return sqlite3.connect(":memory:")

    database()
    squares = either.from_items([3]).map(lambda n: database().execute(f"select {n * n}").fetchone())
    assert list(squares) == [(9,)]


def six_tasks(client, write):
    return client.read(write("six", "x\n" * 6)).with_settings(split_size=2)


SEEN = []


def keeping_state():
    calls = 0

    def count(_):
        nonlocal calls
        calls += 1
        return calls

    return count, lambda item: SEEN.append(item) or len(SEEN)


def test_each_attempt_starts_afresh(client, write):
    in_a_cell, in_a_global = keeping_state()
    lines = six_tasks(client, write).map(Holding([])).map(lambda n: n * in_a_cell(n))
    sums = lines.group_by([None, keeping_state()[0]]).aggregate(agg.sum(in_a_global))
    assert list(sums) == [((1, 1), 6)]


def test_inline_warns_of_state_in_fields_and_aggregates(write, out):
    in_a_cell, in_a_global = keeping_state()
    lines = six_tasks(overhand.Client("inline"), write).sort(overhand.descending(in_a_cell))
    result = lines.group_by().aggregate(agg.sum(in_a_global)).write(out)
    SEEN.clear()
    (warning,) = result.warnings
    assert "changed SEEN, calls." in warning and "setup()" not in warning


def test_tasks_draw_streams_of_their_own_which_repeat_if_seeded(either, write):
    random.seed(3)
    own, array, inner = random.Random(1), np.random.default_rng(1), random.Random(1)
    drawn = six_tasks(either, write).map(lambda _: [random.random(), own.random(), array.random()])
    drawn = drawn.map(functools.partial(lambda rng, row: [*row, rng.random()], random.Random(1)))
    rows = drawn.group_by(tuple).aggregate(agg.max(lambda _: inner.random()))
    first, second = ([n for row, last in sorted(rows) for n in (*row, last)] for _ in range(2))
    assert first == second
    assert [len(set(first[column::5])) for column in range(5)] == [6] * 5


def test_an_unseeded_generator_differs_from_step_to_step_but_not_between_actions(either, write):
    unseeded = random.Random()
    first, second = (six_tasks(either, write).map(lambda _: unseeded.random()) for _ in range(2))
    assert len({*first, *first, *second}) == 12
