"""The recorded actions that take one transaction: on a queue, a schedule, or a copy of a job."""

from collections.abc import Mapping
from typing import Any, cast

from pumphouse.engine import actions, job_actions, queues, schedules
from pumphouse.engine.transaction import transaction
from pumphouse.errors import InvalidInput
from pumphouse.model import inserts
from pumphouse.model.actions import ActionRecord, Origin
from pumphouse.model.jobs import NewJob
from pumphouse.model.queues import LimitChanges, Limits, limit_as_text
from pumphouse.stores.base import Mode, Session


@transaction(Mode.WRITE)
def set_paused(session: Session, origin: Origin, queue: str, paused: bool) -> None:
    def fill_in(record: ActionRecord) -> None:
        session.lock("declarations")
        verb = "paused" if paused else "resumed"
        record.queue, record.summary = queue, f'{verb.capitalize()} the queue "{queue}".'
        if queues.settings(session, queue).paused == paused:
            record.summary = f'Nothing was changed: the queue "{queue}" was already {verb}.'
        else:
            queues.set_paused.within(session, queue, paused)

    actions.once(session, origin, fill_in)


@transaction(Mode.WRITE, timeout=queues.CHANGE_SECONDS)
def change_limits(
    session: Session,
    origin: Origin,
    queue: str,
    shown: Mapping[str, str],
    changes: Mapping[str, Any],
    force: bool,
) -> None:
    """`shown` has the text of each setting as it was on screen."""

    def texts(limits: Limits) -> dict[str, str]:
        return {name: limit_as_text(name, getattr(limits, name)) for name in changes}

    def fill_in(record: ActionRecord) -> None:
        session.lock("declarations")
        before = texts(queues.settings(session, queue).limits)
        for name, text in before.items():
            if text != shown[name]:
                raise InvalidInput(
                    f"Nothing was changed: {name} has become {text or 'none'} since this form was"
                    " shown. Load the page again."
                )
        after = texts(
            queues.change_limits.within(session, queue, cast(LimitChanges, changes), force)
        )
        said = [f"{e} from {before[e] or 'none'} to {after[e] or 'none'}" for e in changes]
        record.queue, record.summary = queue, f'Changed the queue "{queue}": {", ".join(said)}.'

    actions.once(session, origin, fill_in)


@transaction(Mode.WRITE)
def run_schedule(session: Session, origin: Origin, name: str) -> None:
    def fill_in(record: ActionRecord) -> None:
        record.job_id = schedules.run_now.within(session, name, origin.actor)
        record.summary = f'Ran the schedule "{name}".'
        job_actions.add(session, [record.job_id], "run_schedule", origin)

    actions.once(session, origin, fill_in)


@transaction(Mode.WRITE)
def enqueue_copy(session: Session, origin: Origin, original_id: int, copy: NewJob) -> None:
    def fill_in(record: ActionRecord) -> None:
        [record.job_id] = session.enqueue(inserts.prepare([copy]))
        record.summary = f"Enqueued a copy of job {original_id}."
        job_actions.add(session, [original_id], "copy", origin, record.job_id)
        job_actions.add(session, [record.job_id], "copy_of", origin, original_id)

    actions.once(session, origin, fill_in)
