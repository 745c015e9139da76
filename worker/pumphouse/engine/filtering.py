"""Finds the ids of the jobs that match a filter, in order of id.

A search can walk ids in order, which is quick if matches are near, or list every candidate, which
is quick if there are few. It tries each in turn, with a budget that grows, so it costs little more
than the better of the two. candidates.py has the indexes for both.
"""

import math
from collections.abc import Iterator, Sequence

from pumphouse.engine import sifting
from pumphouse.engine.candidates import Candidates
from pumphouse.model import filters
from pumphouse.model.filters import JobFilter
from pumphouse.model.jobs import State
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_FIRST_BUDGET, _GROWTH = 1_000, 4
_LARGEST_BUDGET = 256_000
_IDS_A_TEST = 5_000
# Effort is counted in rows of a walk along a table. These say what other work is worth.
_LISTED_ID, _TESTED_ID, _WALKED_TEXT, _WALKED_STATUS = 1, 3, 2, 8

# These are ids that the SQL matched, and the id that the search has reached, or None at the end.
_Batch = tuple[list[int], int | None]


class TableSearch:
    """One search for jobs in some `states`, which are either all live or all ended."""

    def __init__(
        self, session: Session, where: JobFilter, states: Sequence[State], oldest_first: bool
    ) -> None:
        self._session = session
        self._oldest_first = oldest_first
        self._candidates = Candidates(session, where, states, oldest_first)
        self._sieve = sifting.Sieve(session, where, self._candidates.table)
        self._values = self._candidates.values | self._sieve.values
        if not states[0].ended and len(states) < 3:
            self._values["statuses"] = tuple(each.value for each in states)
        if (due := where.get("due")) is not None:
            self._values["is_due" if due else "is_later"] = 1
        if (retrying := where.get("retrying")) is not None and not states[0].ended:
            self._values["is_retrying" if retrying else "is_not_retrying"] = 1
        if "worker" in where and not states[0].ended:
            self._values["has_run"] = 1
        self._effort = math.inf
        self.stopped_at: int | None = None  # If the search left off early, it got to this id.

    def find(self, count: int, effort: float = math.inf, after_id: int = 0) -> list[int]:
        """The first `count` matches or a few more, unless the effort runs out first."""
        self._effort = effort
        self._candidates.keep_above(after_id)
        return self._collect(self._search(count), count)

    def among(self, ids: list[int], count: int) -> list[int]:
        return self._collect(self._test(ids, count, None), count)

    def _collect(self, batches: Iterator[_Batch], count: int) -> list[int]:
        found: list[int] = []
        for ids, reached in batches:
            for kept, last, work in self._sieve.sift(ids):
                found += kept
                self._effort -= work
                if last != ids[-1] and (len(found) >= count or self._effort <= 0):
                    self.stopped_at = last
                    return found
            self.stopped_at = reached
            if len(found) >= count or self._effort <= 0:
                break
        return found

    def _search(self, count: int) -> Iterator[_Batch]:
        candidates, budget = self._candidates, max(min(count, _LARGEST_BUDGET), _FIRST_BUDGET)
        candidates.narrow()
        candidates.skip_jobs_that_never_ran(_FIRST_BUDGET)
        may_list = not candidates.is_exact
        while True:
            if candidates.has_route:
                ids, reached = candidates.follow_route(self._affordable(budget, _TESTED_ID))
                self._effort -= len(ids) * _LISTED_ID
                if candidates.is_exact:
                    yield ids, reached
                else:
                    yield from self._test(ids, count, reached)
            else:
                ids, reached = self._walk(budget, count)
                yield ids, reached
            if reached is None:
                return
            candidates.go_past(reached)
            few = None
            if may_list and budget * _LISTED_ID < self._effort:
                few, may_list = candidates.all(budget), budget < _LARGEST_BUDGET
            if few is None and self._effort == math.inf and not candidates.has_route:
                few = candidates.before_worker(budget)
            if few is not None:
                yield from self._test(few, count, None)
                return
            budget = min(budget * _GROWTH, _LARGEST_BUDGET)

    def _affordable(self, rows: int, price: int) -> int:
        return math.ceil(min(rows, self._effort / price))

    def _walk(self, budget: int, count: int) -> _Batch:
        """Test the table's next rows."""
        price = _WALKED_TEXT if self._sieve.reads_text else 1
        if "statuses" in self._values and self._candidates.may_be_blocked():
            price = _WALKED_STATUS
        rows, span = self._affordable(budget, price), self._candidates.span
        [(read, lowest, highest)] = self._candidates.next_rows(rows)
        if not read:
            return [], None
        self._effort -= read * price
        most = read if self._sieve.is_needed else min(read, count)
        ids = self._session.column(
            _sql.matches,
            **self._values | span | {"after_id": lowest - 1, "before_id": highest + 1},
            **self._candidates.stored_states(),
            count=most,
        )
        if len(ids) == most < read:
            return ids, ids[-1]
        return ids, None if read < rows else highest if self._oldest_first else lowest

    def _test(self, ids: list[int], count: int, reached: int | None) -> Iterator[_Batch]:
        """Test some jobs. When they are done, the search has `reached` that id."""
        ids = sorted(set(ids), reverse=not self._oldest_first)
        size = min(max(count, _FIRST_BUDGET), _IDS_A_TEST)
        for start in range(0, len(ids), size):
            some = ids[start : start + size]
            self._effort -= len(some) * _TESTED_ID
            matching = self._session.column(
                _sql.matches, **self._values | self._candidates.span, ids=some, count=size
            )
            yield matching, some[-1] if some[-1] != ids[-1] else reached
        if not ids:
            yield [], reached


def by_table(
    session: Session, where: JobFilter, among: Sequence[State], oldest_first: bool = False
) -> list[TableSearch]:
    """`among` holds the states that count when the filter implies none."""
    wanted = filters.states_of(where, among)
    groups = [[each for each in wanted if each.ended == ended] for ended in (False, True)]
    return [TableSearch(session, where, states, oldest_first) for states in groups if states]


def newest(
    session: Session,
    where: JobFilter,
    count: int,
    effort: float = math.inf,
    among: Sequence[State] = tuple(State),
) -> tuple[list[int], int | None]:
    """Up to `count` matches, newest first, and the id at which the effort ran out, if it did."""
    ids: set[int] = set()
    floor = 0
    for table in by_table(session, where, among):
        # No job below the id at which the first table stopped can be among the answers.
        ids.update(table.find(count, effort, after_id=floor - 1))
        floor = max(floor, table.stopped_at or 0)
    found = sorted((each for each in ids if each >= floor), reverse=True)[:count]
    return found, floor if floor and len(found) < count else None
