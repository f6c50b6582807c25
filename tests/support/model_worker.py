"""A stand-in for a worker, for the simulation."""

from collections import deque

from msgspec.structs import replace

from overhand_core.messages import workers as m
from overhand_core.plan.results import Backlog, Failure, FailureKind, LostOutputs, Remainder
from overhand_core.plan.tasks import ReducePartition, Span, Task

from .graphs import RECORDS, paths_read, places_in, run_task


class Connection:
    """Each way in order, as in a gRPC stream. What is in flight when it breaks is lost."""

    def __init__(self):
        self.up, self.down = deque(), deque()


def name_of(attempt):
    """As a reader asks for the attempt's map output."""
    return attempt.job, attempt.stage, attempt.index, attempt.serial


class Worker:
    """What overhand_worker.agent does, without the processes."""

    def __init__(self, world, name):
        self.world, self.id = world, name
        self.slots = world.rng.randint(1, 3)
        self.lacks_module = world.is_faulty and world.rng.random() < 0.04
        self.connection, self.reconnects_at = None, 0
        self.is_frozen = self.is_leaving = False
        self.stage_infos, self.running, self.unreceipted = {}, {}, {}
        self.asked_to_shed = set()
        self.installing, self.installed = [], set()  # the jobs whose packages those are
        self.adopting = {}  # from whom, by attempt
        self.outputs = {}  # the lineage of each, by attempt

    def send(self, message):
        if self.connection:
            self.connection.up.append(message)

    def connect(self):
        self.connection = Connection()
        state = (*self.running, *self.unreceipted), tuple(self.outputs), tuple(self.stage_infos)
        self.send(m.Hello(self.id, self.id, self.slots, 1, *state, self.is_leaving))
        self.connection.up += self.unreceipted.values()

    def handle(self, message):
        match message:
            case m.Receipt(attempt, keep):
                self.unreceipted.pop(attempt, None)
                if not keep:
                    self.outputs.pop(attempt, None)
            case Task(attempt) if self.is_leaving:
                self.report(attempt, Failure(FailureKind.CANCELLED, ""))
            case Task(attempt) if attempt not in self.running and attempt not in self.unreceipted:
                assert attempt.job in self.installed or not self.world.specs[attempt.job].shipments
                self.running[attempt] = message, self.stage_infos[attempt.job][attempt.stage]
            case m.Install(job):
                self.stage_infos.setdefault(job, {})
                self.installing.append(job)
            case m.StageInfo(job, stage):
                self.stage_infos.setdefault(job, {})[stage] = message
            case m.Kill(attempt):
                self.drop(lambda other: other == attempt)
            case m.Shed(attempt):
                self.asked_to_shed.add(attempt)
            case m.Release(attempts):
                for attempt in attempts:
                    self.outputs.pop(attempt, None)
            case m.Forget(job):
                self.stage_infos.pop(job, None)
                self.adopting = {a: of for a, of in self.adopting.items() if a.job != job}
                self.drop(lambda attempt: attempt.job == job)
                self.send(m.Forgotten(job))
            case m.Adopt(leaver, _, attempts):
                for attempt in attempts:
                    self.stage_infos.setdefault(attempt.job, {})
                    self.adopting[attempt] = leaver
            case m.Dismiss():
                self.world.kill(self)

    def finish_installing(self):
        self.installed.add(job := self.installing.pop(0))
        self.send(m.Installed(job))

    def offer_to_shed(self):
        tasks = (task for task, _ in self.running.values() if task.may_shed)
        left = {task.attempt: len(places_in(task.span)) - 1 for task in tasks}
        progress = (
            m.AttemptProgress(attempt, 0, Backlog(n, n)) for attempt, n in left.items() if n > 1
        )
        self.send(m.Heartbeat(tuple(progress)))

    def remainder_of(self, task):
        """A worker that is leaving sheds unasked. A guess at the end may lie beyond it."""
        rng, places = self.world.rng, places_in(task.span)
        is_wanted = task.attempt in self.asked_to_shed or self.is_leaving
        if not (task.may_shed and is_wanted and len(places) > 1):
            return None
        cuts = range(rng.choice(places[1:]), task.span.stop or RECORDS + rng.randrange(2))
        return Remainder(tuple(cuts), rng.randint(1, len(cuts)), 0.5)

    def failure_part_way(self, task):
        rng, places = self.world.rng, places_in(task.span)
        if task.may_shed and len(places) > 1 and self.world.is_faulty and rng.random() < 0.04:
            return Remainder((rng.choice(places[1:]),), 1, 0.5)
        return None

    def adopt(self, attempt):
        holder = self.world.reachable(self, self.adopting.pop(attempt))
        if is_held := bool(holder and attempt in holder.outputs):
            self.outputs[attempt] = holder.outputs[attempt]
        self.send(m.Adopted(attempt, is_held))

    def drop(self, test):
        for table in (self.running, self.unreceipted, self.outputs):
            for attempt in list(filter(test, table)):
                del table[attempt]

    def report(self, attempt, ending):
        self.running.pop(attempt, None)
        self.unreceipted[attempt] = m.Report(attempt, ending)
        self.send(self.unreceipted[attempt])

    def finish(self, attempt):
        self.report(attempt, self.run(*self.running[attempt]))

    def run(self, task, info):
        attempt, world, inputs = task.attempt, self.world, []
        if self.lacks_module:
            return Failure(FailureKind.SETUP, "No module named 'missing'")
        for place in info.locations:
            if not (holder := world.reachable(self, place.worker)):
                return _lost(place)
            there = {name_of(maker): lineage for maker, lineage in holder.outputs.items()}
            for index, serial in zip(place.maps, place.serials, strict=True):
                if not _reads(task.work, info.config, place.stage, index):
                    continue
                name = attempt.job, place.stage, index, serial
                assert not (name in world.released and world.counts(attempt)), "read after release"
                if name not in there:
                    return _lost(place, index)
                inputs.append(there[name])
        for path in paths_read(task.work):
            if path not in world.files:
                assert not world.counts(attempt), f"{path} was read after it was removed"
                return Failure(FailureKind.ERROR, f"{path} is missing")
            inputs.append(world.files[path])
        chance = world.rng.randrange(2) if attempt.job in world.random_jobs else 0
        remainder, failure = self.remainder_of(task), None
        if not remainder and (remainder := self.failure_part_way(task)):
            failure = Failure(FailureKind.ERROR, "A record is bad.")
            if world.rng.random() < 0.5:  # as when the task has changed state, and cannot stop
                return failure
        if remainder:
            task = replace(task, span=Span(task.span.start, remainder.cuts[0]))
        if task.may_shed and task.span.stop and world.is_faulty and world.rng.random() < 0.03:
            return Failure(FailureKind.CARRIED_STATE, "")
        result, lineage = run_task(info.config, task, inputs, world.files, chance)
        if result.map_output:
            self.outputs[attempt] = lineage
        return replace(result, remainder=remainder, stopped_by=failure)


def _reads(work, config, stage, index):
    """A reducer that shares a hot key reads only some of the maps."""
    sources = [
        (n, source) for n, source in enumerate(config.bucket_inputs) if source.stage == stage
    ]
    return not isinstance(work, ReducePartition) or any(
        work.takes(*pair, index) for pair in sources
    )


def _lost(place, *maps):
    return Failure(FailureKind.LOST_BUCKET, "", lost=LostOutputs(place.stage, place.worker, maps))
