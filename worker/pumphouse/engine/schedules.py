"""Stores schedules, and turns their ticks into jobs.

A pump locks a schedule's row to fire it, so each tick makes its job once.
"""

from contextlib import suppress
from datetime import datetime
from itertools import islice

import msgspec

from pumphouse.engine import search, ticks, workers
from pumphouse.engine.transaction import pump_transaction, transaction
from pumphouse.errors import InvalidInput, OwnershipConflict
from pumphouse.model import catch_up, validation
from pumphouse.model.durations import microseconds
from pumphouse.model.hints import Hint, Topic
from pumphouse.model.schedules import Schedule, ScheduleRecord, decode, encode, not_found
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_SCHEDULES_A_PASS = 100
_RUNS_SHOWN = 3
_PROMPTLY = microseconds(catch_up.MISSED_AFTER.total_seconds())


def _next_tick(schedule: Schedule, after: datetime) -> int | None:
    tick = next(schedule.ticks(after), None)
    return None if tick is None else validation.instant(tick, "tick")


def _set_next(
    session: Session, name: str, tick: int | None, for_old_workers: bool, error: str | None = None
) -> None:
    old, new = (tick, None) if for_old_workers else (None, tick)
    session.run(_sql.set_next, name=name, next_run_at=old, next_tick_at=new, error=error)


def _refuse_if_owned(name: str, owner: str | None, force: bool) -> None:
    if owner and not force:
        raise OwnershipConflict(
            f'The schedule "{name}" is declared by {owner}: change it there, or force the change,'
            " which lasts until that owner's next worker starts."
        )


def stored(session: Session, name: str | None = None) -> dict[str, tuple[Schedule, str | None]]:
    """Definitions and owners, by name."""
    return {
        name: (decode(text), owner)
        for name, text, owner, *_ in session.run(_sql.schedules, name=name, after="")
    }


@transaction(Mode.WRITE)
def set_by_hand(session: Session, schedule: Schedule, force: bool) -> None:
    session.lock("declarations")
    before, owner = stored(session, schedule.name).get(schedule.name, (None, None))
    _refuse_if_owned(schedule.name, owner, force)
    put(session, schedule, before, None)


@transaction(Mode.WRITE)
def delete_by_hand(session: Session, name: str, force: bool) -> bool:
    session.lock("declarations")
    before, owner = stored(session, name).get(name, (None, None))
    _refuse_if_owned(name, owner, force)
    remove(session, name)
    return before is not None


def put(session: Session, schedule: Schedule, before: Schedule | None, owner: str | None) -> None:
    """The next run is kept unless the ticks change, so a restart skips none."""
    name = schedule.name
    values = {"name": name, "queue": schedule.queue, "text": encode(schedule), "owner": owner}
    session.run(_sql.update if before else _sql.add, **values)
    if not before:
        ticks.forget(session, name)  # Release 0.1.0 leaves them behind when it deletes a schedule.
    if before and (before.timing, before.timezone) == (schedule.timing, schedule.timezone):
        [(_, next_tick, _)] = session.run(_sql.lock, name=name)
    else:
        next_tick = _next_tick(schedule, validation.moment(session.now))
    _set_next(session, name, next_tick, schedule.suits_old_workers)
    session.hint(Hint(Topic.SCHEDULES))


def remove(session: Session, name: str) -> None:
    session.run(_sql.remove, name=name)
    ticks.forget(session, name)


@transaction(Mode.READ)
def records(
    session: Session, name: str | None, after: str, limit: int | None, with_ticks: bool
) -> list[ScheduleRecord]:
    found, live = [], workers.live_owners(session)
    rows = session.run(_sql.schedules, name=name, after=after, limit=limit)
    recent = ticks.recent(session, rows[0][0], rows[-1][0]) if rows and with_ticks else {}
    for _, text, owner, next_run_at, last_run_at, last_job_id, error in rows:
        schedule = decode(text)
        next_runs = []
        if next_run_at is not None and error is None:
            try:
                later = schedule.ticks(validation.moment(max(next_run_at, session.now)))
                next_runs = [validation.moment(next_run_at), *islice(later, _RUNS_SHOWN - 1)]
            except InvalidInput as unusable:
                error = str(unusable)
        found.append(
            ScheduleRecord(
                **msgspec.structs.asdict(schedule),
                owner=owner,
                next_runs=next_runs,
                last_run_at=validation.optional_moment(last_run_at),
                last_job_id=last_job_id,
                error=error,
                owner_is_absent=owner is not None and owner not in live,
                recent=recent.get(schedule.name, []),
            )
        )
    return found


