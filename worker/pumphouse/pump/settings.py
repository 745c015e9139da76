"""A pump's settings, checked."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pumphouse.app import App
from pumphouse.errors import ConfigurationError
from pumphouse.model import validation
from pumphouse.model.sizes import parse_size
from pumphouse.model.trials.record import Revision
from pumphouse.runners.process.messages import ChildLimits

MAX_QUEUES = 1_000
DEFAULT_CONCURRENCY = 20


class Settings(NamedTuple):
    queues: Mapping[str, float]  # This maps each name to its weight.
    strict: bool
    concurrency: int
    poll_interval: float
    lease: float
    drain_timeout: float
    migrate: bool
    revision: Revision | None = None
    batch_slots: int = 0  # Only jobs in batches may use these, which are beyond `concurrency`.


def batch_slots_for(app: App) -> int:
    """Room for one batch to gather while another runs, for each batch handler."""
    return sum(2 * each.batching.max_size for each in app.handlers.values() if each.batching)


def child_limits(jobs: int | None, memory: int | str | None) -> ChildLimits:
    return ChildLimits(
        None if jobs is None else validation.integer(jobs, "max_jobs_per_child"),
        None if memory is None else parse_size(memory, "max_child_memory"),
    )


def weights(queues: Iterable[str] | Mapping[str, int]) -> dict[str, float]:
    if isinstance(queues, str):
        queues = [queues]
    given = queues if isinstance(queues, Mapping) else dict.fromkeys(queues, 1)
    if not 1 <= len(given) <= MAX_QUEUES:
        raise ConfigurationError(
            f"A worker serves 1 to {MAX_QUEUES:,} queues, not {len(given):,}:"
            " register a handler, or name the queues."
        )
    return {
        validation.name(name, "queue"): validation.integer(
            weight, f'The weight of "{name}"', most=10**6
        )
        for name, weight in given.items()
    }
