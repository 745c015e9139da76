"""The jobs around a job: its parents, its children and theirs."""

from typing import NamedTuple

from pumphouse.model.jobs import State

_DRAWN = 3


class Member(NamedTuple):
    """The little that is needed of a job, where there may be very many."""

    id: int
    state: State | None  # This is None if the job has been deleted or pruned.
    kind: str = ""
    run_at: int = 0
    finished_at: int | None = None
    after_any_outcome: int = 0
    cancel_requested: int | None = None
    has_ordering_key: int = 0
    has_idempotency_key: int = 0
    has_hook: int = 0  # Ending it now would enqueue a failure hook.


class Link(NamedTuple):
    parent: int
    child: int


class Generation(NamedTuple):
    listed: list[Member]
    by_state: dict[State | None, int]
    is_cut_short: bool  # It has more members than were counted.

    @property
    def drawn(self) -> list[Member]:
        return self.listed[:_DRAWN]


class Family(NamedTuple):
    """Each generation holds the relatives of those that are drawn in the one before it."""

    ancestors: list[Generation]  # The parents come first.
    descendants: list[Generation]
    links: set[Link]
