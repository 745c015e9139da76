"""For an application's own tests: see what it enqueued, and run that inline, with no server."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, Self

from pumphouse.app import App, Handler
from pumphouse.client.async_client import AsyncClient
from pumphouse.engine import enqueue, handlers, sandbox, search, settle
from pumphouse.engine.sandbox_time import SandboxTime
from pumphouse.errors import InvalidInput, PumphouseError, ScheduleNotFound
from pumphouse.job import Ended, Retry, Snooze
from pumphouse.model.attempts import Outcome, Run, Verdict
from pumphouse.model.counter import Counter
from pumphouse.model.durations import MICROSECONDS, Duration, microseconds, seconds
from pumphouse.model.jobs import JobRecord
from pumphouse.model.payloads import records
from pumphouse.runners.containment import context_copier
from pumphouse.runners.failures import describe
from pumphouse.runners.python import PythonRunner, ThreadRunner
from pumphouse.stores import Store, open_store
from pumphouse.telemetry.current_job import RUN
from pumphouse.util.loop_thread import LoopThread
from pumphouse.util.threads import running_loop

_ANY: Any = object()
_WORKER = "sandbox"

Kind = Handler[Any, Any] | str


@contextmanager
def _scratch_store(schema: str | None) -> Iterator[Store]:
    with (
        TemporaryDirectory() as folder,
        open_store(f"sqlite:///{folder}/jobs.db", schema=schema) as store,
    ):
        store.is_stand_in = True
        yield store


class Sandbox:
    """Holds the jobs that the app enqueues while it is open, and ignores any earlier ones.

    Without `url` they go to a temporary file, where a job enqueued with `connection=` appears at
    once. To test rollbacks, give the URL of the test database. A Django app uses its own.
    """

    def __init__(self, app: App, url: str | Store | None = None) -> None:
        self._app = app
        self._url = url

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._url is None and self._app.has_test_database:
                self.async_client = self._app.async_client
            else:
                url = self._url or stack.enter_context(_scratch_store(self._app.schema))
                # The app's password is not sent to any other database, such as a local one.
                is_its_own = self._app.password is not None and url == self._app.url
                password = self._app.password if is_its_own else None
                self.async_client = AsyncClient(url, schema=self._app.schema, password=password)
                stack.callback(self.async_client.blocking.close)
                self.async_client.blocking.migrate()
                stack.enter_context(self._app.using(self.async_client))
            self.client = self.async_client.blocking
            self._store = self.client.store
            self._after_id = sandbox.newest_id(self._store)
            self._time = SandboxTime(self._store, self._after_id)
            self._declare_handlers()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _declare_handlers(self) -> None:
        handlers.declare(self._store, self._app.declarations.handlers, _WORKER)

    def enqueued(
        self, kind: Kind | None = None, args: Any = _ANY, **fields: object
    ) -> list[JobRecord]:
        """The jobs, in any state and oldest first, with those args and fields of JobRecord."""
        if kind is not None:
            fields["kind"] = kind if isinstance(kind, str) else kind.kind
        if args is not _ANY:
            fields["args"] = records.as_plain_json(args)
        if unknown := fields.keys() - set(JobRecord.__struct_fields__):
            known = ", ".join(JobRecord.__struct_fields__)
            raise TypeError(f"A job's record has no field {min(unknown)!r}: it has {known}.")
        jobs = search.matching(self._store, {"after_id": self._after_id}, 10**9, True)
        return [
            job
            for job in reversed(jobs)
            if all(getattr(job, name) == value for name, value in fields.items())
        ]

    def assert_enqueued(self, kind: Kind, args: Any = _ANY, **fields: object) -> JobRecord:
        """Exactly one job must match, and it is returned."""
        __tracebackhide__ = True
        return self._assert_count(1, kind, args, fields)[0]

    def assert_not_enqueued(
        self, kind: Kind | None = None, args: Any = _ANY, **fields: object
    ) -> None:
        __tracebackhide__ = True
        self._assert_count(0, kind, args, fields)

    def _assert_count(
        self, count: int, kind: Kind | None, args: Any, fields: dict[str, object]
    ) -> list[JobRecord]:
        __tracebackhide__ = True
        if len(found := self.enqueued(kind, args, **fields)) == count:
            return found
        wanted = {"kind": getattr(kind, "kind", kind)} if kind else {}
        wanted |= ({} if args is _ANY else {"args": args}) | fields
        shown = dict.fromkeys(("id", "kind", "args", *fields))
        lines = [
            f"\n  {_as_call({name: getattr(job, name) for name in shown})}"
            for job in self.enqueued()[:20]
        ]
        raise AssertionError(
            f"{len(found)} jobs match ({_as_call(wanted)}), not {count}."
            f" Enqueued:{''.join(lines) or ' nothing'}"
        )

    def run_schedule(self, name: str, at: datetime | None = None) -> JobRecord:
        """Enqueue the job of one of the app's schedules, as its tick at that time would."""
        declared = {each.name: each for each in self._app.declarations.schedules}
        if name not in declared:
            raise ScheduleNotFound(f'The app declares no schedule "{name}": it has {[*declared]}.')
        [job_id] = enqueue.insert(self._store, declared[name].jobs([at or datetime.now(UTC)]))
        return self.client.get(job_id)

    def skip(self, duration: Duration) -> None:
        """Let time pass with no worker, as in an outage. The next `drain` finds what is overdue."""
        length = microseconds(seconds(duration, "duration"))
        self._time.skip(length, self._app.declarations.schedules)

    def drain(
        self,
        queue: str | None = None,
        *,
        delayed: bool = False,
        over: Duration = 0,
        raise_errors: bool = True,
        limit: int = 10_000,
    ) -> list[JobRecord]:
        """Run jobs one by one on this thread until none is due. Returns each attempt's record.

        `delayed` also runs what is due later, retries included, as if time had passed. `over`
        lets that much time pass, and runs each job and schedule as it falls due.
        """
        if running_loop():
            raise PumphouseError("An event loop is running: use `await sandbox.drain_async()`.")
        threads: Any = self._store.threads
        with ExitStack() as stack:
            # Handlers run on this thread, so that they can use the test's connections and mocks.
            if not hasattr(threads, "run_loop"):  # Django's store sees to that by itself.
                runner = stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))
                threads = LoopThread(runner.get_loop())
            drained: list[JobRecord] = threads.run_loop(
                self._drain(threads, queue, delayed, over, raise_errors, limit)
            )
        return drained

    async def drain_async(
        self,
        queue: str | None = None,
        *,
        delayed: bool = False,
        over: Duration = 0,
        raise_errors: bool = True,
        limit: int = 10_000,
    ) -> list[JobRecord]:
        """As `drain`, with async handlers on the running loop and plain ones on a thread."""
        return await self._drain(self._store.threads, queue, delayed, over, raise_errors, limit)

    async def _drain(
        self,
        threads: ThreadRunner,
        queue: str | None,
        delayed: bool,
        over: Duration,
        raise_errors: bool,
        limit: int,
    ) -> list[JobRecord]:
        if (left := microseconds(seconds(over, "over"))) and delayed:
            raise InvalidInput("delayed and over are both given: give one of them.")
        runner = PythonRunner(self._app, threads=threads)
        claim = partial(
            sandbox.claim, self._store, runner.policies, _WORKER, self._after_id, queue, delayed
        )
        records: list[JobRecord] = []
        counter = Counter()
        raised: BaseException | None = None
        async with runner.serving(_Host(self._store)):
            new_context = context_copier()
            await threads.run(self._declare_handlers)  # The test may have registered more.
            while not raised:
                if not (runs := await threads.run(self._next_runs, claim)):
                    if not left:
                        break
                    declared = self._app.declarations.schedules
                    left = await threads.run(self._time.skip, left, declared, True)
                    continue
                # As in a worker, each job has a task of its own, and so its own context.
                attempts = [
                    asyncio.create_task(_attempt(runner, run), context=new_context())
                    for run in runs
                ]
                for run, (outcome, error) in zip(
                    runs, await asyncio.gather(*attempts), strict=True
                ):
                    records.append(await threads.run(self._settle, run, outcome, runner, counter))
                    is_jobs_own = isinstance(error, Exception | SystemExit)
                    is_put_off = isinstance(error, Snooze | Retry) and records[-1].state != "failed"
                    if not is_jobs_own or (raise_errors and not is_put_off):
                        raised = raised or error
                if len(records) > limit:
                    raised = AssertionError(
                        f"Jobs were still coming after {limit:,} attempts, the last of the kind"
                        f' "{run.job.kind}". If that is right, raise the limit.'
                    )
        if counter:
            await threads.run(sandbox.add_to_figures, self._store, counter)
        # The error is raised outside the block, since in a worker the lifespan never sees one.
        if raised:
            raise raised
        return records

    def _next_runs(self, claim: Callable[..., Run | None]) -> list[Run]:
        """The next job, and for a batch handler as many more of its kind as a batch holds."""
        runs = [first] if (first := claim()) else []
        if first and (handler := self._app.handlers.get(first.job.kind)) and handler.batching:
            while len(runs) < handler.batching.max_size and (run := claim(handler.kind)):
                runs.append(run)
        return runs

    def _settle(
        self, run: Run, outcome: Outcome, runner: PythonRunner, counter: Counter
    ) -> JobRecord:
        now = time.monotonic()
        run.outcome, run.run_time = outcome, (now - run.lease.claimed_at) * MICROSECONDS
        if (settled := settle.settle(self._store, [outcome], runner.policies)).busy:
            raise PumphouseError(
                f"Job {outcome.id} is locked: its handler called job.complete() in a transaction"
                " that is still open. Commit it before the handler returns."
            )
        counter.add_settled([run], settled.verdict_of, now)
        return self.client.get(outcome.id)


async def _attempt(runner: PythonRunner, run: Run) -> tuple[Outcome, BaseException | None]:
    outcome = Outcome(run.job.id, run.lease.token, Verdict.SUCCEEDED, run.started_at)
    failure = None
    RUN.set(run)
    try:
        outcome.result = await runner.run(run)
    except BaseException as error:
        ended = error if isinstance(error, Ended) else Ended()
        outcome.verdict, outcome.delay = ended.verdict, ended.delay
        outcome.error, failure = describe(error), error
    outcome.progress = run.progress
    return outcome, failure


def _as_call(fields: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r:.300}" for name, value in fields.items())


class _Host:
    name = _WORKER
    concurrency = 1
    is_claiming = has_free_slot = False

    def __init__(self, store: Store) -> None:
        self.store = store

    def on_batched(self, run: Run) -> None: ...

    def hold(self, reason: str) -> None: ...

    def resume(self, reason: str) -> None: ...

    def progress_changed(self) -> None: ...
