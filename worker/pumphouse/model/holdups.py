"""Why a queue's due jobs are not running now, worked out from what the store shows.

The store shows a moment, and a busy worker's slots and a queue's limits fill and empty many times a
second. So a worker that has just claimed other jobs counts as busy, even with a slot free.
"""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pumphouse.model.jobs import Cause
from pumphouse.model.queues import QueueSettings
from pumphouse.model.waits import PROMPT
from pumphouse.model.workers import HintState, PumpState, WorkerRecord
from pumphouse.util.humanize import format_duration

_JUST_CLAIMED, _JUST_FINISHED = 0.5, 0.1  # These many seconds ago, a worker is still at work.
_TIME_TO_CLAIM = 0.25  # A worker with a free slot gets this long to claim a job that it knows of.
_DISTANT_PERMIT = 1.0
_COMING_OR_GOING = (PumpState.STARTING, PumpState.DRAINING, PumpState.REPLACING)


class Holdup(NamedTuple):
    cause: Cause  # This is NONE if nothing is in the way.
    reason: str  # This sentence is about one of the jobs.


class WaitingQueue(NamedTuple):
    """A queue with jobs whose time has come, and that have not started."""

    name: str
    due: int  # This and the next stop at `count_limit`.
    blocked: int  # These jobs are behind a key or a parent.
    oldest_wait: float  # This is of the due jobs, or of the blocked ones if none is due.
    since: datetime
    cause: Cause
    reason: str
    count_limit: int


class Activity:
    """The jobs that a worker or a queue runs, and the seconds since its last claim and success."""

    def __init__(self) -> None:
        self.running = 0
        self.claimed = self.finished = math.inf

    def add(self, running: int, claimed: float, finished: float) -> None:
        self.running += running
        self.claimed, self.finished = min(self.claimed, claimed), min(self.finished, finished)

    def has_passed_over(self, waited: float) -> bool:
        """Whether it is at work on other jobs, since a job fell due `waited` seconds ago."""
        has_claimed = self.claimed < min(waited, _JUST_CLAIMED)
        return has_claimed or self.finished < min(waited, _JUST_FINISHED)


class Server(NamedTuple):
    """A worker that serves the queue."""

    worker: WorkerRecord
    activity: Activity
    unseen: float  # Its last report is this many seconds old.
    is_silent: bool  # It has missed a report.

    @property
    def has_room(self) -> bool:
        return self.activity.running < self.worker.concurrency


class Situation(NamedTuple):
    settings: QueueSettings
    activity: Activity
    permit_in: float | None  # It is negative once due, and None if the queue never had settings.
    servers: Sequence[Server]
    hints_are_on: bool


_NO_SLOT = Holdup(Cause.POOL_FULL, "It is due, and waits for a free slot.")


def key_rate(key: str | None, rate: str) -> Holdup:
    """For a job that `rate_per_key` holds back, or for a whole queue's if there is no `key`."""
    if key is None:
        reason = f"It waits behind a key or a parent. Each concurrency key is limited to {rate}."
    else:
        reason = f'It waits for a permit: the concurrency key "{key}" is limited to {rate}.'
    return Holdup(Cause.LIMITED, reason)


def holdup(situation: Situation, waited: float) -> Holdup:
    """What holds up a job of the queue that is not blocked, and fell due `waited` seconds ago."""
    name, servers = situation.settings.name, situation.servers
    if situation.settings.paused:
        return Holdup(Cause.LIMITED, f'The queue "{name}" is paused.')
    if not servers:
        return Holdup(Cause.NO_WORKER, f'No worker serves the queue "{name}".')
    if not (heard := [each for each in servers if not each.is_silent]):
        last = min(servers, key=lambda each: each.unseen)
        return Holdup(
            Cause.WORKER_STALLED,
            f"Its worker {last.worker.name} has not been heard from for"
            f" {format_duration(last.unseen)}: it has stalled or is lost.",
        )
    if not (ready := [each for each in heard if each.worker.is_ready]):
        worker = min(heard, key=lambda each: each.worker.state in _COMING_OR_GOING).worker
        cause = Cause.NO_WORKER if worker.state in _COMING_OR_GOING else Cause.UNAVAILABLE
        reason = f"No worker of its queue is claiming: {worker.name} says {worker.state}."
        return Holdup(cause, reason)
    return _limit_or_pool(situation, ready, waited) or _unclaimed(situation, ready, waited)


def _limit_or_pool(situation: Situation, ready: list[Server], waited: float) -> Holdup | None:
    name, limits, queue = situation.settings.name, situation.settings.limits, situation.activity
    most, permit_in = limits.max_running, situation.permit_in if limits.rate else None
    at_limit = f'The queue "{name}" is at its limit of {most} running jobs.'
    no_permit = f'It waits for a permit: the queue "{name}" is limited to {limits.rate}.'
    if most and queue.running >= most:
        return Holdup(Cause.LIMITED, at_limit)
    has_room = any(each.has_room for each in ready)
    if permit_in is not None and permit_in > (0 if has_room else _DISTANT_PERMIT):
        return Holdup(Cause.LIMITED, no_permit)
    if not has_room:
        return _NO_SLOT
    if not any(each.activity.has_passed_over(waited) for each in ready):
        return None
    slots = sum(each.worker.concurrency for each in ready)
    if queue.has_passed_over(waited):
        # The last claim used up the permits, and a claim for the next one is on its way.
        is_spent = permit_in is not None and -permit_in < min(queue.claimed, 2 * PROMPT)
        if is_spent and 2 * sum(each.activity.running for each in ready) < slots:
            return Holdup(Cause.LIMITED, no_permit)
        if most and most < slots:
            return Holdup(Cause.LIMITED, at_limit)
    return _NO_SLOT


def _unclaimed(situation: Situation, ready: list[Server], waited: float) -> Holdup:
    """Explains a job that some worker has room for."""
    free = [each.worker for each in ready if each.has_room]
    hinted = [each for each in free if situation.hints_are_on and each.hints is HintState.FLOWING]
    # The job may have had its chance only since a slot came free.
    waited = min(waited, situation.activity.finished, *(each.activity.finished for each in ready))
    if hinted and waited < _TIME_TO_CLAIM:
        return Holdup(Cause.NONE, "It is due, and about to start.")
    interval = min(each.poll_interval for each in free)
    # The store does not show when a pause or a limit was lifted.
    if not hinted and (waited < interval + _TIME_TO_CLAIM or situation.permit_in is not None):
        return Holdup(
            Cause.NO_HINT,
            "Its workers get no hints, so it waits for the next poll, which is at most"
            f" {format_duration(interval)} away.",
        )
    return Holdup(
        Cause.WORKER_STALLED,
        f"Its worker {(hinted or free)[0].name} has a free slot but has not claimed it: that worker"
        " has stalled, is lost, or is waiting for the store.",
    )
