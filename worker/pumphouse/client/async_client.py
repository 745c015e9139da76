"""The client for asyncio. Enqueueing and waiting are native; the rest is Client's, on a thread."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from pumphouse.client.client import NO_ARGS, Client, ended_just_in_time
from pumphouse.engine import enqueue, signals
from pumphouse.model import inserts, validation
from pumphouse.model.durations import Duration, seconds
from pumphouse.model.inserts import InsertSet
from pumphouse.model.jobs import JobOptions, JobRecord, NewJob
from pumphouse.stores import Location, Password, Store
from pumphouse.telemetry.producer import sending

P = ParamSpec("P")
T = TypeVar("T")


def _awaitable(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **named: P.kwargs) -> T:
        return await self.store.threads.run(partial(method, self.blocking, *args, **named))

    return call


class AsyncClient:
    """Client's methods, awaited. It is not tied to one event loop."""

    def __init__(
        self,
        url: str | Location | Store | None = None,
        *,
        schema: str | None = None,
        password: Password | None = None,
        max_connections: int = 10,
    ) -> None:
        self.blocking = Client(
            url, schema=schema, password=password, max_connections=max_connections
        )
        self.inspector = self.blocking.inspector
        self.store = self.blocking.store

    async def __aenter__(self) -> Self:
        await self.store.threads.run(self.blocking.__enter__)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        self.blocking.close()

    async def enqueue(
        self,
        kind: str,
        args: Any = NO_ARGS,
        *,
        connection: object = None,
        traceparent: str | None = None,
        tracestate: str | None = None,
        **options: Unpack[JobOptions],
    ) -> int:
        return (
            await self._insert(
                inserts.of_one(
                    kind, args, traceparent, tracestate, options, self.blocking.on_enqueue
                ),
                connection,
            )
        )[0]

    async def enqueue_many(
        self,
        jobs: Iterable[NewJob],
        *,
        connection: object = None,
        traceparent: str | None = None,
        tracestate: str | None = None,
    ) -> list[int]:
        insert_set = inserts.of_jobs(jobs, traceparent, tracestate, self.blocking.on_enqueue)
        return await self._insert(insert_set, connection) if insert_set.args else []

    async def _insert(self, insert_set: InsertSet, connection: object) -> list[int]:
        with sending(insert_set):
            ids = await enqueue.insert_async(self.store, insert_set, connection)
        return insert_set.ids_for_caller(ids)

    async def wait(self, job_id: int, timeout: Duration | None = None) -> JobRecord:
        limit = None if timeout is None else seconds(timeout, "timeout")
        future = self.blocking.waiters.add(validation.job_id(job_id))
        try:
            async with asyncio.timeout(limit):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            return ended_just_in_time(await self.get(job_id), limit)
        finally:
            self.blocking.waiters.remove(job_id, future)

    async def signal(
        self, job_id: int, name: str, value: Any = None, *, connection: object = None
    ) -> bool:
        return await signals.send_async(self.store, job_id, name, value, connection)

    migrate = _awaitable(Client.migrate)
    enqueue_stream = _awaitable(Client.enqueue_stream)
    get = _awaitable(Client.get)
    details = _awaitable(Client.details)
    parents = _awaitable(Client.parents)
    jobs = _awaitable(Client.jobs)
    cancel = _awaitable(Client.cancel)
    retry = _awaitable(Client.retry)
    delete = _awaitable(Client.delete)
    cancel_many = _awaitable(Client.cancel_many)
    retry_many = _awaitable(Client.retry_many)
    delete_many = _awaitable(Client.delete_many)
    queues = _awaitable(Client.queues)
    stats = _awaitable(Client.stats)
    pause = _awaitable(Client.pause)
    resume = _awaitable(Client.resume)
    set_limits = _awaitable(Client.set_limits)
    set_schedule = _awaitable(Client.set_schedule)
    delete_schedule = _awaitable(Client.delete_schedule)
    run_schedule = _awaitable(Client.run_schedule)
    schedules = _awaitable(Client.schedules)
    withdraw_declarations = _awaitable(Client.withdraw_declarations)
    workers = _awaitable(Client.workers)
    set_hints = _awaitable(Client.set_hints)
