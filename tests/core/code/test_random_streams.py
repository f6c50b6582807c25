"""Tasks draw streams of their own, which repeat if and only if the job is seeded."""

import functools
import json
import random

import numpy as np
import pytest

import overhand
from support.tools import python

SCRIPT = """
import json, random
import numpy as np
import overhand

OWN = random.Random({seed})
NESTED = {{"rng": np.random.default_rng(1)}}
def seed():
    random.{seeding}, np.random.{seeding}
{top}

class Draw(overhand.Job):
    split_size, reducers, partitioner = 2, 3, overhand.RangePartitioner([2, 4])

    def __init__(self):
        self.rng = np.random.default_rng({seed})
        self.parts = [{{"old": np.random.RandomState(1)}}]

    def draws(self):
        sources = (random, np.random, OWN, self.rng, NESTED["rng"], self.parts[0]["old"])
        return [source.random() for source in sources]

    def map(self, offset, line):
        yield offset, self.draws()

    def reduce(self, offset, draws):
        yield from [(offset, draws[0]), (offset, self.draws())]

if __name__ == "__main__":
    {guarded}
    job = Draw()
    runs = [overhand.run(job, "three", inline=inline) for inline in (False, False, True, True)]
    print(json.dumps([list(zip(*(draws for _, draws in run))) for run in runs]))
"""


@pytest.fixture
def draws(cluster, write):
    """For each run, for each generator, what the six tasks drew."""

    def draws(source):
        write("three", "x\n" * 3)
        script = write("job.py", source)
        finished = python(script, cwd=script.parent, OVERHAND_CLUSTER=cluster.connection_file)
        assert finished.stderr == ""
        runs = json.loads(finished.stdout)
        assert {len(set(numbers)) for run in runs for numbers in run} == {6}
        return runs

    return draws


def test_a_seeded_job_repeats_itself_wherever_it_is_seeded_and_run(draws):
    seeded = functools.partial(SCRIPT.format, seed=7, seeding="seed(7)")
    runs = draws(seeded(top="seed()", guarded="")) + draws(seeded(top="", guarded="seed()"))
    assert runs == [runs[0]] * 8


def test_an_unseeded_job_differs_from_run_to_run(draws):
    source = SCRIPT.format(seed="", seeding="random", top="", guarded="")
    runs = draws(source.replace("def seed", "def unused"))
    assert len({number for run in runs for numbers in run[:4] for number in numbers}) == 4 * 4 * 6


@pytest.fixture(params=["cluster", "inline"])
def run(request, client, write):
    run = client.run if request.param == "cluster" else functools.partial(overhand.run, inline=True)
    text = write("four", "x\n" * 4)
    return lambda job: list(run(job, text, reducers=0, split_size=2))


class MinHash(overhand.Job):
    def __init__(self):
        self.rng = random.Random(30)

    def setup(self):
        self.salt = self.rng.random()

    def map(self, offset, line):
        yield self.salt, self.rng.random()


def test_what_setup_draws_is_shared_and_the_rest_is_not(run):
    salts, numbers = zip(*run(MinHash()), strict=True)
    assert (set(salts), len(set(numbers))) == ({random.Random(30).random()}, 4)


def test_a_seed_in_setup_is_kept(run):
    class Reseeds(MinHash):
        def setup(self):
            self._reset()
            random.seed(5)

        def _reset(self):
            self.rng.seed(self.task.index)

        def map(self, offset, line):
            yield random.random(), self.rng.random()

    assert run(Reseeds()) == [
        (random.Random(5).random(), random.Random(index).random()) for index in range(4)
    ]


def test_the_callers_streams_are_left_alone(run):
    class Draws(overhand.Job):
        def map(self, offset, line):
            yield random.random(), np.random.random()

    before = random.getstate(), repr(np.random.get_state())
    run(Draws())
    assert (random.getstate(), repr(np.random.get_state())) == before
