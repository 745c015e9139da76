"""The numbers that the tables hold for a job's state and its relations. None may ever change."""

from enum import IntEnum
from typing import Final


class StoredState(IntEnum):
    """A job's state as stored, which is finer than the `State` that users see.

    Users see READY and SCHEDULED as pending, and AWAITING_KEY_SLOT as blocked.
    """

    READY = 0
    RUNNING = 1
    SCHEDULED = 2  # The job is not yet due. A claim promotes it once it is.
    BLOCKED = 3  # The job waits for its parents or its ordering key, until `unblock` frees it.
    AWAITING_KEY_SLOT = 4  # The job waits only for `unblock` to give it a concurrency key's slot.
    SUCCEEDED = 5
    FAILED = 6
    CANCELLED = 7

    @property
    def has_ended(self) -> bool:
        return self >= StoredState.SUCCEEDED

    @property
    def is_waiting(self) -> bool:
        return not self.has_ended and self is not StoredState.RUNNING


# These are the bits of `job.watched`, which says who must be told when the job ends.
BY_WAITER: Final = 1
BY_CHILD: Final = 2
BY_KEY: Final = 4  # A job that sorts before this one waits for its slot. See engine/keys.py.
BY_PARENT: Final = 8  # A job waits for this one in `run_children`.

# `dependency.outcome` is one of these until the parent ends, and then the parent's final state.
DEPENDENCY_NEW: Final = 0  # The parent has not yet been marked as watched by a child.
DEPENDENCY_WATCHING: Final = 1  # The parent is marked, so it will fill in the outcome as it ends.
