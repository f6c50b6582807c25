import os
import random
import time
from dataclasses import dataclass
from pathlib import Path

import overhand

from .jobs import Positions
from .tools import contents, wait_until

MAPS = 8
# The other counters describe how the work was done, which depends on the worker's memory.
EXACT = (
    "lines",
    "words",
    "map_input_records",
    "map_output_records",
    "reduce_input_groups",
    "reduce_input_records",
    "reduce_output_records",
)


@dataclass
class Paused(Positions):
    """Its tasks print their names, and those of one phase, from index `first`, wait for a file."""

    release: str = ""
    phase: str = "map"
    first: int = 0

    def setup(self):
        print(self.task.phase, self.task.index)
        if self.release and self.task.phase == self.phase and self.task.index >= self.first:
            while not os.path.exists(self.release):
                time.sleep(0.005)


class Trial:
    """A job that is held at a known point, to be struck and then compared with a quiet run."""

    def __init__(self, folder, release=None, release_inside=None):
        rng = random.Random(0)
        self.input, self.output = folder / "text", folder / "struck"
        lines = (
            " ".join(f"{rng.randrange(99):02}" for _ in range(3)) + " \n" for _ in range(100 * MAPS)
        )
        self.input.write_text("".join(lines))
        self.quiet = overhand.run(Positions(), self.input, folder / "quiet", inline=True)
        self._release = release or folder / "release"
        self._release_inside = release_inside or str(self._release)

    def start(self, client, phase, held, **settings):
        """Return once `held` tasks wait, with half the maps or all of them done."""
        first = MAPS // 2 if phase == "map" else 0
        job = Paused(self._release_inside, phase, first)
        self.handle = client.submit(job, self.input, self.output, backup_attempts=False, **settings)

        def is_held():
            stage = self.handle.status().stages[-1]
            return (stage.phase, stage.done, stage.running) == (phase, first, held)

        wait_until(is_held)

    def release(self):
        Path(self._release).touch()

    def finish(self):
        self.release()
        result = self.handle.wait()
        assert contents(self.output) == contents(self.quiet.output)
        assert [result.counters[name] for name in EXACT] == [
            self.quiet.counters[name] for name in EXACT
        ]
        assert not list(self.output.parent.glob(".*overhand*"))
