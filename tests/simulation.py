"""A seeded simulation of the real scheduler and journal, with random graphs and many faults.

python tests/simulation.py FIRST_SEED COUNT      # with a count of 1, prints every event
"""

import random
import sys
from collections import Counter

import msgspec

from overhand_core.messages import workers as m
from overhand_core.plan.graph import Phase, Shipment, resource_id
from overhand_core.plan.results import Failure, FailureKind
from overhand_core.plan.tasks import ReducePartition, Span, Task
from overhand_master.journal import Journal
from overhand_master.scheduler import Scheduler
from overhand_master.scheduler.effects import CleanUp, Disconnect, Publish, Remove, Send
from overhand_master.scheduler.failures import HISTORY_LINES
from overhand_master.scheduler.rows import PROGRESS, Key, StageRow, TaskRow
from support.graphs import check_outcome, combiners_seen_by, random_job, records_in
from support.model_worker import Worker, name_of

MOST_FAULTY_STEPS, MOST_QUIET_STEPS = 400, 20_000
FAULTS = ["kill", "join", "drain", "drop", "rot"] * 2
FAULTS += ["submit", "freeze", "fail", "unsound", "cut", "fail", "crash", "cancel", "wait"]


class World:
    def __init__(self, seed, verbose=False):
        self.rng, self.verbose = random.Random(seed), verbose
        self.now = 0.0
        self.journal = Journal(":memory:")
        self.scheduler = Scheduler()
        self.workers, self.worker_count = {}, 0
        self.attached = {}  # the master's end of each connection
        self.chores = []
        self.partitions = set()
        self.files = {}  # the lineage of each part file
        self.specs, self.published, self.ended = {}, {}, {}
        self.random_jobs, self.cancelled, self.unpublishable, self.unloadable = [], [], [], []
        self.assigned, self.released = set(), set()
        self.forms = {}  # whether each stage had tasks when it was last planned
        self.rarities = set()  # those that this seed has met
        self.is_faulty = True

    def run(self):
        for _ in range(self.rng.randint(1, 3)):
            self.add_worker()
        self.submit()
        fault_rate = self.rng.choice([0.05, 0.1, 0.25])
        for _ in range(MOST_FAULTY_STEPS):
            self.fault() if self.rng.random() < fault_rate else self.step()
            if not self.scheduler.jobs:
                break
        self.is_faulty = False
        self.add_worker()
        for worker in self.workers.values():
            worker.is_frozen = False
        for _ in range(MOST_QUIET_STEPS):
            if self.is_at_rest():
                break
            self.step()
        assert self.is_at_rest(), "the jobs did not end, or left something behind"
        self.journal.close()

    def is_at_rest(self):
        return (
            not self.scheduler.jobs
            and self.ended.keys() == self.specs.keys()
            and not any(w.stage_infos or w.running or w.outputs for w in self.workers.values())
            and not any(w.is_leaving for w in self.workers.values())
            and not any(w.running or w.stage_infos for w in self.scheduler.workers)
            and not any(self.journal.rows())
        )

    # The master's shell.

    def event(self, name, *arguments):
        """Return whether the master lived to journal it."""
        if self.verbose:
            print(f"{self.now:8.3f}", name, *arguments)
        self.now += 0.001
        getattr(self.scheduler, name)(*arguments, self.now)
        effects = self.scheduler.settle(self.now)
        if self.may_crash():
            return False
        self.journal.write(effects)
        if effects.changes:
            self.check_invariants()
        for ended in effects.ended:
            self.check_ending(ended.status, ended.outcome)
        if not self.may_crash():
            for command in effects.commands:
                self.obey(command)
        return True

    def obey(self, command):
        if self.verbose:
            print("          ->", command)
        match command:
            case Send(worker, message):
                self.check_message(worker, message)
                if self.is_faulty and isinstance(message, Task) and self.rng.random() < 0.3:
                    self.lose_tables(message.attempt)
                if worker in self.attached:
                    self.attached[worker].down.append(message)
            case Disconnect(worker):
                if connection := self.attached.pop(worker, None):
                    connection.down.append(None)
            case Remove(paths):
                for path in paths:
                    self.files.pop(path, None)
            case Publish() | CleanUp():
                self.chores.append(command)

    def may_crash(self):
        if crashes := self.is_faulty and self.rng.random() < 0.006:
            self.restart_master()
        return crashes

    def restart_master(self):
        if self.verbose:
            print("the master restarts")
        self.scheduler = Scheduler(self.journal.rows(), self.now)
        self.attached, self.chores = {}, []
        for worker in self.workers.values():
            worker.connection = None
        self.event("tick")

    def do_chore(self):
        match self.chores.pop(self.rng.randrange(len(self.chores))):
            case Publish(job) if job in self.unpublishable:
                self.event("published", job, "The disk is full.")
            case Publish(job, outcome):
                task_counts = [len(stage.tasks) for stage in self.scheduler.jobs[job].stages]
                check_outcome(self.specs[job], outcome, self.files, task_counts)
                self.check_pieces(self.scheduler.jobs[job].stages)
                outcome = _without_profile(outcome)
                assert self.published.setdefault(job, outcome) == outcome, "two were published"
                self.event("published", job, "")
            case CleanUp(spec):
                self.files = {p: of for p, of in self.files.items() if not p.startswith(spec.id)}
                self.event("cleaned_up", spec.id)

    # What must always hold.

    def counts(self, attempt):
        """Whether the scheduler is waiting for the attempt."""
        job = self.scheduler.jobs.get(attempt.job)
        return job is not None and attempt in job.stages[attempt.stage].running

    def check_message(self, worker, message):
        match message:
            case Task(attempt, work):
                self.check_start(attempt)
                self.check_remake(message)
                if isinstance(work, ReducePartition) and work.portion and work.portion.start:
                    self.rarities.add("a divided key")
            case m.Release(attempts):
                self.released.update(map(name_of, attempts))
            case m.Kill(attempt) | m.Receipt(attempt, keep=False):
                job = self.scheduler.jobs.get(attempt.job)
                holder = job and not job.ending and job.outputs.holder_of(attempt)
                assert holder != worker, "a wanted output was deleted"

    def check_start(self, attempt):
        assert name_of(attempt) not in self.assigned, "an attempt's id was used twice"
        self.assigned.add(name_of(attempt))
        if self.counts(attempt):
            stages = self.scheduler.jobs[attempt.job].stages
            for source in stages[attempt.stage].spec.bucket_inputs:
                assert all(task.held for task in stages[source.stage].tasks), "input is missing"

    def check_remake(self, task):
        """A task that has won before is given just the records that it did then."""
        if self.counts(attempt := task.attempt):
            stage = self.scheduler.jobs[attempt.job].stages[attempt.stage]
            if (winner := stage.tasks[attempt.index].winner) and winner.result.steps:
                assert not task.may_shed
                assert winner.result.steps[0].hot_keys == records_in(task.work, task.span)
                if task.span.stop:
                    self.rarities.add("a piece that was made again")

    def check_pieces(self, stages):
        """Each record was done once, and later stages saw the records in order."""
        for stage in (stage for stage in stages if stage.spec.phase in (Phase.MAP, Phase.REDUCE)):
            whole = [record for work in stage.plan.tasks for record in records_in(work, Span())]
            assert _records_of(stage.as_finished().results) == whole
            for source in stage.plan.config.bucket_inputs:
                maker = stages[source.stage]
                order = sorted(range(len(maker.tasks)), key=source.position_of)
                seen = _records_of(maker.tasks[index].winner.result for index in order)
                assert seen == _records_of(maker.as_finished().results)
            if stage.row.keeps_tasks_whole:
                assert len(stage.tasks) == len(stage.plan.tasks)
                self.rarities.add("state that was carried")

    def check_invariants(self):
        workers, running = self.scheduler.workers.by_id, 0
        for job in self.scheduler.jobs.values():
            for stage in job.stages:
                self.note_form(stage)
                for attempt, where in stage.running.items():
                    assert attempt in workers[where.worker].running
                    running += 1
            for number, step in enumerate(job.spec.steps):
                users = [stage for stage in job.stages if number in stage.spec.steps]
                held = [attempt.shares for stage in users for attempt in stage.running.values()]
                for name, amount in step.resources.items():
                    shares = [own[resource_id(number, name)] for own in held]
                    assert sum(shares) <= amount and all(shares)
            for stage in job.stages:
                needed = job.spec.resources_of(stage.number).keys()
                assert all(attempt.shares.keys() == needed for attempt in stage.running.values())
            if not job.ending:
                assert workers.keys() >= set(job.outputs.holders()), "a lost worker holds buckets"
        for worker in workers.values():
            assert not worker.slots or len(worker.running) <= worker.slots
            running -= len(worker.running)
        assert running == 0

    def note_form(self, stage):
        if stage.is_planned and (stage.spec.tables or stage.spec.too_large):
            key, has_tasks = (stage.job, stage.number), bool(stage.tasks)
            if self.forms.get(key, has_tasks) != has_tasks:
                self.rarities.add("a join that changed its form")
            self.forms[key] = has_tasks

    def check_nothing_lingers(self):
        """Every map output has a reader that is not done, and a worker has no others."""
        wanted = set()
        for job in (job for job in self.scheduler.jobs.values() if not job.ending):
            at_work = [s for s in job.stages if s.running or not s.is_finished or s in job.needed]
            in_use = {source.stage for stage in at_work for source in stage.spec.bucket_inputs}
            for stage in job.stages:
                assert stage.done == sum(task.is_done for task in stage.tasks)
                for index, task in enumerate(stage.tasks):
                    if task.held:
                        assert stage.number in in_use or not stage.is_finished, "it was not freed"
                        wanted.add((task.held.worker, stage.attempt_id(index, task.held.serial)))
        leavers = self.scheduler.workers.leaving.values()
        awaited = {
            (peer, attempt) for leaver in leavers for attempt, peer in leaver.adopters.items()
        }
        assert {peer for peer, _ in awaited} <= self.scheduler.workers.by_id.keys()
        for name, connection in self.attached.items():
            worker = self.workers.get(name)
            is_in_touch = worker and worker.connection is connection and not worker.is_leaving
            if is_in_touch and not (connection.up or connection.down):
                assert {(name, attempt) for attempt in worker.outputs} <= wanted, "a stray output"
                owed = {attempt for peer, attempt in awaited if peer == name}
                assert owed <= worker.adopting.keys(), "a worker that leaves waits for nothing"

    def check_journal(self):
        rows = dict(self.journal.rows())
        for job in self.scheduler.jobs.values():
            for stage in job.stages:
                assert rows.get(Key(job.id, stage.number, PROGRESS), StageRow()) == stage.row
                for index, task in enumerate(stage.tasks):
                    assert rows.get(Key(job.id, stage.number, index), TaskRow()) == task

    def check_ending(self, status, outcome):
        assert status.id not in self.ended, "a job ended twice"
        self.ended[status.id] = status
        assert (status.state == "succeeded") == (status.id in self.published)
        assert _without_profile(outcome) == self.published.get(status.id)
        if status.state == "cancelled":
            assert status.id in self.cancelled
        elif "The disk is full." in status.error:
            assert status.id in self.unpublishable
        elif "No module named" in status.error:
            assert status.id in self.unloadable, "a worker that has the module was not tried"
        elif status.state == "failed":
            causes = ": error", ": lost worker", ": lost bucket"
            is_cut_short = status.error.count("\n  attempt ") == HISTORY_LINES
            is_earned = max(map(status.error.count, causes)) >= 4
            assert is_earned or is_cut_short, "a job gave up too soon"

    # The world going about its business.

    def reachable(self, asker, name):
        holder = self.workers.get(name)
        is_cut = frozenset([asker.id, name]) in self.partitions
        return holder if holder and not holder.is_frozen and not is_cut else None

    def add_worker(self):
        self.worker_count += 1
        worker = Worker(self, f"w{self.worker_count}")
        self.workers[worker.id] = worker

    def kill(self, worker):
        del self.workers[worker.id]
        self.drop_connection(worker)
        if worker.id not in self.attached and self.rng.random() < 0.5:
            self.event("lost", worker.id, "its process has ended")

    def drop_connection(self, worker):
        """The master may not notice, and the worker may be back too late."""
        connection, worker.connection = worker.connection, None
        worker.reconnects_at = self.now + self.rng.choice([0, 0, 2, 12])
        if connection and self.attached.get(worker.id) is connection and self.rng.random() < 0.8:
            del self.attached[worker.id]
            self.event("disconnected", worker.id)

    def submit(self):
        name = f"{len(self.specs):08}"
        self.specs[name] = random_job(self.rng, name, self.rng.choice([3, 6, 9]))
        if self.rng.random() < 0.3:
            shipments = (Shipment((), "any"),)
            self.specs[name] = msgspec.structs.replace(self.specs[name], shipments=shipments)
        self.random_jobs += [name] * (self.rng.random() < 0.5)
        self.unpublishable += [name] * (self.rng.random() < 0.05)
        while not self.event("submit", self.specs[name]):
            pass

    def step(self):
        choices = [(self.do_chore,)] if self.chores else []
        for worker in self.workers.values():
            if worker.is_frozen:
                continue
            if connection := worker.connection:
                if connection.up:
                    choices += [(self.deliver_up, worker)] * 2
                if connection.down:
                    choices += [(self.deliver_down, worker)] * 2
            elif self.now >= worker.reconnects_at:
                choices.append((worker.connect,))
            for attempt in worker.running:
                choices.append((worker.finish, attempt))
            if any(task.may_shed for task, _ in worker.running.values()):
                choices.append((worker.offer_to_shed,))
            if worker.installing:
                choices.append((worker.finish_installing,))
            for attempt in worker.adopting:
                choices.append((worker.adopt, attempt))
        if not choices or self.rng.random() < 0.02:
            choices = [(self.pass_time, 1 if choices else 2.5)]
        action, *arguments = choices[int(self.rng.random() * len(choices))]
        action(*arguments)

    def pass_time(self, seconds):
        self.now += seconds
        for worker in self.workers.values():
            if not worker.is_frozen and worker.connection is self.attached.get(worker.id, False):
                self.scheduler.heard(worker.id, m.Heartbeat(), self.now)
        self.event("tick")
        if self.rng.random() < 0.3:
            self.check_nothing_lingers()

    def deliver_up(self, worker):
        connection = worker.connection
        message = connection.up.popleft()
        if isinstance(message, m.Hello):
            self.attached[worker.id] = connection
            self.event("joined", message)
        elif self.attached.get(worker.id) is connection:
            if self.is_faulty and self.rng.random() < 0.1:  # It comes again, perhaps much later.
                connection.up.insert(self.rng.randint(0, len(connection.up)), message)
            if worker.lacks_module and isinstance(message, m.Report):
                known = (self.workers.get(other.id) for other in self.scheduler.workers.staying())
                if all(not other or other.lacks_module for other in known):
                    self.unloadable.append(message.attempt.job)
            if connection.up and self.rng.random() < 0.3:  # The next comes in the same batch.
                if self.verbose:
                    print(f"{self.now:8.3f} heard", worker.id, message)
                self.scheduler.heard(worker.id, message, self.now)
                self.deliver_up(worker)
            else:
                self.event("heard", worker.id, message)

    def deliver_down(self, worker):
        """One message or a few."""
        while worker.connection and worker.connection.down:
            if (message := worker.connection.down.popleft()) is None:
                worker.connection = None
                return
            worker.handle(message)
            luck = self.rng.random()
            if self.is_faulty and luck < 0.1 and worker.id in self.workers:
                worker.handle(message)
            if luck < 0.3:
                return

    def lose_tables(self, reader):
        """Just when they are needed, which chance alone seldom brings about."""
        tables = self.specs[reader.job].stages[reader.stage].tables
        lost = {(reader.job, source.stage) for table in tables for source in table.sources}
        for worker in self.workers.values():
            for attempt in [made for made in worker.outputs if (made.job, made.stage) in lost]:
                del worker.outputs[attempt]

    def fault(self):
        rng = self.rng
        if all(w.is_leaving or w.is_frozen or w.lacks_module for w in self.workers.values()):
            return self.add_worker()
        worker, other = rng.choices(list(self.workers.values()), k=2)
        match rng.choice(FAULTS):
            case "kill":
                self.kill(worker)
                if rng.random() < 0.7:
                    self.add_worker()
            case "join" if len(self.workers) < 5:
                self.add_worker()
            case "freeze":
                worker.is_frozen = not worker.is_frozen
            case "drain":
                worker.is_leaving = True
                worker.send(m.Leaving())
            case "drop":
                self.drop_connection(worker)
            case "cut" if worker is not other:  # This one is never mended.
                self.partitions.add(frozenset([worker.id, other.id]))
            case "rot" if worker.outputs:
                del worker.outputs[rng.choice(list(worker.outputs))]
            case "fail" if worker.running:
                worker.report(rng.choice(list(worker.running)), Failure(FailureKind.ERROR, ""))
            case "unsound" if worker.running:
                attempt, (_, info) = rng.choice(list(worker.running.items()))
                stage = self.specs[attempt.job].stages[attempt.stage]
                if steps := combiners_seen_by(stage, info.config):
                    failure = Failure(FailureKind.UNSOUND_COMBINER, "", rng.choice(steps))
                    worker.report(attempt, failure)
            case "crash":
                self.check_journal()
                self.restart_master()
            case "submit" if len(self.specs) < 2:
                self.submit()
            case "cancel" if rng.random() < 0.1:
                self.cancelled.append(job := rng.choice(list(self.specs)))
                self.event("cancel", job)
            case "wait":
                for _ in range(rng.choice([2, 5])):
                    self.pass_time(2.5)
        return None


def _without_profile(outcome):
    """The idle time that its advice goes by is not in the journal."""
    return outcome and msgspec.structs.replace(outcome, profile=())


def _records_of(results):
    return [record for result in results for record in result.steps[0].hot_keys]


def simulate(seed, verbose=False):
    world = World(seed, verbose)
    try:
        world.run()
    except Exception as error:
        error.add_note(f"To replay: python tests/simulation.py {seed} 1")
        raise
    return world


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    endings, rarities = Counter(), Counter()
    for seed in range(first, first + count):
        world = simulate(seed, verbose=count == 1)
        endings.update(job.state for job in world.ended.values())
        rarities.update(world.rarities)
    print(f"{count:,} seeds passed; jobs: {dict(endings)}; seeds with {dict(rarities)}")
