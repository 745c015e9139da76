"""Moves jobs to history, and notifies what waits for them: callers, children and keys."""

from collections.abc import Sequence
from typing import NamedTuple

from pumphouse.engine import children, dependencies, keys, reviews, steps, ticks
from pumphouse.model.failures import group_of
from pumphouse.model.hints import Topic, hints_about
from pumphouse.model.states import BY_CHILD, BY_PARENT, BY_WAITER, StoredState
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)


class Ending(NamedTuple):
    id: int
    state: StoredState
    started_at: int | None = None
    wait_cause: int | None = None
    result: str | None = None
    # If `error` is None, a job that did not succeed keeps its last error. A success has an error
    # only if its result was lost.
    error: str | None = None


def _row(ending: Ending) -> dict[str, object]:
    # A failure that keeps an earlier error is left to `failures.group_the_rest`.
    has_group = ending.state is StoredState.FAILED and ending.error is not None
    return {**ending._asdict(), "error_group": group_of(ending.error) if has_group else None}


def end(session: Session, endings: Sequence[Ending]) -> set[str]:
    """Move jobs whose rows the caller has locked. Returns the queues that now have reviews."""
    if not endings:
        return set()
    ids = [ending.id for ending in endings]
    # A parent is marked as watched only when `unblock` reviews its child. A failure or a
    # cancellation must reach the children even if no pump is running to do that.
    unsuccessful = {ending.id for ending in endings if ending.state is not StoredState.SUCCEEDED}
    related = session.run(_sql.related, ids=ids)
    # A trigger on this insert enqueues the hooks of `on_failure`, from the rows in `job`.
    session.run_many(_sql.keep_history, [_row(ending) for ending in endings])
    session.run(_sql.remove, ids=ids)
    awaited = [job_id for job_id, watched, *_ in related if watched & BY_WAITER]
    session.hint(*hints_about(Topic.ENDED, awaited))
    freed = [(queue, ordering, concurrency) for _, _, queue, ordering, concurrency, _ in related]
    if any(ordering for _, ordering, _ in freed):
        keys.give_up_turns(session, ids)
    parents = list(unsuccessful.union(i for i, watched, *_ in related if watched & BY_CHILD))
    to_review = reviews.add_keys(session, freed) | dependencies.notify_children(session, parents)
    if reporting := [job_id for job_id, watched, *_ in related if watched & BY_PARENT]:
        children.report(session, reporting)
    if stepped := {job_id for job_id, *_, has_steps in related if has_steps} & unsuccessful:
        cancelled = [e.id for e in endings if e.state is StoredState.CANCELLED and e.id in stepped]
        to_review |= cancel_children(session, cancelled)
    return to_review


def cancel(session: Session, jobs: Sequence[tuple[int, int]]) -> set[str]:
    """Ask running jobs to stop, and end the others. Each is a locked live job's id and state."""
    if running := [job_id for job_id, state in jobs if state == StoredState.RUNNING]:
        session.run(_sql.request_cancel, ids=running)
        session.hint(*hints_about(Topic.CANCEL, running))
    waiting = [job_id for job_id, state in jobs if state != StoredState.RUNNING]
    return end(session, [Ending(each, StoredState.CANCELLED) for each in waiting])


def cancel_children(session: Session, parents: list[int]) -> set[str]:
    """Cancel what these jobs have enqueued with `run_children`, and still wait for."""
    ids = children.unfinished(session, parents)
    return cancel(session, children.lock_live(session, ids)) if ids else set()


def forget(session: Session, ids: list[int]) -> set[str]:
    """Delete ended jobs with all that is kept of them. The caller has locked the rows."""
    if session.run(_sql.lock_parents, ids=ids):
        session.run(_sql.forget_parents, ids=ids)
    ticks.keep_outcomes(session, ids)
    steps.forget(session, ids)
    for statement in (_sql.forget_attempts, _sql.forget_actions, _sql.forget_tags, _sql.forget):
        session.run(statement, ids=ids)
    if session.store.hands_keys_on:
        session.run(_sql.forget_latecomers, ids=ids)
    return keys.free_turns(session, ids)
