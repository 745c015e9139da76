"""Groups failed jobs by kind and error.

A job is given its group as it fails, so an index can list the groups and count each. A filter that
this index cannot answer is served by reading the newest failures that match.
"""

import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pumphouse.engine import filtering, sifting, skip_scan
from pumphouse.engine.transaction import pump_transaction, transaction
from pumphouse.model import failures, filters, validation
from pumphouse.model.failures import FailureGroup, FailureGroups
from pumphouse.model.filters import JobFilter
from pumphouse.model.jobs import State
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

_INDEXED = {"state", "kind", "error_group", "ended_since", "ended_until"}
_MOST_READ, _MOST_UNGROUPED = 5_000, 1_000
_EFFORT = 35_000  # This is less than a page's, since the jobs that it finds are then read.
_MOST_GROUPS = 1_500
_FIRST_COUNT, _GROWTH, _COUNTING_SECONDS = 20_000, 5, 0.045
_ENTRIES_A_PROBE = 50  # Finding a group in the index costs as much as counting this many entries.
_QUEUES_FROM = 100  # A group's queues are those of this many of its latest failures.
_BATCH = 1_000

_Name = tuple[int, str]  # This is a group's number and its kind.


@dataclass
class _Tally:
    count: int = 0
    is_exact: bool = True
    first_seen: int = validation.MAX_ID
    last_seen: int = 0
    example: tuple[int, int] = (0, 0)  # This is when the latest failure read ended, and its id.
    queues: set[str] = field(default_factory=set)

    def note_times(self, first: int, last: int) -> None:
        self.first_seen, self.last_seen = min(self.first_seen, first), max(self.last_seen, last)

    def note_job(self, queue: str, ended: int, job_id: int) -> None:
        self.note_times(ended, ended)
        self.queues.add(queue)
        self.example = max(self.example, (ended, job_id))


@transaction(Mode.READ, timeout=120)
def groups(
    session: Session, where: JobFilter, limit: int, newest_first: bool, exact: bool
) -> FailureGroups:
    """With `exact`, every failure is counted, however long that takes."""
    if State.FAILED not in filters.states_of(where):
        return FailureGroups([], 0, None)
    where = filters.frozen(where, validation.moment(session.now)) | {"state": State.FAILED.value}
    span, floor = _span(where), None
    ungrouped = sifting.ungrouped(session, _MOST_UNGROUPED + 1)
    is_indexed = where.keys() <= _INDEXED and len(ungrouped) <= _MOST_UNGROUPED
    if is_indexed and (names := _names(session, where)) is not None:
        tallies = _count(session, names, span, exact)
        [table] = filtering.by_table(session, where, ())
        ids = table.among(ungrouped, len(ungrouped))
    else:
        tallies, most = {}, _MOST_UNGROUPED if len(ungrouped) > _MOST_UNGROUPED else _MOST_READ
        most, effort = (sys.maxsize, math.inf) if exact else (most, _EFFORT)
        ids, floor = filtering.newest(session, where, most + 1, effort)
        if len(ids) > most:
            ids, floor = ids[:most], ids[most - 1]
    indexed = set(tallies)
    for group, kind, *job in _read(session, ids):
        tally = tallies.setdefault((group, kind), _Tally())
        tally.count += 1
        tally.note_job(*job)

    def rank(name: _Name) -> tuple[int, int, _Name]:
        count, last_seen = tallies[name].count, tallies[name].last_seen
        return (-last_seen, -count, name) if newest_first else (-count, -last_seen, name)

    # Times are read for every group only if they decide which groups are shown.
    leading = sorted(tallies, key=rank)[: None if newest_first else limit]
    timed = [name for name in leading if name in indexed]
    rows = session.run_many(_sql.seen, [_values(name, span, 1) for name in timed])
    for name, (first_seen, last_seen) in zip(timed, rows, strict=True):
        tallies[name].note_times(first_seen or session.now, last_seen or 0)
    shown = {name: tallies[name] for name in sorted(leading, key=rank)[:limit]}
    latest = [_values(name, span, _QUEUES_FROM) for name in shown if name in indexed]
    for group, kind, *job in session.run_many(_sql.latest, latest):
        shown[group, kind].note_job(*job)
    examples = [tally.example[1] for tally in shown.values()]
    errors: dict[int, str | None] = dict(session.run(_sql.errors, ids=examples))
    found = [
        FailureGroup(
            key=failures.key_of(group),
            kind=kind,
            pattern=failures.pattern_of(errors[tally.example[1]]),
            count=tally.count,
            is_exact=tally.is_exact and floor is None,
            first_seen=validation.moment(tally.first_seen),
            last_seen=validation.moment(tally.last_seen),
            queues=sorted(tally.queues),
            example_id=tally.example[1],
            example_error=failures.first_line(errors[tally.example[1]]),
        )
        for (group, kind), tally in shown.items()
        if tally.example[1] in errors  # Without a snapshot, the job may have been retried since.
    ]
    return FailureGroups(found, len(tallies), floor)


