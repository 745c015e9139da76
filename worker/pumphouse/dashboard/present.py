"""The sentence with which the home page opens."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pumphouse.model.holdups import WaitingQueue
from pumphouse.model.jobs import Cause
from pumphouse.model.stats import Stats
from pumphouse.model.workers import HintState, WorkerRecord
from pumphouse.util.humanize import counted, format_duration

RECENT_SECONDS = 60

_LATE_SECONDS = 2  # A busy or polled queue always has jobs that have been due for less.
_VERY_LATE_SECONDS = 60
_FAILING_SHARE = 0.1
_LOST_LATELY = timedelta(minutes=10)
_OVERDUE_SECONDS = 15  # A worker reports every ten seconds.


class Present(NamedTuple):
    tone: str  # This is "good", "plain", "warn" or "bad".
    sentence: str
    late: list[WaitingQueue]
    blocked: list[WaitingQueue]  # These have only jobs that are behind a key or a parent.
    worker_troubles: list[str]


def describe(
    waiting: Sequence[WaitingQueue],
    workers: Sequence[WorkerRecord],
    recent: Stats,
    now: datetime,
    lost: Sequence[WorkerRecord] = (),
) -> Present:
    """`waiting` has the longest wait first, and `recent` covers the last minute."""
    late = [each for each in waiting if each.due and _is_late(each)]
    blocked = [each for each in waiting if not each.due and _is_late(each)]
    troubles = _worker_troubles(workers, now)
    if lately := sum(now - each.seen_at < _LOST_LATELY for each in lost):
        were = "was" if lately == 1 else "were"
        troubles.append(f"{counted(lately, 'worker')} {were} lost in the last 10 minutes")
    ended = recent.succeeded + recent.failed
    failures = f"{recent.failed:,} of {counted(ended, 'attempt')} failed in the last minute"
    is_failing = recent.failed > _FAILING_SHARE * ended
    calm = f"No job has been due for over {_LATE_SECONDS} s" if waiting else "No job is waiting"
    if blocked:
        calm = "No job is waiting for a worker"
    if late:
        is_grave = is_failing or late[0].oldest_wait >= _VERY_LATE_SECONDS
        tone = "bad" if is_grave else "warn"
        sentence = _backlog(late, "waiting") + (f" Also, {failures}." if is_failing else "")
    elif is_failing:
        tone, sentence = "bad", f"{calm}, but {failures}."
    elif not workers and not troubles:
        tone, sentence = "plain", f"{calm}, and no worker is up."
    elif troubles:
        tone, sentence = "warn", f"{calm}, but {troubles[0]}."
    elif (worst := recent.pickup_max or 0) >= _LATE_SECONDS:
        tone = "warn"
        sentence = f"{calm} now, but jobs waited up to {format_duration(worst)} in the last minute."
    elif blocked:
        tone, sentence = "plain", _backlog(blocked, "behind a key or a parent")
    elif recent.failed or recent.gaps:
        tone, sentence = "plain", f"{calm}."
    else:
        tone, sentence = "good", f"All is well. {calm}."
    return Present(tone, sentence, late, blocked, troubles)


def _is_late(queue: WaitingQueue) -> bool:
    return queue.oldest_wait >= _LATE_SECONDS or queue.cause is Cause.NO_WORKER


def _backlog(late: Sequence[WaitingQueue], how: str) -> str:
    counts = [each.due or each.blocked for each in late]
    total, at_least = sum(counts), "At least " if max(counts) >= late[0].count_limit else ""
    # The isolation marks keep a name that runs from right to left from reordering the sentence.
    where = f"\u2068{late[0].name}\u2069" if len(late) == 1 else counted(len(late), "queue")
    wait = format_duration(late[0].oldest_wait)
    if total == 1 and not at_least:
        return f"1 job has been {how} in {where} for {wait}."
    return f"{at_least}{total:,} jobs are {how} in {where}, the oldest for {wait}."


def _worker_troubles(workers: Sequence[WorkerRecord], now: datetime) -> list[str]:
    heard = [each for each in workers if (now - each.seen_at).total_seconds() <= _OVERDUE_SECONDS]
    deaf = (HintState.SILENT, HintState.CONNECTING)
    counts = {
        "overdue with a report": len(workers) - len(heard),
        "not taking jobs": sum(not each.is_ready for each in heard),
        "not getting hints": sum(each.is_ready and each.hints in deaf for each in heard),
    }
    return [
        f"{counted(number, 'worker')} {'is' if number == 1 else 'are'} {trouble}"
        for trouble, number in counts.items()
        if number
    ]
