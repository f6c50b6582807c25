"""A plan suits the cluster's slots, unless the job could tell."""

import random
import time

import pytest

import overhand
from overhand import agg
from overhand_core.files.descriptions import InputFile
from overhand_core.plan.splits import plan_splits

LINES = 60_000


@pytest.mark.parametrize("seed", range(50))
def test_splits_cover_the_input_and_fill_the_slots(seed):
    rng = random.Random(seed)
    slots, size = rng.choice([1, 2, 7, 16, 64]), int(10 ** rng.uniform(8, 10.5))
    file = InputFile("path", "name", size)
    splits = plan_splits([file], None, True, rng.random() < 0.5, slots, rng.random() < 0.5)
    ranges = [part for split in splits for part in split.ranges]
    assert [0, *(part.end for part in ranges)] == [*(part.start for part in ranges), size]
    assert len(splits) % slots == 0


@pytest.fixture(scope="module")
def wide():
    with overhand.LocalCluster(workers=1, slots=12) as cluster, overhand.Client(cluster) as client:
        yield client


@pytest.fixture
def text(write):
    return write("text", "".join(f"{n:0120}\n" for n in range(LINES)))


class Numbering(overhand.Job):
    """Its state first changes far into a task."""

    reducers, seen = 0, 0

    def map(self, offset, line):
        self.seen += int(line) % 2000 == 1999
        yield None, self.seen


def test_more_slots_get_more_tasks(wide, text, out):
    assert len(wide.read(text).map(int).write(out).parts) == 24
    assert wide.read(text).aggregate(agg.count()) == LINES
    assert wide.jobs()[-1].stages[0].tasks == 12


def test_a_function_that_keeps_state_gets_the_usual_tasks(wide, text):
    def items(client):
        seen = []
        return list(client.read(text).map(lambda line: seen.append(0) or len(seen)))

    assert items(wide) == [*range(1, LINES // 16 + 1)] * 16
    assert list(wide.run(Numbering(), text)) == list(overhand.run(Numbering(), text, inline=True))


def test_concurrent_calls_that_keep_state_are_made_once(wide, write, tmp_path):
    log, seen = tmp_path / "calls", []

    def call(line):
        time.sleep(0.01)
        with log.open("a") as file:
            file.write(".")
        seen.append(0)

    lines = write("long", f"{'a' * 20_000}\n" * 300)
    assert len(list(wide.read(lines).map(call, concurrency=4))) == log.stat().st_size == 300


def test_a_seeded_script_draws_the_same_numbers(wide, text):
    def numbers(client):
        random.seed(1)
        return list(client.read(text).map(lambda line: random.randrange(1000)))

    assert numbers(wide) == numbers(overhand.Client("inline"))


def test_a_job_is_resumed_as_it_was_cut_whatever_the_slots_are_now(text, tmp_path):
    def pipeline(client, **settings):
        def parse(line):
            if int(line) % 2500 == 0:
                time.sleep(0.3)  # so that its work is worth keeping
            return int(line) // (int(line) < LINES - 1 or (tmp_path / "mended").exists())

        return client.read(text).map(parse).with_settings(max_attempts=1, **settings)

    with overhand.LocalCluster(1, 12) as cluster, overhand.Client(cluster) as client:
        with pytest.raises(overhand.JobFailed) as failure:
            pipeline(client).write(tmp_path / "out")
        (tmp_path / "mended").touch()
        cluster.add_workers()
        result = pipeline(client, resume=failure.value.id).write(tmp_path / "out")
    assert len(result) == LINES
    assert result.counters["reused_tasks"] >= 12
