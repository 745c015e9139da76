"""Each part that is written by hand for speed, against the library that it replaces.

Both sides do the same work on one event loop, and each library is set up to be as fast as it can.
"""

import asyncio
import contextvars
import multiprocessing
import socket
import statistics
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import aiohttp
import psycopg
import uvloop
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from benchmarks.harness import BenchError
from benchmarks.harness.postgres import Server
from benchmarks.wide.measure import free_port, print_row, python_module
from pumphouse.runners.http.connection import Connection
from pumphouse.runners.process.channel import ChildChannel, WorkerChannel
from pumphouse.stores.pool import Pool
from pumphouse.stores.postgres.connection import PgConnection, as_text
from pumphouse.telemetry.histograms import Histogram
from pumphouse.telemetry.metrics import PICKUP
from pumphouse.util.threads import DaemonThreadPool

_ROUNDS = 5
_CALLERS = 20  # This is a worker's default concurrency.
_POOL_SIZE = 4
_TIMEOUT = 10

# The rows resemble a claim's, but no table is read, so that the server's share stays small.
_QUERY = """SELECT n::bigint, 1800000000000000, 1, 'send_mail'::text, '{"id": 1}'::text, NULL::text
    FROM generate_series(1, $1::int) n"""

Workload = Callable[[int], Awaitable[None]]  # It makes the given number of calls.


class Cost(NamedTuple):
    """Microseconds for one call. The CPU time is this process's, so a server's is left out."""

    elapsed: float
    cpu: float


def libraries(server: Server) -> None:
    """The hand-written connections, pools and histograms, against the libraries they replace."""
    port = free_port()
    with (
        server.fresh_database() as database,
        python_module("benchmarks.wide.tasks", str(port), port=port),
    ):
        uvloop.run(_postgres_connections(database.dsn))
        uvloop.run(_connection_pools(database.dsn))
        uvloop.run(_http_connections(port))
        uvloop.run(_histograms())
        uvloop.run(_thread_pools())
        uvloop.run(_child_channels())


def _blocking(call: Callable[[], object]) -> Workload:
    async def workload(count: int) -> None:
        for _ in range(count):
            call()

    return workload


