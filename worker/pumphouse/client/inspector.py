"""Read-only access to a store, for the command, API, dashboard, doctor and operator.

Unlike `Client`, this is not public. What users' programs may read is on the client.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Concatenate, ParamSpec, Self, TypeVar

from pumphouse.engine import (
    clock,
    declarations,
    demand,
    diagnosis,
    explain,
    failures,
    figures,
    installation,
    lookup,
    paging,
    search,
    stats,
    step_pages,
    waiting,
)
from pumphouse.engine.ids import reused
from pumphouse.errors import InvalidInput
from pumphouse.model import validation
from pumphouse.model.durations import Duration
from pumphouse.model.failures import FailureGroups
from pumphouse.model.filters import Count, JobFilter, Meaning, Page, checked_filter
from pumphouse.model.findings import HealthChecks
from pumphouse.model.hints import HintReach
from pumphouse.model.jobs import JobDetails, JobRecord, State, not_found
from pumphouse.model.stats import Overview, Selection
from pumphouse.model.step_records import StepRecord
from pumphouse.model.tallies import MOST_RANKED
from pumphouse.stores import Location, Password, Store, migrations, store_for
from pumphouse.stores.subscription import Callback, Subscription

P = ParamSpec("P")
T = TypeVar("T")

_MOST_COUNTED = 10_000
_SUMMARIES_A_READ = 5_000
_RAW_JOBS_A_READ = 50  # A job may have 8 MiB of args and result.


def _on_store(
    operation: Callable[Concatenate[Store, P], T],
) -> Callable[Concatenate["Inspector", P], T]:
    """Turns one of the engine's operations into a method that runs it on the inspector's store."""
    return lambda self, /, *args, **named: operation(self.store, *args, **named)


class Inspector:
    def __init__(
        self,
        url: str | Location | Store | None = None,
        *,
        schema: str | None = None,
        password: Password | None = None,
        max_connections: int = 10,
    ) -> None:
        """A Store that is passed in stays open when the inspector closes."""
        self._owns_store = not isinstance(url, Store)
        self.store = store_for(
            url, schema=schema, password=password, max_connections=max_connections
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._owns_store:
            self.store.close()

    async def on_thread(self, function: Callable[..., T], *args: object) -> T:
        """Await a blocking call, such as one of the methods below, on the store's threads."""
        return await self.store.threads.run(function, *args)

    # The installation

    @property
    def schema(self) -> str:
        return self.store.schema

    def describe(self) -> str:
        """Which database this is, without any password."""
        return self.store.describe()

    def verify(self) -> None:
        """Raise unless the store can be reached and has tables that this release can use."""
        self.store.verify()

    def health_checks(self) -> HealthChecks:
        return self.store.health_checks()

    schema_version = _on_store(diagnosis.schema_version)
    migration_script = _on_store(migrations.script)
    now = _on_store(diagnosis.now)
    wrong_times = _on_store(clock.wrong_times)
    declaration_conflicts = _on_store(declarations.conflicts)
    schedules_planned_too_late = _on_store(clock.late_schedules)

    # Hints

    @property
    def hint_reach(self) -> HintReach:
        return self.store.hint_reach

    def subscribe(self, callback: Callback) -> Subscription:
        return self.store.subscribe(callback)

    hints_are_on = _on_store(installation.hints_are_on)
    send_probe = _on_store(installation.send_probe)

    # Jobs

    def find(self, where: JobFilter, limit: int) -> list[int]:
        """The ids of matching jobs, newest first."""
        return search.find(self.store, checked_filter(where), limit)

    def page(self, where: JobFilter, limit: int, sharers: int = 1) -> Page:
        """Matching jobs, newest first. The search is bounded, and says how far it got.

        The bound is divided among the `sharers`, which are the searches of one response.
        """
        return paging.page(self.store, checked_filter(where), limit, sharers)

    def count(self, where: JobFilter, limit: int = 1_000) -> Count:
        """Count up to `limit` matching jobs, within half the bounds of the page that it is for."""
        limit = validation.integer(limit, "limit", most=_MOST_COUNTED)
        return paging.count(self.store, checked_filter(where), limit, paging.EFFORT // 2)

    def lookup(self, text: str) -> list[Meaning]:
        """Each id, key, tag, kind, queue and worker that the text names."""
        return lookup.meanings(self.store, text)

    def failure_groups(
        self,
        where: JobFilter | None = None,
        limit: int = 50,
        order: str = "count",
        exact: bool = False,
    ) -> FailureGroups:
        """The largest or newest groups of failed jobs. Only `exact` lifts the bounds of a page."""
        if order not in ("count", "newest"):
            raise InvalidInput(f"order {order!r:.60} is unknown: use count or newest.")
        limit = validation.integer(limit, "limit", most=_MOST_COUNTED)
        where = checked_filter(where or {})
        return failures.groups(self.store, where, limit, order == "newest", exact)

    unfinished = _on_store(search.live_ids)

    def summaries(self, ids: Sequence[int]) -> Iterator[JobRecord]:
        """The jobs that exist, in the order given, without their args and results."""
        for start in range(0, len(ids), _SUMMARIES_A_READ):
            some = list(ids[start : start + _SUMMARIES_A_READ])
            yield from search.get_many(self.store, some, with_payloads=False).values()

    def raw_jobs(self, ids: Sequence[int], with_payloads: bool = True) -> Iterator[JobRecord]:
        """The jobs that exist, in the order given, with args and results as the stored JSON."""
        for start in range(0, len(ids), _RAW_JOBS_A_READ):
            some = list(ids[start : start + _RAW_JOBS_A_READ])
            yield from search.get_many(self.store, some, with_payloads, is_raw=True).values()

    def raw_job(self, job_id: int) -> JobRecord:
        if found := next(self.raw_jobs([job_id]), None):
            return found
        raise not_found(job_id)

    def outline(self, job_id: int) -> JobDetails:
        """As `Client.details`, without the job's args and result, or the results of its steps."""
        if found := explain.details(self.store, validation.job_id(job_id), with_payloads=False):
            return found
        raise not_found(job_id)

    def step_results(
        self, job_id: int, steps: Sequence[StepRecord]
    ) -> Sequence[step_pages.Excerpt | None]:
        return step_pages.excerpts(self.store, job_id, steps) if steps else []

    def waits(self, jobs: Iterable[JobRecord]) -> dict[int, str]:
        """For each of the jobs that is suspended, a few words for what it waits for."""
        ids = [job.id for job in jobs if job.state is State.PENDING]
        return step_pages.waits(self.store, ids) if ids else {}

    def parent_ids(self, job_id: int) -> list[int]:
        """Raises as `Client.parents` does."""
        if (found := search.parents(self.store, job_id, with_payloads=False)) is None:
            raise not_found(job_id)
        return [each.id for each in found]

    # Queues

    queue_names = _on_store(stats.queue_names)
    queues = _on_store(stats.records)
    waiting_queues = _on_store(waiting.waiting_queues)
    demand = _on_store(demand.demand)

    def overview(
        self,
        window: Duration | str = 3600,
        queue: str | None = None,
        kind: str | None = None,
        *,
        end: datetime | None = None,
        steps: int = 90,
        limit: int = 10,
    ) -> Overview:
        """`Client.stats` of a span, with at most `steps` steps and its worst queues and kinds."""
        return figures.overview(
            self.store,
            Selection.checked(window, queue, kind, end),
            validation.integer(steps, "steps", most=1_000),
            validation.integer(limit, "limit", most=MOST_RANKED),
        )

    # What keeps jobs from getting done

    waiting_kinds = _on_store(diagnosis.waiting_kinds)
    reused_ids = _on_store(reused)
    blocked_keys = _on_store(diagnosis.blocked_keys)
    failed_parents = _on_store(diagnosis.failed_parents)
    long_runs = _on_store(diagnosis.long_runs)
