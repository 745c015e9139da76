"""Watches every write to the jobs, and notes the first promise that is broken."""

import logging
from collections import Counter, defaultdict
from typing import NamedTuple

from pumphouse.model.states import StoredState
from tests.pump.simulation.store import seconds
from tests.pump.simulation.worker import Injected

_ROUND_TRIPS = 0.1  # This leaves room for a hint, a late commit and a few claims.


_CRASH = object()  # This stands for the writer when a crash undoes writes.


class Broken(AssertionError):
    pass


class Row(NamedTuple):
    id: int
    queue: str
    state: int
    attempt: int
    run_at: int
    token: int | None
    lease_until: int | None


class Ending(NamedTuple):
    state: StoredState
    attempts: int
    is_single_attempt: bool


_LIVE = f"SELECT {', '.join(Row._fields)} FROM pumphouse_job"
_ENDED = "SELECT state, attempt, result FROM pumphouse_history WHERE id = ?"


class Invariants(logging.Handler):
    """It is a log handler too, because a pump logs the exceptions that it did not expect."""

    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world, self._scenario, self._scheduler = world, world.scenario, world.scheduler
        self.broken = None
        self.ended = {}
        self._rows = {}
        self._holders = {}
        self._running = Counter()
        self._handlers = {}  # This maps each run whose handler is running to its worker.
        self._starts = Counter()
        self._forgotten = set()  # These are the tokens of claims that a database crash undid.
        self._startable_at = {}
        self._limited_until = defaultdict(float)

    @property
    def have_all_ended(self):
        last = max(job.committed_at for job in self._scenario.jobs)
        return self._scheduler.now > last and not self._rows

    def check(self, holds, otherwise):
        """Does not raise, since the pump that is being checked would catch the exception."""
        if not holds and self.broken is None:
            self.broken = f"{otherwise}, at {self._scheduler.now:.3f} s"

    def emit(self, record):
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, Injected):
            self.check("which is ignored" in record.msg, "a user's hook harmed its pump")
        elif error:
            self.on_unhandled({"exception": error})

    def on_unhandled(self, context):
        self.check(False, f"a pump met {context.get('exception', context)!r}")

    def on_start(self, worker, run):
        job_id, jobs = run.job.id, self._world.jobs
        job = jobs[job_id]
        self._starts[job_id] += 1
        self.check(self._starts[job_id] == 1 or job.max_attempts > 1, "a single attempt ran twice")
        for other, others_worker in self._handlers.items():
            is_same = other.job.id == job_id
            has_key = job.ordering_key and jobs[other.job.id].ordering_key
            if is_same or (has_key and other.lease.queue == job.queue):
                self.check(
                    others_worker is not worker and self._is_beyond_help(others_worker, other),
                    f"a job ran beside {'itself' if is_same else 'another of its key'}",
                )
        self._handlers[run] = worker

    def on_end(self, run):
        del self._handlers[run]

    def _is_beyond_help(self, worker, run):
        """Whether the worker could not know that the run's lease was ending, or not stop it."""
        process = worker.process
        stalled_until = max(process.frozen_until, process.loop_blocked_until)
        return (
            stalled_until + worker.plan.lease > self._scheduler.now
            or (
                run.lease.token in self._forgotten and not self._world.jobs[run.job.id].ordering_key
            )
            or (run.interrupted and self._world.jobs[run.job.id].hangs_for and worker.had_trouble)
        )

    def on_database_crash(self, connection):
        before = {Row(*row).token for row in self._rows.values()}
        self.on_write(connection, _CRASH)
        self._forgotten |= before - {Row(*row).token for row in self._rows.values()}

    def on_write(self, connection, writer):
        previous, self._rows = self._rows, {row[0]: row for row in connection.execute(_LIVE)}
        for job_id in sorted(previous.keys() | self._rows.keys()):
            if (before := previous.get(job_id)) != (after := self._rows.get(job_id)):
                self._on_change(connection, writer, before and Row(*before), after and Row(*after))

    def _on_change(self, connection, writer, before, after):
        old_token, new_token = before and before.token, after and after.token
        if old_token and old_token != new_token:
            self._on_lease_ended(before, writer)
        if new_token and new_token != old_token:
            self._on_leased(after, writer)
        if after is None:
            self._on_ended(connection, before)
        elif before is None or (not new_token and (old_token or after.run_at != before.run_at)):
            self.check(after.id not in self.ended, "a final state was rewritten")
            self._startable_at[after.id] = max(self._scheduler.now, seconds(after.run_at))

    def _on_leased(self, row, worker):
        now, queue = self._scheduler.now, row.queue
        self.check(now + 1e-5 >= seconds(row.run_at), "a job started early")
        if not self._world.jobs[row.id].ordering_key:
            self._check_promptness(row)
        self._holders[row.id] = worker
        self._running[queue] += 1
        most = self._scenario.max_running.get(queue)
        self.check(not most or self._running[queue] <= most, "a queue's limit was exceeded")
        if rate := self._scenario.rates.get(queue):
            self._limited_until[queue] = now + 1 / rate

    def _check_promptness(self, row):
        startable_at = max(self._startable_at[row.id], self._limited_until[row.queue])
        for worker in self._world.workers:
            if row.queue in worker.queues and worker.should_claim:
                since = max(startable_at, worker.excused_until)
                waited = self._scheduler.now - since - _ROUND_TRIPS
                self.check(
                    waited <= worker.plan.poll_interval / worker.plan.clock_rate,
                    "a due job with a free slot waited past the poll interval",
                )
                self.check(
                    waited <= 0 or not self._world.is_perfect,
                    "a due job with a free slot waited, though every hint arrived",
                )

    def _on_lease_ended(self, row, writer):
        now, queue = self._scheduler.now, row.queue
        self.check(
            writer in (self._holders.pop(row.id), _CRASH) or seconds(row.lease_until) < now + 1e-5,
            "a worker ended another's live lease",
        )
        if self._running[queue] == self._scenario.max_running.get(queue):
            self._limited_until[queue] = max(self._limited_until[queue], now)
        self._running[queue] -= 1

    def _on_ended(self, connection, row):
        [(state, attempts, result)] = connection.execute(_ENDED, [row.id])
        # A handler returns its lease's token.
        self.check(
            state != StoredState.SUCCEEDED or result == str(row.token),
            "a job succeeded on the result of another attempt",
        )
        self.ended[row.id] = Ending(
            StoredState(state), attempts, self._world.jobs[row.id].max_attempts == 1
        )

    def check_endings(self):
        for job_id, job in self._world.jobs.items():
            state, attempts, is_single_attempt = self.ended[job_id]
            can_succeed = job.failures < job.max_attempts and not job.kills_worker
            self.check(attempts <= job.max_attempts, "a job had too many attempts")
            self.check(can_succeed or state is StoredState.FAILED, "a hopeless job did not fail")
            # A job with one attempt fails if a fault stops it, since it may not start again.
            if can_succeed and (self._scenario.is_calm or not is_single_attempt):
                self.check(state is StoredState.SUCCEEDED, "an innocent job failed")
