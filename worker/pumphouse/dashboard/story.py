"""A job's story: its runs and what was done to it by hand, in order of time."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from pumphouse.model.actions import JobAction
from pumphouse.model.jobs import Attempt, JobDetails, State

_MOST_RUNS = 50


class Segment(NamedTuple):
    """A part of the bar that shows when one run waited and ran within the job's life."""

    phase: str  # This is "waiting" or "running".
    start: float  # This and the width are percentages of the job's lifetime.
    width: float


class Line(NamedTuple):
    at: datetime
    step: str  # This is "action", or a run's heading ("run"), "due", "claimed", "started", "ended".
    run: Attempt | None = None
    action: JobAction | None = None
    number: int = 0  # Runs are numbered straight through, while attempts start again at a retry.
    segments: Sequence[Segment] = ()

    @property
    def key(self) -> str:
        return f"{self.run.claimed_at if self.run else self.at} {self.step}"


class Story(NamedTuple):
    lines: list[Line]
    left_out: int  # This many earlier runs are not told.
    ending: str | None  # This is how the job ended, if no line says so.
    reason: str | None


def of(details: JobDetails, actions: Sequence[JobAction], now: datetime) -> Story:
    job, runs = details.job, details.attempts[-_MOST_RUNS:]
    left_out = len(details.attempts) - len(runs)
    born = min([job.created_at, *(each.due_at for each in runs)])
    by_hand = [
        Line(each.at, "action", action=each)
        for each in actions
        if not left_out or each.at >= runs[0].due_at
    ]
    of_runs = _lines(runs, left_out + 1, born, job.finished_at or now)
    lines = list(heapq.merge(by_hand, of_runs, key=lambda line: line.at))
    was_cancelled_by_hand = any(e.verb == "cancel" and e.at == job.finished_at for e in actions)
    ending = {State.FAILED: "Failed for good", State.CANCELLED: "Cancelled"}.get(job.state)
    reason = None if job.error in (each.error for each in runs) else job.error
    return Story(lines, left_out, None if was_cancelled_by_hand else ending, reason)


def _lines(runs: Sequence[Attempt], first: int, born: datetime, last: datetime) -> Iterator[Line]:
    previous_end = born
    for number, run in enumerate(runs, first):
        # A run that was handed back leaves the next one its own, earlier, due time.
        due = max(run.due_at, previous_end)
        yield Line(due, "run", run, None, number, _segments(run, born, last))
        times = (due, run.claimed_at, run.started_at, run.finished_at)
        for step, at in zip(("due", "claimed", "started", "ended"), times, strict=True):
            if at:
                yield Line(previous_end := at, step, run)


def _segments(run: Attempt, born: datetime, last: datetime) -> list[Segment]:
    life = max((last - born).total_seconds(), 1e-6)
    started = run.started_at or run.claimed_at
    found = []
    for phase, since, until in (
        ("waiting", run.due_at, started),
        ("running", started, run.finished_at or last),
    ):
        start, end = (100 * max(0, (e - born).total_seconds()) / life for e in (since, until))
        found.append(Segment(phase, round(min(start, 99.6), 2), round(max(end - start, 0.4), 2)))
    return found
