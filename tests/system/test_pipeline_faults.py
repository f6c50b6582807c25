"""Pipelines on real processes, held at a known point and then struck."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import pipelines
from support.pipelines import LITTLE_MEMORY, PADDING, ROWS, numbers_in
from support.tools import leftovers, parts, wait_until


class Gate:
    """Holds the tasks that pass batches to `hold`, until it is opened."""

    def __init__(self, folder):
        self.reached, self.opened = reached, opened = f"{folder}/reached", f"{folder}/opened"

        def hold(batch):
            open(reached, "w").close()
            while not os.path.exists(opened):
                time.sleep(0.005)
            return batch

        self.hold = hold

    def wait(self):
        wait_until(lambda: os.path.exists(self.reached))

    def open(self):
        open(self.opened, "w").close()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def start(gate, daemons):
    """Run an action in a thread, and return its future once a task is at the gate."""

    def start(action, *arguments):
        future = pool.submit(action, *arguments)
        gate.wait()
        return future

    with ThreadPoolExecutor() as pool:
        yield start
        gate.open()


@pytest.mark.parametrize("paddings", [(1, 1), (1, PADDING), (PADDING, 1)])
def test_a_lost_table_is_made_again_and_measured_again(daemons, tmp_path, gate, start, paddings):
    daemons.master()
    worker, (before, after), opened = daemons.worker(*LITTLE_MEMORY), paddings, gate.opened
    numbers = numbers_in(daemons.client, tmp_path)
    table = numbers.map(lambda n: (n, "x" * (after if os.path.exists(opened) else before)))
    joined = numbers.join(table, lambda n: 2 * n, other_on=0, how="left")
    sizes = joined.map(lambda pair: (pair[0], pair[1] and len(pair[1][1]))).map_batches(gate.hold)
    future = start(list, sizes)
    worker.kill()
    worker.wait()
    gate.open()
    daemons.worker(*LITTLE_MEMORY)
    assert sorted(future.result(60)) == [(n, after if 2 * n < ROWS else None) for n in range(ROWS)]
    assert daemons.client.jobs()[-1].stages[-1].phase == ("map" if after == 1 else "reduce")


def test_a_worker_is_lost_while_a_hot_key_is_divided(daemons, tmp_path, gate, start, out):
    daemons.master()
    workers = daemons.worker(*LITTLE_MEMORY), daemons.worker(*LITTLE_MEMORY)
    numbers = numbers_in(daemons.client, tmp_path)
    left = numbers.map(lambda n: (n % 10 == 9 and n, n, "x" * 2 * PADDING))
    right = numbers.map(lambda n: (n > 1 and n, n, "x" * PADDING))
    pairs = left.join(right, 0, how="left").map(lambda pair: (pair[0][1], pair[1][1]))
    future = start(pairs.map_batches(gate.hold).write, out)
    workers[0].kill()
    gate.open()
    future.result(60)
    lines = [line for part in parts(out) for line in part]
    expected = [f"{n}\t{m}" for n in range(ROWS) for m in ([n] if n % 10 == 9 else [0, 1])]
    assert sorted(lines) == sorted(expected)
    assert sum(any(line.endswith("\t0") for line in part) for part in parts(out)) > 1


def test_the_master_is_killed_in_the_middle_of_a_diamond(daemons, tmp_path, gate, start, out):
    master = daemons.master()
    daemons.worker(*LITTLE_MEMORY)
    future = start(pipelines.diamond, numbers_in(daemons.client, tmp_path), gate.hold, out)
    master.kill()
    master.wait()
    daemons.master()
    gate.open()
    future.result(60)
    totals = [sum(range(n, ROWS, 5)) + (n < 3 and max(range(n, ROWS, 3))) for n in range(5)]
    lines = sorted(line for part in parts(out) for line in part)
    assert lines == [f"{key}\t{total}" for key, total in enumerate(totals)]
    assert daemons.client.jobs()[-1].counters["shared"] == ROWS
    wait_until(lambda: not leftovers(daemons.folder))
