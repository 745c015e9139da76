"""The types of value that an option can have: how each is checked, and read from text or JSON.

Each function also takes `what`, the name under which the user gave the value, for its errors.
"""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple

from pumphouse.errors import InvalidInput
from pumphouse.model import tags, validation
from pumphouse.model.durations import microseconds, parse_duration, positive_seconds, seconds

Convert = Callable[[Any, str], Any]


def _unchanged(value: Any, what: str) -> Any:
    return value


class ValueType(NamedTuple):
    placeholder: str  # This stands for the value in a command's help.
    stored_as: Literal["name", "key", "integer", "bigint", "flag", "ids", "text"]
    check: Convert  # This turns the Python value into the stored one.
    from_text: Convert = _unchanged  # This and `from_json` return the Python value.
    from_json: Convert = _unchanged
    choices: tuple[str, ...] = ()


def parse_integer(text: str, what: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InvalidInput(
            f"{what} {text!r:.40} is not a whole number: write one like 10."
        ) from None


def parse_time(text: Any, what: str) -> datetime:
    example = "write it like 2030-01-31T09:00:00Z or 2030-01-31T10:00:00+01:00."
    try:
        moment = datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z"))
    except (ValueError, AttributeError):
        raise InvalidInput(f"{what} {text!r:.60} is not a time: {example}") from None
    if moment.tzinfo is None:
        raise InvalidInput(f"{what} {text!r:.60} has no time zone: {example}")
    return moment


def parse_ids(text: str, what: str) -> list[int]:
    # Empty text is refused, since it is most likely a shell variable left unset by a failure.
    words = text.replace(",", " ").split() or [text]
    for word in words:
        if not (word.isascii() and word.isdigit() and len(word) < 20):
            raise InvalidInput(f"{what} {word!r:.40} is not a job's id: write 17 or 17,18.")
    return [int(word) for word in words]


def _integer_from_json(value: Any, what: str) -> Any:
    """To JSON, 3.0 is an integer. Past 2**53 a float may not be the integer that was meant."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return value


def _deadline(value: Any, what: str) -> datetime | float:
    """A time, or a duration in seconds. Either may be given as text."""
    if isinstance(value, str) and re.match(r"\s*[0-9]{4}-", value):
        return parse_time(value, what)
    return value if isinstance(value, datetime) else positive_seconds(value, what)


def _kind(value: Any, what: str) -> str:
    """A `Handler` stands for its kind."""
    return validation.name(getattr(value, "kind", value), what)


def _flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"{what} {value!r:.60} is not allowed: give true or false.")
    return value


def _ids_from_json(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise InvalidInput(f"{what} {value!r:.60} is not a list: give a list of job ids.")
    return [_integer_from_json(each, what) for each in value]


def _duration(check: Callable[[Any, str], float]) -> ValueType:
    def in_microseconds(value: Any, what: str) -> int:
        return microseconds(check(value, what))

    return ValueType("DURATION", "bigint", in_microseconds, parse_duration)


def _integer(least: int) -> ValueType:
    check = partial(validation.integer, least=least)
    return ValueType("N", "integer", check, parse_integer, _integer_from_json)


def _choice(*choices: str) -> ValueType:
    def check(value: Any, what: str) -> str:
        if value not in choices:
            raise InvalidInput(f"{what} {value!r:.40} is unknown: use {' or '.join(choices)}.")
        return str.__str__(value)

    return ValueType("|".join(choices), "name", check, choices=choices)


KIND = ValueType("KIND", "name", _kind)
NAME = ValueType("NAME", "name", validation.name)
KEY = ValueType("KEY", "key", partial(validation.name, limit=validation.MAX_KEY))
INTEGER = _integer(least=-validation.MAX_INT)
COUNT = _integer(least=1)
DELAY = _duration(seconds)
DURATION = _duration(positive_seconds)
TIME = ValueType("TIME", "bigint", validation.instant, parse_time, parse_time)
# `options_of` stores a time as `expires_at`, and a duration as `expires`.
DEADLINE = ValueType("DURATION|TIME", "bigint", _deadline, _deadline)
FLAG = ValueType("", "flag", _flag)
TAGS = ValueType("NAME=VALUE", "text", tags.encode, tags.parse)
ON_PARENT_FAILURE = _choice("block", "cancel")
ON_DUPLICATE = _choice("keep", "replace")
# This is checked with its `traceparent`, by `InsertSet.set_trace`.
TRACESTATE = ValueType("TEXT", "text", _unchanged)
# Ids are checked with the rest of their `InsertSet`, since they may name its other jobs.
JOB_IDS = ValueType("ID[,ID]", "ids", _unchanged, parse_ids, _ids_from_json)
