"""The indexes through which a search finds the jobs that may match its filter.

A *route* is an index that gives them in order of id: that of a tag, or in history that of a key or
of the failures. The attempts are a route to the live jobs that have run. Other indexes can only
list them all. No job pays for an index of times or workers: ids rise with time, and a worker's jobs
lie within its lifetime.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

from pumphouse.engine import sifting, skip_scan, stats, workers
from pumphouse.model import failures, filters, validation
from pumphouse.model.durations import microseconds
from pumphouse.model.filters import KEYS, TIMES, JobFilter
from pumphouse.model.jobs import State
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statement, Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

_MOST_REVIEWS = 2_000
_ROWS_AN_ATTEMPT = 4  # Following one attempt costs as much as walking this many jobs.
_WORTH_HALVING, _CLOSE_ENOUGH = 10_000, 200  # These are lengths of a range of ids.
_LONGEST_ENQUEUE = microseconds(10)  # Ids may be out of the order of their times by this much.
_LONGEST_SILENCE = microseconds(300)  # A worker may be at work this long before or after a report.

_ONLY_A_STATE = {"state", "ended_as", "after_id", "before_id"}
_STORED_AS = {
    # A job that awaits a key's slot is pending if its queue has no cap.
    State.PENDING: (StoredState.READY, StoredState.SCHEDULED, StoredState.AWAITING_KEY_SLOT),
    State.BLOCKED: (StoredState.BLOCKED, StoredState.AWAITING_KEY_SLOT),
    **{state: (StoredState[state.name],) for state in State if state.ended},
    State.RUNNING: (StoredState.RUNNING,),
}

_Route = list[tuple[Statement, dict[str, Any]]]  # A job is on a route if any of these reads it.


class Candidates:
    def __init__(
        self, session: Session, where: JobFilter, states: Sequence[State], oldest_first: bool
    ) -> None:
        self._session = session
        self._states = list(states)
        self._oldest_first = oldest_first
        self._has_ended = states[0].ended
        self._stored = {stored for state in states for stored in _STORED_AS[state]}
        if where.get("due") is False:
            self._stored.discard(StoredState.READY)
        self.table = {"ended" if self._has_ended else "live": 1}
        # These are the filter's values as the store keeps them.
        self.values = cast(dict[str, Any], filters.frozen(where, validation.moment(session.now)))
        for name in self.values.keys() & TIMES:
            self.values[name] = validation.instant(self.values[name], name)
        if group := where.get("error_group"):
            self.values["error_group"] = failures.parse_key(group)
        if self._has_ended:
            self.values["ended_as"] = sorted(map(int, self._stored))
        self._after = self.values.get("after_id", 0)
        self._before = self.values.get("before_id", validation.MAX_ID)
        self._routes = self._find_routes()
        self.has_route = bool(self._routes)
        # The route of the failures then holds just the jobs that match.
        self.is_exact = self._states == [State.FAILED] and self.values.keys() <= _ONLY_A_STATE

    @property
    def span(self) -> dict[str, Any]:
        """The table, the direction, and the ids that are yet to be searched."""
        order = "up" if self._oldest_first else "down"
        return {**self.table, order: 1, "after_id": self._after, "before_id": self._before}

    def keep_above(self, job_id: int) -> None:
        self._after = max(self._after, job_id)

    def go_past(self, job_id: int) -> None:
        if self._oldest_first:
            self._after = job_id
        else:
            self._before = job_id

    def next_rows(self, count: int) -> list[Row]:
        """How many of the next `count` rows the table has, and their lowest and highest id."""
        return self._session.run(_sql.next_rows, **self.span, count=count)

    # Times

    @cached_property
    def _lifetime(self) -> tuple[int, int, list[str]] | None:
        """When the filter's worker was at work, and on which queues, if the store still knows."""
        name = self.values.get("worker")
        if not (worker := name and workers.by_name.within(self._session, name)):
            return None
        seen_at = validation.instant(worker.report.seen_at, "seen_at")
        began = seen_at - microseconds(worker.report.uptime)
        return began - _LONGEST_SILENCE, seen_at + _LONGEST_SILENCE, worker.report.queues

    def narrow(self) -> None:
        """Leave out the ids that the table lacks, and those of jobs enqueued too early or late."""
        since, ends = self.values.get("since"), map(self.values.get, ("until", "ended_until"))
        latest = [each for each in (*ends, *(self._lifetime or ())[1:2]) if each is not None]
        if not (self.has_route or latest or since is not None):
            return
        first = _end(self._session, self.table, "up", self._after, self._before)
        last = _end(self._session, self.table, "down", self._after, self._before)
        self._after, self._before = (first[0] - 1, last[0] + 1) if first and last else (0, 0)
        if self._before - self._after > _WORTH_HALVING:
            if since is not None:
                self._after = self._ids_around(since - _LONGEST_ENQUEUE)[0]
            if latest:
                self._before = self._ids_around(min(latest) + _LONGEST_ENQUEUE)[1]

    def _ids_around(self, moment: int) -> tuple[int, int]:
        """Halve the span to find an id from before the moment, and one from after it."""
        low, high = self._after, self._before
        while high - low > _CLOSE_ENOUGH:
            middle = (low + high) // 2
            job = _end(self._session, self.table, "down", low, middle + 1)
            low, high = (low, job[0]) if job and job[1] >= moment else (middle, high)
        return low, high

    # Routes

    def _wanted_keys(self) -> list[dict[str, str]]:
        """For each of the filter's keys, the columns of which one must hold it."""
        wanted = [{name: self.values[name]} for name in KEYS if name in self.values]
        return wanted + [dict.fromkeys(KEYS, key) for key in [self.values.get("key")] if key]

    def _find_routes(self) -> list[_Route]:
        tags = self.values.get("tags", {})
        routes: list[_Route] = [[(_sql.tagged, {"name": n, "value": v})] for n, v in tags.items()]
        for columns in self._wanted_keys() if self._has_ended else ():
            routes.append(
                [
                    (
                        _sql.in_inbox if name == "idempotency_key" else _sql.ended_with_key,
                        {name: key},
                    )
                    for name, key in columns.items()
                ]
            )
        if (group := self.values.get("error_group")) is not None:
            routes.append([(_sql.failed, {"error_group": group})])
            if sifting.ungrouped(self._session, 1):
                routes[-1].append((_sql.failed, {"ungrouped": 1}))
        elif self._states == [State.FAILED]:
            routes.append([(_sql.failed, {})])
        return routes

    def skip_jobs_that_never_ran(self, count: int) -> None:
        """Follow the attempts, if the next jobs have few. A backlog then costs a search nothing."""
        session, worker = self._session, self.values.get("worker")
        if self._has_ended or self.has_route or not (worker or self.values.get("retrying")):
            return
        [(read, lowest, highest)] = self.next_rows(count * _ROWS_AN_ATTEMPT)
        if read < count * _ROWS_AN_ATTEMPT:
            return
        near = self.span | {"after_id": lowest - 1, "before_id": highest + 1}
        if len(session.column(_sql.attempted, **near, count=count)) < count:
            running: _Route = [(_sql.running_on, {"worker": worker})] if worker else []
            self._routes, self.has_route = [[(_sql.attempted, {}), *running]], True

    def follow_route(self, count: int) -> tuple[list[int], int | None]:
        """The next ids, and the id that was reached, or None at the end of the route.

        The first call tries every route, and keeps to the one that gets furthest.
        """
        sign, tried = 1 if self._oldest_first else -1, []
        for route in self._routes:
            lists = [self._session.column(s, **self.span, **more, count=count) for s, more in route]
            edge = min((sign * ids[-1] for ids in lists if len(ids) == count), default=None)
            found = [each for ids in lists for each in ids]
            if edge is None:
                return found, None
            tried.append((edge, route, [each for each in found if sign * each <= edge]))
        edge, route, found = max(tried, key=lambda each: each[0])
        self._routes = [route]
        return found, sign * edge

    # Lists

    def before_worker(self, most: int) -> list[int] | None:
        """As `all`, once a search is among the jobs from before the filter's worker began.

        Few of those are the worker's, and this finds them by reading every job of its lifetime.
        """
        if not (self._has_ended and self._lifetime):
            return None
        place = enqueued_at(self._session, self._after if self._oldest_first else self._before)
        if place is None or place > self._lifetime[0]:
            return None
        ids = [i for s in self._stored for i in self._ended_in(s, most + 1, self.values["worker"])]
        return [i for i in ids if self._after < i < self._before] if len(ids) <= most else None

    def all(self, most: int) -> list[int] | None:
        """Every candidate in the span, or None if each index has more than `most`."""
        for columns in () if self._has_ended else self._wanted_keys():
            if len(ids := self._live_with_key(columns, most + 1)) <= most:
                break
        else:
            ids = self._unreviewed.copy()
            for stored in sorted(self._stored):
                if len(ids) <= most:
                    list_ids = self._ended_in if self._has_ended else self._live_in
                    ids += list_ids(stored, most + 1 - len(ids))
            if len(ids) > most:
                return None
        return [each for each in ids if self._after < each < self._before]

    def _queues_in(self, stored: StoredState) -> list[str]:
        queue = self.values.get("queue")
        return [queue] if queue else stats.queue_names_in(self._session, stored)

    def _live_with_key(self, columns: dict[str, str], count: int) -> list[int]:
        """The indexes of two of the keys begin with the queue, so each queue is looked at."""
        session, ids = self._session, []
        for name, key in columns.items():
            if name == "idempotency_key":
                ids += session.column(_sql.in_inbox, **self.span, **{name: key}, count=count)
            elif name == "coalesce_key":
                ids += session.column(_sql.coalescing, key=key, count=count)
            else:
                is_ordered = name == "ordering_key"
                statement = _sql.ordered if is_ordered else _sql.capped
                next_queue = _sql.next_ordered_queue if is_ordered else _sql.next_capped_queue
                queues = skip_scan.values(session, next_queue)
                rows = [{"queue": queue, "key": key, "count": count} for queue in queues]
                ids += [row[0] for row in session.run_many(statement, rows, count)]
        return ids

    def _live_in(self, stored: StoredState, count: int) -> list[int]:
        due = self.values.get("due")
        if due is None or stored is not StoredState.SCHEDULED:
            queue = self.values.get("queue")
            return self._session.column(_sql.live_in_state, state=stored, queue=queue, count=count)
        now = self._session.now
        times = {"first": 0, "last": now} if due else {"first": now + 1, "last": validation.MAX_ID}
        rows = [{"queue": queue, **times, "count": count} for queue in self._queues_in(stored)]
        return [row[0] for row in self._session.run_many(_sql.scheduled_between, rows, count)]

    def _ended_in(self, stored: StoredState, count: int, worker: str = "") -> list[int]:
        queue = self.values.get("queue")
        first = self.values.get("ended_since", 0)
        last, queues = self.values.get("ended_until", validation.MAX_ID), None
        if self._lifetime:
            began, left, queues = self._lifetime
            # A job that a worker ran last may be cancelled, or fail, long after it has left.
            first = max(first, began)
            last = min(last, left) if stored is StoredState.SUCCEEDED else last
        if (first, last) == (0, validation.MAX_ID):
            return self._session.column(_sql.ended_in_state, state=stored, queue=queue, count=count)
        times = {"state": stored, "first": first, "last": last, "worker": worker, "count": count}
        names = queues if queues and not queue else self._queues_in(stored)
        rows = [{"queue": name, **times} for name in names]
        return [row[0] for row in self._session.run_many(_sql.ended_between, rows, count)]

    def may_be_blocked(self) -> bool:
        return not self._unreviewed and StoredState.BLOCKED in self._stored

    def stored_states(self) -> dict[str, list[int]]:
        """What spares a walk along the live jobs from working out the status of each."""
        if self._has_ended:
            return {}
        unreviewed = self._unreviewed
        return {"stored": list(map(int, self._stored)), "unreviewed": unreviewed}

    @cached_property
    def _unreviewed(self) -> list[int]:
        """The pending jobs that are stored as blocked only for want of a review.

        If there may be too many to list, every blocked job becomes a candidate.
        """
        if State.PENDING not in self._states or StoredState.BLOCKED in self._stored:
            return []
        queue, session = self.values.get("queue"), self._session
        counts: dict[str, int] = dict(session.run(_sql.reviews, queue=queue, count=_MOST_REVIEWS))
        if sum(counts.values()) == _MOST_REVIEWS:
            self._stored.add(StoredState.BLOCKED)
            return []
        reviews = stats.unreviewed_in(session, list(counts), _MOST_REVIEWS)
        return list({row[0] for rows in reviews.values() for row in rows if row[0]})


def _end(session: Session, table: dict[str, int], order: str, after: int, before: int) -> Row:
    """The id and the time of enqueue of a span's first job in that order, or an empty row."""
    rows = session.run(_sql.end, **table, **{order: 1}, after_id=after, before_id=before)
    return rows[0] if rows else ()


def enqueued_at(session: Session, job_id: int) -> int | None:
    rows = (_end(session, {table: 1}, "up", job_id - 1, job_id + 1) for table in ("live", "ended"))
    return next((row[1] for row in rows if row), None)
