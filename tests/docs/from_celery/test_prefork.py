"""The rows about child processes."""

import os
from datetime import timedelta

import pytest

from tests.docs.from_celery import prefork_app
from tests.docs.from_celery.rows import row
from tests.support.processes import ROOT
from tests.support.store_access import sql
from tests.support.waiting import eventually
from tests.support.workers import worker_on_thread


@pytest.fixture
def marks(monkeypatch, tmp_path):
    (tmp_path / "marks").mkdir()
    monkeypatch.setenv("LIFESPAN_MARKS", str(tmp_path / "marks"))
    return tmp_path / "marks"


@pytest.fixture
def run(url, client, marks, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)

    def until_ended(*ids, **settings):
        with worker_on_thread(url, prefork_app.app, concurrency=1, drain_timeout=30, **settings):
            return [client.wait(each, 60) for each in ids]

    return until_ended


@row("Tasks run in a prefork pool", "`worker_max_tasks_per_child`")
@row("`worker_process_init`, `worker_process_shutdown`, `worker_shutdown`")
def test_children_run_on_their_main_threads_in_the_lifespan_and_are_replaced(client, run, marks):
    ids = [client.enqueue("where"), *(client.enqueue("where.child", 0) for _ in range(3))]

    shared, first, second, third = (job.result for job in run(*ids, max_jobs_per_child=2))

    assert shared == [os.getpid(), False]
    assert first == second != third and first[0] != os.getpid() and first[1]
    assert [(marks / str(pid)).read_text() for pid, _ in (shared, first)] == ["left", "left"]


@row("`worker_max_memory_per_child`")
def test_child_that_passes_the_memory_limit_finishes_its_job_and_is_replaced(client, run):
    ids = [client.enqueue("where.child", size) for size in (0, 200 * 2**20, 0)]

    small, large, after = (job.result for job in run(*ids, max_child_memory="200MiB"))

    assert small == large != after


@row("`soft_time_limit`, `SoftTimeLimitExceeded`")
def test_timeout_is_raised_in_the_handler_and_spends_an_attempt(client, run, tmp_path):
    [job] = run(client.enqueue("tidy", str(tmp_path)))

    assert (job.state, job.attempt, job.progress) == ("failed", 2, "caught")
    assert sorted(each.name for each in tmp_path.glob("tidied-*")) == ["tidied-1", "tidied-2"]


@row("`time_limit`")
@pytest.mark.parametrize("grace", [0, 0.3])
def test_child_that_ignores_the_timeout_is_killed_after_the_grace(client, run, tmp_path, grace):
    [job] = run(client.enqueue(f"stubborn.{grace}", str(tmp_path / "pid")))

    assert job.state == "failed" and "Timed out" in job.error
    assert job.finished_at - job.started_at >= timedelta(seconds=0.5 + grace)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@row("A task is acknowledged before it runs", "`task_failure`")
def test_killed_child_runs_again_and_is_reported_only_after_its_last_attempt(client, run):
    again, last = run(client.enqueue("crash"), client.enqueue("crash", max_attempts=1))

    assert (again.state, again.attempt, last.state) == ("succeeded", 2, "failed")
    [alert] = client.jobs(kind="alert")
    assert (alert.args["id"], alert.args["state"]) == (last.id, "failed")


async def test_lease_renews_itself(client, workers):
    await workers.start(lease=1)
    await workers.wait_until_held(client.enqueue("hold"))
    [first] = sql(client.store, query := "SELECT lease_until, token FROM {schema}.job")

    await eventually(lambda: sql(client.store, query)[0] > first)

    assert sql(client.store, query)[0][1] == first[1]
