"""A job's steps, for people to read."""

from collections import defaultdict
from typing import Any

from pumphouse.model import payloads
from pumphouse.model.jobs import JobRecord
from pumphouse.model.step_records import MAX_CHILDREN, MAX_STEPS, StepKind, StepRecord
from pumphouse.model.validation import optional_moment
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_SHOWN_BYTES = 8 * 2**20


def records(
    session: Session, job_id: int, with_results: bool
) -> tuple[list[StepRecord], list[StepRecord]]:
    """All of them in order of time, and those on which the job was last suspended."""
    if not (rows := session.run(_sql.steps, id=job_id, count=2 * MAX_STEPS)):
        return [], []
    most, room = 0, _SHOWN_BYTES * with_results  # The largest results are the ones left out.
    for size in sorted(row[6] for row in rows if row[0] != StepKind.CHILDREN):
        if (room := room - size) < 0:
            break
        most = size
    results = {row[:2]: row[2] for row in session.run(_sql.results, id=job_id, most=most)}
    children = defaultdict(list)
    for name, child in session.run(_sql.children, id=job_id, count=MAX_CHILDREN):
        children[name].append(child)
    found, awaited = [], []
    for kind, name, started_at, ended_at, due_at, left, size, is_awaited in sorted(
        rows, key=lambda row: row[2] or row[3]
    ):
        state: Any = "received" if not started_at else "done" if ended_at else "waiting"
        kind_name: Any = StepKind(kind).name.lower()
        record = StepRecord(
            name=name,
            kind=kind_name,
            state="timed_out" if kind == StepKind.SIGNAL and ended_at and not size else state,
            started_at=optional_moment(started_at),
            finished_at=optional_moment(ended_at),
            due_at=optional_moment(due_at),
            result=payloads.decode(results.get((kind, name))),
            is_result_omitted=kind != StepKind.CHILDREN and size > most,
            children=children[name] if kind == StepKind.CHILDREN else [],
            children_left=left or 0,
        )
        found.append(record)
        if is_awaited and not ended_at:
            awaited.append(record)
    return found, awaited


def sentence(job: JobRecord, awaited: list[StepRecord]) -> str:
    """What a suspended job waits for."""
    parts = []
    for step in awaited[:3]:
        if step.kind == "children":
            parts.append(f'{step.children_left:,} of the children of "{step.name}"')
        else:
            what = "the end of the sleep" if step.kind == "sleep" else "the signal"
            parts.append(f'{what} "{step.name}"')
    more = f" and {len(awaited) - 3:,} more" if len(awaited) > 3 else ""
    until = f", until {job.run_at:%Y-%m-%d %H:%M:%S} UTC" if job.run_at else ""
    return f"It waits for {' and '.join(parts)}{more}{until}."
