"""Pipelines to strike. Each takes `numbers`, a way to slow a step, and the folder to write in."""

import time

import overhand
from overhand import agg

ROWS = 400
# With this much in each of ROWS items, a side of a join is too large to be a table on a worker
# that has little memory.
PADDING = 60_000
LITTLE_MEMORY = "--memory", "32MB"


def numbers_in(client, folder):
    """The numbers up to ROWS, in four map tasks."""
    if not (path := folder / "numbers").exists():
        path.write_text("".join(f"{number:04}\n" for number in range(ROWS)))
    return client.read(path).with_settings(split_size=5 * ROWS // 4).map(int)


def pausing(seconds):
    """A function for `map_batches`, so that tasks last long enough to be hit."""

    def pause(batch):
        time.sleep(seconds)
        return batch

    return pause


def lookups(numbers, pause, out):
    squares = numbers.filter(lambda n: n < 30).map(lambda n: (n, n * n)).map_batches(pause)
    sizes = numbers.group_by(lambda n: n % 7).aggregate(agg.count())
    first = numbers.map_batches(pause).join(squares, lambda n: n % 40, other_on=0, how="left")
    second = first.join(sizes, lambda pair: pair[0] % 9, other_on=0, how="left")
    second.map_batches(pause).map(repr).write(out)


def shuffled_join(numbers, pause, out):
    """Most of the left side has one key, which is divided, and some of it has none."""
    slow = numbers.map_batches(pause)
    left = numbers.map(lambda n: (0 if n % 4 else n % 100 or None, n, "l" * 2 * PADDING))
    right = slow.map(lambda n: (n, "r" * PADDING))
    joined = left.join(right, 0, how="left").map(lambda pair: (pair[0][1], pair[1] and pair[1][0]))
    joined.map_batches(pause).write(out)


def outer_join(numbers, pause, out):
    left = numbers.map_batches(pause).map(lambda n: n // 2)
    right = numbers.map(lambda n: n + 100).distinct()
    left.join(right, None, how="outer").map_batches(pause).map(repr).write(out)


def sorted_aggregates(numbers, pause, out):
    groups = numbers.map_batches(pause).group_by(lambda n: n % 37, reducers=3)
    totals = groups.aggregate(total=agg.sum(), different=agg.count_distinct())
    ranked = totals.map_batches(pause).sort(overhand.descending("total"))
    ranked.map_batches(pause).write(out, overhand.JsonLines())


def diamond(numbers, pause, out):
    shared = numbers.map(_counted)
    sums = shared.group_by(lambda n: n % 5, reducers=2).aggregate(agg.sum())
    largest = shared.group_by(lambda n: n % 3, reducers=2).aggregate(agg.max())
    both = sums.map_batches(pause).union(largest.map_batches(pause))
    both.group_by(0, value=1, reducers=2).aggregate(agg.sum()).write(out)


def cached_loop(numbers, pause, out):
    for _ in range(2):
        numbers = numbers.map_batches(pause).map(lambda n: n * n % 101).distinct().cache()
    numbers.map_batches(pause).sort().write(out)


def several_outputs(numbers, pause, out):
    shared = numbers.map_batches(pause).map(_counted)
    sums = shared.group_by(lambda n: n % 5, reducers=2).aggregate(agg.sum()).map_batches(pause)
    odd = shared.filter(lambda n: n % 2).map_batches(pause)
    out.mkdir()
    overhand.write_all([sums.write(out / "sums", lazy=True), odd.write(out / "odd", lazy=True)])


def _counted(number):
    overhand.count("shared")
    return number


PIPELINES = (
    lookups,
    shuffled_join,
    outer_join,
    sorted_aggregates,
    diamond,
    cached_loop,
    several_outputs,
)
