"""Decides which of a schedule's due ticks make jobs, and which were missed."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import NamedTuple

from pumphouse.model.schedules import Schedule

MISSED_AFTER = timedelta(minutes=1)
_TICKS_A_PASS = 1_000
_INSTANT = timedelta(microseconds=1)


class Owed(NamedTuple):
    ticks: list[datetime]  # Each of these gets a job.
    missed: list[datetime]  # Of a long outage, this has the first ticks and the last.
    until: datetime  # The next pass begins with the first tick after this.


def owed(schedule: Schedule, due: datetime, now: datetime) -> Owed:
    def since(start: datetime) -> Iterator[datetime]:
        return takewhile(lambda tick: tick <= now, schedule.ticks(start - _INSTANT))

    if not (ticks := list(islice(since(due), _TICKS_A_PASS))):
        # `due` is no tick, but the time of another try after an error.
        return Owed([due] if schedule.catch_up == "one" else [], [], now)
    if schedule.catch_up == "all" and schedule.overlap == "allow":
        return Owed(ticks, [], ticks[-1])
    if len(ticks) == _TICKS_A_PASS:
        # An outage may hold millions of ticks, so its last ones are sought from its end.
        window = MISSED_AFTER
        while len(latest := list(since(max(due, now - window)))) < 2:
            window *= 2
        ticks[-2:] = latest[-2:]
    if schedule.catch_up == "none" and ticks[-1] < now - MISSED_AFTER:
        return Owed([], ticks, now)
    return Owed(ticks[-1:], ticks[:-1], now)
