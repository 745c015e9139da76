"""Handlers with process=True: what crosses to and from a child, and how a child ends."""

import asyncio
import os
import signal
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from pumphouse import Client, Worker
from pumphouse.model import payloads
from tests.runners import process_app
from tests.support.toolchain import system_program
from tests.support.waiting import eventually, until

pytestmark = pytest.mark.usefixtures("importable")


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])


@pytest.fixture
async def final_record(sqlite_url):
    """Runs a worker, and gives a function that waits for a job to end."""
    async with Worker(process_app.app, sqlite_url, concurrency=3, poll_interval=0.1):
        yield lambda job_id: process_app.app.async_client.wait(job_id, 60)


def is_running(pid):
    state = subprocess.run(
        [system_program("ps"), "-o", "stat=", "-p", str(pid)], capture_output=True
    ).stdout
    return state.strip()[:1] not in (b"", b"Z")


def pids_in(path):
    return path.exists() and [int(word) for word in path.read_text().split()]


async def test_child_is_reused_and_has_all_that_a_handler_has(final_record, caplog):
    first = await final_record(process_app.describe.enqueue(process_app.Size(3)))
    pid = first.result["pid"]
    assert pid != os.getpid()
    assert (first.result["resources"], first.result["tagged"], first.progress) == (pid, pid, "half")
    assert process_app.app.client.get(first.result["follower"]).queue == "elsewhere"
    assert "Width 3" in caplog.messages
    assert (await final_record(process_app.describe.enqueue(process_app.Size(4)))).result[
        "pid"
    ] == pid
    large = "é" * 1_500_000
    assert (await final_record(process_app.echo.enqueue(large))).result == large
    results = await asyncio.gather(*(final_record(process_app.echo.enqueue(n)) for n in range(30)))
    assert [each.result for each in results] == list(range(30))


async def test_errors_and_verdicts_cross_from_the_child(final_record, caplog):
    raised = await final_record(process_app.end_with.enqueue("raise"))
    assert "KeyError" in caplog.text and "process_app.py" in caplog.text
    assert "missing" not in caplog.text
    assert raised.error.startswith("KeyError: 'missing'")
    assert "process_app.py" in raised.error
    assert (await final_record(process_app.end_with.enqueue("sys.exit"))).error.startswith(
        "SystemExit: 4"
    )
    failed = await final_record(process_app.end_with.enqueue("fail", max_attempts=5))
    assert (failed.attempt, failed.error) == (1, "Never.")
    misfit = process_app.app.client.enqueue("describe", {"width": "wide"})
    assert "do not fit" in (await final_record(misfit)).error
    snoozed, get = process_app.end_with.enqueue("snooze"), process_app.app.client.get
    await eventually(lambda: (get(snoozed).run_at - get(snoozed).created_at).seconds >= 3600)
    assert get(snoozed).attempt == 0


async def test_crash_is_an_ordinary_failed_attempt(final_record):
    assert (
        "exited with status 3" in (await final_record(process_app.end_with.enqueue("exit"))).error
    )
    assert (
        "exited with status 5" in (await final_record(process_app.end_with.enqueue("fork"))).error
    )
    record = await final_record(process_app.end_with.enqueue("kill", max_attempts=2))
    assert (record.state, record.attempt) == ("succeeded", 2)
    crash = process_app.app.client.details(record.id).attempts[0]
    assert crash.outcome == "error"
    assert "signal 9" in crash.error


async def test_job_that_committed_its_success_survives_a_crash_just_after(final_record, sqlite_url):
    record = await final_record(process_app.commit.enqueue(sqlite_url.removeprefix("sqlite:///")))
    assert (record.state, record.result) == ("succeeded", [14])


async def test_timeout_ends_the_child_and_whatever_it_started(final_record, tmp_path):
    # On a busy machine the handler may not have written the file in time, so try until it has.
    while not pids_in(tmp_path / "pids"):
        record = await final_record(process_app.spin.enqueue(str(tmp_path / "pids"), timeout=0.5))
        assert record.error == "Timed out after 0.5 s."
    child, helper = pids_in(tmp_path / "pids")
    assert not is_running(child)
    await eventually(lambda: not is_running(helper))
    assert (await final_record(process_app.echo.enqueue(1))).result == 1


