"""Keeps each schedule's latest ticks, with what became of their jobs."""

from collections import defaultdict
from datetime import datetime

from pumphouse.model import validation
from pumphouse.model.jobs import State
from pumphouse.model.schedules import Skipped, Tick
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

KEPT = 20


class Log:
    """Appends to the ticks of one schedule, whose row the caller has locked."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name
        [(self._number, self._skipped)] = session.run(_sql.last, name=name) or [(0, None)]

    def add_jobs(self, ticks: list[datetime], job_ids: list[int], by: str | None = None) -> None:
        for tick, job_id in list(zip(ticks, job_ids, strict=True))[-KEPT:]:
            self._add(tick, job_id, None, 1, by)

    def add_skips(self, ticks: list[datetime], why: Skipped) -> None:
        """Skips in a row share an entry, so that they do not push the last job out of the log."""
        if ticks and why == self._skipped:
            entry = {"name": self._name, "number": self._number, "count": len(ticks)}
            self._session.run(_sql.skip_more, **entry, at=validation.instant(ticks[-1], "tick"))
        elif ticks:
            self._add(ticks[-1], None, why, len(ticks), None)

    def _add(
        self, tick: datetime, job_id: int | None, skipped: str | None, count: int, by: str | None
    ) -> None:
        self._number, self._skipped = self._number + 1, skipped
        entry = {"name": self._name, "number": self._number, "at": validation.instant(tick, "tick")}
        self._session.run(_sql.add, **entry, job_id=job_id, skipped=skipped, count=count, by=by)
        if self._number > KEPT:
            self._session.run(_sql.forget, name=self._name, up_to=self._number - KEPT)


def forget(session: Session, name: str) -> None:
    session.run(_sql.forget, name=name, up_to=None)


def keep_outcomes(session: Session, ids: list[int]) -> None:
    """Call this before the jobs are deleted from history."""
    session.run(_sql.keep_outcomes, ids=ids)


def recent(session: Session, first: str, last: str) -> defaultdict[str, list[Tick]]:
    """The ticks, newest first, of the schedules with names in this range."""
    found = defaultdict(list)
    rows = session.run(_sql.recent, first=first, last=last)
    for name, at, job_id, skipped, count, by, retained_state, last_state in reversed(rows):
        tick = Tick(
            at=validation.moment(at),
            job_id=job_id,
            state=_STATES.get(last_state if retained_state is None else retained_state),
            is_retained=retained_state is not None,
            skipped=skipped,
            count=count,
            by=by,
        )
        found[name].append(tick)
    return found


# A schedule's job has no keys or parents, so it is never blocked.
_STATES = {each: State.__members__.get(each.name, State.PENDING) for each in StoredState}
