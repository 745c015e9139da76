"""Which jobs a search or an action is for, in Python and as text, and what a search returns."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypedDict, cast

from pumphouse.errors import InvalidInput
from pumphouse.model import failures, tags, validation, values
from pumphouse.model.durations import Duration, seconds
from pumphouse.model.jobs import JobRecord, State

KEYS = ("idempotency_key", "coalesce_key", "ordering_key", "concurrency_key")
TIMES = ("since", "until", "ended_since", "ended_until")

_SHORT_NAMES = {"after": "after_id", "before": "before_id"}


class JobFilter(TypedDict, total=False):
    """Which jobs to list, retry, cancel or delete. All that is given must match."""

    state: str | None
    queue: str | None
    kind: str | None
    tags: Mapping[str, str] | None
    idempotency_key: str | None
    coalesce_key: str | None
    ordering_key: str | None
    concurrency_key: str | None
    key: str | None  # This is any of the four keys.
    worker: str | None  # This worker runs the job, or ran it last.
    # A duration means that long ago. `since` includes its moment, and `until` does not.
    since: datetime | Duration | None
    until: datetime | Duration | None
    ended_since: datetime | Duration | None
    ended_until: datetime | Duration | None
    due: bool | None  # The job is pending, and is due now or, if False, later.
    retrying: bool | None  # An attempt has failed, and the job has not ended.
    text: str | None  # This is part of the kind, the args or the error, in any case.
    brief_text: str | None  # This is part of the kind, or of the class of the error.
    error_group: str | None  # This is the key of a group of failures.
    after_id: int | None
    before_id: int | None


class Page(NamedTuple):
    jobs: list[JobRecord]
    next_before: int | None  # This is the `before_id` of the next page.
    searched_down_to: int | None  # This is the id at which a bounded search gave up, if it did.
    searched_back_to: datetime | None = None  # This is when that job was enqueued.


class Count(NamedTuple):
    number: int
    is_exact: bool  # If it is not exact, there are at least so many.


class Meaning(NamedTuple):
    """One thing that the text of a search names."""

    label: str  # This is id, key, tag, kind, queue or worker.
    where: JobFilter
    jobs: Count


def _state(value: Any, what: str) -> str:
    if value not in tuple(State):
        raise InvalidInput(f"{what} {value!r:.60} is unknown: use one of {', '.join(State)}.")
    return State(value).value


def _time(value: Any, what: str) -> datetime | Duration:
    if isinstance(value, str) and re.match(r"\s*[0-9]{4}-", value):
        value = values.parse_time(value, what)
    (validation.instant if isinstance(value, datetime) else seconds)(value, what)
    return cast(datetime | Duration, value)


def _needle(value: Any, what: str) -> str:
    """Unlike a name, text to search for may end with a space."""
    plain = value.replace(" ", "_") if isinstance(value, str) else value
    validation.name(plain, what, validation.MAX_KEY)
    return str(value)


def _error_group(value: Any, what: str) -> str:
    return failures.key_of(failures.parse_key(value, what))


def flag_from_text(text: str, what: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise InvalidInput(f"{what} {text!r:.60} is not allowed: write true or false.")
    return text.lower() == "true"


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "state": _state,
    **dict.fromkeys(("queue", "kind"), validation.name),
    "tags": tags.checked,
    **dict.fromkeys((*KEYS, "key", "worker"), partial(validation.name, limit=validation.MAX_KEY)),
    **dict.fromkeys(TIMES, _time),
    **dict.fromkeys(("due", "retrying"), values.FLAG.check),
    **dict.fromkeys(("text", "brief_text"), _needle),
    "error_group": _error_group,
    **dict.fromkeys(("after_id", "before_id"), lambda value, _: validation.job_id(value)),
}
_FROM_TEXT: dict[str, Callable[[str, str], Any]] = {
    **dict.fromkeys(("due", "retrying"), flag_from_text),
    **dict.fromkeys(("after_id", "before_id"), values.parse_integer),
}


def _refuse_unknown(given: Iterable[str], known: Sequence[str]) -> None:
    if unknown := set(given).difference(known):
        raise InvalidInput(
            f"Jobs cannot be filtered by {min(unknown):.60}: use {', '.join(known)}."
        )


def checked_filter(given: Mapping[str, Any]) -> JobFilter:
    """The filter without whatever selects nothing, so that one for every job is empty."""
    _refuse_unknown(given, list(_CHECKS))
    found = {n: check(given[n], n) for n, check in _CHECKS.items() if given.get(n) is not None}
    return cast(JobFilter, {name: value for name, value in found.items() if value != {}})


def from_text(pairs: Iterable[tuple[str, str]]) -> JobFilter:
    """The filter of pairs such as ("since", "2h") and ("tag", "customer=42").

    Only `tag` may have several values. An empty value, as a form sends, is left out.
    """
    pairs = [(_SHORT_NAMES.get(name, name), text) for name, text in pairs]
    _refuse_unknown(dict(pairs), ["tag" if name == "tags" else name for name in _CHECKS])
    found: dict[str, Any] = {"tags": tags.parse((t for n, t in pairs if t and n == "tag"), "tag")}
    for name, text in pairs:
        if text and name != "tag":
            value = _FROM_TEXT[name](text, name) if name in _FROM_TEXT else text
            if found.setdefault(name, value) != value:
                raise InvalidInput(f"{name} is given two values: give one.")
    return checked_filter(found)


def to_text(where: JobFilter) -> list[tuple[str, str]]:
    """The pairs from which `from_text` makes a filter for the same jobs."""
    pairs = []
    for name, value in cast(dict[str, Any], checked_filter(where)).items():
        if name == "tags":
            pairs += [("tag", f"{tag}={text}") for tag, text in value.items()]
        elif isinstance(value, datetime):
            pairs.append((name, value.isoformat().replace("+00:00", "Z")))
        elif name in TIMES and not isinstance(value, str):
            pairs.append((name, f"{seconds(value, name):f}".rstrip("0").rstrip(".") + "s"))
        else:
            pairs.append((name, str(value).lower() if isinstance(value, bool) else str(value)))
    return pairs


def frozen(where: JobFilter, now: datetime) -> JobFilter:
    """The filter with a time in place of each duration, so that it means the same later."""
    found: dict[str, Any] = dict(checked_filter(where))
    for name in found.keys() & TIMES:
        if not isinstance(found[name], datetime):
            found[name] = now - timedelta(seconds=seconds(found[name], name))
    return cast(JobFilter, found)


def states_of(where: JobFilter, among: Sequence[State] = tuple(State)) -> list[State]:
    """The states that a matching job can have. `among` counts if the filter implies none."""
    implied: list[set[State]] = []
    if state := where.get("state"):
        implied.append({State(state)})
    if where.get("due") is not None:
        implied.append({State.PENDING})
    if where.get("retrying"):
        implied.append({each for each in State if not each.ended})
    if where.get("error_group"):
        implied.append({State.FAILED})
    possible = set.intersection(*implied) if implied else set(among)
    has_ended = where.get("ended_since") is not None or where.get("ended_until") is not None
    return [each for each in State if each in possible and (each.ended or not has_ended)]
