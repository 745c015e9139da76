"""The client for ordinary, blocking code. AsyncClient is made from it."""

import getpass
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, Unpack

from pumphouse.client.inspector import Inspector
from pumphouse.client.waiter import Waiters
from pumphouse.engine import (
    control,
    declarations,
    enqueue,
    explain,
    figures,
    installation,
    queues,
    schedules,
    search,
    signals,
    stats,
    workers,
)
from pumphouse.engine.ids import renumber_reused
from pumphouse.errors import InvalidInput, StoreBusy, StoreError, WaitTimeout
from pumphouse.model import inserts, validation
from pumphouse.model.durations import Duration, seconds
from pumphouse.model.filters import JobFilter, checked_filter
from pumphouse.model.inserts import EnqueueHook, InsertSet
from pumphouse.model.jobs import (
    Action,
    JobDetails,
    JobOptions,
    JobRecord,
    NewJob,
    not_found,
)
from pumphouse.model.queues import LimitChanges, Limits, QueueRecord
from pumphouse.model.schedules import ScheduleOptions, ScheduleRecord, cron_and_kind
from pumphouse.model.schedules import define as define_schedule
from pumphouse.model.stats import Selection, Stats
from pumphouse.model.workers import WorkerRecord
from pumphouse.stores import Location, Password, Store, migrations
from pumphouse.telemetry.producer import sending

NO_ARGS: Any = {}
Progress = Callable[[int], object]


def ended_just_in_time(record: JobRecord, timeout: float | None) -> JobRecord:
    if not record.state.ended:
        raise WaitTimeout(f"Job {record.id} had not ended after {timeout:g} s.") from None
    return record


