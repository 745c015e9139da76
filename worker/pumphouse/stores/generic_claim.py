"""A claim made of several statements. PostgreSQL does the same in one function of its own."""

import time
from collections.abc import Callable
from typing import Any

from pumphouse.model import claims
from pumphouse.model.claims import Claim, Claimed, ClaimRequest, QueueClaim
from pumphouse.model.jobs import WAKE_SOURCES
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statement, Statements

_sql = Statements(__file__)

Take = Callable[[Session, dict[str, Any], bool], list[Claimed]]
"""Leases a queue's first ready jobs, given the statement's parameters and whether it has limits."""


def claim(session: Session, request: ClaimRequest, promote: Statement, take: Take) -> Claim:
    """`promote` takes due jobs out of the scheduled state, and returns their keys and run times."""
    began, queues, total = time.monotonic_ns(), [], 0
    for queue, up_to, _ in request.wants:
        if up_to <= total:
            queues.append(QueueClaim([], claims.MORE, None))
        else:
            queues.append(_claim_from(session, request, queue, up_to - total, promote, take))
            total += len(queues[-1].jobs)
    return Claim(queues, session.now, session.now + (time.monotonic_ns() - began) // 1000)


def _promote(session: Session, queue: str, room: int, promote: Statement) -> int:
    """Promote due jobs, and count them."""
    rows = session.run(promote, queue=queue, oldest=claims.PROMOTION_BATCH)
    if len(rows) == claims.PROMOTION_BATCH:
        [backlog] = session.column(_sql.count_due, queue=queue)
        count = room + claims.PROMOTION_BATCH + backlog // claims.PROMOTION_SHARE
        if ids := session.column(_sql.most_urgent, queue=queue, count=count):
            rows += session.run(promote, ids=ids)
    first_due: dict[str, int] = dict(sorted((row for row in rows if row[0]), reverse=True))
    session.run_many(
        _sql.review_key, [{"queue": queue, "key": key, "at": at} for key, at in first_due.items()]
    )
    return len(rows)


def _claim_from(
    session: Session, request: ClaimRequest, queue: str, room: int, promote: Statement, take: Take
) -> QueueClaim:
    [(next_due, review, *settings)] = session.run(_sql.look, queue=queue)
    promoted = 0
    if promoting := next_due is not None and next_due <= session.now:
        promoted = _promote(session, queue, room, promote)
    if limited := any(settings[1:3]):
        # All queues share one lock, since pumps list their queues in different orders and could
        # otherwise deadlock.
        session.lock("limits")
    if promoting or limited:
        [(next_due, review, *settings)] = session.run(_sql.look, queue=queue)
    if next_due is not None and next_due <= session.now and not promoted:
        next_due = None  # A caller's transaction has the job locked, and the pump must not spin.
    paused, max_running, interval, burst, next_permit, key_interval = settings
    flags = claims.REVIEW if review else 0
    allowed = 0 if paused else room
    if max_running:
        [running] = session.column(_sql.count_running, queue=queue)
        flags |= claims.HAS_MAX_RUNNING | (
            claims.FAR_BELOW_LIMIT if 2 * (running + room) < max_running else 0
        )
        allowed = min(allowed, max_running - running)
    if interval:
        permitted, next_permit = claims.permits(session.now, next_permit, interval, burst or 1)
        allowed = min(allowed, permitted)
    jobs = []
    if allowed > 0:
        parameters = {
            "queue": queue,
            "count": allowed,
            "token": request.token,
            "lease": request.lease,
            "worker": request.worker,
            "wake_source": WAKE_SOURCES.index(request.wake_source),
        }
        jobs = sorted(take(session, parameters, limited))
    if len(jobs) >= allowed:
        flags |= claims.LIMITED if allowed < room else claims.MORE
    if interval and not paused:
        next_permit += len(jobs) * interval
        if jobs:
            session.run(_sql.spend_permits, queue=queue, next_permit=next_permit)
        if flags & claims.LIMITED and next_permit > session.now:
            next_due = min(next_due or next_permit, next_permit)
    found = QueueClaim(jobs, flags, next_due)
    return _with_key_permits(session, queue, key_interval, found) if key_interval else found


def _with_key_permits(session: Session, queue: str, interval: int, found: QueueClaim) -> QueueClaim:
    """Does a claim's part under a rate per key, which engine/permits.py explains."""
    jobs, flags, next_due, _ = found
    due_by = session.now - min(interval, claims.FIRST_PERMIT_CHECK)
    if late := [job.id for job in jobs if job.flags & claims.KEYED and job.run_at <= due_by]:
        session.run(_sql.review_late_keys, ids=late)
        flags |= claims.REVIEW
    for due_at in session.column(_sql.next_key_permit, queue=queue):
        if due_at <= session.now:
            flags |= claims.PERMIT_DUE
        else:
            next_due = min(next_due or due_at, due_at)
    return QueueClaim(jobs, flags, next_due)
