"""A queue's settings: its pause and its limits."""

from typing import NamedTuple

import msgspec
from msgspec import structs

from pumphouse.engine import keys, permits, reviews
from pumphouse.engine.transaction import transaction
from pumphouse.errors import OwnershipConflict
from pumphouse.model.durations import MICROSECONDS, microseconds, parse_rate
from pumphouse.model.queues import LimitChanges, Limits, QueueSettings
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

CHANGE_SECONDS = 600  # Changing a per-key limit updates every keyed job in the backlog.


class LimitChange(NamedTuple):
    current: QueueSettings
    limits: Limits
    owners: dict[str, str]

    @property
    def changes_key_limits(self) -> bool:
        before, after = self.current.limits, self.limits
        is_same_cap = before.max_running_per_key == after.max_running_per_key
        return not is_same_cap or before.rate_per_key != after.rate_per_key


def _settings(row: Row) -> QueueSettings:
    name, paused, owner, owners_text, rate_per_key, key_cap = row[:6]
    max_running, per_key, rate, burst, on_failure, retain, retain_failed = row[6:]
    # A 0.1.0 release that has set the cap again has thereby removed the rate per key.
    has_key_rate = per_key == 0
    limits = Limits(
        max_running=max_running,
        max_running_per_key=key_cap if has_key_rate else per_key,
        rate=rate,
        rate_per_key=rate_per_key if has_key_rate else None,
        burst=burst,
        ordering_on_failure=on_failure,
        retain=retain and retain / MICROSECONDS,
        retain_failed=retain_failed and retain_failed / MICROSECONDS,
    )
    named = msgspec.json.decode(owners_text or "{}")
    # A 0.1.0 worker writes only the column `owner`, and that owner then holds every setting.
    if owner != min(named.values(), default=None):
        named = dict.fromkeys(limits.given(), owner) if owner else {}
    return QueueSettings(name=name, paused=bool(paused), limits=limits, owner=owner, owners=named)


def settings(session: Session, queue: str, is_version_one: bool = False) -> QueueSettings:
    version = "version_one" if is_version_one else "current"
    rows = session.run(_sql.settings, queue=queue, **{version: 1})
    return _settings(rows[0]) if rows else QueueSettings(name=queue)


def all_settings(session: Session) -> list[QueueSettings]:
    return [_settings(row) for row in session.run(_sql.settings, current=1)]


def _ensure_row(session: Session, queue: str) -> None:
    session.lock("declarations")
    if not session.run(_sql.settings, queue=queue, current=1):
        session.run(_sql.add, queue=queue)


@transaction(Mode.WRITE)
def set_paused(session: Session, queue: str, paused: bool) -> None:
    _ensure_row(session, queue)
    session.run(_sql.set_paused, queue=queue, paused=paused)
    session.wake(queue)


@transaction(Mode.WRITE, timeout=CHANGE_SECONDS)
def change_limits(session: Session, queue: str, changes: LimitChanges, force: bool) -> Limits:
    """A user's change, as opposed to a declaration. With no changes, every limit is removed."""
    session.lock("declarations")
    current = settings(session, queue)
    limits = current.limits.changed(changes) if changes else Limits()
    owners = {}
    for name, owner in current.owners.items():
        if name not in changes and name in limits.given():
            owners[name] = owner
        elif not force:
            raise OwnershipConflict(
                f'{name} of the queue "{queue}" is declared by {owner}: change it there, or force'
                " the change, which lasts until that owner's next worker starts."
            )
    replace_limits(session, [LimitChange(current, limits, owners)])
    return limits


def replace_limits(session: Session, changes: list[LimitChange]) -> None:
    """The caller holds the lock `declarations`."""
    # The order of locks wants every queue's lock to be taken before any job's.
    for queue in sorted(each.current.name for each in changes if each.changes_key_limits):
        session.lock(reviews.lock_name(queue))
    for change in changes:
        _apply(session, change)


def _apply(session: Session, change: LimitChange) -> None:
    current, limits, owners = change
    queue, before = current.name, current.limits
    if (before, current.owners) == (limits, owners):
        return
    _ensure_row(session, queue)
    if change.changes_key_limits:
        keys.reassign_slots(session, queue)
    if limits.rate_per_key != before.rate_per_key:
        permits.forget(session, queue)
    values = structs.asdict(limits)
    values["key_interval"] = values["key_cap"] = None
    if limits.rate_per_key:  # The migration `permits.sql` says why the cap moves.
        values["key_interval"] = parse_rate(limits.rate_per_key).interval
        values["key_cap"], values["max_running_per_key"] = limits.max_running_per_key, 0
    for name in ("retain", "retain_failed"):
        values[name] = None if values[name] is None else microseconds(values[name])
    interval = parse_rate(limits.rate).interval if limits.rate else None
    values["owner"] = min(owners.values(), default=None)
    values["owners"] = msgspec.json.encode(owners).decode()
    session.run(_sql.set_limits, **values, queue=queue, permit_interval=interval)
    if limits.rate != before.rate:
        session.run(_sql.forget_permits, queue=queue)
    if limits.ordering_on_failure == "continue":
        keys.free_turns(session, session.column(_sql.failed_holders, queue=queue))
    session.wake(queue)
