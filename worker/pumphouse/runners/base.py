"""What a pump needs from whatever runs its jobs."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from pumphouse.model.attempts import Run
from pumphouse.model.declarations import Declarations
from pumphouse.model.retries import Policy
from pumphouse.model.workers import PumpState
from pumphouse.stores import Store

Start = Callable[[Run], Awaitable[bytes | None]]
Gate = Callable[[Run], Awaitable[Start]]
"""Waits until a run's handler can start at once, and returns what to call in place of `run`."""


class Host(Protocol):
    """What a runner may ask of its pump."""

    store: Store
    name: str
    concurrency: int

    @property
    def is_claiming(self) -> bool: ...

    @property
    def has_free_slot(self) -> bool: ...

    def on_batched(self, run: Run) -> None:
        """The run has joined a batch, so it may no longer need one of the usual slots."""

    def hold(self, state: PumpState) -> None:
        """Claim nothing, and report not ready, until `resume`. The application is down."""

    def resume(self, state: PumpState) -> None: ...

    def progress_changed(self) -> None:
        """A run has new progress to store. Any thread may call this."""


class Runner(Protocol):
    @property
    def queues(self) -> Sequence[str]:
        """The queues to serve if the worker is given none."""

    @property
    def policies(self) -> Mapping[str, Policy] | None:
        """The policy of each kind that the runner handles, or None if it cannot list them."""

    @property
    def gates(self) -> Mapping[str, Gate]:
        """The gate of each kind that needs one, once the runner is serving."""

    @property
    def declarations(self) -> Declarations | None: ...

    def serving(self, host: Host) -> AbstractAsyncContextManager[object]:
        """Entered before the first claim, and left after the last job."""

    async def run(self, run: Run) -> bytes | None:
        """Return the result as JSON, or raise. When cancelled, end only once the work has.

        Raise NotDelivered if the work never began. See also `Run.was_stopped`.
        """
