"""Claims and completions. The write lock is held throughout, so no row needs one of its own."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import starmap
from typing import Any

import msgspec

from pumphouse.model import claims
from pumphouse.model.attempts import Outcome
from pumphouse.model.claims import Claim, Claimed, ClaimRequest
from pumphouse.stores import generic_claim
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_MOST_PASSED_OVER = 5_000

_Ids = dict[str, list[int]]  # These are the jobs that may be claimed from each queue.


class _NeedsDurability(Exception):
    """The claim must be redone, since `PRAGMA synchronous` cannot change inside a transaction."""


class _MeetsManyExpired(Exception):
    """The claim must first find its jobs in a read, or it would hold the write lock for long."""


class Claimer:
    """A claim waits for the disk if it meets a limit, a key or a job with one attempt."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._needed_durability = False  # The next claim will probably be like the last.

    def __call__(self, request: ClaimRequest) -> Claim:
        with suppress(_MeetsManyExpired):
            return self._commit(request, None)
        look = partial(_first_unexpired, request=request)
        return self._commit(request, self._store.transact(look, Mode.READ, bypass_pool=True))

    def _commit(self, request: ClaimRequest, among: _Ids | None) -> Claim:
        if not self._needed_durability:
            with suppress(_NeedsDurability):
                take = partial(self._claim, request=request, among=among, durable=False)
                return self._store.transact(take, Mode.WRITE_NO_FLUSH, bypass_pool=True)
        take = partial(self._claim, request=request, among=among, durable=True)
        return self._store.transact(take, Mode.WRITE, bypass_pool=True)

    def _claim(
        self, session: Session, request: ClaimRequest, among: _Ids | None, durable: bool
    ) -> Claim:
        if among is None and session.run(_sql.has_many_expired, count=_MOST_PASSED_OVER):
            raise _MeetsManyExpired
        self._needed_durability = False

        def take(session: Session, parameters: dict[str, Any], limited: bool) -> list[Claimed]:
            where = {"from_head": 1} if among is None else {"ids": among[parameters["queue"]]}
            jobs = list(starmap(Claimed, session.run(_sql.claim, **parameters, **where)))
            if jobs and (limited or _must_last(jobs, request.once_kinds)):
                self._needed_durability = True
                if not durable:
                    raise _NeedsDurability
            return jobs

        return generic_claim.claim(session, request, _sql.promote, take)


def _first_unexpired(session: Session, request: ClaimRequest) -> _Ids:
    """A job that this claim goes on to promote is left to the next one."""
    return {
        queue: session.column(_sql.first_unexpired, queue=queue, count=up_to)
        for queue, up_to, _ in request.wants
    }


def _must_last(jobs: list[Claimed], once_kinds: tuple[str, ...]) -> bool:
    for job in jobs:
        is_once = job.max_attempts == 1 if job.max_attempts else job.kind in once_kinds
        if is_once or job.flags & claims.KEYED:
            return True
    return False


def complete(session: Session, successes: Sequence[Outcome], freed: Sequence[str]) -> list[Outcome]:
    rows = [
        (each.id, each.token, each.started_at, each.cause, each.result and each.result.decode())
        for each in successes
    ]
    moved = session.column(_sql.keep_history, outcomes=msgspec.json.encode(rows).decode())
    session.run(_sql.remove, ids=moved)
    session.wake(*freed)
    done = set(moved)
    return [outcome for outcome in successes if outcome.id not in done]
