"""Decides what runs where. It has no clock, disk or network: events go in, effects come out.

Vocabulary
    A *job* is a list of *stages*, each planned when the one before it is complete. A stage has
    *tasks*, and a task has *attempts*. The first attempt to succeed is the task's *winner*. A map's
    winner leaves buckets on a worker, its *holder*. A stage's *epoch* rises when all of its work
    has to be thrown away.

Invariants
    Only a report from a running attempt, sent by the worker that runs it, changes anything. Late,
    repeated and stale reports are ordinary input.
    Counters and output files come from winners alone, so each task counts once.
    A reducer starts only while every map has a holder, and all the reducers that win have read
    the same bytes from each map.
    Effects are carried out only after the changes that came with them are in the journal.

Failures
    A failed attempt is tried again, on another worker if there is one, up to `max_attempts`.
    When a worker is lost, its attempts run again, and its maps do once a reducer needs them. If a
    map then comes out differently, the reduce stage starts a new epoch.
    If a combiner proves unsound, a map stage without it replaces the stages that used it.
    `failures` has those rules, `standing` sets bad workers aside, `backups` overtakes stragglers,
    and `handover` lets a worker leave without loss.
"""

from .scheduler import Scheduler

__all__ = ["Scheduler"]
