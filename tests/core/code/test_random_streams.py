"""Tasks draw streams of their own, which repeat if and only if the program is seeded."""

import functools
import json
import os
import random
import secrets
import tempfile
import uuid

import numpy as np
import pytest

import overhand
from support.tools import python

SCRIPT = """
import json, random, sys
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
    job, inline = Draw(), sys.argv[1] == "inline"
    runs = [overhand.run(job, "three", inline=inline) for _ in range(2)]
    print(json.dumps([list(zip(*(draws for _, draws in run))) for run in runs]))
"""


@pytest.fixture
def draws(cluster, write):
    """For each run, for each generator, what the six tasks drew."""

    def draws(source, runner):
        write("three", "x\n" * 3)
        script = write("job.py", source)
        finished = python(
            script, runner, cwd=script.parent, OVERHAND_CLUSTER=cluster.connection_file
        )
        assert finished.stderr == ""
        runs = json.loads(finished.stdout)
        assert {len(set(numbers)) for run in runs for numbers in run} == {6}
        return runs

    return draws


def test_a_seeded_program_repeats_itself_wherever_it_is_seeded_and_run(draws):
    seeded = functools.partial(SCRIPT.format, seed=7, seeding="seed(7)")
    sources = seeded(top="seed()", guarded=""), seeded(top="", guarded="seed()")
    programs = [draws(source, runner) for source in sources for runner in ("cluster", "inline")]
    assert programs == [programs[0]] * 4
    first_job, second_job = ({n for numbers in run for n in numbers} for run in programs[0])
    assert first_job.isdisjoint(second_job)


def test_an_unseeded_program_differs_from_run_to_run(draws):
    source = SCRIPT.format(seed="", seeding="random", top="", guarded="")
    runs = draws(source, "cluster") + draws(source, "inline")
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


def test_a_comment_seeds_nothing(run):
    class Remarks(MinHash):
        def setup(self):
            # self.rng.seed(0)
            self.salt = None

    assert len(set(run(Remarks()))) == 4


def test_the_callers_streams_go_on_alike_whatever_the_tasks_draw(run):
    class Draws(overhand.Job):
        def map(self, offset, line):
            yield [random.random() for _ in range(self.times)], np.random.random(self.times).sum()

    following = set()
    for Draws.times in (0, 5):
        random.seed(1), np.random.seed(1)
        run(Draws())
        following.add((random.random(), np.random.random()))
    assert len(following) == 1


def test_an_inline_run_leaves_pythons_own_sources_of_chance_in_place():
    assert overhand.Client("inline").from_items([0]).map(lambda _: uuid.uuid4()).count() == 1
    assert (os.urandom.__module__, random.Random.seed.__module__) == ("posix", "random")
    assert random._urandom is os.urandom


def test_a_seed_that_is_given_through_an_alias_counts(either):
    chance = random

    def draws():
        chance.seed(42)
        return list(either.from_items([0]).map(lambda _: chance.random()))

    assert draws() == draws()


def test_one_generator_gives_two_steps_different_numbers(either):
    rng = random.Random(1)
    ((first, second),) = (
        either.from_items([0]).map(lambda _: rng.random()).map(lambda n: (n, rng.random()))
    )
    assert first != second


@pytest.mark.parametrize("source", [random, np.random, random.Random(4), np.random.default_rng()])
def test_a_train_and_a_test_set_share_nothing(either, source, capfd):
    marked = either.from_items(range(500)).map(lambda n: (n, source.random() < 0.7))
    train = either.from_items([(-1, True)]).union(marked.filter(lambda pair: pair[1]))
    test = marked.filter(lambda pair: not pair[1])
    assert sorted([*dict(train), *dict(test)]) == list(range(-1, 500))
    assert "Warning" not in capfd.readouterr().err


UNREPEATABLE = {
    "uuid4": lambda _: uuid.uuid4(),
    "secrets": lambda _: secrets.token_hex(),
    "a new Random": lambda _: random.Random().random(),
    "a new Generator": lambda _: np.random.default_rng().random(),
}


@pytest.mark.parametrize("name", UNREPEATABLE)
def test_the_action_that_sees_other_items_names_cache(either, name, capfd):
    drawn = either.from_items([0]).map(UNREPEATABLE[name])
    list(drawn)
    assert "Warning" not in capfd.readouterr().err
    cached = drawn.cache()
    assert "Call cache() after the step that draws" in capfd.readouterr().err
    assert list(cached) == list(cached)


def test_chance_that_a_library_takes_for_itself_is_not_the_programs(either, capfd):
    def with_scratch(n):
        with tempfile.TemporaryDirectory():
            return random.Random(n).random()

    steady = either.from_items([0]).map(with_scratch)
    assert list(steady) == list(steady)
    assert "Warning" not in capfd.readouterr().err
