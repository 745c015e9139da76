"""Schedules, as they are defined, stored and read back."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Any, Literal, TypedDict, Unpack

from msgspec import Struct, json, structs

from pumphouse.errors import InvalidInput, ScheduleNotFound
from pumphouse.model import inserts, payloads, tags, validation
from pumphouse.model.durations import Duration, duration_text, microseconds, positive_seconds
from pumphouse.model.jobs import DEFAULT_QUEUE, HasKind, NewJob, State
from pumphouse.model.payloads.records import exact_number
from pumphouse.model.values import KIND

CatchUp = Literal["one", "none", "all"]
Overlap = Literal["allow", "skip"]
Skipped = Literal["overlap", "missed"]

_LATER_FIELDS = ("every", "expires", "on_failure", "tags")  # Release 0.1.0 has none of these.


class ScheduleOptions(TypedDict, total=False):
    every: Duration | None
    args: Any
    timezone: str
    queue: str
    priority: int
    max_attempts: int | None
    timeout: Duration | None
    expires: Duration | None
    on_failure: str | HasKind | None
    tags: Mapping[str, str] | None
    catch_up: CatchUp
    overlap: Overlap


class Schedule(Struct, frozen=True, kw_only=True):
    """A schedule's definition. It has either `cron` or `every`. Durations are in seconds."""

    name: str
    cron: str | None
    kind: str
    args: Any = {}
    timezone: str = "UTC"
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    max_attempts: int | None = None
    timeout: float | None = None
    catch_up: CatchUp = "one"
    overlap: Overlap = "allow"
    every: float | None = None
    expires: float | None = None
    on_failure: str | None = None
    tags: dict[str, str] = {}

    @property
    def timing(self) -> str:
        """Such as "0 3 * * *" or "every 5m"."""
        return self.cron or f"every {duration_text(self.every or 0)}"

    @property
    def suits_old_workers(self) -> bool:
        return not any(getattr(self, name) for name in _LATER_FIELDS)

    def local(self, moment: datetime) -> datetime:
        """The same moment in the schedule's time zone, if this machine knows that."""
        from pumphouse.model import cron  # Most clients never need cronsim or the time zones.

        with suppress(InvalidInput):
            return moment.astimezone(cron.zone(self.timezone))
        return moment

    def ticks(self, after: datetime) -> Iterator[datetime]:
        """The times, in UTC and strictly rising, at which it fires after `after`."""
        from pumphouse.model import cron

        if not self.every:
            return cron.ticks(self.cron or "", self.timezone, after)
        # An interval counts from 1970, so its ticks never drift, and no restart moves them.
        step = microseconds(self.every)
        first = (validation.instant(after, "tick") // step + 1) * step
        return map(validation.moment, count(first, step))

    def jobs(self, ticks: list[datetime]) -> inserts.InsertSet:
        """A job for each tick."""
        names = ScheduleOptions.__annotations__.keys() & NewJob.__struct_fields__
        one = inserts.prepare([NewJob(self.kind, **{name: getattr(self, name) for name in names})])
        options = [
            structs.replace(one.options[0], scheduled_for=validation.instant(tick, "tick"))
            for tick in ticks
        ]
        return inserts.InsertSet(options, list(range(len(ticks))), one.args * len(ticks))

    def fields(self) -> dict[str, Any]:
        """Later fields are left out unless they are set, so that releases agree on a digest."""
        every_field = structs.asdict(self).items()
        return {name: value for name, value in every_field if value or name not in _LATER_FIELDS}


class Tick(Struct, frozen=True, kw_only=True):
    """A job that a schedule made, or a run of ticks that it skipped for one reason."""

    at: datetime  # Of several ticks, this is the latest.
    job_id: int | None
    state: State | None  # This is None if there is no job, or if release 0.1.0 pruned it.
    is_retained: bool
    skipped: Skipped | None
    count: int  # Only the first thousand ticks of an outage are counted.
    by: str | None  # This says who ran the schedule by hand.


class ScheduleRecord(Schedule, frozen=True, kw_only=True):
    owner: str | None  # This is None if the schedule was set by hand.
    next_runs: list[datetime]
    last_run_at: datetime | None
    last_job_id: int | None
    error: str | None  # This says why the schedule could not fire.
    owner_is_absent: bool  # Its owner has no worker, so it does not fire for now.
    recent: list[Tick]  # The newest comes first.


class _Stored(Schedule, frozen=True, kw_only=True):
    expression: str | None = None


_decode = json.Decoder(_Stored, float_hook=exact_number).decode
_decode_args = json.Decoder(float_hook=exact_number).decode


def encode(schedule: Schedule) -> str:
    """Release 0.1.0 is shown no expression for a schedule that it cannot fire.

    After a rollback it therefore sees that its own declaration differs, and starts that afresh.
    """
    fields = schedule.fields()
    if not schedule.suits_old_workers:
        fields |= {"cron": "(needs a later release)", "expression": schedule.cron}
    return json.encode(fields).decode()


def decode(text: str) -> Schedule:
    fields = structs.asdict(stored := _decode(text))
    del fields["expression"]
    return Schedule(**fields if stored.suits_old_workers else fields | {"cron": stored.expression})


def not_found(name: str) -> ScheduleNotFound:
    return ScheduleNotFound(
        f'There is no schedule "{name}": `pumphouse schedules list` shows them.'
    )


def cron_and_kind(first: Any, second: Any, options: ScheduleOptions) -> tuple[Any, Any]:
    """With `every` there is no expression, so a kind that is given by position comes first."""
    has_moved_up = second is None and options.get("every") is not None
    return (None, first) if has_moved_up else (first, second)


def define(name: str, cron: str | None, kind: str, **options: Unpack[ScheduleOptions]) -> Schedule:
    from pumphouse.model.cron import checked_expression, checked_zone

    if unknown := options.keys() - ScheduleOptions.__annotations__.keys():
        known = ", ".join(ScheduleOptions.__annotations__)
        raise InvalidInput(f"A schedule has no option {min(unknown)!r}: it has {known}.")
    name = validation.name(name, "schedule name")
    values: dict[str, Any] = dict(options)
    if (cron is None) == ((every := options.get("every")) is None):
        raise InvalidInput(f'The schedule "{name}" needs exactly one of cron and every.')
    for duration in ("every", "timeout", "expires"):
        if values.get(duration) is not None:
            values[duration] = round(float(positive_seconds(values[duration], duration)), 6)
    if every is not None and values["every"] < 1:
        raise InvalidInput(f"every {every!r} is too short: give at least a second.")
    if values.get("on_failure") is not None:
        values["on_failure"] = KIND.check(values["on_failure"], "on_failure")
    values["tags"] = {} if values.get("tags") is None else tags.checked(values["tags"])
    values["timezone"] = checked_zone(options.get("timezone", "UTC"))
    values["args"] = _decode_args(payloads.encode(options.get("args", {})))
    cron = None if cron is None else checked_expression(cron, values["timezone"])
    schedule = Schedule(name=name, cron=cron, kind=KIND.check(kind, "kind"), **values)
    if schedule.catch_up not in ("one", "none", "all"):
        raise InvalidInput(f"catch_up {schedule.catch_up!r:.40} is unknown: use one, none or all.")
    if schedule.overlap not in ("allow", "skip"):
        raise InvalidInput(f"overlap {schedule.overlap!r:.40} is unknown: use allow or skip.")
    schedule.jobs([])  # This checks the options of the jobs that it will make.
    return schedule
