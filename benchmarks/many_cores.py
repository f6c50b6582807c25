"""A model, and not a measurement, of whole programs on more cores than this machine has.

python benchmarks/many_cores.py [--scale X] [--slots N...] [--programs A,B] [--loop] [--stages]

Each program really runs on one worker of so many slots, so it has the plan and the processes that
it would have there. Its tasks take turns at this machine's cores, and their processor seconds are
noted. They are then replayed on that many slots, each stage after those that it needs. Every task
first queues for the master and for the agent, at an equal share of their processor time. The
client's time and that of starting the daemons are added whole. One core is a run on one slot.

The model leaves out what would make a real machine slower: cores that share memory, caches and
clock speed, and all waiting, whether for a disk, a lock or a message. It also leaves out what would
make it faster: shedding and backup attempts, which are off, and any overlap of the client, the
start and the daemons' own threads. Tasks get this machine's memory, so on many slots they may
spill where a larger machine's would not.
"""

import argparse
import json
import resource
import tempfile
from pathlib import Path
from typing import NamedTuple

import program_data
from programs import PROGRAMS, check_agreement, contents, run_program, run_python, some_of
from replay import Stage, replay

CLIENT = Path(__file__).resolve().parent / "metered" / "client.py"
MODELLED = "report", "join"


class Run(NamedTuple):
    """All in processor seconds."""

    stages: dict[int, Stage]
    client: float
    start: float
    master: float
    agent: float

    @property
    def tasks(self):
        return [seconds for stage in self.stages.values() for seconds in stage.tasks]

    def seconds_on(self, slots):
        queues = [total / len(self.tasks) for total in (self.master, self.agent)]
        return self.client + self.start + replay(self.stages, slots, queues)


def notes(path):
    return sorted(map(json.loads, path.read_text().splitlines()))


def metered_run(name, slots, data):
    """The run, and its output."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_python(CLIENT, name, str(slots), data, folder)
        tasks, finished = notes(folder / "tasks"), notes(folder / "stages")
        if len({job for job, *_ in tasks}) > 1:
            raise SystemExit(f"{name} ran several jobs, and the model is of one.")
        stages = {number: Stage(parents, []) for _, number, parents in finished}
        for _, stage, _, seconds in tasks:
            stages[stage].tasks.append(seconds)
        run = Run(stages, **json.loads((folder / "serial").read_text()))
        return run, contents(folder / "out", PROGRAMS[name].columns)


def seconds_of_loop(name, data):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with tempfile.TemporaryDirectory() as scratch:
        before = used()
        run_program("loop", name, data, Path(scratch, "out"))
        return used() - before


def model(name, scale, all_slots, with_loop):
    """Prints a row for each number of slots, and returns the runs by that number."""
    data = program_data.folder_with(PROGRAMS[name].input, scale)
    loop = [seconds_of_loop(name, data)] if with_loop else []
    runs, expected = {}, None
    for slots in sorted({1, *all_slots}):
        run, found = metered_run(name, slots, data)
        runs[slots], expected = run, found if expected is None else expected
        check_agreement(found, expected, f"{name} on {slots} slots")
        seconds = run.seconds_on(slots)
        figures = [sum(run.tasks), run.client, run.start, run.master, run.agent, seconds]
        figures += [other / seconds for other in (runs[1].seconds_on(1), *loop)]
        cells = [name, slots, len(run.tasks), *(f"{figure:.2f}" for figure in figures)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return runs


def print_head(*titles):
    print(f"\n| {' | '.join(titles)} |\n|---|{'---:|' * (len(titles) - 1)}")


def print_stages(runs):
    print_head("Program", "Slots", "Stage", "After", "Tasks", "Their sum", "Longest", "Alone")
    for (name, slots), run in runs.items():
        for number, (parents, tasks) in run.stages.items():
            if tasks:
                alone = replay({0: Stage([], tasks)}, slots)
                print(
                    f"| {name} | {slots} | {number} | {', '.join(map(str, parents))} "
                    f"| {len(tasks)} | {sum(tasks):.2f} | {max(tasks):.2f} | {alone:.2f} |"
                )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor for the inputs' sizes")
    parser.add_argument("--slots", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--programs", type=some_of(MODELLED), default=MODELLED)
    parser.add_argument("--loop", action="store_true", help="compare with a plain loop too")
    parser.add_argument("--stages", action="store_true", help="also print a row for each stage")
    options = parser.parse_args()
    print(
        f"A MODEL, not a measurement: processor seconds at scale {options.scale:g}, replayed on "
        "more slots than there are cores."
    )
    measured = "Tasks", "Their sum", "Client", "Start", "Master", "Agent"
    modelled = "Modelled seconds", "Times one core", *["Times a loop"] * options.loop
    print_head("Program", "Slots", *measured, *modelled)
    runs = {
        (name, slots): run
        for name in options.programs
        for slots, run in model(name, options.scale, options.slots, options.loop).items()
    }
    if options.stages:
        print_stages(runs)


if __name__ == "__main__":
    main()
