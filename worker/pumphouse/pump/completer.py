"""Carries outcomes to the store in batches, and keeps trying until it has them."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate, compress, islice
from operator import not_

from pumphouse.engine import settle
from pumphouse.errors import SchemaMismatch, StoreError, StoreUnavailable
from pumphouse.model import claims
from pumphouse.model.attempts import Outcome, Run, Verdict
from pumphouse.model.retries import Policy
from pumphouse.pump.tasks import Loop
from pumphouse.stores import Store
from pumphouse.stores.claim_channel import ClaimChannel
from pumphouse.util.threads import DaemonThreadPool

_LINGER = 0.004  # Plain successes are gathered for this long, so many share a flush to disk.
_BATCH_JOBS, _BATCH_BYTES = 1_000, 16 * 1024 * 1024
_BUSY_BATCH = 100
_REFUSED_GAP = 1.0
_SUCCEEDED, _SUSPENDED = Verdict.SUCCEEDED, Verdict.SUSPENDED
_RELATED = claims.KEYED | claims.WATCHED


def queues_freed_by(runs: Iterable[Run], now: float) -> set[str]:
    """The queues where these jobs' ends may free a slot of max_running that a pump waits for."""
    return {
        lease.queue
        for run in runs
        if (lease := run.lease).capped
        and not (lease.far_below_limit and now - lease.claimed_at < 0.1)
    }


def _size(run: Run) -> int:
    return len(run.job.args) + len((run.outcome and run.outcome.result) or b"")