async def test_wait_for_a_child_does_not_count_towards_a_timeout(
    final_record, tmp_path, monkeypatch
):
    monkeypatch.setenv("STARTUP_GATE", str(gate := tmp_path / "gate"))
    holder = process_app.outlast.enqueue(str(gate))
    await eventually(lambda: process_app.app.client.get(holder).progress)
    waiter = process_app.clean_up.enqueue(str(tmp_path / "cleaned"), timeout=0.2, max_attempts=1)
    await eventually(lambda: process_app.app.client.get(waiter).state != "pending")
    # This job starts later than the waiter, with no child to wait for, and has a longer timeout.
    await final_record(process_app.hang_in_worker.enqueue(timeout=0.5))
    assert process_app.app.client.get(waiter).state == "running"
    gate.touch()
    assert (await final_record(waiter)).error == "Timed out after 0.2 s."


async def test_wait_for_a_child_is_part_of_the_pickup(final_record, tmp_path, monkeypatch):
    monkeypatch.setenv("STARTUP_GATE", str(gate := tmp_path / "gate"))
    client = process_app.app.client
    holder = process_app.outlast.enqueue(str(gate))
    await eventually(lambda: client.get(holder).progress)
    waiter, cancelled = (process_app.echo.enqueue(number) for number in range(2))
    await eventually(lambda: client.get(cancelled).state == "running")
    client.cancel(cancelled)
    never_started = await final_record(cancelled)
    assert (never_started.state, never_started.started_at) == ("cancelled", None)
    claimed = client.get(waiter)
    # The wait for a child has to outweigh all that came before it.
    long_enough = claimed.claimed_at + 3 * (claimed.claimed_at - claimed.run_at) + timedelta(0, 1)
    await eventually(lambda: client.inspector.now() > long_enough + timedelta(0, 1))
    gate.touch()
    job = await final_record(waiter)
    assert job.started_at > long_enough
    assert job.wait_cause == "no_worker"


@pytest.mark.parametrize("max_attempts", [1, 2])
async def test_exit_from_a_thread_that_a_job_left_costs_the_next_job_no_attempt(
    final_record, tmp_path, max_attempts
):
    path = str(tmp_path / "exit")
    pid = (await final_record(process_app.leave_a_thread.enqueue(path))).result
    args = {"pid": pid, "path": path}
    job_id = process_app.wake_the_thread.enqueue(args, max_attempts=max_attempts, retry_delay=0.01)
    job = await final_record(job_id)
    assert (job.state, job.attempt) == ("succeeded", 1)
    await eventually(lambda: not is_running(pid))


async def test_idle_threads_of_pools_do_not_keep_a_child_from_being_reused(final_record):
    jobs = [await final_record(process_app.use_shared_threads.enqueue()) for _ in range(3)]
    assert [job.result for job in jobs] == [jobs[0].result] * 3 != [None] * 3


async def test_spare_children_end_when_idle(sqlite_url, tmp_path, monkeypatch):
    monkeypatch.setattr("pumphouse.runners.process.pool._IDLE_SECONDS", 0.1)
    async with Worker(process_app.app, sqlite_url, poll_interval=0.1):
        client = process_app.app.async_client
        holder = process_app.outlast.enqueue(str(tmp_path / "release"))
        await eventually(lambda: process_app.app.client.get(holder).progress)
        spare = await client.wait(process_app.describe.enqueue(process_app.Size(1)), 60)
        (tmp_path / "release").touch()
        await eventually(lambda: not is_running(spare.result["pid"]))


async def test_cancel_lets_an_async_handler_clean_up_first(final_record, tmp_path):
    job_id = process_app.clean_up.enqueue(str(tmp_path / "cleaned"))
    await eventually(lambda: process_app.app.client.get(job_id).progress == "waiting")
    process_app.app.client.cancel(job_id)
    assert (await final_record(job_id)).state == "cancelled"
    await eventually(lambda: (tmp_path / "cleaned").exists())
    assert (tmp_path / "cleaned").read_text() == "True"


