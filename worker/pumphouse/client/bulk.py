"""Waiting for, and changing, a list of jobs that are named by id."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from pumphouse.client.client import Client, Progress
from pumphouse.errors import JobNotFound, WaitTimeout
from pumphouse.model import validation
from pumphouse.model.jobs import Action, State

_IDS_A_READ = 1_000
_PROGRESS_SECONDS = 1


def wait_for_all(
    client: Client, ids: Sequence[int], timeout: float | None, progress: Progress
) -> Counter[State]:
    """Wait until every job has ended, and count them by final state. Raises WaitTimeout."""
    began, states = time.monotonic(), Counter[State]()
    for start in range(0, len(ids), _IDS_A_READ):
        some = list(ids[start : start + _IDS_A_READ])
        while unfinished := client.inspector.unfinished(some):
            progress(start + len(some) - len(unfinished))
            left = _PROGRESS_SECONDS + 1 if timeout is None else began + timeout - time.monotonic()
            try:
                client.wait(max(unfinished), min(max(left, 0), _PROGRESS_SECONDS))
            except WaitTimeout:
                if timeout is not None and left <= _PROGRESS_SECONDS:
                    raise _gave_up(client, max(unfinished), timeout) from None
        found = {job.id: job for job in client.inspector.summaries(some)}
        states.update((found.get(job_id) or client.get(job_id)).state for job_id in some)
    return states


def _gave_up(client: Client, job_id: int, timeout: float) -> WaitTimeout:
    reason = client.details(job_id).waiting_for or "It is running."
    return WaitTimeout(f"Job {job_id} had not ended after {timeout:g} s, and is kept. {reason}")


def change_each(
    client: Client, action: Action, ids: Iterable[int], from_start: bool = False
) -> Iterator[tuple[int, bool | JobNotFound]]:
    """Apply the action to each job, in an order that is safe for ordering keys.

    Yields each id with whether it was changed. One that cannot be changed stops no other.
    """
    change: dict[Action, Callable[[int], bool]] = {
        Action.CANCEL: client.cancel,
        Action.RETRY: partial(client.retry, from_start=from_start),
        Action.DELETE: client.delete,
    }
    checked = {validation.job_id(each) for each in ids}
    for job_id in sorted(checked, reverse=not action.goes_oldest_first):
        try:
            yield job_id, change[action](job_id)
        except JobNotFound as error:
            yield job_id, error
