"""When a cron expression fires, in a time zone."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from pumphouse.errors import InvalidInput
from pumphouse.model.cron_spelling import respelled

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MINUTE = timedelta(minutes=1)


def _fields(cron: str) -> list[str]:
    if not isinstance(cron, str) or len(cron) > 255:
        raise InvalidInput(f"cron {cron!r:.60} is not a text of up to 255 characters.")
    fields = _ALIASES.get(cron.strip().lower(), cron).split()
    if len(fields) not in (5, 6):
        raise InvalidInput(
            f"cron {cron!r:.60} has {len(fields)} fields: write five, such as '0 3 * * *',"
            " or six with seconds first."
        )
    return fields


def ticks(cron: str, timezone: str, after: datetime) -> Iterator[datetime]:
    """The times, in UTC and strictly rising, at which a stored expression fires after `after`."""
    local, fields = zone(timezone), _fields(cron)
    after = after.astimezone(UTC)
    try:
        # Seconds are added here, since cronsim keeps its daylight-saving rules for five fields.
        seconds = sorted(CronSim(f"{fields[0]} * * * * *", after).seconds) if fields[5:] else [0]
        minutes = CronSim(" ".join(fields[-5:]), (after - _MINUTE).astimezone(local))
    except CronSimError as error:
        raise InvalidInput(f"cron {cron!r:.60} is not valid: {str(error).lower()}.") from None
    return _rising(minutes, seconds, after)


def _rising(minutes: CronSim, seconds: list[int], last: datetime) -> Iterator[datetime]:
    for minute in minutes:
        for second in seconds:
            if (tick := minute.astimezone(UTC) + timedelta(seconds=second)) > last:
                yield (last := tick)


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise InvalidInput(
            f"The time zone {name!r:.60} is unknown: give an IANA name, such as Europe/Berlin."
        ) from None


def checked_zone(name: str) -> str:
    """The time zone's name, in the spelling that is stored."""
    try:
        return zone(name).key
    except InvalidInput:
        by_lower_case = {each.lower(): each for each in available_timezones()}
        return zone(by_lower_case.get(str(name).strip().lower(), name)).key


def checked_expression(cron: str, timezone: str) -> str:
    """The expression, in the spelling that is stored."""
    fields = _fields(cron)
    stored = cron.strip().lower() if cron.lstrip()[0] == "@" else " ".join(respelled(fields))
    if next(ticks(stored, timezone, datetime.now(UTC)), None) is None:
        raise InvalidInput(f"cron {cron!r:.60} never fires: check its day and month.")
    return stored
