import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import overhand


class WordCount(overhand.Job):
    def map(self, offset, line):
        for word in line.split():
            yield word, 1

    def reduce(self, word, counts):
        yield word, sum(counts)

    combine = reduce


class Collect(overhand.Job):
    def reduce(self, key, values):
        yield key, list(values)


@dataclass
class Gate:
    """Holds tasks until the test lets them through, so that no test has to guess at timing."""

    folder: Path

    def __post_init__(self):
        self.folder.mkdir(parents=True, exist_ok=True)

    def wait(self, name):
        (self.folder / f"{name}.{os.getpid()}.arrived").touch()
        while not (self.folder / "open").exists():
            time.sleep(0.005)

    def arrivals(self):
        """The name and the pid of each task that has come."""
        names = (path.name.split(".") for path in self.folder.glob("*.arrived"))
        return sorted((name, int(pid)) for name, pid, _ in names)

    def open(self):
        (self.folder / "open").touch()


@dataclass
class Gated(WordCount):
    """Word count whose tasks of one phase, from index `first` on, stop at a gate."""

    gate: Gate
    phase: str = "map"
    first: int = 0

    def setup(self):
        if self.task.phase == self.phase and self.task.index >= self.first:
            self.gate.wait(f"{self.task.index}-{self.task.attempt}")


class Hosts(overhand.Job):
    """Which host mapped each record, and which reduced it."""

    def map(self, offset, line):
        yield offset, socket.gethostname()

    def reduce(self, offset, hosts):
        yield hosts[0], socket.gethostname()


class Paths(overhand.Job):
    def map(self, offset, line):
        yield self.task.input_path, int(line)


class Imports(overhand.Job):
    def map(self, name, _):
        yield __import__(name).__name__, None


class Positions(overhand.Job):
    """Any record that is lost, doubled or out of order changes this job's output."""

    reducers = 4
    split_size = 1000

    def map(self, offset, line):
        self.count("lines")
        return [(word, offset) for word in line.split()]

    def reduce(self, word, offsets):
        self.count("words")
        yield word, list(offsets)


@dataclass
class Dawdle:
    """Slow until so many processes have called it, so that a test lasts only until work is shed."""

    folder: Path
    processes: int = 2

    def __post_init__(self):
        self.folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, item=None):
        if not self.has_spread():
            (self.folder / str(os.getpid())).touch()
            time.sleep(0.02)
        return item

    def has_spread(self):
        return len(os.listdir(self.folder)) >= self.processes
