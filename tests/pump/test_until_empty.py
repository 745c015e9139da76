"""A worker can run until nothing is due or running in its queues."""

import asyncio
import time

import pytest

from pumphouse import App, NewJob, Worker
from pumphouse.engine import emptiness, schedules
from tests.support.jobs import new_jobs
from tests.support.store_access import ManualPump, sql


@pytest.fixture
def work():
    app = App()
    app.handler("kind")(lambda job: None)
    app.handler("spawn")(lambda job: job.client.enqueue("kind", queue="other"))
    app.handler("error", retry_delay=3600)(lambda job: 1 / 0)
    return app


async def run_until_empty(app, url, queues=("default",)):
    async with Worker(app, url, queues=queues) as worker, asyncio.timeout(30):
        await worker.until_empty()


async def test_jobs_that_other_jobs_or_time_release_are_run_first(client, url, work):
    client.set_limits("default", max_running_per_key=1)
    client.set_limits("rated", rate="10/s")
    client.set_limits("keyed", rate_per_key="10/s")
    parent = NewJob("kind")
    client.enqueue_many([
        *(parent, NewJob("spawn", depends_on=[parent])),
        *(NewJob("kind", ordering_key="a") for _ in range(3)),
        *(NewJob("kind", concurrency_key="a") for _ in range(3)),
        *(NewJob("kind", queue="rated") for _ in range(3)),
        *(NewJob("kind", queue="keyed", concurrency_key="a") for _ in range(6)),
    ])  # fmt: skip
    await run_until_empty(work, url, ["other", "default", "rated", "keyed"])
    assert [job.state for job in client.jobs()] == ["succeeded"] * 18


async def test_overdue_tick_is_run_however_slowly_it_fires(client, url, work, monkeypatch):
    def slowly(*args, fire=schedules.enqueue_due):
        time.sleep(0.5)
        return fire(*args)

    monkeypatch.setattr(schedules, "enqueue_due", slowly)
    client.set_schedule("hourly", kind="kind", every="1h")
    sql(client.store, "UPDATE {schema}.schedule SET next_tick_at = next_tick_at - 3600000000")
    await run_until_empty(work, url)
    assert [job.state for job in client.jobs()] == ["succeeded"]


async def test_jobs_that_cannot_run_now_do_not_hold_the_worker(client, url, work):
    client.pause("paused")
    elsewhere = NewJob("kind", queue="elsewhere")
    client.enqueue_many([
        *(NewJob("error"), NewJob("kind", delay=3600), NewJob("kind", queue="paused")),
        *(elsewhere, NewJob("kind", depends_on=[elsewhere]), *new_jobs(30, "unknown")),
    ])  # fmt: skip
    await run_until_empty(work, url, ["default", "paused"])
    assert {job.state for job in client.jobs()} == {"pending", "blocked"}
    assert client.jobs(kind="error")[0].attempt == 1


async def test_another_workers_job_counts_even_in_a_paused_queue(client):
    job_id, other = client.enqueue("kind"), ManualPump(client.store)
    assert await other.claim("default") == [job_id]
    client.pause("default")
    assert not emptiness.is_empty(client.store, ["default"], [])
    assert emptiness.is_empty(client.store, ["another"], [])
    other.close()
