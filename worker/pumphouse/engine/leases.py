"""Renews leases, and takes jobs back when a lease expires or a claim's answer is lost."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from pumphouse.engine import settle, trials, workers
from pumphouse.engine.settle import Settled
from pumphouse.engine.transaction import pump_transaction, transaction
from pumphouse.model.attempts import Outcome, Verdict
from pumphouse.model.durations import microseconds
from pumphouse.model.retries import Policy
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

_REAP_BATCH = 500


class LeaseCheck(NamedTuple):
    held: set[tuple[int, int]]  # This has the id and token of each job that is still running.
    cancelled: set[int]
    renewed: set[int]
    ending: set[int]  # These jobs have under half of their lease left, by the store's clock.


def check_timeout(lease: float) -> float:
    return min(max(lease / 4, 1), 10)


def check(
    store: Store,
    ids: list[int],
    renew: Sequence[tuple[int, int]],
    lease: float,
    progress: Sequence[tuple[int, int, str]],
) -> LeaseCheck:
    """See which of `ids` are still running, renew some for `lease` seconds, and store progress.

    `renew` holds ids with their tokens, and `progress` holds ids, tokens and reports.
    """
    # A renewal is flushed, because a server crash that forgot it would expire a lease in use.
    mode = Mode.WRITE if renew else Mode.WRITE_NO_FLUSH if progress else Mode.READ
    operation = partial(_check, ids=ids, renew=renew, lease=lease, progress=progress)
    return store.transact(operation, mode, timeout=check_timeout(lease), bypass_pool=True)


def _check(
    session: Session,
    ids: list[int],
    renew: Sequence[tuple[int, int]],
    lease: float,
    progress: Sequence[tuple[int, int, str]],
) -> LeaseCheck:
    locked: set[tuple[int, ...]] = set()
    if touched := [job_id for job_id, *_ in (*renew, *progress)]:
        locked = set(session.run(_sql.lock_to_touch, ids=touched))
    if renewed := [job_id for job_id, token in renew if (job_id, token) in locked]:
        session.run(_sql.renew, ids=renewed, until=session.now + microseconds(lease))
    settle.store_progress(
        session, [(job_id, text) for job_id, token, text in progress if (job_id, token) in locked]
    )
    rows, soon = session.run(_sql.lease_states, ids=ids), session.now + microseconds(lease / 2)
    return LeaseCheck(
        {(job_id, token) for job_id, token, _, _ in rows},
        {job_id for job_id, _, cancel_requested, _ in rows if cancel_requested},
        set(renewed),
        {job_id for job_id, _, _, until in rows if until and until < soon},
    )


@pump_transaction(Mode.WRITE)
def reap(
    session: Session, queues: tuple[str, ...], policies: Mapping[str, Policy], own: list[int]
) -> tuple[int, Settled]:
    """Take back a batch of jobs whose leases ran out, and count them. `own` tokens are spared."""
    expired = session.run(_sql.lock_expired, queues=queues, own=own, count=_REAP_BATCH)
    spared = trials.bystanders(session, {job_id: worker for job_id, _, worker in expired})
    outcomes = [
        Outcome(job_id, token, Verdict.HANDED_BACK)
        if job_id in spared
        else Outcome(
            job_id, token, Verdict.LOST, error=f"Worker lost: {worker} let its lease run out."
        )
        for job_id, token, worker in expired
    ]
    settled = settle.settle.within(session, outcomes, policies)
    settle.count(session, outcomes, settled)
    workers.note_lost_leases(session, expired)
    return len(outcomes), settled


@pump_transaction(Mode.WRITE)
def hand_back_unseen(session: Session, queues: tuple[str, ...], tokens: list[int]) -> Settled:
    """Put back the jobs of claims whose answers were never read."""
    leased = session.run(_sql.leased_under, queues=queues, tokens=tokens)
    outcomes = [Outcome(job_id, token, Verdict.HANDED_BACK) for job_id, token in leased]
    return settle.settle.within(session, outcomes, {})


@pump_transaction(Mode.READ)
def held_by(session: Session, worker: str) -> list[Row]:
    """The id, token, kind, own max_attempts and claim time of each job that the worker holds."""
    return session.run(_sql.held_by, worker=worker)


hand_back_unseen_briefly = transaction(Mode.WRITE, timeout=1, bypass_pool=True)(
    hand_back_unseen.within
)
"""As `hand_back_unseen`, with a short timeout so that the heartbeat's renewals are not delayed."""
