"""Short runs of the simulation, the soak and the fuzzer."""

import random

import pytest

from fuzz import one_round
from simulation import simulate
from soak import soak


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_a_hundred_seeds(first):
    endings = [
        job.state for seed in range(first, first + 100) for job in simulate(seed).ended.values()
    ]
    assert endings.count("succeeded") > len(endings) / 2


def test_a_seed_replays(capsys):
    transcripts = []
    for _ in range(2):
        simulate(7, verbose=True)
        transcripts.append(capsys.readouterr().out)
    assert transcripts[0] == transcripts[1] != ""


def test_a_short_soak(tmp_path):
    assert soak(0, 4, tmp_path / "cluster").total() >= 4


def test_a_short_fuzz(tmp_path):
    assert sum(one_round(random.Random(seed), str(tmp_path)) for seed in range(100)) == 23_000