class Completer:
    """A success with no progress skips the engine for speed, if the store's channel can take it."""

    def __init__(
        self,
        store: Store,
        channel: ClaimChannel,
        policies: Mapping[str, Policy],
        on_stored: Callable[[list[Run], settle.Settled | None], None],
        on_reviews: Callable[[Iterable[str]], None],
        on_unblocked: Callable[[set[str]], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._store = store
        self._channel = channel
        self._policies = policies
        self._on_stored = on_stored
        self._on_reviews = on_reviews
        self._on_unblocked = on_unblocked
        self._needs_engine = 0 if store.hands_keys_on else _RELATED
        self._on_error = on_error
        self._threads = DaemonThreadPool("pumphouse-outcomes")
        self._plain: deque[Run] = deque()
        self._other: deque[Run] = deque()
        self._locked_gap = 0.0
        self._settle_at_once = _BATCH_JOBS
        self._bytes_queued = 0  # This is counted from when the queues were last empty.
        self._has_plain, self._has_other, self._has_related = (asyncio.Event() for _ in range(3))

    def add(self, run: Run, outcome: Outcome) -> None:
        run.outcome = outcome
        self._bytes_queued += len(run.job.args) + len(outcome.result or b"")  # This is `_size`.
        if run.progress is not None or outcome.error is not None:
            outcome.progress = run.progress
            self._add_other([run])
        elif outcome.verdict is _SUCCEEDED and not (flags := run.job.flags) & self._needs_engine:
            if not self._plain:
                self._has_plain.set()
            self._plain.append(run)
            if flags & _RELATED:
                self._has_related.set()
        else:
            self._add_other([run])

    def _add_other(self, runs: Iterable[Run]) -> None:
        self._other.extend(runs)
        self._has_other.set()

    def loops(self) -> dict[str, Loop]:
        return {
            "completions": partial(self._for_ever, self._has_plain, self._complete),
            "outcomes": partial(self._for_ever, self._has_other, self._settle),
        }

    def close(self) -> None:
        self._threads.close()

    async def _for_ever(self, ready: asyncio.Event, step: Callable[[], Awaitable[bool]]) -> None:
        """Call `step` whenever `ready` is set, until it returns False. Errors are retried."""
        backoff = 0.0
        while True:
            await ready.wait()
            try:
                if not await step():
                    ready.clear()
                backoff = 0
            except Exception as error:
                self._on_error(error)
                await asyncio.sleep(backoff)
                backoff = min(max(2 * backoff, 0.02), 1)

    async def _complete(self) -> bool:
        if not self._plain:  # This task was restarted after a cancellation during the linger.
            return False
        runs, outcomes = self._take(self._plain)
        freed = list(queues_freed_by(runs, time.monotonic()))
        has_related = self._has_related.is_set()
        self._has_related.clear()
        try:
            passed_over = await self._channel.complete(outcomes, freed, self._on_reviews)
        except BaseException:
            self._add_other(runs)
            raise
        if passed_over:
            left = set(map(id, passed_over))
            self._add_other(run for run in runs if id(run.outcome) in left)
            runs = [run for run in runs if id(run.outcome) not in left]
        self._on_stored(runs, None)
        if has_related:
            self._on_unblocked({run.lease.queue for run in runs})
        # The linger is skipped when a caller or another job is probably waiting on these jobs.
        if not (freed or passed_over or has_related) and len(self._plain) < _BATCH_JOBS // 2:
            await self._linger(is_busy=len(runs) >= _BUSY_BATCH)
        return bool(self._plain)

    async def _linger(self, is_busy: bool) -> None:
        """Unless the pump is busy, a job that others may be waiting for cuts this short."""
        if is_busy:
            await asyncio.sleep(_LINGER)
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER):
                    await self._has_related.wait()

    async def _settle(self) -> bool:
        runs, outcomes = self._take_alike()
        try:
            settled = await self._threads.run(settle.settle, self._store, outcomes, self._policies)
        except StoreError as error:
            return self._isolate(runs, error)
        except BaseException:
            self._other.extendleft(reversed(runs))
            raise
        self._settle_at_once = min(2 * self._settle_at_once, _BATCH_JOBS)
        busy = set(map(id, settled.busy))
        if locked := [run for run in runs if id(run.outcome) in busy]:
            # The retry backs off: a waiter locks a row briefly, but a user's transaction may not.
            self._locked_gap = min(max(2 * self._locked_gap, 0.001), 0.1)
            asyncio.get_running_loop().call_later(self._locked_gap, self._add_other, locked)
        else:
            self._locked_gap = 0
        self._on_reviews(settled.to_review)
        self._on_stored([run for run in runs if id(run.outcome) not in busy], settled)
        return bool(self._other)

    def _take_alike(self) -> tuple[list[Run], list[Outcome]]:
        """Take either suspensions or other outcomes, whichever have waited longer.

        A child's end waits for its parent's row, so two pumps that each held a parent and ended the
        other's child would deadlock.
        """
        runs, outcomes = self._take(self._other, self._settle_at_once)
        suspends = [outcome.verdict is _SUSPENDED for outcome in outcomes]
        alike = [each == suspends[0] for each in suspends]
        self._other.extendleft(reversed(list(compress(runs, map(not_, alike)))))
        return list(compress(runs, alike)), list(compress(outcomes, alike))

    def _isolate(self, runs: list[Run], error: StoreError) -> bool:
        """Halve a batch that the store refuses, until the outcome at fault can be set aside."""
        if isinstance(error, StoreUnavailable | SchemaMismatch):
            self._other.extendleft(reversed(runs))
            raise error
        if len(runs) > 1:
            self._other.extendleft(reversed(runs))
            self._settle_at_once = len(runs) // 2
        else:
            asyncio.get_running_loop().call_later(_REFUSED_GAP, self._add_other, runs)
            self._on_error(error)
        return bool(self._other)

    @property
    def is_heavy(self) -> bool:
        """Whether large args and results are piling up, so that claims should wait."""
        return self._bytes_queued > _BATCH_BYTES

    def _take(
        self, waiting: deque[Run], most: int = _BATCH_JOBS
    ) -> tuple[list[Run], list[Outcome]]:
        """Take a batch. Args count towards its size, since the store copies them to history."""
        count = min(len(waiting), most)
        if self.is_heavy:
            sizes = accumulate(_size(run) for run in islice(waiting, count))
            count = min(count, 1 + sum(size <= _BATCH_BYTES for size in sizes))
        runs = [waiting.popleft() for _ in range(count)]
        outcomes = [run.outcome for run in runs if run.outcome]
        if not self._plain and not self._other:
            self._bytes_queued = 0
        return runs, outcomes
