"""A function that is given in a loop keeps that round's values."""

import functools

import pytest

import overhand
from overhand import agg
from support.tools import python


@pytest.fixture(params=["inline", "cluster"])
def runner(request, client):
    return overhand.Client("inline") if request.param == "inline" else client


def test_each_round_keeps_its_own_local(runner):
    numbers = runner.from_items([0])
    for step in (1, 10, 100):
        numbers = numbers.map(lambda n: n + step)  # noqa: B023
    assert list(numbers) == [111]


def test_so_does_a_partial(runner):
    def shift(times, n):
        return n + times * step

    numbers = runner.from_items([0])
    for step in (1, 10, 100):  # noqa: B007
        numbers = numbers.map(functools.partial(shift, 2))
    assert list(numbers) == [222]


def test_so_does_a_helper_that_the_function_calls(runner):
    datasets = []
    for least in (1, 4, 9):

        def is_large(n):
            return n >= least  # noqa: B023

        datasets.append(runner.from_items(range(10)).filter(lambda n: is_large(n)))
    assert [dataset.count() for dataset in datasets] == [9, 6, 1]


def test_so_does_a_function_from_an_earlier_cell(runner):
    notebook = {"__name__": "__main__", "numbers": runner.from_items([0])}
    cells = ["def shift(n): return n + step", "for step in (1, 10): numbers = numbers.map(shift)"]
    for number, cell in enumerate(cells):
        exec(compile(cell, f"<cell {number}>", "exec"), notebook)
    assert list(notebook["numbers"]) == [11]


def test_so_does_each_field_in_a_comprehension(runner):
    totals = {name: agg.sum(lambda row: row[name]) for name in "ab"}  # noqa: B023
    assert runner.from_items([{"a": 1, "b": 20}] * 2).aggregate(**totals) == {"a": 2, "b": 40}


def test_outside_a_loop_a_variable_is_as_at_the_action(runner):
    step = 1
    numbers = runner.from_items([0]).map(lambda n: n + step)
    step = 2
    assert list(numbers) == [2]


def test_a_function_may_still_assign_its_variable():
    numbers = overhand.Client("inline").from_items([5, 6])
    for _ in range(2):
        calls = 0

        def note(n):
            nonlocal calls
            calls += 1

        numbers.map(note).count()
        assert calls == 2


SCRIPT = """
import overhand

def shift(n):
    return n + step

if __name__ == "__main__":
    numbers = overhand.from_items([0])
    for step in (1, 10, 100):
        numbers = numbers.map(shift).map(lambda n: n + 1000 * step)
    print(list(numbers))
"""


def test_each_round_keeps_its_own_global(cluster, write):
    finished = python(write("loop.py", SCRIPT), OVERHAND_CLUSTER=cluster.connection_file)
    assert (finished.stdout, finished.stderr) == ("[111111]\n", "")


def test_a_helper_may_have_a_variable_of_the_same_name(runner):
    def twice(n):
        step = 2
        return sum(n for _ in range(step) if step)

    numbers = runner.from_items([1])
    datasets = [numbers.map(lambda n: twice(n) * step) for step in (1, 10)]  # noqa: B023
    assert [list(dataset) for dataset in datasets] == [[2], [20]]


def test_a_global_that_is_defined_later_is_seen(runner):
    cell = """
datasets = []
for step in (1, 2):
    datasets.append(numbers.map(lambda n: n * step * scale))
scale = 10
del step
"""
    notebook = {"__name__": "__main__", "numbers": runner.from_items([1])}
    exec(compile(cell, "<cell>", "exec"), notebook)
    assert [list(dataset) for dataset in notebook["datasets"]] == [[10], [20]]


def test_fields_that_were_made_before_the_loop_keep_the_round_of_their_step(runner):
    groups = runner.from_items([1, 2]).group_by(lambda n: step)
    total = agg.sum(lambda n: n * step)
    datasets = []
    for step in (1, 10):  # noqa: B007
        datasets.append(groups.aggregate(total))
    assert [list(dataset) for dataset in datasets] == [[(1, 3)], [(10, 30)]]


def test_an_aggregate_keeps_its_round_as_the_reduce_of_a_job(runner):
    jobs = []
    for step in (1, 10):

        class Total(overhand.Job):
            reduce = agg.sum(lambda n: n * step)  # noqa: B023

        jobs.append(Total())
    pairs = runner.from_items([("a", 1), ("a", 2)])
    assert [list(pairs.apply(job)) for job in jobs] == [[("a", 3)], [("a", 30)]]


ACTIONS_IN_THE_LOOP = """
import threading
import overhand

MODEL, LOCK, SCALE = None, threading.Lock(), 1

def load():
    global MODEL
    MODEL = MODEL or 9

def predict(n):
    load()
    return MODEL * step

def locked(n):
    with LOCK:
        return n * step

def scaled(n):
    return n * step * SCALE

if __name__ == "__main__":
    numbers, predictions, scalings = overhand.from_items([1]), [], []
    for step in (1, 2):
        predictions.append(numbers.map(lambda n: predict(n)))
        scalings.append(numbers.map(scaled))
        print(*predictions[-1], *numbers.map(locked))
    SCALE = 10
    print(*scalings[0], *scalings[1])
    try:
        list(predictions[0])
    except overhand.UsageError as error:
        print(error)
"""


def test_other_globals_are_as_at_the_action(cluster, write):
    script = write("loop.py", ACTIONS_IN_THE_LOOP)
    finished = python(script, OVERHAND_CLUSTER=cluster.connection_file)
    *results, refusal = finished.stdout.splitlines()
    assert results == ["9 1", "18 2", "10 20"], finished.stderr
    assert "step has changed since. predict cannot" in refusal


@pytest.mark.parametrize(
    "route", ["method", "object", "property", "class", "cached", "dict", "library", "job"]
)
def test_a_route_that_cannot_be_copied_is_refused_once_the_variable_changes(route):
    class Rule:
        def __call__(self, n):
            return n >= least

    class Limits:
        lowest = property(lambda self: least)

    class Large(overhand.Job):
        def map(self, _, n):
            return [(n, n)] if n >= least else []

    numbers, limits = overhand.Client("inline").from_items(range(10)), Limits()
    rules = {"large": lambda n: n >= least}
    datasets = []
    for least in (2, 5):

        class InLoop:
            def __call__(self, n):
                return n >= least  # noqa: B023

        functions = {
            "method": Rule().__call__,
            "object": Rule(),
            "property": lambda n: n >= limits.lowest,
            "class": lambda n: InLoop()(n),
            "cached": functools.cache(rules["large"]),
            "dict": lambda n: rules["large"](n),
            "library": functools.singledispatch(rules["large"]),
        }
        large = numbers.apply(Large()) if route == "job" else numbers.filter(functions[route])
        assert large.count() == 10 - least
        datasets.append(large)
    assert datasets[1].count() == 5
    with pytest.raises(overhand.UsageError, match=r"at test_loop_variables.py:\d+ .*least=least"):
        datasets[0].count()
