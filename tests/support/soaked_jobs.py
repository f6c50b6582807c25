"""The soak's jobs, kept apart from the paths that it names, which reuse would have to watch."""

import time
from dataclasses import dataclass

import overhand

from .jobs import Positions


@dataclass
class Unhurried(Positions):
    """Its tasks last long enough to be hit."""

    seconds: float

    def setup(self):
        time.sleep(self.seconds)


@dataclass
class Regroup(overhand.Job):
    """Its map runs with the reduce before it, so a loss reaches back through two shuffles."""

    seconds: float

    def map(self, word, offsets):
        yield len(offsets) if isinstance(offsets, list) else 0, (word, offsets)

    def reduce(self, size, words):
        yield size, list(words)

    def finish_map(self):
        time.sleep(self.seconds)


@dataclass
class Costly(Positions):
    """Its small input starts as one task, which is slow enough to shed in both phases."""

    seconds: float
    reducers = split_size = None

    def map(self, offset, line):
        time.sleep(self.seconds)
        return super().map(offset, line)

    def reduce(self, word, offsets):
        time.sleep(self.seconds)
        return super().reduce(word, offsets)


def job_of(steps, seconds):
    return overhand.chain(Unhurried(seconds), *[Regroup(seconds)] * (steps - 1))
