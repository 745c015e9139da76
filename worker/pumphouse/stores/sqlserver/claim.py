"""Claims and completions."""

from collections.abc import Sequence
from typing import Any

import msgspec

from pumphouse.model import claims
from pumphouse.model.attempts import Outcome
from pumphouse.model.claims import Claim, Claimed, ClaimRequest
from pumphouse.stores import generic_claim
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.sqlserver.dialect import numbered_lines
from pumphouse.stores.steps import Row

_sql = Statements(__file__)


def claim(session: Session, request: ClaimRequest) -> Claim:
    return generic_claim.claim(session, request, _sql.promote, _take)


def _take(session: Session, parameters: dict[str, Any], limited: bool) -> list[Claimed]:
    return [_claimed(row) for row in session.run(_sql.claim, **parameters)]


def _claimed(row: Row) -> Claimed:
    fields: Row = (*row[:9], 0, msgspec.json.encode(row[15:]).decode())
    job = Claimed(*fields)
    ordering_key, concurrency_key, watched, leases_lost, linked, unserved, created_at = row[9:16]
    immediate = job.attempt == 1 and not linked and job.run_at == created_at
    job.flags = (
        claims.KEYED * bool(ordering_key or concurrency_key)
        | claims.WATCHED * bool(watched)
        | claims.UNSERVED * bool(unserved)
        | claims.SUSPECT * ((leases_lost or 0) >= claims.SUSPECT_AFTER)
        | claims.CONTINUES_TRACE * bool(job.traceparent and immediate)
    )
    return job


def complete(session: Session, successes: Sequence[Outcome]) -> list[Outcome]:
    ids, tokens = [each.id for each in successes], list({each.token for each in successes})
    locked = set(session.run(_sql.lock_succeeded, ids=ids, tokens=tokens))
    if done := [each for each in successes if (each.id, each.token) in locked]:
        outcomes = [
            {"n": n, "id": each.id, "started_at": each.started_at, "cause": each.cause}
            for n, each in enumerate(done, 1)
        ]
        results = ((n, each.result.decode()) for n, each in enumerate(done, 1) if each.result)
        session.run(
            _sql.keep_history,
            outcomes=msgspec.json.encode(outcomes).decode(),
            lines=numbered_lines(results),
        )
        session.run(_sql.remove, ids=[each.id for each in done])
    return [each for each in successes if (each.id, each.token) not in locked]
