"""The record of actions. Each is stored under its origin's id, so a repeat changes nothing.

An action on jobs is counted, confirmed, and then carried out one part at a time. A part is removed
in the transaction that changes its jobs, so any process can go on with an interrupted action.
"""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import repeat

import msgspec

from pumphouse.engine import control, family
from pumphouse.engine.proposals import Proposal, is_as_shown
from pumphouse.engine.transaction import transaction
from pumphouse.errors import InvalidInput
from pumphouse.model import actions, validation
from pumphouse.model.actions import ActionRecord, Origin, Stage, Targets
from pumphouse.model.durations import microseconds
from pumphouse.model.jobs import Action, State
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_PART = 1_000
_PRUNED_AT_ONCE = 100
_REPORT_SECONDS = 0.5

Part = list[tuple[int, tuple[State, ...]]]
_decode_part = msgspec.json.Decoder(Part).decode
_decode = msgspec.json.Decoder(ActionRecord).decode


@transaction(Mode.READ)
def get(session: Session, action_id: int) -> ActionRecord | None:
    return next(map(_decode, session.column(_sql.get, id=action_id)), None)


@transaction(Mode.READ)
def latest(session: Session, before: datetime | None, count: int) -> list[ActionRecord]:
    """The actions that were confirmed, newest first."""
    limit = validation.instant(before, "before") if before else validation.MAX_ID
    bodies = session.column(_sql.latest, before=limit, stage=Stage.RUNNING, count=count)
    return list(map(_decode, bodies))


def _lock(session: Session, action_id: int) -> ActionRecord | None:
    session.lock(f"action:{action_id}")
    return get.within(session, action_id)


def once(session: Session, origin: Origin, fill_in: Callable[[ActionRecord], None]) -> None:
    """Call `fill_in` with a new record and store that, unless this request has come before."""
    if _lock(session, origin.id):
        return
    now = validation.moment(session.now)
    record = ActionRecord(
        id=origin.id, actor=origin.actor, stage=Stage.DONE, made_at=now, seen_at=now
    )
    fill_in(record)
    session.run(_sql.add, id=record.id, stage=record.stage, body=_text(record))
    # Only a new action adds to these tables, so this is where old ones are pruned.
    before = session.now - microseconds(actions.KEPT_DAYS * 86_400)
    if ids := session.column(_sql.lock_old, before=before, count=_PRUNED_AT_ONCE):
        session.run(_sql.remove, ids=ids)
    before = session.now - 2 * microseconds(actions.CONTINUE_WITHIN)
    session.run(_sql.remove_old_parts, before=before)


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _save(session: Session, record: ActionRecord) -> ActionRecord:
    record.seen_at = validation.moment(session.now)
    session.run(_sql.update, id=record.id, stage=record.stage, body=_text(record))
    return record


def _parts_of(record: ActionRecord) -> dict[str, int]:
    return {"made_at": validation.instant(record.made_at, "made_at"), "id": record.id}


def _is_older(session: Session, moment: datetime, seconds: float) -> bool:
    return validation.moment(session.now) - moment > timedelta(seconds=seconds)


@transaction(Mode.WRITE)
def propose(session: Session, origin: Origin, targets: Targets) -> None:
    def fill_in(record: ActionRecord) -> None:
        record.stage, record.targets = Stage.COUNTING, targets

    once(session, origin, fill_in)


@transaction(Mode.WRITE)
def confirm(session: Session, action_id: int, actor: str) -> None:
    if (record := _lock(session, action_id)) and record.stage is Stage.PROPOSED:
        if _is_older(session, record.seen_at, actions.CONFIRM_WITHIN):
            raise InvalidInput(
                "Nothing was changed, as the count is over an hour old: count again."
            )
        record.stage, record.actor = Stage.RUNNING, actor
        record.confirmed_at = validation.moment(session.now)
        _save(session, record)


@transaction(Mode.WRITE)
def stop(session: Session, action_id: int, why: str) -> None:
    """What has been changed stays so. An action that was never confirmed can no longer be."""
    if (record := _lock(session, action_id)) and record.stage < Stage.DONE:
        _stop(session, record, why)