async def test_work_that_a_child_finishes_before_it_is_killed_is_a_success(
    sqlite_url, tmp_path, monkeypatch
):
    monkeypatch.setattr("pumphouse.pump.executor.HASTY_GRACE", 30)
    async with Worker(process_app.app, sqlite_url, poll_interval=0.1) as worker:
        job_id = process_app.deaf.enqueue(str(tmp_path / "release"))
        await eventually(lambda: process_app.app.client.get(job_id).progress)
        worker.hurry()
        assert all(run.interrupted for run in worker.pump.executor.busy)
        (tmp_path / "release").touch()
        job = await process_app.app.async_client.wait(job_id, 30)
    assert (job.result, job.attempt) == ("done", 1)


async def test_large_job_for_a_frozen_child_times_out_without_blocking_the_worker(final_record):
    pid = (await final_record(process_app.describe.enqueue(process_app.Size(1)))).result["pid"]
    os.kill(pid, signal.SIGSTOP)
    large = "x" * (payloads.MAX_BYTES - 2)
    record = await final_record(process_app.echo.enqueue(large, timeout=0.2, max_attempts=1))
    assert record.error == "Timed out after 0.2 s."
    assert (await final_record(process_app.echo.enqueue(large))).result == large
    await eventually(lambda: not is_running(pid))


async def test_no_child_outlives_an_embedded_worker(sqlite_url, tmp_path):
    async with Worker(process_app.app, sqlite_url, drain_timeout=0):
        job_id = process_app.spin.enqueue(str(tmp_path / "pids"), max_attempts=2)
        busy, _ = await eventually(lambda: pids_in(tmp_path / "pids"))
        described = process_app.describe.enqueue(process_app.Size(1))
        idle = (await process_app.app.async_client.wait(described, 60)).result["pid"]
    assert not is_running(busy)
    assert not is_running(idle)
    with Client(sqlite_url) as client:
        assert (client.get(job_id).state, client.get(job_id).attempt) == ("pending", 0)


def test_children_ignore_sigterm_but_die_with_a_killed_worker(processes, sqlite_url, tmp_path):
    worker = processes.pumphouse("worker", "tests.runners.process_app:app", "--url", sqlite_url)
    with Client(sqlite_url) as client:
        pid = client.wait(client.enqueue("describe", {"width": 1}), 60).result["pid"]
        os.kill(pid, signal.SIGTERM)
        assert client.wait(client.enqueue("describe", {"width": 1}), 60).result["pid"] == pid
        client.enqueue("spin", str(tmp_path / "pids"))
    pids = worker.wait_until(lambda: pids_in(tmp_path / "pids"))
    worker.signal(signal.SIGKILL)
    until(lambda: not any(map(is_running, pids)))


def test_children_die_when_their_worker_restarts_itself(processes, sqlite_url, tmp_path):
    options = "--url", sqlite_url, "--reload", "--drain-timeout", "0s"
    worker = processes.pumphouse("worker", "tests.runners.process_app:app", *options)
    with Client(sqlite_url) as client:
        client.enqueue("spin", str(tmp_path / "pids"))
        pids = worker.wait_until(lambda: pids_in(tmp_path / "pids"))
        (tmp_path / "edited.py").touch()
        worker.wait_until(lambda: not any(map(is_running, pids)))
        assert client.wait(client.enqueue("echo", 1), 60).result == 1


def test_job_enqueued_in_a_child_belongs_to_the_jobs_trace(processes, sqlite_url, otlp):
    arguments = "worker", "tests.runners.process_app:app", "--url", sqlite_url
    worker = processes.pumphouse(*arguments, env=otlp.environment)
    with Client(sqlite_url) as client:
        client.wait(client.enqueue("describe", {"width": 1}), 60)
    worker.wait_until(lambda: otlp.spans("process default") and otlp.spans("send elsewhere"))
    [process], [send] = otlp.spans("process default"), otlp.spans("send elsewhere")
    assert (send.trace_id, send.parent_id) == (process.trace_id, process.span_id)
