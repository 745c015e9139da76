"""The templates' filters, and the wording of each cause of a wait."""

import re
from datetime import datetime, timedelta

import msgspec

from pumphouse.model.jobs import Cause
from pumphouse.model.stats import Wait
from pumphouse.util import humanize

_LONGEST_JSON = 20_000

# Each cause of a wait has a title, and advice on what to do about it.
_CAUSES = {
    Cause.NO_HINT: (
        "The hint never came",
        "Only the timer found the job. See the workers' hints, or run pumphouse doctor.",
    ),
    Cause.POOL_FULL: ("The pool was full", "Every slot was busy. Raise concurrency or add pods."),
    Cause.LIMITED: ("The queue was limited", "A pause, max_running or the rate held the job back."),
    Cause.SLOW_CLAIM: ("The claim was slow", "The database, or the way to it, was slow to answer."),
    Cause.NO_WORKER: (
        "No worker was up",
        "The job was due before a worker with its handler, or a child process for it, had started.",
    ),
    Cause.UNAVAILABLE: ("Something was down", "The store or the application could not be reached."),
    Cause.LATE_HINT: ("The commit came late", "The transaction that enqueued it stayed open."),
    Cause.WORKER_STALLED: (
        "The worker stalled",
        "Its process was paused or short of CPU, or a handler blocked its event loop.",
    ),
    Cause.BLOCKED: ("A key or parent held it", "It was due before it was let through."),
}
_POLLED = ("It waited for a poll", "Normal for a store without hints: pollInterval bounds it.")


def cause_words(cause: Cause, polling_is_normal: bool) -> tuple[str, str]:
    if cause is Cause.NO_HINT and polling_is_normal:
        return _POLLED
    return _CAUSES.get(cause, ("Prompt", ""))


def wait(seconds: float | None) -> str:
    """A measured wait, with enough figures that rounding adds little to a percentile's error."""
    if seconds is None:
        return "\N{EN DASH}"
    return f"{seconds:.1f} s" if 10 <= seconds < 59.5 else humanize.format_duration(seconds)


def round_duration(seconds: float) -> str:
    """A duration for an axis label: 1 ms and not 1.0 ms."""
    return re.sub(r"\.0+ ", " ", humanize.format_duration(seconds))


def clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}.{moment.microsecond // 1000:03}"


def brief_clock(moment: datetime, now: datetime) -> str:
    """The time of day, after the date unless that is today's."""
    if moment.date() == now.date():
        return f"{moment:%H:%M:%S}"
    year = "" if moment.year == now.year else f" {moment.year}"
    return f"{moment.day} {moment:%b}{year} {moment:%H:%M:%S}"


def period(start: datetime, end: datetime) -> str:
    return f"{start.day} {start:%b %H:%M:%S} to {brief_clock(end, start)} UTC"


def typed(stamp: str) -> str:
    """A time from an address, as one would type it."""
    return stamp.replace("T", " ").removesuffix("Z")


def due_at(run: Wait) -> datetime:
    return run.started_at - timedelta(seconds=run.seconds)


def rate(number: int, seconds: float) -> str:
    """So many a second, or a minute, an hour or a day if that would be less than one."""
    units = {"s": 1, "min": 60, "h": 3_600, "d": 86_400}
    unit = next((name for name, length in units.items() if number * length >= seconds), "d")
    value = number * units[unit] / seconds
    return f"{value:,.{1 if value < 10 else 0}f}/{unit}"


def count(number: int, limit: int | None = None) -> str:
    return f"{number:,}+" if limit and number >= limit else f"{number:,}"


def zoned_clock(moment: datetime) -> str:
    return f"{moment:%a} {moment.day} {moment:%b %Y %H:%M:%S %Z}"


def indented(stored: msgspec.Raw) -> str:
    """The JSON is indented without being parsed, so that every number keeps its digits."""
    text = bytes(stored).decode()
    try:
        return msgspec.json.format(text) if len(text) <= _LONGEST_JSON else text
    except msgspec.DecodeError:
        return text


def pretty_json(stored: msgspec.Raw) -> str:
    if len(shown := indented(stored)) <= _LONGEST_JSON:
        return shown
    return f"{shown[:_LONGEST_JSON]}\n… `pumphouse jobs show --json` prints the rest."
