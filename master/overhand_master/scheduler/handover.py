"""A worker that is leaving hands its buckets to its peers, so that no finished map runs again."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

from overhand_core.model.messages import Adopt, Adopted, Dismiss, Receipt
from overhand_core.model.task import AttemptId

from .effects import Effects
from .job import Job
from .workers import Worker

_MOST_TRIES = 3


def hand_over(leaver: Worker, jobs: Mapping[str, Job], effects: Effects, now: float) -> None:
    """Ask peers to adopt what the worker still holds, and dismiss it once nothing keeps it."""
    is_needed = [_hand_over_job(leaver, job, now) for job in jobs.values()]
    if not any(is_needed) and not leaver.running and not leaver.is_dismissed:
        leaver.is_dismissed = True
        effects.send(leaver.id, Dismiss())


def _hand_over_job(leaver: Worker, job: Job, now: float) -> bool:
    source = job.source
    if not source or not source.held.get(leaver.id) or not leaver.hello:
        return False
    peers = [worker for worker in job.workers.present() if job.standing.may_start(worker, now)]
    peers.sort(key=lambda peer: len(source.held.get(peer.id, ())))
    turns = itertools.cycle(peers)
    shares: defaultdict[str, list[AttemptId]] = defaultdict(list)
    is_needed = False
    for index in sorted(source.held[leaver.id]):
        attempt = source.winning_attempt(index)
        adopter = job.workers.by_id.get(leaver.adopters.get(attempt, ""))
        if adopter and attempt in adopter.adopting:
            is_needed = True
        elif peers and leaver.handover_tries[attempt] < _MOST_TRIES:
            peer = next(turns)
            leaver.handover_tries[attempt] += 1
            leaver.adopters[attempt] = peer.id
            peer.adopting[attempt] = leaver.id
            peer.briefings.setdefault(job.id, {})
            shares[peer.id].append(attempt)
            is_needed = True
    for peer_id, attempts in shares.items():
        adopt = Adopt(leaver.id, leaver.hello.address, tuple(attempts), source.plan.brief.buckets)
        job.effects.send(peer_id, adopt)
    return is_needed


def adopted(
    peer: Worker, message: Adopted, jobs: Mapping[str, Job], effects: Effects, now: float
) -> None:
    attempt = message.attempt
    leaver = peer.adopting.pop(attempt, None)
    source = jobs[attempt.job].source if attempt.job in jobs else None
    is_current = source and source.number == attempt.stage and source.tasks[attempt.index].is_done
    if source and is_current and source.winning_attempt(attempt.index) == attempt:
        if message.is_held and attempt.index in source.held.get(leaver or "", ()):
            source.move_buckets(attempt.index, peer.id, now)
        if attempt.index in source.held.get(peer.id, ()):
            return
    effects.send(peer.id, Receipt(attempt, keep=False))
