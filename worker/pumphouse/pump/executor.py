"""Runs claimed jobs, and stops them: at their timeout, on cancellation, or at shutdown.

A run keeps its lease, its key and its slot until its handler has ended, and only then gets an
outcome. That is the handler's own, unless the handler stopped because it was told to.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from pumphouse.job import Ended
from pumphouse.model import claims
from pumphouse.model.attempts import FAILURES, Outcome, Run, Verdict
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.retries import DEFAULT_POLICY, Policy
from pumphouse.model.waits import PROMPT
from pumphouse.pump.failure_log import FailureLog
from pumphouse.pump.instruments import Instruments
from pumphouse.runners.base import Runner, Start
from pumphouse.runners.containment import context_copier, may_be_ctrl_c
from pumphouse.runners.failures import Expired, NotDelivered, describe
from pumphouse.telemetry.current_job import RUN
from pumphouse.util.threads import task_starter

log = logging.getLogger("pumphouse.jobs")

GRACE = 1.0  # A handler that has been told to stop counts as stuck after this many seconds.
# At a shutdown or the end of a lease, a child process has at most this much of its grace.
HASTY_GRACE = 0.5
CUT_OFF = "A shutdown cut the job off on its only attempt, so it is not started again."
LEASE_LOST = "The lease was lost."

_PROMPT = int(PROMPT * MICROSECONDS)
_SUCCEEDED = Verdict.SUCCEEDED  # An enum lookup costs as much as a call, and this is a hot path.


def outcome_of(run: Run, verdict: Verdict, error: str | None = None) -> Outcome:
    return Outcome(
        run.job.id, run.lease.token, verdict, run.started_at, run.split.code, None, error
    )


def is_exclusive(run: Run) -> bool:
    """Whether the job must not outlive its lease, because it holds a key or a limited slot."""
    return run.lease.capped or bool(run.job.flags & claims.KEYED)


class Executor:
    def __init__(
        self,
        runner: Runner,
        policies: Mapping[str, Policy],
        instruments: Instruments,
        report: Callable[[Run, Outcome], None],
        on_freed: Callable[[], None],
        batch_slots: int = 0,
    ) -> None:
        """`on_freed` is called for the first slot to come free since `freed` was last zero."""
        self.busy: set[Run] = set()
        self.freed = 0
        self._batched: set[Run] = set()  # Of these, `batch_slots` take none of the usual slots.
        self._batch_slots = batch_slots
        # During a trial, this sees each failed attempt's outcome first, and may change it.
        self.on_failure: Callable[[Run, Outcome, BaseException | None], None] | None = None
        self.failure_log = FailureLog()
        self.stuck: dict[Run, float] = {}  # This maps each stuck run to when it became so.
        # These are keyed by job id. A run waits while an earlier attempt at its job has a task.
        self._with_task: dict[int, Run] = {}
        self._waiting: dict[int, Run] = {}
        self._once_kinds: tuple[int, tuple[str, ...]] = (0, ())
        self._has_expiring_kinds = False
        self._new_context = context_copier()
        self._loop = asyncio.get_running_loop()
        self._start_task = task_starter(self._loop)
        self._run: Start = runner.run
        self._gates = runner.gates
        self._serves_any_kind = runner.policies is None
        self._policies = policies
        self.instruments = instruments
        self._report = report
        self._on_freed = on_freed

    def adopt_context(self) -> None:
        """Start each job from now on in a copy of the current context."""
        self._new_context = context_copier()

    @property
    def once_kinds(self) -> tuple[str, ...]:
        """The kinds whose handlers allow one attempt. A runner may find new kinds at any time."""
        if self._once_kinds[0] != len(policies := self._policies):
            kinds = tuple(kind for kind, each in policies.items() if each.max_attempts == 1)
            self._once_kinds = (len(policies), kinds)
            self._has_expiring_kinds = any(each.expires for each in policies.values())
        return self._once_kinds[1]

    def start(self, runs: Sequence[Run]) -> None:
        self.busy.update(runs)
        start_task, execute, new_context = self._start_task, self._execute, self._new_context
        for run in runs:
            if run.job.id in self._with_task:
                self._wait_for_earlier_attempt(run)
            elif not (task := start_task(execute(run), context=new_context())).done():
                self._follow(run, task)

    def _wait_for_earlier_attempt(self, run: Run) -> None:
        """The pump has lost a job's lease and claimed the job again, while it still runs here."""
        job_id = run.job.id
        for earlier in filter(None, (self._with_task[job_id], self._waiting.get(job_id))):
            self.interrupt(earlier, Verdict.LOST, LEASE_LOST)
        self._waiting[job_id] = run

    def hand_back(self, runs: Sequence[Run]) -> None:
        self.busy.update(runs)
        for run in runs:
            self.interrupt(run, Verdict.HANDED_BACK)

    def _follow(self, run: Run, task: asyncio.Task[None]) -> None:
        run.task, self._with_task[run.job.id] = task, run
        if timeout := self.timeout_of(run):
            began = (run.started_at or 0) / MICROSECONDS - run.lease.clock_offset
            left = timeout - (time.monotonic() - began) if run.started_at else timeout
            run.timer = self._loop.call_later(left, self.time_out, run)

    def timeout_of(self, run: Run) -> float | None:
        if run.job.timeout:
            return run.job.timeout / MICROSECONDS
        return self._policies.get(run.job.kind, DEFAULT_POLICY).timeout

    def max_attempts_of(self, run: Run) -> int:
        policy = self._policies.get(run.job.kind, DEFAULT_POLICY)
        return run.job.max_attempts or policy.max_attempts

    def on_the_loop(self) -> Run | None:
        """The run whose handler the event loop is executing. Another thread may ask."""
        task = asyncio.current_task(self._loop)
        # A run that has started but has no task yet is still in its first, eager step.
        runs = [run for run in list(self.busy) if run.started_at and run.task in (task, None)]
        return runs[0] if task and runs else None

    def time_out(self, run: Run) -> None:
        timeout = self.timeout_of(run) or 0
        if run.timed_from and (left := run.timed_from + timeout - time.monotonic()) > 0:
            # The runner may yet bring `timed_from` forward, though never to before now.
            run.timer = self._loop.call_later(min(left, timeout), self.time_out, run)
        else:
            self.interrupt(run, Verdict.TIMEOUT, f"Timed out after {timeout:g} s.")

    def outcome_if_stopped(self, run: Run) -> Outcome:
        """The outcome of a run whose handler does not reach its own end."""
        outcome = run.interrupted or outcome_of(run, Verdict.HANDED_BACK)
        is_only_start = run.started_at is not None and self.max_attempts_of(run) == 1
        if outcome.verdict is Verdict.HANDED_BACK and is_only_start:
            return outcome_of(run, Verdict.ERROR, CUT_OFF)
        return outcome

    async def _execute(self, run: Run) -> None:
        job, lease = run.job, run.lease
        if job.attempt > 1 and self._is_spent(run):
            return self._finish(run, outcome_of(run, Verdict.SPENT), None)
        if (job.extras_text or self._has_expiring_kinds) and self._has_expired(run):
            return self._expire(run)
        start = self._run
        if self._gates and (gate := self._gates.get(job.kind)) and not run.interrupted:
            try:
                start = await gate(run)
            except asyncio.CancelledError:
                return self._finish(run, self.outcome_if_stopped(run), None)
            except Expired:
                return self._expire(run)
        run.began_at = began_at = time.monotonic()
        started_at = int((began_at + lease.clock_offset) * MICROSECONDS)
        # This is set before the check below, so that another thread that interrupts the run and
        # then finds it unstarted can be sure that it stays so.
        run.started_at = started_at = job.run_at if started_at < job.run_at else started_at
        if run.interrupted:
            run.started_at = None
            return self._finish(run, run.interrupted, None)
        if started_at < lease.split_until:
            run.split = lease.split
        elif started_at - job.run_at >= _PROMPT:
            run.split = lease.history.split(run, started_at)
        RUN.set(run)
        if self.instruments.enabled:
            self.instruments.started(run)
        try:
            result = await start(run)
        except BaseException as error:  # sys.exit() in a handler must not end the worker.
            if self._loop.is_closed():  # The garbage collector is closing this coroutine.
                raise
            if may_be_ctrl_c(error):
                self._finish(run, self.outcome_if_stopped(run), None)
                raise
            self._on_raised(run, error)
        else:
            if run.interrupted and run.was_stopped(None):
                return self._finish(run, self.outcome_if_stopped(run), None)
            success = Outcome(job.id, lease.token, _SUCCEEDED, started_at, run.split.code, result)
            self._finish(run, success, None)

    def _has_expired(self, run: Run) -> bool:
        """Also tells the run when it expires, for a gate to check after its wait."""
        by_default = self._policies.get(run.job.kind, DEFAULT_POLICY).expires
        if (expires_at := run.job.expires_at(by_default)) is None:
            return False
        run.start_by = expires_at / MICROSECONDS - run.lease.clock_offset
        return time.monotonic() >= run.start_by

    def _expire(self, run: Run) -> None:
        outcome = outcome_of(run, Verdict.HANDED_BACK)
        outcome.has_expired = True
        self._finish(run, outcome, None)

    def _is_spent(self, run: Run) -> bool:
        """Whether no attempt is left. The worker that reaped the job may not have known that."""
        knows_limit = self._serves_any_kind or run.job.kind in self._policies
        return knows_limit and run.job.attempt > self.max_attempts_of(run)

    def _on_raised(self, run: Run, error: BaseException) -> None:
        if isinstance(error, NotDelivered):
            outcome = run.interrupted or outcome_of(run, Verdict.HANDED_BACK, describe(error))
            if outcome.verdict is Verdict.HANDED_BACK:
                outcome.started_at = None  # The job has not run, so its wait goes on.
            self._finish(run, outcome, None if run.interrupted else error)
        elif run.was_stopped(error):
            self._finish(run, self.outcome_if_stopped(run), None)
        else:
            outcome = outcome_of(run, Verdict.ERROR, describe(error))
            if isinstance(error, Ended):
                outcome.verdict, outcome.delay = error.verdict, error.delay
            self._finish(run, outcome, error)

    def _finish(self, run: Run, outcome: Outcome, error: BaseException | None) -> None:
        if run.outcome is None:
            run.run_time = (time.monotonic() - run.began_at) * MICROSECONDS
            if self.instruments.enabled or outcome.verdict is not _SUCCEEDED:
                self._observe(run, outcome, error)
            self._report(run, outcome)
        self.free_slot(run)
        if run.task is not None:
            run.task = None
            del self._with_task[run.job.id]
            self.stuck.pop(run, None)
            if run.timer:
                run.timer.cancel()
                run.timer = None
            if self._waiting and (later := self._waiting.pop(run.job.id, None)):
                self.start([] if later.outcome else [later])

    def free_slot(self, run: Run) -> None:
        if run in self.busy:
            self.busy.remove(run)
            if self._batched and run in self._batched:
                self._batched.remove(run)
                if len(self._batched) < self._batch_slots:
                    return
            self.freed += 1
            if self.freed == 1:
                self._on_freed()

    def on_batched(self, run: Run) -> None:
        """Move the run to a slot that is kept for batches, if one is free."""
        if run in self.busy and run not in self._batched:
            self._batched.add(run)
            if len(self._batched) <= self._batch_slots:
                self.freed += 1
                if self.freed == 1:
                    self._on_freed()

    @property
    def slots_in_use(self) -> int:
        return len(self.busy) - min(len(self._batched), self._batch_slots)

    def _observe(self, run: Run, outcome: Outcome, error: BaseException | None) -> None:
        if self.on_failure:
            self.on_failure(run, outcome, error)
        if self.instruments.enabled and run.started_at:
            self.instruments.ended(run, outcome, error)
        if outcome.verdict is not _SUCCEEDED and outcome.verdict in FAILURES:
            self.failure_log.add(run, outcome, error)
        elif outcome.verdict is Verdict.UNSERVED:
            self.failure_log.add_unserved(run)

    def interrupt(
        self, run: Run, verdict: Verdict, error: str | None = None, delay: float = 0
    ) -> None:
        """Cancel the handler as far as it can be. The verdict is recorded if that stops it."""
        is_hasty = verdict in (Verdict.HANDED_BACK, Verdict.LOST)
        grace = min(run.grace, HASTY_GRACE) if is_hasty else run.grace
        run.kill_at = min(run.kill_at, time.monotonic() + grace)
        if run.interrupted or run.outcome:
            return
        run.interrupted = outcome = outcome_of(run, verdict, error)
        outcome.delay = delay
        if run.task is None:
            return self._finish(run, outcome, None)
        if run.started_at or run.was_gated:
            run.task.cancel()
        if run.timer:
            run.timer.cancel()
        run.timer = self._loop.call_later(grace + GRACE, self._still_going, run)

    def _still_going(self, run: Run) -> None:
        self.stuck[run] = time.monotonic()
        log.warning(
            "Job %d (%s) was told to stop and has not. It counts as running until it does.",
            *(run.job.id, run.job.kind),
            extra={"job_id": run.job.id},
        )

    def give_up(self, run: Run) -> None:
        """Record an interrupted run's outcome, though its handler has not ended."""
        if run.outcome is None:
            run.run_time = (time.monotonic() - run.began_at) * MICROSECONDS
            self._observe(run, outcome := self.outcome_if_stopped(run), None)
            self._report(run, outcome)
