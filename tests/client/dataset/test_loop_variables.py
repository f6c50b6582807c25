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
