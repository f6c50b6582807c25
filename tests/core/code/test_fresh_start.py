"""Every attempt sees the program as it was at submit, and what is cached lasts."""

import contextvars
import enum
import functools
import io
import itertools
import os
import queue
import threading
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field

import numpy as np
import pytest

import overhand
from support.tools import python


@dataclass(slots=True)
class Slotted:
    items: list = field(default_factory=list)
    total: int = 0


class Guarded:
    def __init__(self):
        self.lock, self.total = threading.Lock(), 0


class Registry:
    total = 0

    class Inner:
        items = []


def make_counter():
    total = 0

    def count():
        nonlocal total
        total += 1
        return total

    return count


def with_default(items=[]):  # noqa: B006
    items.append(None)
    return len(items)


def with_attribute():
    with_attribute.calls = getattr(with_attribute, "calls", 0) + 1
    return with_attribute.calls


TOTAL = 0
COUNTS = Counter()
NESTED = ({"deep": [set()]},)
RECENT = OrderedDict(a=1, b=2)
LARGE = dict.fromkeys(range(150_000), 0)
SLOTTED, GUARDED = Slotted(), Guarded()
closure = make_counter()
NUMBERS = itertools.count(1)
IDS = defaultdict(itertools.count(1).__next__)
GENERATOR = (number for number in range(1, 100))
ARRAY = np.zeros(3)
QUEUE = queue.Queue()
SIMPLE_QUEUE = queue.SimpleQueue()
VARIABLE = contextvars.ContextVar("variable", default=0)
TEXT = io.StringIO()


class Level(enum.Flag):
    LOW, HIGH = 1, 2

    def __init__(self, value):
        self.total, self.items = 0, []


class Label(str):
    total = 0


LABEL = Label("a")


def use_attributes_of_constants():
    Level.LOW.total += 1
    Level.HIGH.items.append(~Level.LOW)
    LABEL.total += 1
    return Level.LOW.total, len(Level.HIGH.items), LABEL.total


def use_plain_state():
    global TOTAL
    TOTAL += 1
    COUNTS["calls"] += 1
    NESTED[0]["deep"][0].add(object())
    RECENT.move_to_end(first := next(iter(RECENT)))
    LARGE[77] += 1
    SLOTTED.total += 1
    SLOTTED.items.append(None)
    with GUARDED.lock:
        GUARDED.total += 1
    Registry.total += 1
    Registry.Inner.items.append(None)
    return [
        *(TOTAL, COUNTS["calls"], len(NESTED[0]["deep"][0]), RECENT[first], LARGE[77]),
        *(SLOTTED.total, len(SLOTTED.items), GUARDED.total, Registry.total),
        *(len(Registry.Inner.items), closure(), with_default(), with_attribute()),
    ]


def use_opaque_state(kind):
    match kind:
        case "count":
            return next(NUMBERS)
        case "factory":
            return IDS[object()]
        case "generator":
            return next(GENERATOR)
        case "array":
            ARRAY[1] += 1
            return ARRAY.sum()
        case "queue":
            QUEUE.put(None)
            return QUEUE.qsize()
        case "simple queue":
            SIMPLE_QUEUE.put(None)
            return SIMPLE_QUEUE.qsize()
        case "variable":
            VARIABLE.set(VARIABLE.get() + 1)
            return VARIABLE.get()
        case "text":
            TEXT.write("x")
            return len(TEXT.getvalue())


@functools.cache
def model():
    return os.urandom(8)


FILLED = {}


@functools.cache
def fill():
    FILLED["one"] = 1


@dataclass
class Calls(overhand.Job):
    function: object
    reducers, split_size = 0, 2

    def map(self, offset, line):
        yield None, self.function()


@pytest.fixture
def call(client, write):
    """What the function gives in each of six tasks, on two slots."""
    text = write("six", "x\n" * 6)
    return lambda function: [
        value for _, value in client.run(Calls(function), text, max_attempts=1)
    ]


def test_plain_state_is_put_back_and_a_cache_lasts(call):
    found = call(lambda: (use_plain_state(), model()))
    assert [state for state, _ in found] == [[1] * 13] * 6
    assert len({loaded for _, loaded in found}) <= 2


@pytest.mark.parametrize(
    "kind", ["count", "factory", "generator", "array", "queue", "simple queue", "variable", "text"]
)
def test_a_librarys_object_is_fresh_too(call, kind):
    assert call(functools.partial(use_opaque_state, kind)) == [1] * 6


ZEROS = np.zeros(100_000)
COLUMNS = np.asfortranarray(np.arange(90_003, dtype=np.int8).reshape(3, -1))


def test_a_large_array_is_fresh_too(call):
    def add():
        ZEROS[-1] += 1
        return float(ZEROS.sum()), COLUMNS[:, -1].tolist()

    assert call(add) == [(1, COLUMNS[:, -1].tolist())] * 6


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="It needs Linux.")
def test_processes_share_the_pages_of_a_large_array(call):
    def place_of(array):
        with open("/proc/self/maps") as lines:
            for line in lines:
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                if start <= array.ctypes.data < end:
                    return os.path.basename(line.split()[-1]), array.ctypes.data % 64
        return None

    assert call(lambda: [place_of(ZEROS), place_of(COLUMNS)]) == [[("bundle", 0)] * 2] * 6


