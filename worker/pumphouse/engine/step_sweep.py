"""Does what release 0.1.0 leaves undone when it ends or deletes a job, as it knows no steps."""

from functools import partial

from pumphouse.engine import children, history, search, steps
from pumphouse.model.jobs import State
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_BATCH = 1_000
_MOST_BATCHES = 50


def sweep_some(store: Store, after: int = 0) -> int:
    """As `sweep`, for several batches, each in a transaction of its own."""
    for _ in range(_MOST_BATCHES):
        after = store.transact(partial(sweep, after=after), Mode.WRITE_NO_FLUSH, bypass_pool=True)
        if not after:
            break
    return after


def sweep(session: Session, after: int) -> int:
    """Check the jobs of the next batch of steps. Returns where to go on from, or 0 at the end."""
    if session.store.versions(session)[1] > 1:  # That release cannot use this store.
        return 0
    rows = session.column(_sql.next_batch, after=after, count=_BATCH)
    ids = sorted(set(rows))
    children.report(session, list(_ended(session, children.unfinished(session, ids))))
    over = _ended(session, ids)
    stopped = [job_id for job_id, state in over.items() if state in (None, State.CANCELLED)]
    session.wake(*history.cancel_children(session, stopped))
    steps.forget(session, [job_id for job_id, state in over.items() if state is None])
    return ids[-1] if len(rows) == _BATCH else 0


def _ended(session: Session, ids: list[int]) -> dict[int, State | None]:
    """The state of each job that has ended, or None if it is gone. No retry can now change that."""
    if not (gone := sorted(set(ids) - search.live_ids.within(session, ids))):
        return {}
    session.run(_sql.lock_ended, ids=gone)
    found = search.get_many.within(session, gone, with_payloads=False)
    states = {job_id: found[job_id].state if job_id in found else None for job_id in gone}
    return {job_id: state for job_id, state in states.items() if state is None or state.ended}
