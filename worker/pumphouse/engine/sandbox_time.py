"""Lets time pass in a sandbox. No store's clock can be set, so the jobs' times are moved back."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from pumphouse.engine import sandbox, schedules
from pumphouse.model import catch_up
from pumphouse.model.schedules import Schedule
from pumphouse.stores.base import Mode, Session, Store

_MICROSECOND = timedelta(microseconds=1)


class SandboxTime:
    """Schedules follow a clock that only `skip` moves, so a slow test sees no further tick."""

    def __init__(self, store: Store, after_id: int) -> None:
        self._store = store
        self._after_id = after_id
        self._clock = datetime.now(UTC)
        self._last_jobs: dict[str, int] = {}

    def skip(self, length: int, declared: Iterable[Schedule], stops_early: bool = False) -> int:
        """Skip that many microseconds, and enqueue what the schedules owe for them.

        With `stops_early`, it stops once something is due. Returns the microseconds that are left.
        """

        def operation(session: Session) -> int:
            by_hand = [each for each, owner in schedules.stored(session).values() if not owner]
            by_name = {each.name: each for each in (*by_hand, *declared)}.values()
            ticks = [(each, at) for each in by_name if (at := next(each.ticks(self._clock), None))]
            gaps = [length]
            if stops_early:
                gaps += [(at - self._clock) // _MICROSECOND for _, at in ticks]
                gaps += [at - session.now for at in sandbox.coming_times(session, self._after_id)]
            sandbox.move_back(session, self._after_id, min(gaps))
            for schedule, due in ticks:
                self._fire(session, schedule, due, self._clock + min(gaps) * _MICROSECOND)
            return min(gaps)

        skipped = self._store.transact(operation, Mode.WRITE)
        self._clock += skipped * _MICROSECOND
        return length - skipped

    def _fire(
        self, session: Session, schedule: Schedule, due: datetime | None, now: datetime
    ) -> None:
        while due and due <= now:
            owed = catch_up.owed(schedule, due, now)
            last_job = self._last_jobs.get(schedule.name)
            if owed.ticks and not schedules.would_overlap(session, schedule, last_job):
                self._last_jobs[schedule.name] = session.enqueue(schedule.jobs(owed.ticks))[-1]
            due = next(schedule.ticks(owed.until), None)
