"""A worker that is leaving hands its buckets to its peers, so that no finished map runs again.

The handover goes in rounds, and each starts only when the last has been answered. So the work
grows with the number of map outputs, and not with that times the number of events.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping

from overhand_core.messages.workers import Adopt, Adopted, Dismiss, Receipt
from overhand_core.plan.tasks import AttemptId

from .effects import Effects
from .job import JobRun
from .workers import Worker, Workers

_MOST_TRIES = 3


def hand_over(leaver: Worker, jobs: Mapping[str, JobRun], effects: Effects, now: float) -> None:
    """Ask peers to adopt what the worker still holds, and dismiss it once nothing keeps it."""
    if leaver.adopters or leaver.is_dismissed or not leaver.is_connected:
        return
    is_awaiting_peer = False
    for job in jobs.values():
        if not job.ending and any(job.outputs.held_by(leaver.id)):
            peers = [peer for peer in job.workers.staying() if job.standing.may_start(peer, now)]
            if connected := [peer for peer in peers if peer.is_connected]:
                _ask_peers(leaver, job, connected)
            is_awaiting_peer |= bool(peers) and not connected  # A peer is soon back, or lost.
    if not (leaver.adopters or leaver.running or is_awaiting_peer):
        leaver.is_dismissed = True
        effects.send(leaver.id, Dismiss())


def _ask_peers(leaver: Worker, job: JobRun, peers: list[Worker]) -> None:
    turns = itertools.cycle(peers)
    shares: defaultdict[str, list[AttemptId]] = defaultdict(list)
    for attempt in job.outputs.held_by(leaver.id):
        if leaver.handover_tries[attempt] < _MOST_TRIES:
            peer = next(turns)
            leaver.handover_tries[attempt] += 1
            leaver.adopters[attempt] = peer.id
            peer.stage_infos.setdefault(job.id, {})
            shares[peer.id].append(attempt)
    for peer_id, attempts in shares.items():
        job.effects.send(peer_id, Adopt(leaver.id, leaver.address, tuple(attempts)))


def adopted(
    peer: Worker, message: Adopted, job: JobRun | None, effects: Effects, now: float
) -> None:
    attempt = message.attempt
    held = job.outputs.find(attempt) if job and not job.ending else None
    has_copy = message.is_held and not peer.is_dismissed
    for leaver in job.workers.leaving.values() if job else ():
        if leaver.adopters.get(attempt) == peer.id:
            del leaver.adopters[attempt]
            if job and held and held.worker == leaver.id and has_copy:
                job.outputs.move(attempt, peer.id, now)
                return
    if not held or held.worker != peer.id:
        effects.send(peer.id, Receipt(attempt, keep=False))


def stop_waiting(workers: Workers, for_peer: str = "", for_job: str = "") -> None:
    """No answer will come from this peer, or about this job."""
    for leaver in workers.leaving.values():
        leaver.adopters = {
            attempt: peer
            for attempt, peer in leaver.adopters.items()
            if peer != for_peer and attempt.job != for_job
        }
