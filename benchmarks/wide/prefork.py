"""Child processes against Celery's prefork pool, with as many processes and the same Python."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import BenchError
from benchmarks.harness.clock import wait_until
from benchmarks.harness.install import INSTALL_SECONDS, cache_directory
from benchmarks.harness.postgres import Server
from benchmarks.harness.process import Command, Process, run
from benchmarks.wide.measure import (
    ROOT,
    free_port,
    fresh_store,
    is_listening,
    medians,
    per_second,
    print_row,
)
from pumphouse import NewJob

CELERY = "celery[redis]==5.7.0"
REDIS = "redis-server==8.8.0"
_SECONDS = 3


def prefork(server: Server) -> None:
    """A drain with `process=True`, against Celery's prefork pool on Redis with acks_late."""
    for processes in (2, 8):
        ours, one, default = medians(
            partial(pumphouse_rate, server, processes),
            *(partial(celery_rate, processes, multiplier) for multiplier in (1, 4)),
        )
        print_row(
            f"{processes} processes: Celery with a prefetch of 1; its default of 4; Pumphouse",
            f"{per_second(one)}; {per_second(default)}; {per_second(ours)}"
            f" ({ours / max(one, default):.1f} times the faster)",
        )


def pumphouse_rate(server: Server, processes: int) -> float:
    count = 120_000
    with fresh_store(server) as store:
        store.fill(count, lambda n: NewJob("process", {"id": n}))
        store.vacuum()
        with store.worker(concurrency=processes):
            return _rate(lambda: store.sql("SELECT count(*) FROM {schema}.history")[0][0], count)


def celery_rate(processes: int, prefetch_multiplier: int) -> float:
    from tests.support import toolchain

    count, port, python, programs = 25_000, free_port(), _celery_python(), toolchain.install(REDIS)

    def acknowledged() -> int:
        script = "return redis.call('llen', 'celery') + redis.call('hlen', 'unacked')"
        return count - int(run([programs / "redis-cli", "-p", str(port), "eval", script, "0"]))

    # Redis keeps its defaults, so it flushes nothing to disk for a task.
    redis: Command = [programs / "redis-server", "--bind", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryDirectory() as folder, Process(redis, cwd=folder) as broker:
        if not wait_until(lambda: is_listening(port), 30):
            raise broker.failure("did not listen")
        env = os.environ | {"CELERY_BROKER_URL": f"redis://127.0.0.1:{port}", "C_FORCE_ROOT": "1"}
        cwd = ROOT / "benchmarks/adapters"
        run([python, "-B", "celery_tasks.py", str(count)], 300, cwd=cwd, env=env)
        worker = [
            *("-B", "-m", "celery", "--app=celery_tasks", "worker", "--pool=prefork"),
            *(f"--concurrency={processes}", f"--prefetch-multiplier={prefetch_multiplier}"),
            *("--loglevel=warning", "--without-gossip", "--without-mingle", "--without-heartbeat"),
        ]
        with Process([python, *worker], cwd=cwd, env=env, stop_signal=signal.SIGKILL):
            return _rate(acknowledged, count)


def _rate(ended: Callable[[], int], backlog: int) -> float:
    """Jobs whose ends are recorded in each second, once every process has had time to start."""
    if not wait_until(lambda: ended() >= 1_000, 120, 0.2):
        raise BenchError("the drain did not begin")
    time.sleep(1)
    began, before = time.perf_counter(), ended()
    time.sleep(_SECONDS)
    elapsed, after = time.perf_counter() - began, ended()
    if after >= backlog:
        raise BenchError("the backlog ran out before the time did: make it larger")
    return (after - before) / elapsed


def _celery_python() -> Path:
    directory = cache_directory() / f"{CELERY}-{sys.implementation.cache_tag}".replace(
        "[redis]", ""
    )
    python, marker = directory / "bin/python", directory / "installed"
    if not marker.exists():
        print("installing celery", file=sys.stderr)
        run([sys.executable, "-m", "venv", "--clear", directory], INSTALL_SECONDS)
        run([python, "-m", "pip", "install", CELERY, "hiredis"], INSTALL_SECONDS)
        marker.touch()
    return python