class Client:
    """Enqueues and controls jobs. One client can be shared by threads, and survives a fork."""

    def __init__(
        self,
        url: str | Location | Store | None = None,
        *,
        schema: str | None = None,
        password: Password | None = None,
        max_connections: int = 10,
    ) -> None:
        self.inspector = Inspector(
            url, schema=schema, password=password, max_connections=max_connections
        )
        self.store = self.inspector.store
        self.waiters = Waiters(self.store)
        self.on_enqueue: Sequence[EnqueueHook] = ()  # An App gives its clients its hooks.

    def __enter__(self) -> Self:
        with suppress(StoreBusy):  # The first operation then migrates, with a longer wait.
            self.store.ensure_schema()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.waiters.close()
        self.inspector.close()

    def migrate(self, *, repair: bool = False) -> int:
        """Create or upgrade the tables. Returns how many migrations were applied.

        `repair` also looks through every unfinished job for an id that a restore gave out twice.
        """
        applied = migrations.migrate(self.store)
        if repair:
            with suppress(StoreError):  # A producer's role may not read jobs, and need not.
                renumber_reused(self.store)
        return applied

    # Enqueueing

    def enqueue(
        self,
        kind: str,
        args: Any = NO_ARGS,
        *,
        connection: object = None,
        traceparent: str | None = None,
        tracestate: str | None = None,
        **options: Unpack[JobOptions],
    ) -> int:
        """Store one job and return its id. With `connection`, it joins that transaction."""
        return self._insert(
            inserts.of_one(kind, args, traceparent, tracestate, options, self.on_enqueue),
            connection,
        )[0]

    def enqueue_many(
        self,
        jobs: Iterable[NewJob],
        *,
        connection: object = None,
        traceparent: str | None = None,
        tracestate: str | None = None,
    ) -> list[int]:
        """Store all of the jobs or none, and return their ids in order."""
        insert_set = inserts.of_jobs(jobs, traceparent, tracestate, self.on_enqueue)
        return self._insert(insert_set, connection) if insert_set.args else []

    def _insert(self, insert_set: InsertSet, connection: object) -> list[int]:
        with sending(insert_set):
            return insert_set.ids_for_caller(enqueue.insert(self.store, insert_set, connection))

    def enqueue_stream(
        self,
        jobs: Iterable[NewJob],
        *,
        traceparent: str | None = None,
        tracestate: str | None = None,
    ) -> Sequence[int]:
        """As `enqueue_many`, for more jobs than fit in memory. They cannot depend on each other."""
        ids = array("q")
        with enqueue.stream(self.store) as insert:
            for insert_set in inserts.prepare_chunks(jobs, self.on_enqueue):
                insert_set.set_trace(traceparent, tracestate)
                insert_set.linked = True
                with sending(insert_set):
                    ids.extend(insert_set.ids_for_caller(insert(insert_set)))
        return ids

    # Reading

    def get(self, job_id: int) -> JobRecord:
        """Raises JobNotFound if no such job is retained."""
        if record := search.get(self.store, validation.job_id(job_id)):
            return record
        raise not_found(job_id)

    def details(self, job_id: int) -> JobDetails:
        """The job with its attempts, its relatives, and why it is not running yet."""
        if found := explain.details(self.store, validation.job_id(job_id)):
            return found
        raise not_found(job_id)

    def parents(self, job_id: int) -> list[JobRecord]:
        """The jobs that it depends on, with their results, by id. Raises if one is gone."""
        if (found := search.parents(self.store, validation.job_id(job_id))) is None:
            raise not_found(job_id)
        return found

    def jobs(
        self, *, limit: int = 100, payloads: bool = True, **where: Unpack[JobFilter]
    ) -> list[JobRecord]:
        """Matching jobs, newest first. For the next page, pass the last id as `before_id`."""
        validation.integer(limit, "limit", most=10_000)
        return search.matching(self.store, checked_filter(where), limit, payloads)

    def wait(self, job_id: int, timeout: Duration | None = None) -> JobRecord:
        """The job's record once it has succeeded, failed or been cancelled. Raises WaitTimeout."""
        limit = None if timeout is None else seconds(timeout, "timeout")
        future = self.waiters.add(validation.job_id(job_id))
        try:
            return future.result(limit)
        except TimeoutError:
            return ended_just_in_time(self.get(job_id), limit)
        finally:
            self.waiters.remove(job_id, future)

    # Control

    def cancel(self, job_id: int) -> bool:
        """Cancel a job, or tell a running one to stop. False if it succeeded or was cancelled."""
        return self._change(Action.CANCEL, job_id)

    def retry(self, job_id: int, *, from_start: bool = False) -> bool:
        """Run a failed or cancelled job again, or a delayed or sleeping one now. False otherwise.

        It goes on after its recorded steps. `from_start` forgets them, and its signals.
        """
        if from_start and control.restart(self.store, validation.job_id(job_id)):
            return True
        return self._change(Action.RETRY, job_id)

    def signal(
        self, job_id: int, name: str, value: Any = None, *, connection: object = None
    ) -> bool:
        """Send a value to the job's `wait_for_signal`, in the transaction of any `connection`.

        False, with nothing changed, for a repeat, a wait that timed out or a job that has ended.
        """
        return signals.send(self.store, job_id, name, value, connection)

    def delete(self, job_id: int) -> bool:
        """Remove every trace of a job. False if it is running."""
        return self._change(Action.DELETE, job_id)

    def cancel_many(self, *, progress: Progress | None = None, **where: Unpack[JobFilter]) -> int:
        """Cancel the matching jobs, and count them. Without `state`, those that have not ended."""
        return control.apply_to_matching(self.store, Action.CANCEL, checked_filter(where), progress)

    def retry_many(self, *, progress: Progress | None = None, **where: Unpack[JobFilter]) -> int:
        """Retry the matching jobs, and count them. Without `state`, the failed ones."""
        return control.apply_to_matching(self.store, Action.RETRY, checked_filter(where), progress)

    def delete_many(self, *, progress: Progress | None = None, **where: Unpack[JobFilter]) -> int:
        """Delete the matching jobs, except those that are running, and count them."""
        if not checked_filter(where):
            raise InvalidInput("That would delete every job: give a filter, such as a state.")
        return control.apply_to_matching(self.store, Action.DELETE, checked_filter(where), progress)

    def _change(self, action: Action, job_id: int) -> bool:
        if control.apply(self.store, action, [validation.job_id(job_id)]):
            return True
        self.get(job_id)  # This raises if the reason is that there is no such job.
        return False

    # Queues

    def queues(self, *, count_limit: int = 100_000) -> list[QueueRecord]:
        return stats.records(self.store, validation.integer(count_limit, "count_limit"))

    def pause(self, queue: str) -> None:
        """Start no more of the queue's jobs. Those that are running go on."""
        queues.set_paused(self.store, validation.name(queue, "queue"), True)

    def resume(self, queue: str) -> None:
        queues.set_paused(self.store, validation.name(queue, "queue"), False)

    def set_limits(
        self, queue: str, *, force: bool = False, **changes: Unpack[LimitChanges]
    ) -> Limits:
        """Change the settings named and keep the others. With none named, remove them all."""
        queue = validation.name(queue, "queue")
        return queues.change_limits(self.store, queue, changes, force)

    # Figures

    def stats(
        self,
        window: Duration | str = 3600,
        queue: str | None = None,
        kind: str | None = None,
        *,
        end: datetime | None = None,
    ) -> Stats:
        """Starts, waits and outcomes in the `window` before `end`, which is by default now.

        The span is widened to the steps that are kept. The result's `start` and `end` state it.
        """
        return figures.totals(self.store, Selection.checked(window, queue, kind, end))

    # Schedules

    def set_schedule(
        self,
        name: str,
        cron: str | None = None,
        kind: str | None = None,
        *,
        force: bool = False,
        **options: Unpack[ScheduleOptions],
    ) -> None:
        """Create or replace a schedule. `force` also replaces one that has an owner."""
        schedule = define_schedule(name, *cron_and_kind(cron, kind, options), **options)
        schedules.set_by_hand(self.store, schedule, force)

    def delete_schedule(self, name: str, *, force: bool = False) -> bool:
        return schedules.delete_by_hand(self.store, validation.name(name, "name"), force)

    def run_schedule(self, name: str, *, by: str | None = None) -> int:
        """Enqueue a schedule's job now. `by` says who asked, and is by default this user."""
        with suppress(KeyError, OSError):  # A container's user may have no name.
            by = by or getpass.getuser()
        by = validation.name(by or "unknown", "by", validation.MAX_KEY)
        return schedules.run_now(self.store, validation.name(name, "name"), by)

    def schedules(
        self,
        *,
        name: str | None = None,
        after: str | None = None,
        limit: int | None = None,
        recent: bool = True,
    ) -> list[ScheduleRecord]:
        """Schedules in order of name. For the next page, pass the last name as `after`."""
        return schedules.records(
            self.store,
            None if name is None else validation.name(name, "name"),
            validation.name(after, "after") if after else "",
            None if limit is None else validation.integer(limit, "limit"),
            recent,
        )

    def withdraw_declarations(self, owner: str) -> None:
        """Remove an owner's schedules and limits, once its last worker has stopped."""
        declarations.withdraw(self.store, validation.name(owner, "owner", validation.MAX_KEY))

    # The installation

    def workers(self) -> list[WorkerRecord]:
        """The pumps that have reported in the last 35 seconds."""
        return workers.alive(self.store)

    def set_hints(self, on: bool) -> None:
        """Switch hints on or off for everything that uses this store."""
        installation.switch_hints(self.store, bool(on))
