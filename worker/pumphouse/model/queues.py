"""A queue's settings, and its state as it is read back."""

from typing import Any, Literal, TypedDict

from msgspec import Struct, structs

from pumphouse.errors import InvalidInput
from pumphouse.model import validation
from pumphouse.model.durations import Duration, duration_text, parse_duration, parse_rate, seconds
from pumphouse.model.values import parse_integer

DEFAULT_RETAIN = 86_400.0


class LimitChanges(TypedDict, total=False):
    """The settings of `set_limits`. None puts one back to its default."""

    max_running: int | None
    max_running_per_key: int | None
    rate: str | None
    burst: int | None
    rate_per_key: str | None
    ordering_on_failure: Literal["block", "continue"] | None
    retain: Duration | None
    retain_failed: Duration | None


class Limits(Struct, frozen=True, kw_only=True):
    max_running: int | None = None
    max_running_per_key: int | None = None
    rate: str | None = None
    burst: int | None = None
    rate_per_key: str | None = None
    ordering_on_failure: str | None = None
    retain: float | None = None  # Succeeded and cancelled jobs stay this long. None is a day.
    retain_failed: float | None = None  # Failed jobs stay this many seconds. None is for ever.

    @property
    def has_key_limits(self) -> bool:
        return bool(self.max_running_per_key or self.rate_per_key)

    def given(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        return {name: value for name, value in structs.asdict(self).items() if value is not None}

    def changed(self, changes: LimitChanges) -> "Limits":
        checked: dict[str, Any] = {}
        value: Any
        for name, value in changes.items():
            if name not in self.__struct_fields__:
                known = ", ".join(self.__struct_fields__)
                raise InvalidInput(f"A queue has no setting {name!r:.40}: it has {known}.")
            checked[name] = None if value is None else _checked(name, value)
        if "rate" in checked and checked["rate"] is None:
            checked.setdefault("burst", None)
        limits = structs.replace(self, **checked)
        if limits.burst and not limits.rate:
            raise InvalidInput("burst is given without a rate: give one, such as rate='100/s'.")
        return limits


def limit_from_text(name: str, text: str | None, what: str) -> object:
    """A setting's value as people type it. `what` is the name under which they gave it."""
    if text is None or text.lower() == "none":
        return None
    if name.startswith("retain"):
        return parse_duration(text, what)
    return text if name.startswith(("rate", "ordering")) else parse_integer(text, what)


def limit_as_text(name: str, value: Any) -> str:
    """A setting as `limit_from_text` reads it, or nothing if it has its default."""
    if value is None:
        return ""
    return duration_text(value) if name.startswith("retain") else str(value)


def _checked(name: str, value: Any) -> object:
    if name.startswith("rate"):
        return parse_rate(value, name).text
    if name.startswith("retain"):
        return float(seconds(value, name))
    if name == "burst":
        return validation.integer(value, name, most=100_000)
    if name != "ordering_on_failure":
        return validation.integer(value, name)
    if value not in ("block", "continue"):
        raise InvalidInput(f"{name} {value!r:.40} is unknown: use block or continue.")
    return value


class QueueSettings(Struct, frozen=True, kw_only=True):
    name: str
    paused: bool = False
    limits: Limits = Limits()
    owner: str | None = None  # This is the first of `owners`, or None if there are none.
    owners: dict[str, str] = {}  # This names the owner of each setting not set by hand.


class QueueRecord(QueueSettings, frozen=True, kw_only=True):
    """Each count stops at `count_limit`, so that a deep queue costs no more to look at."""

    due: int
    scheduled: int  # These jobs are pending, but not yet due.
    running: int
    blocked: int
    failed: int
    unserved: int  # These jobs are pending because their last worker had no handler for them.
    oldest_wait: float  # The oldest due job has been due for this many seconds.
    count_limit: int
