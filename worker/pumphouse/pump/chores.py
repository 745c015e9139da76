"""What a pump does every few seconds: declaring, correcting stored times, counting and pruning."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from pumphouse.engine import (
    clock,
    declarations,
    failures,
    handlers,
    permits,
    retention,
    roll_up,
    stats,
    step_sweep,
    workers,
)
from pumphouse.model.declarations import Declarations
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.queues import QueueRecord
from pumphouse.stores import Store
from pumphouse.util.humanize import format_duration
from pumphouse.util.threads import DaemonThreadPool

log = logging.getLogger("pumphouse.pump")

T = TypeVar("T")

CHORE_SECONDS = 15.0
# Pruning cannot be undone, so it pauses this long after a clock jump that may yet be corrected.
_PRUNING_PAUSE = 300.0
_USUAL_SKEW = 60.0


class Chores:
    def __init__(
        self, store: Store, worker: str, wanted: Sequence[Declarations], threads: DaemonThreadPool
    ) -> None:
        self._store = store
        self._worker = worker
        self._wanted = wanted
        self._threads = threads
        self._conflicts: set[str] = set()
        self._resume_pruning_after: dict[retention.Place, int] = {}
        self._resume_steps_after = 0
        self._resume_keys_after: dict[str, str] = {}
        self.clock_jumped_at = -math.inf  # This is when the store's clock was seen to jump ahead.
        self._store_now = 0
        # These are the least and the most by which the store's clock can be ahead of ours. Until
        # the first reading, this machine's clock says what to expect.
        self._offset = (-math.inf, time.time() - time.monotonic() + _USUAL_SKEW)
        self._clock_went_back = False

    async def _call(self, operation: Callable[..., T], *args: Any) -> T:
        return await self._threads.run(operation, self._store, *args)

    def on_store_time(self, store_now: int, asked_at: float) -> bool:
        """Take a reading of the store's clock. Returns whether the chores are due at once."""
        now, (least, most) = time.monotonic(), self._offset
        self._store_now = store_now
        self._offset = (store_now / MICROSECONDS - now, store_now / MICROSECONDS - asked_at)
        if (step := self._offset[0] - most) > clock.TOLERANCE:
            log.warning("The store's clock has jumped at least %s ahead.", format_duration(step))
            self.clock_jumped_at = now
        elif (step := least - self._offset[1]) > clock.TOLERANCE:
            log.warning("The store's clock has gone back by %s.", format_duration(step))
            self._clock_went_back = True
        return self._clock_went_back

    @property
    def trusted_now(self) -> int:
        """The store's time, or 0 if it jumped too recently for deletions to rely on it."""
        return self._store_now if time.monotonic() - self.clock_jumped_at > _PRUNING_PAUSE else 0

    async def declare(self, is_starting: bool) -> None:
        result = await self._call(declarations.declare, self._wanted, is_starting, self.trusted_now)
        for each in self._wanted:
            await self._call(handlers.declare, each.handlers, self._worker, is_starting)
        for change in result.taken_over:
            log.warning("%s.", change)
        for conflict in sorted(set(result.conflicts) - self._conflicts):
            log.error("One of this worker's declarations is not in force: %s.", conflict)
        self._conflicts = set(result.conflicts)

    async def review_stranded_keys(self) -> None:
        await self._call(permits.review_stranded, self._resume_keys_after)

    async def run(
        self, on_scanned: Callable[[list[QueueRecord]], None], scans: bool, reachable_for: float
    ) -> None:
        """Do the chores that this pump wins. With `scans`, it also bids to count the queues."""
        wanted = ["figures", "prune", "scan"] if scans else ["figures", "prune"]
        mine = await self._call(workers.take_chores, wanted, self._worker, 3 * CHORE_SECONDS)
        if "prune" in mine or self._clock_went_back:
            wrong = await self._call(clock.correct, self._clock_went_back)
            self._clock_went_back = False
            if wrong:
                what = ", ".join(wrong[:5])
                log.warning("Corrected what was computed while the clock was ahead: %s.", what)
        if "prune" in mine:
            await self.review_stranded_keys()
        on_scanned(await self._call(stats.scan, 100_000) if "scan" in mine else [])
        if "figures" in mine:
            # Every worker looks lost after an outage, until it has had time to report again.
            judges_workers = reachable_for > workers.REPORT_SECONDS
            await self._call(roll_up.tidy, self.trusted_now, judges_workers)
            merge = partial(roll_up.merge, at_once=True, looks_back=True)
            await self._call(merge, self.trusted_now)
            # A worker of release 0.1.0 may hold "prune" for as long as it lives, but never this.
            after = self._resume_steps_after
            self._resume_steps_after = await self._call(step_sweep.sweep_some, after)
        if "prune" in mine and (now := self.trusted_now):
            batches = retention.prune(self._store, now, self._resume_pruning_after)
            stop_at = time.monotonic() + CHORE_SECONDS
            while time.monotonic() < stop_at:
                if await self._threads.run(next, batches, None) is None:
                    break
        if "prune" in mine:
            await self._call(failures.group_the_rest, CHORE_SECONDS / 5)
