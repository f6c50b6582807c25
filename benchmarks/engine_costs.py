"""What the engine itself costs, and how that grows.

python benchmarks/engine_costs.py [tasks] [workers] [growth] [scheduler] [skew] [check] [recovery]
                                  [streaming] [profile] [wide] [memory] [head] [loop] [--scale X]
"""

import argparse
import contextlib
import functools
import random
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil

import data
import overhand
from jobs import job_for
from overhand_core.files.descriptions import InputFile, Output
from overhand_core.messages.workers import Adopt, Adopted, Hello, Leaving, Report
from overhand_core.plan import graph
from overhand_core.plan.placement import pack_loads
from overhand_core.plan.results import MapOutput, StepTally, TaskResult
from overhand_core.plan.tasks import Task
from overhand_master.journal import Journal
from overhand_master.scheduler import Scheduler
from overhand_master.scheduler.effects import Send
from pipeline_costs import head, loop, memory
from workloads import MAIN

WORD_COUNT = MAIN["word count"]


def timed(client, job, source, **settings):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        client.run(job, source, f"{folder}/out", **settings)
        return time.perf_counter() - started


def alternated(*trials, runs=5):
    """Medians. Taking turns keeps a drift in the machine's speed from favouring one."""
    rounds = [[trial() for trial in trials] for _ in range(runs)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


class Nothing(overhand.Job):
    reducers, split_size = 1, 1

    def map(self, offset, line):
        pass


class Words(overhand.Job):
    def map(self, offset, line):
        return [(word, 1) for word in line.split()]


def tasks():
    with overhand.LocalCluster(2, 1) as cluster, overhand.Client(cluster) as client:
        (source := cluster.folder / "lines").write_text("\n" * 5000)
        seconds = timed(client, Nothing(), source)
    print(f"5,000 empty map tasks: {2 * seconds / 5000 * 1000:.2f} ms of a slot's time each")


def wide():
    rng = random.Random(0)
    lines = (" ".join(f"w{rng.randrange(10**5):05}" for _ in range(10)) for _ in range(20_000))
    with overhand.LocalCluster(2, 1) as cluster, overhand.Client(cluster) as client:
        (source := cluster.folder / "lines").write_text("\n".join(lines))
        seconds = timed(client, Words(), source, split_size=70, reducers=2000)
    print(f"20,000 maps by 2,000 reducers on 1.4 MB: {seconds:.0f} s")


def workers():
    job, source = job_for(WORD_COUNT), data.folder_of("text")
    with overhand.LocalCluster(1, 1) as single, overhand.LocalCluster(2, 1) as double:
        slow, fast = alternated(
            *(lambda c=c: timed(overhand.Client(c), job, source) for c in (single, double))
        )
    print(f"word count: {slow:.2f} s on one worker, {fast:.2f} s on two: {slow / fast:.2f} times")


def _with_peak_memory(workload, copies):
    with overhand.LocalCluster(2, 1, "64MB") as cluster, overhand.Client(cluster) as client:
        peak, is_done = 0, threading.Event()

        def watch():
            nonlocal peak
            while not is_done.wait(0.1):
                for worker in map(psutil.Process, (process.pid for process in cluster.workers)):
                    family = [worker, *worker.children(recursive=True)]
                    try:
                        peak = max(peak, sum(member.memory_info().rss for member in family))
                    except psutil.NoSuchProcess:
                        continue

        threading.Thread(target=watch).start()
        seconds = timed(client, job_for(workload), [data.folder_of(workload.data)] * copies)
        is_done.set()
    return seconds, peak >> 20


def growth():
    for name in ("word count", "sort"):
        trials = [_with_peak_memory(MAIN[name], copies) for copies in (1, 10, 1, 10, 1, 10)]
        (short, low), (long, high) = (
            map(statistics.median, zip(*trials[first::2], strict=True)) for first in (0, 1)
        )
        print(
            f"{name} with --memory 64MB: {short:.1f} s and {low} MB a worker; ten times the input, "
            f"{long:.1f} s ({long / short:.1f} times) and {high} MB ({high / low - 1:+.0%})"
        )


class _Scheduling:
    """The scheduler and its journal, with workers that answer at once."""

    def __init__(self, journal, workers, maps, reducers, steps=1, filled=None):
        """Each map has records for `filled` reducers, or for all."""
        shuffle, output = graph.ToBuckets(graph.Placement.FIXED, reducers), graph.ToParts(True)
        stages = [graph.Stage(graph.Phase.MAP, (0,), (graph.InputFiles(0, 1),), (shuffle,), 100)]
        for step in range(steps):
            own, target = ((step, step + 1), shuffle) if step + 1 < steps else ((step,), output)
            stages.append(graph.Stage(graph.Phase.REDUCE, own, (graph.BucketsOf(step),), (target,)))
        spec = graph.JobSpec(
            "job",
            "job",
            steps=(graph.StepSpec("step"),) * steps,
            stages=tuple(stages),
            files=(InputFile("in", "in", 100 * maps),),
            published=(graph.PartsOf(steps),),
            output=Output("/out", "/staging"),
        )
        loads = pack_loads(dict.fromkeys(range(filled or reducers), 1))
        tallies = (StepTally(0, {"map_input_records": 1}),)
        self.results = [TaskResult(tallies, MapOutput(0, loads))] * steps + [TaskResult(tallies)]
        self.journal, self.scheduler, self.answers = journal, Scheduler(), deque()
        for number in range(workers):
            self.join(f"w{number}")
        self.scheduler.submit(spec, 0)

    def join(self, worker):
        self.scheduler.joined(Hello(worker, f"{worker}:1", 1, 1), 0)

    def run(self, events):
        """Return the seconds that so many take."""
        started = time.perf_counter()
        self._settle()
        for _ in range(events):
            self.scheduler.heard(*self.answers.popleft(), 0)
            self._settle()
        return time.perf_counter() - started

    def _settle(self):
        self.journal.write(effects := self.scheduler.settle(0))
        for command in effects.commands:
            match command:
                case Send(worker, Task(attempt)):
                    self.answers.append((worker, Report(attempt, self.results[attempt.stage])))
                case Send(worker, Adopt(attempts=attempts)):
                    self.answers += [(worker, Adopted(attempt, True)) for attempt in attempts]


@contextlib.contextmanager
def _scheduling(*shape, **more):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Journal(f"{folder}/journal")) as journal,
    ):
        yield _Scheduling(journal, *shape, **more)


