"""Durations and rates, as people write them."""

import math
import re
from datetime import timedelta
from typing import NamedTuple

from pumphouse.errors import InvalidInput

Duration = float | timedelta | str

MICROSECONDS = 1_000_000
MAX_SECONDS = 100 * 365 * 86_400

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86_400.0}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PART = rf"({_NUMBER}) ?(ms|s|m|h|d)"
_RATE_UNITS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d"}


def seconds(value: Duration, what: str) -> float:
    """Check a duration given in Python, as seconds, a timedelta or a text such as "5m"."""
    if isinstance(value, str):
        return parse_duration(value, what)
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(number, int | float) or isinstance(number, bool):
        raise InvalidInput(
            f'{what} {value!r:.60} is not a duration: give seconds, a timedelta or text like "5m".'
        )
    if not 0 <= number <= MAX_SECONDS:
        raise InvalidInput(f"{what} {value!r:.60} is out of range: give from 0 to 100 years.")
    return number


def positive_seconds(value: Duration, what: str) -> float:
    if (number := seconds(value, what)) < 0.001:
        raise InvalidInput(f"{what} {value!r} is too short: give at least a millisecond.")
    return number


def microseconds(number: float) -> int:
    return round(number * MICROSECONDS)


def parse_duration(text: str, what: str = "duration") -> float:
    """The seconds in a text such as 500ms, 1.5s or 1h30m."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        raise InvalidInput(f'{what} "{text}" has no unit: write {text}s or 500ms.')
    if not re.fullmatch(rf"(?:{_PART} ?){{1,5}}", text):
        raise InvalidInput(f"{what} {text!r:.60} is not a duration: write 500ms, 5s, 2m, 1h or 7d.")
    return seconds(sum(float(n) * _UNITS[unit] for n, unit in re.findall(_PART, text)), what)


def duration_text(number: float) -> str:
    """The exact duration, in the largest unit that divides it."""
    unit = next((unit for unit in "dhm" if number % _UNITS[unit] == 0), "s")
    return f"{number / _UNITS[unit]:.15g}{unit}"


class Rate(NamedTuple):
    text: str
    interval: int  # This is the microseconds between starts, rounded up to stay under the rate.


def parse_rate(text: str, what: str = "rate") -> Rate:
    """A rate such as 100/s, 5000/h or 10/30s."""
    pattern = rf"({_NUMBER}) ?/ ?({_NUMBER})?([a-z]{{1,6}})"
    if isinstance(text, str) and (match := re.fullmatch(pattern, text.strip())):
        count = float(match[1])
        period = float(match[2] or 1) * _UNITS.get(_RATE_UNITS.get(match[3], match[3]), 0)
        if count and 1e-6 <= period / count <= 366 * 86_400:
            return Rate(text.strip(), math.ceil(round(period * MICROSECONDS / count, 6)))
    raise InvalidInput(
        f"{what} {text!r:.60} is not a rate: write 100/s, 600/m, 5000/h or 10/30s,"
        " between one a year and a million a second."
    )
