"""How often a job is tried, and how long it waits in between."""

import random
from typing import NamedTuple

_LONGEST_WAIT = 3600.0


class Policy(NamedTuple):
    """A handler's defaults for its kind, in seconds. A job's own options come first."""

    max_attempts: int = 10
    timeout: float | None = None
    retry_delay: float = 1.0
    retry_factor: float = 3.0
    expires: float | None = None


DEFAULT_POLICY = Policy()


def backoff(attempt: int, first: float, factor: float) -> float:
    """Seconds to wait after that attempt failed. The jitter spreads jobs that failed together."""
    wait = min(first * factor ** min(attempt - 1, 64), max(first, _LONGEST_WAIT))
    return wait * random.uniform(0.8, 1.0)


def unserved_pause(age: float) -> float:
    """The delay for a job with no handler. It grows with age, so a rollout costs only a little."""
    return min(max(age / 10, 1.0), 30.0) * random.uniform(0.8, 1.0)
