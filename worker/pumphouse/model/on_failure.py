"""The args of the job that `on_failure` enqueues."""

from dataclasses import dataclass

from pumphouse.model.jobs import State


@dataclass(frozen=True)
class Failure:
    """A job that ended without success. Annotate a hook's job as `Job[Failure]`."""

    id: int
    kind: str
    state: State  # This is FAILED or CANCELLED.
    error: str | None  # This is None for a job that was cancelled before any attempt had failed.