def _schedule(title, workers, maps, reducers, steps=1, filled=None):
    tasks = maps + steps * reducers
    with _scheduling(workers, maps, reducers, steps, filled) as scheduling:
        seconds = scheduling.run(tasks)
        assert scheduling.scheduler.jobs["job"].ending.outcome
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{title}: {seconds:.1f} s, {seconds / tasks * 1e6:.0f} µs a task, {peak} MB")


def _drain(maps):
    with _scheduling(1, maps + 1, 1) as scheduling:
        scheduling.run(maps)
        scheduling.answers.clear()  # The last map stays running.
        scheduling.join("peer")
        scheduling.scheduler.heard("w0", Leaving(), 0)
        seconds = scheduling.run(maps)
        assert scheduling.scheduler.jobs["job"].outputs.holders() == ["peer"]
    print(f"draining {maps:,} maps: {seconds * 1e3:.0f} ms, {seconds / maps * 1e6:.0f} µs a map")


def scheduler():
    for maps in (250, 500, 1000, 4000):
        _drain(maps)
    for steps in (20, 200):
        _schedule(f"a chain of {steps} steps, each of 16 tasks", 4, 16, 16, steps)
    _schedule("20,000 tiny maps, 2,000 reducers", 2, 20_000, 2000, filled=12)
    _schedule("20,000 maps that fill 2,000 reducers", 2, 20_000, 2000)
    for maps in (10_000, 100_000):
        _schedule(f"1,000 workers, {maps:,} maps, 5,000 reducers", 1000, maps, 5000)


def skew():
    job = job_for(replace(WORD_COUNT, adds=False))
    balanced = overhand.BalancedPartitioner()
    with overhand.LocalCluster(2, 1) as cluster, overhand.Client(cluster) as client:
        for name, partitioner in (("hash", None), ("balanced", balanced)):
            result = client.run(
                job, data.folder_of("less-text"), reducers=8, partitioner=partitioner
            )
            sizes = [partition.records for partition in result.partitions]
            best = max(statistics.mean(sizes), *(count for _, count in result))
            print(
                f"Zipf words, 8 reducers, {name}: largest {max(sizes):,}, "
                f"{max(sizes) / best:.2f} times the best possible"
            )
        even, source = job_for(MAIN["sessions"]), data.folder_of("clicks")
        trials = (
            lambda p=p: timed(client, even, source, reducers=8, partitioner=p)
            for p in (None, balanced)
        )
        hashed, measured = alternated(*trials)
    print(
        f"even data: {hashed:.2f} s hashed, "
        f"{measured:.2f} s balanced ({measured / hashed - 1:+.1%})"
    )


def check():
    """By its share of the time in one process, since the cost is below the noise between runs."""
    from overhand_core.combine.check import CombinerCheck

    spent = 0

    def measured(method):
        def measuring(*arguments):
            nonlocal spent
            started = time.perf_counter()
            method(*arguments)
            spent += time.perf_counter() - started

        return measuring

    for name in ("__init__", "_take_sample", "conclude"):
        setattr(CombinerCheck, name, measured(getattr(CombinerCheck, name)))
    seconds = overhand.run(job_for(WORD_COUNT), data.folder_of("text"), inline=True).seconds
    print(
        f"the combiner check takes {spent:.3f} s "
        f"of word count's {seconds:.1f} s ({spent / seconds:.1%})"
    )


