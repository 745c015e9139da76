"""A fresh store to measure, and the two basic measurements: drain rate and pickup latency."""

import os
import random
import signal
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import BenchError
from benchmarks.harness.clock import wait_until
from benchmarks.harness.postgres import Server
from benchmarks.harness.process import Process
from pumphouse import Client, NewJob
from pumphouse.stores.base import Mode

ROOT = Path(__file__).parents[2]
APP = "benchmarks.wide.tasks:app"


class Latencies(NamedTuple):
    milliseconds: list[float]

    def quantile(self, fraction: float) -> float:
        return sorted(self.milliseconds)[round(fraction * (len(self.milliseconds) - 1))]

    def __str__(self) -> str:
        return f"{self.quantile(0.5):.2f} / {self.quantile(0.99):.2f} ms"

    def against(self, base: "Latencies") -> str:
        return f"{self} against {base} ({self.quantile(0.5) / base.quantile(0.5):.0%})"


def print_row(what: str, figure: object) -> None:
    print(f"| {what} | {figure} |", flush=True)


def per_second(rate: float, base: float | None = None) -> str:
    return f"{rate:,.0f}/s" + (f" ({rate / base:.0%})" if base else "")


def medians(*measures: Callable[[], float], rounds: int = 3) -> list[float]:
    """Each measure's median. They take turns, so that drift in speed affects them all alike."""
    found = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*found, strict=True)]


def timed(call: Callable[[], object], count: int) -> Latencies:
    found = []
    for _ in range(count):
        began = time.perf_counter()
        call()
        found.append(1000 * (time.perf_counter() - began))
    return Latencies(found)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def python_module(
    *arguments: str, port: int | None = None, **environment: str
) -> Iterator[Process]:
    command = [sys.executable, "-m", *arguments]
    env = os.environ | environment
    with Process(command, cwd=ROOT, env=env, stop_signal=signal.SIGTERM) as process:
        if port and not wait_until(lambda: is_listening(port), 30):
            raise process.failure("did not listen")
        yield process


class BenchStore:
    """A migrated store, with ways to fill it and to run workers on it."""

    def __init__(self, url: str, client: Client) -> None:
        self.url = url
        self.client = client
        self.peak_mib = 0.0

    def sql(self, text: str) -> list[tuple[Any, ...]]:
        store = self.client.store
        with store.session(Mode.LONG) as session:
            return session.execute(store.dialect.expand(text), ())

    def fill(self, count: int, job: Callable[[int], NewJob] | NewJob | None = None) -> None:
        make = job if callable(job) else lambda n: job or NewJob("async", {"id": n})
        self.client.enqueue_stream(map(make, range(count)))

    def vacuum(self) -> None:
        if self.url.startswith("postgres"):
            import psycopg

            with psycopg.connect(self.url, autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")
                connection.execute("CHECKPOINT")

    @contextmanager
    def worker(
        self, *options: str, target: str = APP, concurrency: int | None = 100, **environment: str
    ) -> Iterator[Process]:
        before = len(self.client.workers())
        arguments = [target, "--url", self.url, *options]
        if concurrency:
            arguments.append(f"--concurrency={concurrency}")
        with python_module("pumphouse", "worker", *arguments, **environment) as process:
            if not wait_until(lambda: len(self.client.workers()) > before, 30, 0.02):
                raise process.failure("did not start")
            yield process
            self.peak_mib = process.memory_mib("VmHWM")

    def drain(self, *options: str, seconds: float = 4, **settings: Any) -> float:
        """Jobs a second, from the first start to the last stored completion, within `seconds`."""
        self.vacuum()
        since = time.time_ns() // 1000
        waiting = "SELECT id FROM {schema}.job WHERE state <> {scheduled} ORDER BY id DESC LIMIT 1"
        with self.worker(*options, **settings):
            wait_until(lambda: not self.sql(waiting), seconds, 0.25)
        [(count, span)] = self.sql(
            "SELECT count(*), max(finished_at) - min(started_at) FROM {schema}.history"
            f" WHERE state IN ({{succeeded}}, {{failed}}) AND started_at > {since}"
        )
        if not count:
            raise BenchError("no job ran")
        return float(count / span * 1e6)

    def pickup(self, count: int = 200, kind: str = "async") -> Latencies:
        return pickups([self], count, kind)[0]


def pickups(
    stores: list[BenchStore], count: int = 200, kind: str = "async", **options: Any
) -> list[Latencies]:
    """For each store, the times from just before an enqueue until its handler starts.

    The stores take turns, since an idle machine's speed drifts by more than they differ.
    """
    ids: dict[BenchStore, list[int]] = {each: [] for each in stores}
    for _ in range(count + 10):
        for each in random.sample(stores, len(stores)):
            time.sleep(random.uniform(0.02, 0.04))
            ids[each].append(each.client.enqueue(kind, {"sent": time.time()}, **options))
    return [
        Latencies([1000 * store.client.wait(n, 60).result for n in ids[store][10:]])
        for store in stores
    ]


@contextmanager
def fresh_store(
    where: Server | Path, name: str = "bench", **settings: object
) -> Iterator[BenchStore]:
    """A new database with these settings on a PostgreSQL server, or an SQLite file in a folder."""
    with ExitStack() as stack:
        if isinstance(where, Path):
            url = f"sqlite:///{where}/{time.time_ns()}.db"
        else:
            database = stack.enter_context(where.fresh_database(name))
            for setting, value in settings.items():
                database.execute(f"ALTER DATABASE {name} SET {setting} = {value}")
            url = database.dsn
        client = stack.enter_context(Client(url))
        client.migrate()
        yield BenchStore(url, client)