@pump_transaction(Mode.WRITE)
def enqueue_due(session: Session, owners: tuple[str, ...] = ()) -> list[str]:
    """Fire the due schedules that were set by hand, or that these owners declare.

    Only an owner's workers fire its schedules, so they stop when it is gone. Returns a line for
    each schedule that is broken.
    """
    problems = []
    for statement in (_sql.lock_due, _sql.lock_due_ticks):
        rows = session.run(statement, owners=owners, count=_SCHEDULES_A_PASS)
        for name, text, due, last_job_id, next_run_at in rows:
            is_old, error = next_run_at is not None, None
            try:
                if due <= session.now:
                    due = _fire(session, decode(text), validation.moment(due), last_job_id)
            except (InvalidInput, msgspec.DecodeError) as unusable:
                # Perhaps only this pump lacks the time zone, so the schedule is tried again later.
                due, error = session.now + _PROMPTLY, str(unusable)
                problems.append(f'The schedule "{name}" cannot fire: {error}')
            _set_next(session, name, due, is_old, error)
    return problems


def _fire(session: Session, schedule: Schedule, due: datetime, last_job: int | None) -> int | None:
    """Returns the next tick. If the schedule is broken, this raises before it has written."""
    owed = catch_up.owed(schedule, due, validation.moment(session.now))
    insert_set, next_tick = schedule.jobs(owed.ticks), _next_tick(schedule, owed.until)
    log = ticks.Log(session, schedule.name)
    log.add_skips(owed.missed, "missed")
    if would_overlap(session, schedule, last_job):
        log.add_skips(owed.ticks, "overlap")
    elif owed.ticks:
        log.add_jobs(owed.ticks, ids := session.enqueue(insert_set))
        session.run(_sql.fired, name=schedule.name, job_id=ids[-1])
    return next_tick


def would_overlap(session: Session, schedule: Schedule, last_job: int | None) -> bool:
    return schedule.overlap == "skip" and bool(search.live_ids.within(session, [last_job or 0]))


@transaction(Mode.WRITE)
def run_now(session: Session, name: str, by: str) -> int:
    """Enqueue the schedule's job, and return its id. The next tick stays as it is."""
    if not (rows := session.run(_sql.lock, name=name)):
        raise not_found(name)
    [(text, _, last_job)] = rows
    if would_overlap(session, schedule := decode(text), last_job):
        raise InvalidInput(
            f'The schedule "{name}" allows no overlap, and its job {last_job} has not ended:'
            " wait for that job, or cancel it."
        )
    now = [validation.moment(session.now)]
    ticks.Log(session, name).add_jobs(now, ids := session.enqueue(schedule.jobs(now)), by)
    session.run(_sql.fired, name=name, job_id=ids[0])
    return ids[0]


def planned_too_late(session: Session, slack: int) -> dict[str, int]:
    """The schedules whose next run is more than `slack` past their next tick, and that tick."""
    found, start = {}, validation.moment(session.now + slack)
    known: dict[tuple[str, str], list[int]] = {}
    retried_by = session.now + slack + _PROMPTLY
    for name, text, _, planned, last_run_at, _, error in session.run(_sql.schedules, after=""):
        if planned is None or (error and planned <= retried_by):
            continue
        # `enqueue_due` reports a broken schedule.
        with suppress(ValueError, InvalidInput, msgspec.DecodeError):
            schedule = decode(text)
            if (key := (schedule.timing, schedule.timezone)) not in known:
                known[key] = [
                    validation.instant(t, "tick") for t in islice(schedule.ticks(start), 2)
                ]
            first, second = known[key]
            # A clock that was a little fast has fired the next tick, which must not fire twice.
            has_fired = planned == second and 0 <= (last_run_at or 0) - first < _PROMPTLY
            if planned > first and not has_fired:
                found[name] = first
    return found


def bring_forward(session: Session, name: str, tick: int) -> None:
    for text, planned, _ in session.run(_sql.lock, name=name):
        if planned is not None and planned > tick:
            _set_next(session, name, tick, decode(text).suits_old_workers)
    session.hint(Hint(Topic.SCHEDULES))