def _concurrent(call: Callable[[], Awaitable[object]], callers: int = 1) -> Workload:
    async def repeat(count: int) -> None:
        for _ in range(count):
            await call()

    async def workload(count: int) -> None:
        await asyncio.gather(*(repeat(count // callers) for _ in range(callers)))

    return workload


async def _cost(workload: Workload, count: int) -> Cost:
    began, cpu_before = time.perf_counter(), time.process_time()
    await workload(count)
    elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu_before
    return Cost(1e6 * elapsed / count, 1e6 * cpu / count)


async def _compare(what: str, ours: Workload, library: Workload, count: int) -> None:
    """Print the medians of several rounds. The two sides take turns at going first."""
    costs: dict[Workload, list[Cost]] = {ours: [], library: []}
    order = [ours, library]
    for workload in order:
        await workload(count // 10)  # This opens connections, prepares SQL and starts threads.
    for _ in range(_ROUNDS):
        for workload in order:
            costs[workload].append(await _cost(workload, count))
        order.reverse()
    figures = []
    for field in Cost._fields:
        our_cost, library_cost = (
            statistics.median(getattr(cost, field) for cost in costs[workload])
            for workload in (ours, library)
        )
        figures.append(
            f"{our_cost:.2f} µs against {library_cost:.2f} µs ({our_cost / library_cost:.0%})"
        )
    print_row(f"{what}: elapsed; CPU", "; ".join(figures))


async def _postgres_connections(url: str) -> None:
    ours, sql = PgConnection(conninfo_to_dict(url)), _QUERY.encode()
    sync_connection = psycopg.connect(url, autocommit=True)
    async_connection = await psycopg.AsyncConnection.connect(url, autocommit=True)
    # A raw cursor is psycopg's fastest, since it does not rewrite the placeholders.
    cursor, async_cursor = (
        psycopg.RawCursor(sync_connection),
        psycopg.AsyncRawCursor(async_connection),
    )

    def query(rows: int) -> object:
        return ours.rows(ours.call(sql, as_text([rows]), _TIMEOUT, hot=True))

    async def query_async(rows: int) -> object:
        return ours.rows(await ours.call_async(sql, as_text([rows]), _TIMEOUT))

    def library_query(rows: int) -> object:
        return cursor.execute(sql, [rows], prepare=True, binary=True).fetchall()

    async def library_query_async(rows: int) -> object:
        await async_cursor.execute(sql, [rows], prepare=True, binary=True)
        return await async_cursor.fetchall()

    with closing(ours), sync_connection:
        async with async_connection:
            if not query(3) == library_query(3) == await library_query_async(3):
                raise BenchError("the connections returned different rows")
            for style, workload, our_call, library_call in (
                ("sync", _blocking, query, library_query),
                ("async", _concurrent, query_async, library_query_async),
            ):
                for rows, size in (1, "one row"), (100, "100 rows"):
                    await _compare(
                        f"A query of {size}, {style}, against psycopg's cursor",
                        workload(partial(our_call, rows)),
                        workload(partial(library_call, rows)),
                        2_000,
                    )


async def _connection_pools(url: str) -> None:
    """Only our pool checks each connection that it lends. psycopg_pool's check is a query."""
    ours = Pool(lambda _: PgConnection(conninfo_to_dict(url)), _POOL_SIZE)
    sync_pool = ConnectionPool(url, min_size=_POOL_SIZE, open=False)
    async_pool = AsyncConnectionPool(url, min_size=_POOL_SIZE, open=False)

    async def borrow_async() -> None:
        connection = await ours.take_async()
        await asyncio.sleep(0)  # Yielding, as a query would, lets other callers ask meanwhile.
        ours.give(connection)

    async def library_borrow_async() -> None:
        connection = await async_pool.getconn()
        await asyncio.sleep(0)
        await async_pool.putconn(connection)

    with closing(ours), sync_pool:
        async with async_pool:
            sync_pool.wait()
            await async_pool.wait()
            await _compare(
                "Borrowing a connection, sync, against psycopg_pool",
                _blocking(lambda: ours.give(ours.take())),
                _blocking(lambda: sync_pool.putconn(sync_pool.getconn())),
                20_000,
            )
            for callers in 1, _CALLERS:
                await _compare(
                    f"Borrowing from {_POOL_SIZE}, async, {callers} callers, against psycopg_pool",
                    _concurrent(borrow_async, callers),
                    _concurrent(library_borrow_async, callers),
                    10_000,
                )


async def _http_connections(port: int) -> None:
    body = b'{"id": 1}'
    headers = {
        "Host": f"127.0.0.1:{port}",
        "User-Agent": "pumphouse",
        "Content-Type": "application/json",
        "ce-specversion": "1.0",
        "ce-source": "/pumphouse/pumphouse",
        "ce-id": "1",
        "ce-type": "send_mail",
        "ce-queue": "default",
        "ce-attempt": "1",
    }
    loop = asyncio.get_running_loop()
    idle: dict[Connection, float] = {}
    session = aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding"),
        timeout=aiohttp.ClientTimeout(),
    )
    url = f"http://127.0.0.1:{port}/"

    async def post() -> None:
        # The request is built anew for each call, as aiohttp has to build its own.
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        request = f"POST / HTTP/1.1\r\n{lines}Content-Length: {len(body)}\r\n\r\n".encode() + body
        if idle:
            connection, _ = idle.popitem()
        else:
            _, connection = await loop.create_connection(
                partial(Connection, idle), "127.0.0.1", port
            )
        _expect_success((await connection.send(request)).status)

    async def library_post() -> None:
        async with session.post(url, data=body, headers=headers, allow_redirects=False) as response:
            await response.read()
        _expect_success(response.status)

    async with session:
        for callers in 1, _CALLERS:
            await _compare(
                f"An HTTP delivery, {callers} at a time, against aiohttp's client",
                _concurrent(post, callers),
                _concurrent(library_post, callers),
                2_000,
            )
    for connection in list(idle):
        connection.close()


def _expect_success(status: int) -> None:
    if status != 200:
        raise BenchError(f"the application answered {status}")


async def _histograms() -> None:
    attributes = {"queue": "default", "wake_source": "hint"}
    ours = Histogram(PICKUP.name, PICKUP.unit, "", PICKUP.bounds, list(attributes))
    # Without a reader, the SDK would drop each record and not count it.
    meter = MeterProvider([InMemoryMetricReader()]).get_meter("benchmark")
    library = meter.create_histogram(PICKUP.name, explicit_bucket_boundaries_advisory=PICKUP.bounds)
    await _compare(
        "A histogram's record, against the OpenTelemetry SDK",
        _blocking(lambda: ours["default", "hint"].record(0.004)),
        _blocking(lambda: library.record(0.004, attributes)),
        50_000,
    )


async def _thread_pools() -> None:
    loop = asyncio.get_running_loop()

    def handler() -> None:
        pass

    with (
        closing(DaemonThreadPool("benchmark", _CALLERS)) as ours,
        ThreadPoolExecutor(_CALLERS) as executor,
    ):

        def library_run() -> Awaitable[None]:
            # A handler needs its job's context, which our pool copies too.
            return loop.run_in_executor(executor, contextvars.copy_context().run, handler)

        for callers in 1, _CALLERS:
            await _compare(
                f"A call on a thread, {callers} at a time, against `run_in_executor`",
                _concurrent(partial(ours.run, handler), callers),
                _concurrent(library_run, callers),
                4_000,
            )


def _echo(end: Any) -> None:
    """The child's side. `end` is a socket for our channel, or the library's connection."""
    if isinstance(end, socket.socket):
        end = ChildChannel(end.detach())
    receive = getattr(end, "receive", None) or end.recv
    while message := receive():
        end.send(message)


async def _child_channels() -> None:
    message, spawn = {"id": 1, "args": "x" * 100}, multiprocessing.get_context("spawn")
    our_end, child_socket = socket.socketpair()
    pipe, child_pipe = spawn.Pipe()
    children = [spawn.Process(target=_echo, args=(end,)) for end in (child_socket, child_pipe)]
    for child in children:
        child.start()
    replies: asyncio.Queue[object] = asyncio.Queue()
    channel = WorkerChannel(replies.put_nowait)
    await channel.open(our_end)

    async def ours() -> None:
        channel.send(message)
        await replies.get()

    def library() -> None:
        pipe.send(message)
        pipe.recv()

    # The pipe's calls block, so they need a thread.
    with closing(DaemonThreadPool("benchmark")) as threads:
        what = "A message to a child process and back, against `multiprocessing.Pipe`"
        await _compare(what, _concurrent(ours), _concurrent(partial(threads.run, library)), 4_000)
    channel.send(None)
    pipe.send(None)
    for child in children:
        await asyncio.to_thread(child.join)
