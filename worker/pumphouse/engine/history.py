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
    to_review = set()
    # Each round is a generation, since a chain of children may be deeper than Python's stack.
    while endings:
        queues, cancelled = _move(session, endings)
        to_review |= queues
        endings = _stop(session, children.lock_unfinished(session, cancelled))
    return to_review


def _move(session: Session, endings: Sequence[Ending]) -> tuple[set[str], list[int]]:
    """Also returns the cancelled jobs that have steps, and so may have children."""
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
    stepped = {job_id for job_id, *_, has_steps in related if has_steps}
    cancelled = [e.id for e in endings if e.id in stepped and e.state is StoredState.CANCELLED]
    return to_review, cancelled


def cancel(session: Session, jobs: Sequence[tuple[int, int]]) -> set[str]:
    """Ask running jobs to stop, and end the others. Each is a locked live job's id and state."""
    return end(session, _stop(session, jobs))


def _stop(session: Session, jobs: Sequence[tuple[int, int]]) -> list[Ending]:
    """Ask those that are running to stop. Returns the endings of the others."""
    if running := [job_id for job_id, state in jobs if state == StoredState.RUNNING]:
        session.run(_sql.request_cancel, ids=running)
        session.hint(*hints_about(Topic.CANCEL, running))
    waiting = [job_id for job_id, state in jobs if state != StoredState.RUNNING]
    return [Ending(each, StoredState.CANCELLED) for each in waiting]


def cancel_children(session: Session, parents: list[int]) -> set[str]:
    """Cancel what these jobs have enqueued with `run_children`, and still wait for."""
    return cancel(session, children.lock_unfinished(session, parents))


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