def test_what_an_enum_member_or_a_subclass_of_str_holds_is_put_back(call):
    assert call(use_attributes_of_constants) == [(1, 1, 1)] * 6


def test_a_cached_function_may_fill_a_global(call):
    assert call(lambda: fill() or FILLED["one"]) == [1] * 6


LATE = """
import functools, os
import tools
SEEN = []
{on_import}
@functools.cache
def model():
    return os.urandom(8)
"""
JOB = """
import functools, os, overhand, tools
SEEN = []
@functools.cache
def model():
    return os.urandom(8)

class Look(overhand.Job):
    reducers, split_size = 0, 2
    def map(self, offset, line):
        import late
        for items in (SEEN, late.SEEN, tools.SEEN):
            items.append(line)
        yield (len(SEEN), len(late.SEEN), len(tools.SEEN)), model() + late.model()

def main():
    pairs = list(overhand.run(Look(), "six"))
    print(*{key for key, _ in pairs}, len({value for _, value in pairs}) <= 2)
"""


@pytest.mark.parametrize(
    "ending, on_import, printed",
    [
        ("if __name__ == '__main__':\n    main()", "", "(1, 1, 1) True"),
        ("main()", "", "(1, 1, 1) True"),
        ("main()", "tools.SEEN.append('plug-in')", "(1, 1, 2) False"),
    ],
)
def test_helper_modules_and_scripts_without_a_guard(cluster, write, ending, on_import, printed):
    write("six", "x\n" * 6), write("tools.py", "SEEN = []")
    write("late.py", LATE.format(on_import=on_import))
    script = write("job.py", JOB + ending)
    finished = python(script, cwd=script.parent, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.stdout.strip() == printed
    assert finished.stderr.startswith("Warning: The job changed SEEN.")


ONCE = set()


class EachOnce(overhand.Job):
    """It passes on so few records that the sample reads its input again."""

    reducers, partitioner = 2, overhand.RangePartitioner()

    def setup(self):
        self.seen = set()

    def map(self, offset, line):
        assert line not in ONCE and line not in self.seen
        ONCE.add(line), self.seen.add(line)
        if line.endswith("00000"):
            yield int(line), None


@pytest.mark.parametrize("inline", [False, True])
def test_a_sample_leaves_nothing_behind(client, write, inline):
    text = write("numbers", "".join(f"{number:020}\n" for number in range(200_001)))
    run = functools.partial(overhand.run, inline=True) if inline else client.run
    assert [key for key, _ in run(EachOnce(), text)] == [0, 100_000, 200_000]
    ONCE.clear()


def test_inline_names_what_changed_and_leaves_it():
    calls = []

    class Ledger:
        total = 0

    def spy():
        calls.append(model())
        Ledger.total += LARGE[0] + 1

    result = overhand.run(Calls(spy), overhand.Pairs([(0, 0)]), inline=True)
    assert [warning.split(". ")[0] for warning in result.warnings] == [
        "The job changed Ledger.total, calls"
    ]
    assert (len(calls), Ledger.total) == (1, 1)
    reading = Calls(lambda: (model(), LARGE[0], ARRAY.sum(), QUEUE.qsize(), SLOTTED.total))
    assert overhand.run(reading, overhand.Pairs([(0, 0)]), inline=True).warnings == []


def test_a_job_that_is_installed_starts_afresh_too(write):
    job = write("site-packages/installed.py", INSTALLED)
    text = write("six", "x\n" * 6)
    code = f"import installed, overhand; print(*overhand.run(installed.Count(), {str(text)!r}))"
    assert python("-c", code, PYTHONPATH=job.parent).stdout == "('lines', 6)\n"


INSTALLED = """
import overhand
LINES = []
class Count(overhand.Job):
    split_size = 2
    def map(self, offset, line):
        LINES.append(line)
        yield "lines", len(LINES)
    def reduce(self, key, counts):
        yield key, sum(counts)
"""


def test_every_runner_names_a_variable_that_a_function_changes(either, capfd):
    met, rejects = set(), []

    def is_new(word):
        was_met = word in met
        met.add(word)
        return not was_met

    either.from_items(list("abab")).filter(is_new).map(rejects.append).count()
    warning = capfd.readouterr().err
    assert "The job changed met, the function of map(" in warning and "distinct()" in warning


def test_a_seed_sequence_that_every_task_would_spawn_from_is_named(either, capfd):
    parent = np.random.SeedSequence(1)
    either.from_items([0]).map(lambda _: np.random.default_rng(parent.spawn(1)[0]).random()).count()
    assert "The job changed parent." in capfd.readouterr().err


def test_items_whose_class_has_no_name_change_nothing(client, capfd):
    @dataclass(frozen=True)
    class Point:
        x: int

    assert client.from_items([1, 1]).map(Point).sort(lambda p: p.x).map(Point.__hash__).count() == 2
    assert "Warning" not in capfd.readouterr().err
