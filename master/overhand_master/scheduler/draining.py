"""A worker that is leaving has its peers adopt its map outputs, so that no finished map runs again.

The outputs move in rounds, and each round starts only when the last has been answered. So the work
grows with the number of map outputs, and not with that times the number of events.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from overhand_core.messages.workers import Adopt, Adopted, Dismiss

from .effects import Effects
from .job import JobRun
from .workers import Worker, Workers

_MOST_TRIES = 3


def drain(leaver: Worker, jobs: Iterable[JobRun], effects: Effects, now: float) -> None:
    """Ask peers to adopt what the worker still holds, and dismiss it once nothing keeps it."""
    if leaver.adopters or leaver.is_dismissed or not leaver.is_connected:
        return
    is_awaiting_peer = False
    for job in jobs:
        if not job.ending and any(job.outputs.held_by(leaver.id)):
            peers = [peer for peer in job.workers.staying() if job.health.may_start(peer, now)]
            if connected := [peer for peer in peers if peer.is_connected]:
                _ask_peers(leaver, job, connected)
            elif peers:  # Each of them will soon be back, or lost.
                is_awaiting_peer = True
    if not (leaver.adopters or leaver.running or is_awaiting_peer):
        leaver.is_dismissed = True
        effects.send(leaver.id, Dismiss())


def _ask_peers(leaver: Worker, job: JobRun, peers: list[Worker]) -> None:
    turns = itertools.cycle(peers)
    by_peer = defaultdict(list)
    for attempt in job.outputs.held_by(leaver.id):
        if leaver.adoption_tries[attempt] < _MOST_TRIES:
            peer = next(turns)
            leaver.adoption_tries[attempt] += 1
            leaver.adopters[attempt] = peer.id
            peer.stage_infos.setdefault(job.id, {})
            by_peer[peer.id].append(attempt)
    for peer_id, attempts in by_peer.items():
        job.effects.send(peer_id, Adopt(leaver.id, leaver.address, tuple(attempts)))


def adopted(job: JobRun, peer: Worker, answer: Adopted, now: float) -> None:
    """The peer becomes the holder, if it has a copy and the output is still where it was."""
    attempt = answer.attempt
    for leaver in job.workers.leaving.values():
        if leaver.adopters.get(attempt) == peer.id:
            del leaver.adopters[attempt]
            if answer.is_held and not peer.is_dismissed and job.is_holder(leaver.id, attempt):
                job.outputs.move(attempt, peer.id, now)
                return


def stop_waiting(workers: Workers, for_peer: str = "", for_job: str = "") -> None:
    """No answer will come from this peer, or about this job."""
    for leaver in workers.leaving.values():
        leaver.adopters = {
            attempt: peer
            for attempt, peer in leaver.adopters.items()
            if peer != for_peer and attempt.job != for_job
        }
