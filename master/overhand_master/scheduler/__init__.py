"""Decides what runs where. It has no clock, disk or network: events go in, effects come out.

Vocabulary
    A *job* is a graph of *stages*, each planned when its parents have finished. A stage has
    *tasks*, and a task has *attempts*. The first attempt to succeed is the task's *winner*. If the
    stage makes buckets, the winner leaves a *map output* on a worker, its *holder*. A stage's
    *epoch* rises when all of its work has to be thrown away.
    An attempt that *sheds* stops early and wins with what it has done. The rest of its task becomes
    new tasks. Each of them, and the task that was cut short, is a *piece* of a task in the plan.

Invariants
    Only a report from a running attempt, sent by the worker that runs it, changes anything. Late,
    repeated and stale reports are ordinary input.
    Counters and output files come from winners alone, so each task counts once.
    A task starts only while every map output that it reads has a holder, and all the winners of
    all the stages that read a map have read the same bytes from it.
    The pieces of a task cover it exactly, and a piece that has a winner never changes again. Tasks
    are indexed in the order of their making, and a finished stage shows them in input order.
    The running attempts' shares of a step's resource never add up to more than its amount.
    A worker gets none of a job's tasks while it installs that job's packages.
    Effects are carried out only after the changes that came with them are in the journal.

Failures
    A failed attempt is tried again, on another worker if there is one, up to `max_attempts`.
    A worker whose connection drops keeps its attempts and outputs for a few seconds. A worker that
    cannot load a job is passed over, and the job fails only when none can.
    When a worker is lost, its attempts run again. Map outputs that are lost, or were freed when
    their last reader was done, are made again once a task is waiting for them. If one then comes
    out differently, every stage that descends from it starts a new epoch.
    A stage whose combiner proves unsound starts a new epoch without that combiner. A stage in which
    a piece changes the job's state starts one without shedding. A piece that keeps failing ends
    the job only once the pieces before it have shown that they carry no such state.
    An attempt that fails on a record may win with the records before it. The rest of its task is
    then a new piece, which takes over the failure and the count of attempts.

`task_table` owns a stage's tasks and their pieces, `outputs` the map outputs, `failures` has the
rules above, `ending` a job's last states, `health` sets bad workers aside, `shedding` finds work
for idle slots, `resources` grants attempts their shares, `backups` overtakes stragglers, and
`draining` lets a worker leave without loss.
"""

from .scheduler import Scheduler

__all__ = ["Scheduler"]