def _span(where: JobFilter) -> dict[str, int]:
    since, until = where.get("ended_since"), where.get("ended_until")
    return {
        "since": validation.instant(since, "ended_since") if since else 0,
        "until": validation.instant(until, "ended_until") if until else validation.MAX_ID,
    }


def _values(name: _Name, span: dict[str, int], count: int) -> dict[str, Any]:
    return {"error_group": name[0], "kind": name[1], **span, "count": count}


def _names(session: Session, where: JobFilter) -> list[_Name] | None:
    """The groups in the index that the filter allows, or None if there are too many to list."""
    if key := where.get("error_group"):
        groups = [failures.parse_key(key)]
    else:
        groups = skip_scan.values(session, _sql.next_group, _MOST_GROUPS + 1, after=-1)
    if (kind := where.get("kind")) or len(groups) > _MOST_GROUPS:
        names = [(group, kind or "") for group in groups]
    else:
        rows = [{"error_group": group} for group in groups]
        kinds = skip_scan.values_of_each(session, _sql.next_kind, rows, _MOST_GROUPS + 1)
        names = [(groups[place], kind) for place, kind in kinds]
    return names if len(names) <= _MOST_GROUPS else None


def _count(
    session: Session, names: list[_Name], span: dict[str, int], exact: bool
) -> dict[_Name, _Tally]:
    """Count each group up to a limit, which is raised for as long as there is time.

    The time is measured because an entry costs ten times as much until its table is vacuumed.
    """
    tallies: dict[_Name, _Tally] = {}
    entries, deadline = _FIRST_COUNT, time.monotonic() + _COUNTING_SECONDS
    while names:
        limit = validation.MAX_INT if exact else max(entries // len(names), 1)
        began = time.monotonic()
        rows = session.run_many(_sql.count, [_values(name, span, limit) for name in names])
        for name, (count,) in zip(names, rows, strict=True):
            if count:
                tallies[name] = _Tally(count, count < limit)
        counted, now = sum(row[0] for row in rows), time.monotonic()
        speed = (counted + _ENTRIES_A_PROBE * len(names)) / max(now - began, 1e-4)
        names = [name for name, row in zip(names, rows, strict=True) if row[0] == limit]
        affordable = int(speed * (deadline - now)) - _ENTRIES_A_PROBE * len(names)
        if (entries := min(counted * _GROWTH, affordable)) < 1.5 * limit * len(names):
            break
    return tallies


def _read(session: Session, ids: list[int]) -> Iterator[Row]:
    """Each job's group, kind, queue, end and id."""
    for start in range(0, len(ids), _MOST_READ):
        for group, *rest, error in session.run(_sql.jobs, ids=ids[start : start + _MOST_READ]):
            yield (failures.group_of(error) if group is None else group, *rest)


def group_the_rest(store: Store, seconds: float) -> None:
    """Give a group to the failures that have none, such as those of release 0.1.0's workers."""
    deadline = time.monotonic() + seconds
    while _group_batch(store) == _BATCH and time.monotonic() < deadline:
        pass


@pump_transaction(Mode.WRITE_NO_FLUSH)
def _group_batch(session: Session) -> int:
    if not (ids := sifting.ungrouped(session, _BATCH)):
        return 0
    rows = session.run(_sql.lock_errors, ids=ids)
    groups = [{"id": job_id, "error_group": failures.group_of(error)} for job_id, error in rows]
    session.run_many(_sql.set_group, groups)
    return len(rows)