def profile():
    """By the sampling thread's processor time, and by the clock, whose noise is larger."""
    from overhand_core.profile.sampler import Sampler

    sample, shares = Sampler._run, []

    def measuring(sampler):
        started = time.process_time()
        sample(sampler)
        shares.append(time.thread_time() / (time.process_time() - started))

    def trial(run):
        with mock.patch.object(Sampler, "_run", run):
            return timed(
                overhand.Client("inline"), job_for(WORD_COUNT), data.folder_of("less-text")
            )

    without, sampled = alternated(lambda: trial(lambda _: None), lambda: trial(measuring), runs=15)
    print(
        f"sampling takes {statistics.median(shares):.2%} of word count's processor time; "
        f"{without:.3f} s without it, {sampled:.3f} s with ({sampled / without - 1:+.1%})"
    )


class Minute(overhand.Job):
    """It sleeps, so that four workers are four times the capacity on any machine."""

    reducers, split_size = 8, 20

    def map(self, offset, line):
        time.sleep(0.1)
        yield offset, line


def _struck(strike):
    with overhand.LocalCluster(4, 1) as cluster, overhand.Client(cluster.connection_file) as client:
        (source := cluster.folder / "lines").write_text("\n" * 2400)
        started, handle = time.perf_counter(), client.submit(Minute(), source)
        time.sleep(31)
        if strike == "master restarted":
            cluster.master.kill()
            cluster.master.wait()
            command = [
                sys.executable,
                "-m",
                "overhand_master",
                "--temporary",
                "--state",
                cluster.folder,
            ]
            cluster.master = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        elif strike != "quiet":
            victim = cluster.workers[0]
            victim.kill() if strike.startswith("killed") else victim.terminate()
            if strike.endswith("replaced"):
                cluster.workers.remove(victim)
                cluster.add_workers(1)
        handle.wait()
        return time.perf_counter() - started


def recovery():
    from concurrent.futures import ThreadPoolExecutor

    strikes = (
        "quiet",
        "killed and replaced",
        "drained and replaced",
        "drained",
        "master restarted",
    )
    with ThreadPoolExecutor(len(strikes)) as pool:  # They sleep, so they can share the machine.
        futures = [(time.sleep(4), pool.submit(_struck, strike))[1] for strike in strikes]
    quiet = futures[0].result()
    for strike, future in zip(strikes, futures, strict=True):
        seconds = future.result()
        print(f"{strike}: {seconds:.1f} s ({seconds - quiet:+.1f} s, {seconds / quiet - 1:+.0%})")


MAPPER = """import sys
for line in sys.stdin:
    for word in line.split():
        print(f"{word}\\t1")
"""
REDUCER = """import sys
current, total = None, 0
for line in sys.stdin:
    word, count = line.split("\\t")
    if word != current:
        if current is not None:
            print(f"{current}\\t{total}")
        current, total = word, 0
    total += int(count)
if current is not None:
    print(f"{current}\\t{total}")
"""


def streaming(source=None):
    source, python = source or data.folder_of("text"), shlex.quote(sys.executable)
    with tempfile.TemporaryDirectory() as folder, overhand.LocalCluster(2, 1) as cluster:
        Path(folder, "m.py").write_text(MAPPER)
        Path(folder, "r.py").write_text(REDUCER)

        def shell(line):
            started = time.perf_counter()
            subprocess.run(line, shell=True, cwd=folder, check=True, capture_output=True)
            return time.perf_counter() - started

        given = shlex.quote(str(source))
        piped = shell(f"cat {given}/* | {python} m.py | LC_ALL=C sort | {python} r.py > piped")
        ours = shell(
            f"{python} -m overhand streaming --cluster {cluster.connection_file} -input {given} "
            f"-output out -files m.py,r.py -mapper '{python} m.py' -reducer '{python} r.py'"
        )
        shell("cmp piped out/part-00000")
    print(f"streaming word count, one reducer: {ours:.1f} s; the shell's pipeline: {piped:.1f} s")


# The scheduler comes first, because it reports this process's peak memory.
MEASURES = (scheduler, tasks, wide, workers, growth, skew, check, profile, recovery, streaming)
SCALED_MEASURES = (memory, head, loop)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scale", type=float, default=1, help="for memory, head and loop")
    options = parser.parse_args()
    measures = {measure.__name__: measure for measure in MEASURES}
    for measure in SCALED_MEASURES:
        measures[measure.__name__] = functools.partial(measure, options.scale)
    if not set(options.names) <= set(measures):
        raise SystemExit(__doc__)
    for name, measure in measures.items():
        if name in options.names or not options.names:
            measure()
