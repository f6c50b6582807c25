"""Drives the scheduler by hand, so that a scenario reads like a transcript."""

from overhand_core.files.descriptions import InputFile
from overhand_core.messages import workers as m
from overhand_core.plan.graph import (
    BucketsOf,
    InputFiles,
    PartsOf,
    Phase,
    Placement,
    Stage,
    ToBuckets,
)
from overhand_core.plan.results import Failure, FailureKind, LostOutputs
from overhand_core.plan.tasks import Task
from overhand_master.scheduler import Scheduler
from overhand_master.scheduler.effects import CleanUp, Publish, Remove, Send

from .graphs import OUTPUT, WORKSPACE, job_of, run_task


def buckets(reducers):
    return ToBuckets(Placement.FIXED, reducers)


def mapping(*outputs, source=None, step=0):
    return Stage(Phase.MAP, (step,), (source or InputFiles(0, 1),), outputs, split_size=100)


def reducing(makers, *outputs, steps=(0,)):
    return Stage(Phase.REDUCE, steps, tuple(map(BucketsOf, makers)), outputs)


def graph(name, maps, *stages, **settings):
    return job_of(name, stages, (InputFile("in", "in", 100 * maps),), **settings)


def spec(name, maps, reducers, **settings):
    if not reducers:
        return graph(name, maps, mapping(OUTPUT), **settings)
    return graph(name, maps, mapping(buckets(reducers)), reducing([0], OUTPUT), **settings)


def chain(name, steps, width, is_fused):
    """Unless it `is_fused`, part files lie between each reduce and the next step's map."""
    stages = [mapping(buckets(width))]
    for step in range(1, steps):
        last = len(stages) - 1
        if is_fused:
            stages.append(reducing([last], buckets(width), steps=(step - 1, step)))
        else:
            stages.append(reducing([last], WORKSPACE, steps=(step - 1,)))
            stages.append(mapping(buckets(width), source=PartsOf(last + 1), step=step))
    return graph(name, width, *stages, reducing([len(stages) - 1], OUTPUT, steps=(steps - 1,)))


class Transcript:
    def __init__(self, *workers, slots=1):
        self.scheduler = Scheduler()
        self.now = 0
        self.sent = []
        self.ended = {}
        self.files = {}  # the part files that have been written, and not removed
        self.publishing_error = ""
        for worker in workers:
            self.join(worker, slots)

    def event(self, name, *arguments):
        self.now += 0.001
        getattr(self.scheduler, name)(*arguments, self.now)
        effects = self.scheduler.settle(self.now)
        self.ended |= {ended.status.id: ended for ended in effects.ended}
        self.sent += [command for command in effects.commands if isinstance(command, Send)]
        for command in effects.commands:
            match command:
                case Send(worker, m.Forget(job)):
                    self.event("heard", worker, m.Forgotten(job))
                case Publish(job):
                    self.event("published", job, self.publishing_error)
                case Remove(paths):
                    for path in paths:
                        del self.files[path]
                case CleanUp(spec):
                    self.event("cleaned_up", spec.id)

    def join(self, worker, slots=1, **state):
        self.event("joined", m.Hello(worker, f"{worker}:1", slots, 1, **state))

    def wait(self, seconds, silent=None):
        for _ in range(seconds):
            self.now += 1
            for worker in self.scheduler.workers.by_id.keys() - {silent}:
                self.event("heard", worker, m.Heartbeat())
            self.event("tick")

    def submit(self, *arguments, **settings):
        self.event("submit", spec(*arguments, **settings))

    def attempts(self, worker):
        return list(self.scheduler.workers.by_id[worker].running)

    def running(self):
        """Such as {"a": ["job map 0"]}."""
        return {
            worker.id: [f"{a.job} {self._stage(a).spec.phase} {a.index}" for a in worker.running]
            for worker in self.scheduler.workers
            if worker.running
        }

    def stages_running(self):
        workers = self.scheduler.workers
        return sorted(attempt.stage for worker in workers for attempt in worker.running)

    def _stage(self, attempt):
        return self.scheduler.jobs[attempt.job].stages[attempt.stage]

    def finish(self, worker, version=0):
        attempt = self.attempts(worker)[0]
        stage = self._stage(attempt)
        result, _ = run_task(stage.plan.config, stage.task_for(attempt), [], self.files, version)
        self.event("heard", worker, report := m.Report(attempt, result))
        return report

    def fail(self, worker, kind=FailureKind.ERROR, message="It broke.", **details):
        failure = Failure(kind, message, **details)
        self.event("heard", worker, m.Report(self.attempts(worker)[0], failure))

    def fail_to_fetch(self, worker, holder, *maps, stage=0):
        self.fail(worker, FailureKind.LOST_BUCKET, lost=LostOutputs(stage, holder, maps))

    def finish_all(self, until_stage=None):
        while (running := self.running()) and until_stage not in self.stages_running():
            self.finish(next(iter(running)))

    def messages(self, kind, to=None):
        sent = (message for worker, message in self.sent if to in (None, worker))
        return [message for message in sent if isinstance(message, kind)]

    def tasks_sent(self):
        return [task.attempt for task in self.messages(Task)]

    def counted(self, job):
        """How many of each stage's tasks are in the job's counters."""
        outcome = self.ended[job].outcome
        counts = [0] * len(self.ended[job].status.stages)
        for step in outcome.steps:
            for name, amount in step.counters.items():
                counts[int(name.split()[0])] += amount
        return counts
