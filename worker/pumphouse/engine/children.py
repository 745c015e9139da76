"""The jobs that `run_children` enqueues, and for which their parent waits.

Each has a row of `step`, which takes a copy of its record as it ends, so the parent needs nothing
of the job itself afterwards. The row of the whole step counts those that are left, and whoever
changes a child's row locks that one first.
"""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from pumphouse.engine import search, steps
from pumphouse.engine.transaction import transaction
from pumphouse.errors import StepError
from pumphouse.model.inserts import InsertSet
from pumphouse.model.jobs import JobRecord, LostResult
from pumphouse.model.step_records import MAX_CHILDREN, StepKind
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

_decode_record = msgspec.json.Decoder(JobRecord).decode
_MOST_ANCESTORS = 100


@transaction(Mode.WRITE)
def run(
    session: Session, job_id: int, token: int, name: str, insert_set: InsertSet
) -> list[str] | None:
    """Enqueue the jobs unless that is done. Returns their records in JSON once all have ended."""
    steps.fence(session, job_id, token)
    session.lock(f"steps:{job_id}")
    key = {"id": job_id, "name": name}
    if steps.entry(session, job_id, StepKind.CHILDREN, name) is None:
        steps.check_limits(session, job_id, name, more=1)
        _enqueue(session, job_id, name, insert_set)
    session.run(_sql.wait, **key, token=token)
    if session.run(_sql.lock_open, **key):
        return None
    steps.check_limits(session, job_id, name)
    return session.column(_sql.records, **key)


def decoded(text: str, is_raw: bool = False) -> JobRecord:
    """With `is_raw`, args, result and progress stay JSON text."""
    record = _decode_record(text)
    if is_raw:
        raw = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        return msgspec.structs.replace(
            record, **{name: raw[name] for name in ("args", "result", "progress")}
        )
    return msgspec.structs.replace(record, result=LostResult()) if record.result_lost else record


def _enqueue(session: Session, job_id: int, name: str, insert_set: InsertSet) -> None:
    if (count := len(insert_set.places or insert_set.args)) > MAX_CHILDREN:
        raise StepError(f'The step "{name}" has {count:,} children: the limit is {MAX_CHILDREN:,}.')
    _refuse_deadlock(session, job_id, name, insert_set)
    ids = insert_set.ids_for_caller(session.enqueue(insert_set)) if count else []
    # An idempotency or coalesce key may stand for a job that was there before.
    if job_id in ids:
        raise StepError(f'A child of the step "{name}" is its own parent: give it another key.')
    live = [child for child, _ in session.run(_sql.lock_live, ids=ids)]
    session.run(_sql.watch, ids=live)
    key = {"id": job_id, "name": name}
    session.run(_sql.open, **key, count=count, ended_at=None if ids else session.now)
    session.run_many(_sql.link, [key | {"number": n, "child": c} for n, c in enumerate(ids, 1)])
    if gone := list(set(ids).difference(live)):
        if missing := set(gone) - search.get_many.within(session, gone, False).keys():
            raise StepError(
                f'A child of the step "{name}" has the idempotency key of job {min(missing)}, which'
                " has been pruned: give it another key."
            )
        report(session, gone)


def _refuse_deadlock(session: Session, job_id: int, name: str, insert_set: InsertSet) -> None:
    """A suspended job keeps its turn, and has not ended, so no descendant may wait for either."""
    keys = {(each.queue, each.ordering_key) for each in insert_set.options if each.ordering_key}
    parents = {parent for each in insert_set.options for parent in each.parents}
    ancestors = [job_id] if keys or parents else []
    for _ in range(_MOST_ANCESTORS):
        if not ancestors:
            return
        for ancestor, queue, key in session.run(_sql.ordering_keys, ids=ancestors):
            if (queue, key) in keys or ancestor in parents:
                tie = "depends on" if ancestor in parents else f'has the ordering key "{key}" of'
                raise StepError(
                    f'A child of the step "{name}" {tie} job {ancestor}, which waits for it, so'
                    " neither could end: leave that option out."
                )
        ancestors = list({row[0] for row in session.run(_sql.links, ids=ancestors) if not row[4]})


def _open_steps(session: Session, ids: list[int], has_ended: bool) -> dict[Row, list[Row]]:
    """Lock the steps that still wait for these jobs. Returns each one's numbers and children."""
    found = defaultdict(list)
    for parent, name, number, child, ended_at in session.run(_sql.links, ids=ids):
        if bool(ended_at) == has_ended:
            found[parent, name].append((number, child))
    return {key: found[key] for key in _lock_open(session, sorted(found))}


def _lock_open(session: Session, keys: Iterable[Row]) -> list[Row]:
    """Those of these steps, each a parent and a name, that have not ended."""
    return session.run_many(_sql.lock_open, [{"id": key[0], "name": key[1]} for key in keys])


def report(session: Session, ids: list[int]) -> None:
    """Give the records of these ended jobs to their parents, and resume those that have all."""
    if not ids or not (waiting := _open_steps(session, ids, has_ended=False)):
        return
    records = search.get_many.within(session, ids, is_raw=True)
    rows, counts = [], []
    for (parent, name), links in waiting.items():
        key, size = {"id": parent, "name": name}, 0
        for number, child in links:
            text = msgspec.json.encode(records.get(child) or search.deleted(session, child))
            size += len(text)
            rows.append(key | {"number": number, "size": len(text), "result": text.decode()})
        counts.append(key | {"ended": len(links), "size": size})
    session.run_many(_sql.keep_record, rows)
    session.run_many(_sql.count, counts)
    steps.resume(session, StepKind.CHILDREN, sorted(waiting.keys() - _lock_open(session, waiting)))


def wait_again(session: Session, ids: list[int]) -> None:
    """These jobs have been retried, so a parent that is still waiting waits for them too."""
    for (parent, name), links in _open_steps(session, ids, has_ended=True).items():
        for number, child in links:
            key = {"id": parent, "name": name, "number": number}
            [size] = session.column(_sql.size, **key)
            session.run(_sql.forget_record, **key)
            session.run(_sql.count, **key, ended=-1, size=-size)
            session.run(_sql.watch, ids=[child])


def unfinished(session: Session, parents: list[int]) -> list[int]:
    return sorted(set(session.column(_sql.unfinished, ids=parents))) if parents else []


def cancelled_with(session: Session, parents: list[int]) -> list[int]:
    """Their unfinished children, except the jobs that someone else had enqueued first."""
    return sorted(set(session.column(_sql.unfinished, ids=parents, own=1))) if parents else []


def lock_unfinished(session: Session, parents: list[int]) -> list[Row]:
    """The id and state of each child that a cancellation of these jobs takes along."""
    return session.run(_sql.lock_live, ids=ids) if (ids := cancelled_with(session, parents)) else []
