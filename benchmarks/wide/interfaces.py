"""The same work through each way in and each way out."""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
import psycopg
import uvloop

from benchmarks.harness.install import cache_directory
from benchmarks.harness.postgres import Server
from benchmarks.wide import tasks
from benchmarks.wide.site import (
    Waits,
    free_port,
    medians,
    per_second,
    pickups,
    python,
    say,
    site,
    timed,
)
from pumphouse import AsyncClient, NewJob, Worker

_SAMPLED = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def _rate(call: Callable[[], Awaitable[object]], callers: int, seconds: float = 2) -> float:
    end, count = time.perf_counter() + seconds, 0

    async def repeat() -> None:
        nonlocal count
        while time.perf_counter() < end:
            await call()
            count += 1

    await asyncio.gather(*(repeat() for _ in range(callers)))
    return count / seconds


def _blocking_rate(call: Callable[[], object]) -> float:
    async def wrapped() -> None:
        call()

    return uvloop.run(_rate(wrapped, 1))


def _pickups_with_and_without(server: Server, count: int, **settings: str) -> list[Waits]:
    with site(server) as s, site(server, "plain") as plain, s.worker(**settings), plain.worker():
        return pickups([s, plain], count, traceparent=_SAMPLED)


def clients(server: Server) -> None:
    """Enqueue, get and wait: sync, async, SQL and the command."""
    with site(server) as s, psycopg.connect(s.url, autocommit=True) as own:
        client, other, args = s.client, AsyncClient(s.url), {"id": 1}
        sql = "SELECT pumphouse.enqueue('async', '{\"id\": 1}')"
        keyed = iter(range(10**9))
        for what, call in {
            "Enqueue, sync client": lambda: client.enqueue("async", args),
            "Enqueue, SQL function": lambda: own.execute(sql, prepare=True),
            "Enqueue, `connection=`": lambda: client.enqueue("async", args, connection=own),
            "Enqueue, with an idempotency key": lambda: client.enqueue(
                "async", args, idempotency_key=str(next(keyed))
            ),
            "`get`, sync client": lambda: client.get(1),
        }.items():
            say(what, per_second(_blocking_rate(call)))
        say(
            "Enqueue, async client",
            per_second(uvloop.run(_rate(lambda: other.enqueue("async", args), 1))),
        )
        say("`get`, async client", per_second(uvloop.run(_rate(lambda: other.get(1), 1))))
        other.blocking.close()
        command = [sys.executable, "-m", "pumphouse", "enqueue", "async", "--url", s.url]
        quietly = {"stdout": subprocess.DEVNULL, "check": True}
        say("`pumphouse enqueue`, one job", timed(lambda: subprocess.run(command, **quietly), 10))
        rows, began = b'{"id": 1}\n' * 1_000_000, time.perf_counter()
        subprocess.run([*command, "--file", "-"], input=rows, **quietly)
        say("`pumphouse enqueue --file`, a million rows", f"{time.perf_counter() - began:.1f} s")
    with site(server) as s, s.worker():
        client = s.client
        say("Enqueue and `wait`", timed(lambda: client.wait(client.enqueue("async"), 10), 500))


def handlers(server: Server) -> None:
    """Async, plain and child-process handlers, and the HTTP sidecar."""
    for kind, count, concurrency in (
        ("async", 300_000, 100),
        ("plain", 80_000, 20),
        ("process", 20_000, 2),
    ):
        with site(server) as s:
            s.fill(count, NewJob(kind))
            rate = s.drain(concurrency=concurrency)
        with site(server) as s, s.worker(concurrency=concurrency):
            say(f"{kind} handlers: drain; pickup", f"{per_second(rate)}; {s.pickup(kind=kind)}")
    with site(server) as s:
        s.fill(30_000, NewJob("failing", max_attempts=1))
        say("A handler that raises: drain", per_second(s.drain()))
    port = free_port()
    target = f"--http=http://127.0.0.1:{port}/"
    with python("benchmarks.wide.tasks", str(port), port=port):
        with site(server) as s:
            s.fill(60_000)
            rate = s.drain(target=target)
        delivered, base = _pickups_with_and_without(server, 200, target=target)
    say("HTTP sidecar: drain", per_second(rate))
    say("HTTP sidecar: pickup, and an async handler's", delivered.against(base))


def api(server: Server) -> None:
    """The enqueue API, from 1 and from 32 callers."""

    async def load(port: int, callers: int) -> float:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as http:

            async def post() -> None:
                async with http.post("/jobs", json={"kind": "async", "args": {}}) as response:
                    await response.read()

            return await _rate(post, callers, 3)

    port = free_port()
    with site(server) as s, python("pumphouse", "api", f"--port={port}", "--url", s.url, port=port):
        for callers in (1, 32):
            say(f"Enqueue API, {callers} at a time", per_second(uvloop.run(load(port, callers))))


def sqlite(_: Server) -> None:
    """SQLite: the commit, pickup within one process, and drain."""

    async def in_process(url: str) -> Waits:
        async with AsyncClient(url) as client, Worker(tasks.app, url):
            ids = []
            for _ in range(200):
                await asyncio.sleep(0.03)
                ids.append(await client.enqueue("async", {"sent": time.time()}))
            return Waits([1000 * (await client.wait(each, 10)).result for each in ids])

    async def commits(url: str) -> Waits:
        async with AsyncClient(url) as client:
            found = []
            for _ in range(100):
                await asyncio.sleep(0.03)
                began = time.perf_counter()
                await client.enqueue("async")
                found.append(1000 * (time.perf_counter() - began))
            return Waits(found)

    with tempfile.TemporaryDirectory(dir=cache_directory()) as folder, site(Path(folder)) as s:
        say("SQLite: pickup in one process", uvloop.run(in_process(s.url)))
        say("SQLite: the enqueue alone", uvloop.run(commits(s.url)))
        s.fill(150_000)
        say("SQLite: drain", per_second(s.drain()))


def telemetry(server: Server) -> None:
    """Drain and pickup with OTLP export on, at its default sampling."""
    port = free_port()
    exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}

    def drain(**environment: str) -> float:
        with site(server) as s:
            s.fill(300_000)
            return s.drain(**environment)

    with python("benchmarks.wide.tasks", str(port), port=port) as receiver:
        off, on = medians(drain, lambda: drain(**exporting))
        say("Drain without export; with it", f"{per_second(off)}; {per_second(on, off)}")
        traced, base = _pickups_with_and_without(server, 400, **exporting)
        say("Pickup with export, and without", traced.against(base))
        if b"/v1/traces" not in receiver.stderr():
            raise receiver.failure("received no span")
