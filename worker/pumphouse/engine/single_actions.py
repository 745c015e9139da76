"""The recorded actions that take one transaction: on a queue, a schedule, or one job."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, cast

from pumphouse.engine import actions, control, job_actions, queues, schedules, search, signals
from pumphouse.engine.transaction import transaction
from pumphouse.errors import InvalidInput
from pumphouse.model import inserts
from pumphouse.model.actions import ActionRecord, Origin
from pumphouse.model.jobs import NewJob, State, not_found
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


@transaction(Mode.WRITE)
def send_signal(
    session: Session, origin: Origin, job_id: int, shown_at: datetime, name: str, value: object
) -> None:
    def fill_in(record: ActionRecord) -> None:
        is_first = signals.send_within(session, job_id, name, value)
        # The signal has locked the job, so a fresh start cannot come between it and this check.
        _refuse_if_restarted(session, job_id, shown_at)
        record.target_id, record.summary = job_id, f'Sent job {job_id} the signal "{name}".'
        if is_first:
            job_actions.add(session, [job_id], "signal", origin)
        else:
            record.summary = (
                f'Nothing was changed: job {job_id} already has the signal "{name}", or no longer'
                " waits for it."
            )

    actions.once(session, origin, fill_in)


@transaction(Mode.WRITE)
def restart(
    session: Session, origin: Origin, job_id: int, state: State, shown_at: datetime
) -> set[str]:
    """Returns the queues to review."""
    to_review: set[str] = set()

    def fill_in(record: ActionRecord) -> None:
        control.lock(session, [job_id])
        if (job := search.get_many.within(session, [job_id], False).get(job_id)) is None:
            raise not_found(job_id)
        _refuse_if_restarted(session, job_id, shown_at)
        if job.state is not state or (job.finished_at or job.claimed_at or shown_at) > shown_at:
            raise InvalidInput(
                f"Nothing was changed: job {job_id} has moved on since it was shown. Look at it"
                " again."
            )
        changed = control.forget_and_retry.within(session, job_id, origin)
        if not changed.ids:
            raise InvalidInput(f"Nothing was changed: job {job_id} is in the state {job.state}.")
        to_review.update(changed.to_review)
        record.target_id, record.summary = job_id, f"Started job {job_id} afresh."

    actions.once(session, origin, fill_in)
    return to_review


def _refuse_if_restarted(session: Session, job_id: int, shown_at: datetime) -> None:
    for line in job_actions.of_job.within(session, job_id):
        if line.verb == "restart" and line.at > shown_at:
            raise InvalidInput(
                f"Nothing was changed: {line.actor} has started job {job_id} afresh since it was"
                " shown. Look at it again."
            )
