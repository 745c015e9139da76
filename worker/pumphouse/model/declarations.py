"""The schedules and limits that an app or a WorkerGroup keeps in the store."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from pumphouse.model.queues import Limits
from pumphouse.model.schedules import Schedule


class Subject(NamedTuple):
    """One thing that can be declared: a schedule, or one setting of a queue."""

    name: str
    setting: str = ""  # This is empty for a schedule.

    def __str__(self) -> str:
        if self.setting:
            return f'{self.setting} of the queue "{self.name}"'
        return f'the schedule "{self.name}"'


class Codebase(msgspec.Struct, frozen=True):
    """The facts by which an app without a name recognises its earlier releases."""

    module: str
    path: str
    kinds: frozenset[str]


class HandlerSettings(NamedTuple):
    """What the store must know of a handler, to fire its hook or to enqueue it as one."""

    queue: str
    priority: int
    on_failure: str | None


class Declarations(msgspec.Struct, frozen=True, omit_defaults=True):
    """Everything that one release of `owner` declares."""

    owner: str
    schedules: tuple[Schedule, ...] = ()
    limits: dict[str, Limits] = {}
    codebase: Codebase | None = None
    # These go by kind and have no owner, so they are no part of `values` or of the digest.
    handlers: dict[str, HandlerSettings] = {}

    @classmethod
    def of_unnamed_app(cls, codebase: Codebase, schedules: Sequence[Schedule]) -> "Declarations":
        """Many services have a `tasks.py`, so the owner's name also depends on the schedules."""
        mark = _hash(sorted((each.name, each.kind) for each in schedules))[:8]
        return cls(f"app/{codebase.module}({mark})", tuple(schedules), {}, codebase)

    @property
    def values(self) -> dict[Subject, Any]:
        found: dict[Subject, Any] = {Subject(each.name): each for each in self.schedules}
        for queue, limits in self.limits.items():
            found |= {Subject(queue, name): value for name, value in limits.given().items()}
        return found

    @property
    def digest(self) -> str:
        """A hash of the declarations. It is empty if there are none, as for an unknown owner.

        The operator compares its own digest with a pump's, so releases must agree on it.
        """
        if not self.schedules and not self.limits:
            return ""
        limits = {queue: msgspec.structs.asdict(each) for queue, each in self.limits.items()}
        for each in limits.values():
            if each["rate_per_key"] is None:  # Release 0.1.0 has no such setting.
                del each["rate_per_key"]
        schedules = [each.fields() for each in self.schedules]
        return _hash({"owner": self.owner, "schedules": schedules, "limits": limits})

    def replaces(self, owner: str, value: object) -> bool:
        """Whether `value` is a schedule of this unnamed app, as another release declared it."""
        return (
            self._shares_module_with(owner)
            and isinstance(value, Schedule)
            and any((each.name, each.kind) == (value.name, value.kind) for each in self.schedules)
        )

    def succeeds(self, owner: str, codebase: Codebase | None, value: Any) -> bool:
        """Whether the owner of this schedule is an earlier release of this unnamed app."""
        if not (self.codebase and self._shares_module_with(owner)):
            return False
        if codebase is None:  # A 0.1.0 worker declared it.
            return value.kind in self.codebase.kinds
        return codebase.path == self.codebase.path and codebase.kinds <= self.codebase.kinds

    def _shares_module_with(self, owner: str) -> bool:
        return owner != self.owner and bool(
            self.codebase and owner.startswith(f"app/{self.codebase.module}(")
        )


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]
