"""The register of running pumps, and the chores that one of them does for all."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec

from pumphouse.engine import reports
from pumphouse.engine.transaction import pump_transaction, transaction
from pumphouse.model import validation
from pumphouse.model.durations import MICROSECONDS, microseconds
from pumphouse.model.hints import Hint, Topic
from pumphouse.model.workers import KnownWorker, Presence, PumpState, WorkerRecord, WorkerReport
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

REPORT_SECONDS = 10.0
SILENT_SECONDS = 1.5 * REPORT_SECONDS
GONE_AFTER = microseconds(3.5 * REPORT_SECONDS)
_PAST_IS_KEPT = microseconds(7 * 86_400)
_MOST_GONE = 100


class Survey(NamedTuple):
    """What a pump learns of the store each time that it checks in."""

    now: int  # This is the store's clock.
    has_expired_lease: bool
    next_tick_in: float | None  # This is the seconds until this pump must fire a schedule.
    hints_are_on: bool
    is_too_old: bool  # The store has been migrated past what this release can use.
    may_strand_keys: bool  # One of its queues has a rate per key, and a 0.1.0 worker is about.
    next_expiry_in: float | None  # This is the seconds until a job of any queue expires.


def check_in(
    store: Store,
    queues: tuple[str, ...],
    own_tokens: list[int],
    *,
    owners: tuple[str, ...] = (),
    report: Callable[[], WorkerReport | None] | None = None,
    name: str = "",
    probe: bool = False,
) -> Survey:
    """A pump's periodic read, which can also store its report and send a probe hint.

    `report` is called under the lock of the worker's `name`, which `leave` takes too. It returns
    None once the worker has left, so that a late call cannot register it again.
    """

    def operation(session: Session) -> Survey:
        if report:
            session.lock(name)
            if current := report():
                _store_report(session, current)
        if probe:
            session.hint(Hint(Topic.PROBE))
        [row] = session.run(_sql.survey, queues=queues, own=own_tokens, owners=owners)
        expired, next_tick, hints, oldest_code, key_rates, next_expiry = row
        tick_in, expiry_in = (
            None if at is None else (at - session.now) / MICROSECONDS
            for at in (next_tick, next_expiry)
        )
        is_too_old = oldest_code > store.latest_version
        may_strand_keys = key_rates > 0 and reports.uncounted_until(session) > session.now
        return Survey(
            session.now,
            expired is not None,
            tick_in,
            bool(hints),
            is_too_old,
            may_strand_keys,
            expiry_in,
        )

    return pump_transaction(Mode.WRITE_NO_FLUSH if report or probe else Mode.READ)(operation)(store)


def _store_report(session: Session, worker: WorkerReport) -> None:
    statement = _sql.update if session.run(_sql.is_known, name=worker.name) else _sql.add
    session.run(statement, name=worker.name, report=msgspec.json.encode(worker).decode())
    reports.on_seen(session, worker)


@pump_transaction(Mode.WRITE_NO_FLUSH)
def leave(session: Session, name: str) -> None:
    session.lock(name)
    _move_to_past(session, name, has_left=True)
    session.run(_sql.drop_chores, name=name)
    reports.on_left(session, name)


@transaction(Mode.READ)
def alive(session: Session) -> list[WorkerRecord]:
    return _seen_since(session, session.now - GONE_AFTER)


def silent(session: Session) -> list[WorkerRecord]:
    """The workers that have missed a report, until they are forgotten."""
    overdue = validation.moment(session.now - microseconds(SILENT_SECONDS))
    return [each for each in _seen_since(session, 0) if each.seen_at < overdue]


def _seen_since(session: Session, since: int) -> list[WorkerRecord]:
    return _records(session.run(_sql.seen_since, since=since))


def _records(rows: Iterable[Row]) -> list[WorkerRecord]:
    return [
        msgspec.convert(
            {**msgspec.json.decode(text), "seen_at": validation.moment(seen_at)}, WorkerRecord
        )
        for text, seen_at in rows
    ]


def live_owners(session: Session) -> dict[str, set[str | None]]:
    """The owners that have a worker which is not draining, and the digests that those run."""
    found: dict[str, set[str | None]] = {}
    for worker in alive.within(session):
        for owner in worker.owners if worker.state != PumpState.DRAINING else ():
            found.setdefault(owner, set()).add(worker.digests.get(owner))
    return found


def _move_to_past(session: Session, name: str, has_left: bool) -> None:
    """The register is read whole, so it holds only the workers that may be up."""
    if session.run(_sql.is_known, name=name):
        for statement in (_sql.remove_past, _sql.add_past, _sql.remove):
            session.run(statement, name=name, has_left=has_left)


def forget_dead(session: Session) -> None:
    for name in session.column(_sql.unseen, since=session.now - 10 * GONE_AFTER)[:_MOST_GONE]:
        if session.lock_unless_held(name):
            _move_to_past(session, name, has_left=False)
    before = session.now - _PAST_IS_KEPT
    for has_left in (False, True):
        session.run(_sql.remove_old_past, has_left=has_left, before=before)
    session.run(_sql.remove_lost_leases, before=before)


@transaction(Mode.READ)
def everyone(session: Session) -> list[KnownWorker]:
    """The workers that are up, and the latest of those that were lost or have left."""
    since = session.now - _PAST_IS_KEPT
    found: dict[str, KnownWorker] = {}
    for has_left in (True, False):
        rows = session.run(_sql.latest_past, has_left=has_left, since=since, count=_MOST_GONE)
        found |= {each.name: _known(session, each, has_left) for each in _records(rows)}
    found |= {each.name: _known(session, each, False) for each in _seen_since(session, since)}
    return list(found.values())


@transaction(Mode.READ)
def by_name(session: Session, name: str) -> KnownWorker | None:
    """A worker that was taken for lost may have come back, so its latest report counts."""
    if not (rows := session.run(_sql.by_name, name=name)):
        return None
    report, seen_at, has_left = max(rows, key=lambda row: row[1])
    return _known(session, _records([(report, seen_at)])[0], has_left)


def _known(session: Session, last: WorkerRecord, has_left: bool) -> KnownWorker:
    return KnownWorker(Presence.LEFT if has_left else _presence(session, last.seen_at), last)


@transaction(Mode.READ)
def presence_of(session: Session, claimed_at: Mapping[str, datetime]) -> dict[str, Presence]:
    """How each worker is. For one that is not in the register, its claim is the last news of it."""
    rows = session.run_many(_sql.seen_at, [{"name": each} for each in claimed_at])
    seen = {**claimed_at, **{name: validation.moment(seen_at) for name, seen_at in rows}}
    return {name: _presence(session, seen_at) for name, seen_at in seen.items()}


def _presence(session: Session, seen_at: datetime) -> Presence:
    silence = session.now - validation.instant(seen_at, "seen_at")
    if silence >= GONE_AFTER:
        return Presence.LOST
    return Presence.OVERDUE if silence > microseconds(SILENT_SECONDS) else Presence.UP


def note_lost_leases(session: Session, leases: Iterable[Row]) -> None:
    """Each row has a job's id, its token and its worker."""
    rows = [{"id": job_id, "token": token, "name": worker} for job_id, token, worker in leases]
    session.run_many(_sql.add_lost_lease, rows)


@transaction(Mode.READ)
def lost_jobs(session: Session, name: str, count: int) -> list[int]:
    """The jobs that were taken back from the worker, newest first."""
    return list(dict.fromkeys(session.column(_sql.lost_jobs, name=name, count=count)))


@pump_transaction(Mode.WRITE_NO_FLUSH)
def take_chores(session: Session, chores: Iterable[str], worker: str, seconds: float) -> set[str]:
    """The chores that are this worker's. It keeps each by asking again within `seconds`."""
    return {chore for chore in sorted(chores) if _take_chore(session, chore, worker, seconds)}


def _take_chore(session: Session, chore: str, worker: str, seconds: float) -> bool:
    def holder() -> str | None:
        # A hold that ends later than this was taken while the store's clock was ahead.
        latest = session.now + 2 * microseconds(seconds)
        return next(iter(session.column(_sql.chore_holder, chore=chore, latest=latest)), None)

    if holder() not in (None, worker):
        return False
    session.lock(f"chore:{chore}")
    if holder() not in (None, worker):
        return False
    session.run(_sql.drop_chore, chore=chore)
    session.run(_sql.add_chore, chore=chore, name=worker, until=session.now + microseconds(seconds))
    return True
