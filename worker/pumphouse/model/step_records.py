"""What a job's steps, sleeps, signals and children leave in the store, and their limits."""

from datetime import UTC, datetime
from enum import IntEnum
from typing import Any, Final, Literal, NamedTuple

from msgspec import Struct

from pumphouse.errors import StepError

MAX_STEPS: Final = 10_000
MAX_CHILDREN: Final = 10_000
MAX_TOTAL_BYTES: Final = 64 * 2**20
# Signals that a job has not waited for are counted apart, so that a sender cannot fail the job.
TOO_MANY_SIGNALS: Final = (
    f"This job has too many signals that it has not waited for: the limit is {MAX_STEPS:,}, and"
    f" {MAX_TOTAL_BYTES // 2**20} MiB in all. Send only the names that its handler waits for."
)

# This is the stored `run_at` of a suspended job that no timer will wake. Users are shown none.
NEVER: Final = int(datetime(9000, 1, 1, tzinfo=UTC).timestamp()) * 1_000_000


class StepKind(IntEnum):
    """The table holds these numbers, so none may change."""

    CHILD = 0  # This is one of the jobs of a CHILDREN step.
    STEP = 1
    SLEEP = 2
    SIGNAL = 3
    CHILDREN = 4


class Entry(NamedTuple):
    """A row of `step`, as its job sees it. If it has not ended, the job must be suspended."""

    has_ended: bool
    result: str | None = None  # A wait for a signal that has ended without one has timed out.
    due_at: int | None = None


class NewStep(NamedTuple):
    """A step's result, on its way to the store."""

    job_id: int
    token: int
    name: str
    result: str
    duration: int  # This is in microseconds.


class StepRecord(Struct, frozen=True, kw_only=True):
    """A step, sleep, signal or set of children. Times are on the store's clock, in UTC."""

    name: str
    kind: Literal["step", "sleep", "signal", "children"]
    # A signal is "received" until its job comes to wait for it.
    state: Literal["done", "waiting", "timed_out", "received"]
    started_at: datetime | None
    finished_at: datetime | None
    due_at: datetime | None  # The sleep ends then, or the wait times out.
    result: Any  # This is the step's result or the signal's value.
    is_result_omitted: bool  # The job's results are too large to be shown together.
    children: list[int]  # Only the job's first 10,000 children are listed.
    children_left: int


def check_limits(name: str, count: int, size: int) -> None:
    """`count` and `size` are the job's totals, with this step."""
    if count > MAX_STEPS:
        raise StepError(
            f'The step "{name}" is over the limit of {MAX_STEPS:,} steps a job: do more in each'
            " step, or share the work among children."
        )
    if size > MAX_TOTAL_BYTES:
        raise StepError(
            f'The step "{name}" takes its job\'s results over the limit of 64 MiB: store the data'
            " elsewhere and return references."
        )