def _stop(session: Session, record: ActionRecord, why: str) -> None:
    record.stage, record.why_stopped = Stage.STOPPED, why
    session.run(_sql.remove_parts, **_parts_of(record))
    _save(session, record)


def advance(store: Store, action_id: int, should_go_on: Callable[[], bool]) -> None:
    """Count an action's jobs, or change them, until that is done or someone stops it."""
    record = get(store, action_id)
    if record and record.targets and record.stage is Stage.COUNTING:
        reported_at = time.monotonic()

        def report(count: int) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at > _REPORT_SECONDS:
                reported_at = time.monotonic()
                if not (should_go_on() and _report_count(store, action_id, count)):
                    raise InterruptedError

        proposal = Proposal(store, record.targets, record.made_at)
        try:
            proposal.count(report)
        except InterruptedError:
            return
        _keep_proposal(store, action_id, proposal)
    for _ in control.taking_turns(store, repeat(None)):
        if not should_go_on() or (to_review := _change_part(store, action_id)) is None:
            return
        control.release_what_follows(store, to_review)


@transaction(Mode.WRITE_NO_FLUSH)
def _report_count(session: Session, action_id: int, count: int) -> bool:
    if not (record := _lock(session, action_id)) or record.stage is not Stage.COUNTING:
        return False
    record.total = count
    return bool(_save(session, record))


@transaction(Mode.WRITE)
def _keep_proposal(session: Session, action_id: int, proposal: Proposal) -> None:
    record = _lock(session, action_id)
    if not record or not (targets := record.targets) or record.stage is not Stage.COUNTING:
        return
    jobs = sorted(proposal.jobs.items(), reverse=not targets.action.goes_oldest_first)
    for number in range(0, len(jobs), _PART):
        body = _text(jobs[number : number + _PART])
        session.run(_sql.add_part, **_parts_of(record), number=number, body=body)
    record.effects, record.moved_on, record.total = proposal.effects, proposal.moved_on, len(jobs)
    record.counted_at = validation.moment(session.now)
    effects = record.effects
    # One job's own button needs no second press, unless it reaches further or cannot be undone.
    is_plain = len(targets.shown) == 1 and targets.action is not Action.DELETE
    reaches_further = any((effects.relatives, effects.released, effects.doomed))
    if targets.action is Action.CANCEL:
        reaches_further |= bool(effects.with_hook or effects.with_ordering_key)
    if not jobs:
        record.stage = Stage.DONE
    else:
        record.stage = Stage.RUNNING if is_plain and not reaches_further else Stage.PROPOSED
    _save(session, record)


@transaction(Mode.WRITE)
def _change_part(session: Session, action_id: int) -> set[str] | None:
    """Returns the queues that now have reviews, or None if there was nothing to do."""
    record = _lock(session, action_id)
    if not record or record.stage is not Stage.RUNNING:
        return None
    if _is_older(session, record.made_at, actions.CONTINUE_WITHIN):
        _stop(session, record, "It was interrupted for too long to go on.")
        return None
    assert record.targets
    [(number, body)] = session.run(_sql.next_part, **_parts_of(record))
    whole = _decode_part(body)
    ids = control.first_few(session, record.targets.action, [job_id for job_id, _ in whole])
    part = dict(whole[: len(ids)])
    session.run(_sql.remove_parts, **_parts_of(record), number=number)
    if rest := whole[len(part) :]:
        session.run(_sql.add_part, **_parts_of(record), number=number, body=_text(rest))

    locked = control.lock(session, ids)
    asked_at = validation.instant(record.made_at, "made_at")
    members = family.members.within(session, ids)
    jobs = [job for job in locked if is_as_shown(members[job.id], part[job.id], asked_at)]
    origin = Origin(record.id, record.actor)
    by_id = bool(record.targets.shown)
    changed = control.change_locked(session, record.targets.action, jobs, origin, by_id)
    record.moved_on.add(*sorted(part.keys() - changed.ids))
    record.changed += len(changed.ids)
    record.passed += len(part)
    if record.passed == record.total:
        record.stage = Stage.DONE
    _save(session, record)
    return changed.to_review
