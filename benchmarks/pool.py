"""A MapReduce written with care on `multiprocessing`, as someone would for a single job.

It holds everything in memory, sorts only when the job is a sort, and survives no failure.
"""

import bisect
import contextlib
import gc
import multiprocessing
import pickle
import tempfile
from collections import defaultdict
from functools import partial
from itertools import chain, islice, repeat
from operator import itemgetter
from pathlib import Path

from workloads import parser_for

PARTS = 4
MOST_MAP_TASKS = 8
SAMPLED_LINES = 200  # of each file, for a sort


def pairs_in(workload, lines):
    return chain.from_iterable(map(workload.map, repeat(None), parser_for(workload.data)(lines)))


def lines_in(paths):
    return chain.from_iterable(path.read_text("utf-8").splitlines() for path in paths)


def cuts_for(workload, paths):
    keys = []
    for path in paths:
        with path.open(encoding="utf-8") as file:
            keys += [key for key, _ in pairs_in(workload, islice(file, SAMPLED_LINES))]
    keys.sort()
    return [keys[len(keys) * number // PARTS] for number in range(1, PARTS)]


def gathered(workload, pairs):
    groups = defaultdict(int if workload.adds else list)
    if workload.adds:
        for key, value in pairs:
            groups[key] += value
    elif workload.is_grouped:
        for key, value in pairs:
            groups[key[0]].append(value)
    else:
        for key, value in pairs:
            groups[key].append(value)
    return groups.items()


def map_task(workload, cuts, scratch, number, paths):
    pairs, count = pairs_in(workload, lines_in(paths)), workload.reducers or PARTS
    shares = [[] for _ in range(count)]
    if cuts:
        for pair in pairs:
            shares[bisect.bisect(cuts, pair[0])].append(pair)
    elif workload.partition:
        for pair in gathered(workload, pairs):
            shares[workload.partition(pair[0], count)].append(pair)
    else:
        for pair in gathered(workload, pairs):
            shares[hash(pair[0]) % count].append(pair)
    for part, share in enumerate(shares):
        Path(scratch, f"{number}.{part}").write_bytes(pickle.dumps(share, pickle.HIGHEST_PROTOCOL))


def reduce_task(workload, maps, scratch, target, part):
    files = (Path(scratch, f"{number}.{part}") for number in range(maps))
    pairs = chain.from_iterable(pickle.loads(file.read_bytes()) for file in files)
    if workload.adds:
        pairs = gathered(workload, pairs)
    elif workload.reduce:
        groups = defaultdict(list)
        for key, values in pairs:
            groups[key] += values
        lists = map(sorted, groups.values()) if workload.is_grouped else groups.values()
        pairs = chain.from_iterable(map(workload.reduce, groups, lists))
    else:
        pairs = sorted(pairs, key=itemgetter(0))
    with (target / f"part-{part:05}").open("w", encoding="utf-8") as file:
        file.writelines(f"{key}\t{value}\n" for key, value in pairs)


@contextlib.contextmanager
def process_pool():
    def run(workload, source, target):
        paths = sorted(source.iterdir())
        maps = min(len(paths), MOST_MAP_TASKS)
        cuts = None if workload.reduce else cuts_for(workload, paths)
        target.mkdir()
        with tempfile.TemporaryDirectory() as scratch:
            tasks = [(number, paths[number::maps]) for number in range(maps)]
            pool.starmap(partial(map_task, workload, cuts, scratch), tasks, chunksize=1)
            reduce_part = partial(reduce_task, workload, maps, scratch, target)
            pool.map(reduce_part, range(workload.reducers or PARTS), chunksize=1)

    # Forks of one server agree on `hash`. The collector would only rescan the growing tables.
    with multiprocessing.get_context("forkserver").Pool(2, initializer=gc.disable) as pool:
        yield run
