import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from pumphouse import App, NewJob
from pumphouse.engine import expiry
from pumphouse.model.attempts import Outcome, Verdict
from tests.conformance.marks import one_client
from tests.support.jobs import all_ended
from tests.support.store_access import sql, states

pytestmark = one_client


def pass_the_expiry(store):
    sql(store, "UPDATE {schema}.job SET expires_at = 1 WHERE expires_at IS NOT NULL")


def has_expired(job):
    return (job.state, job.attempt) == ("cancelled", 0) and "expired" in job.error


async def test_claim_passes_over_expired_jobs_which_are_cancelled_in_batches(
    client, pump, store, monkeypatch
):
    monkeypatch.setattr(expiry, "BATCH", 3)
    stale = await client.enqueue_many([NewJob("kind", expires="1h")] * 5)
    pass_the_expiry(store)
    fresh = await client.enqueue("kind", expires="1h")

    assert await pump.claim(count=1) == [fresh]
    assert [expiry.cancel_expired(store)[0] for _ in range(3)] == [3, 2, 0]
    assert all(map(has_expired, await all_ended(client, *stale)))


async def test_any_worker_cancels_a_job_that_expires_whatever_it_waits_for(client, workers):
    await client.pause("paused")
    await client.set_limits("keyed", rate_per_key="1/h")
    parent = await client.enqueue("echo", delay="1h")
    soon = datetime.now(UTC) + timedelta(seconds=0.3)
    ids = await client.enqueue_many(
        NewJob("echo", expires=soon, **options)
        for options in (
            {"queue": "paused"},
            {"queue": "nobody serves this"},
            {"queue": "keyed", "concurrency_key": "a"},
            {"depends_on": [parent]},
        )
    )
    ids.append(await client.enqueue("echo", delay="1h", expires="2h"))
    sql(client.store, "UPDATE {schema}.job SET expires_at = 1 WHERE id = :id", id=ids[-1])

    await workers.start(queues=["default", "paused"])

    assert all(map(has_expired, await all_ended(client, *ids)))
    assert workers.started == []


async def test_expired_job_frees_its_key_and_cancels_its_children(client, pump, store):
    first = await client.enqueue("kind", ordering_key="a", expires="1h")
    second = await client.enqueue("kind", ordering_key="a")
    child = await client.enqueue("kind", depends_on=[first])
    pump.review("default")
    pass_the_expiry(store)

    pump.review(*expiry.cancel_expired(store)[1])

    assert await pump.claim() == [second]
    assert await states(client, first, child) == ["cancelled"] * 2


@pytest.mark.parametrize("verdict", [Verdict.LOST, Verdict.SNOOZED, Verdict.HANDED_BACK])
async def test_job_that_has_started_no_longer_expires(client, pump, store, verdict):
    job = await client.enqueue("kind", expires="1h")
    await pump.claim()
    pump.settle(pump.outcome(job, verdict))
    pass_the_expiry(store)

    assert expiry.cancel_expired(store)[0] == 0
    assert await pump.claim() == [job]
    assert pump.jobs[job].expires_at(by_default=1) is None


async def test_job_that_an_old_worker_snoozed_no_longer_expires(client, pump, store):
    job = await client.enqueue("kind", expires="1h")
    await pump.claim()
    pump.settle(pump.outcome(job, Verdict.SNOOZED))
    sql(store, "UPDATE {schema}.job SET never_expires = NULL, expires_at = 1")

    expiry.cancel_expired(store)

    assert await pump.claim() == [job]


async def test_job_that_was_handed_back_before_its_start_expires(client, pump, store):
    job = await client.enqueue("kind", expires="1h")
    await pump.claim()
    pump.settle(Outcome(job, pump.tokens[job], Verdict.HANDED_BACK))
    pass_the_expiry(store)

    assert await pump.claim() == []
    expiry.cancel_expired(store)
    assert has_expired(await client.get(job))


async def test_job_that_expires_between_its_claim_and_its_start_does_not_start(client, workers):
    worker = await workers.start()
    claim = worker.pump.channel.claim

    async def answer_late(request):
        answer = await claim(request)
        for job in answer.queues[0].jobs:
            await asyncio.sleep((job.extras.expires_at - answer.began_at) / 1e6 + 0.1)
        return answer

    worker.pump.channel.claim = answer_late
    [job] = await all_ended(client, await client.enqueue("echo", expires=0.4))

    assert has_expired(job) and workers.started == []
    assert (await client.details(job.id)).attempts == []


async def test_handlers_expiry_holds_for_a_job_enqueued_by_kind_until_it_is_retried(
    client, workers, store
):
    app = App()
    app.handler("brief", expires="1m")(lambda job: "ran")
    ids = await client.enqueue_many([NewJob("brief"), NewJob("brief", expires="1h")])
    sql(store, "UPDATE {schema}.job SET created_at = created_at - 61000000")
    ids.append(await client.enqueue("brief"))

    await workers.start(app)

    stale, *others = await all_ended(client, *ids)
    assert has_expired(stale) and [job.result for job in others] == ["ran", "ran"]
    await client.retry(stale.id)
    assert (await all_ended(client, stale.id))[0].result == "ran"


@pytest.mark.parametrize("on_duplicate", ["keep", "replace"])
async def test_handlers_expiry_spares_a_new_call_that_an_old_job_absorbed(
    client, workers, store, on_duplicate
):
    app = App()
    app.handler("brief", expires="1m")(lambda job: "ran")
    first = await client.enqueue("brief", coalesce_key="key")
    sql(store, "UPDATE {schema}.job SET created_at = created_at - 61000000")
    assert await client.enqueue("brief", coalesce_key="key", on_duplicate=on_duplicate) == first

    await workers.start(app)

    assert (await all_ended(client, first))[0].result == "ran"


async def test_autoscaler_knows_when_a_worker_is_needed_to_cancel_a_job(client):
    await client.pause("default")
    await client.enqueue("kind", queue="other", expires="1m")
    await client.enqueue("kind", expires="1h")

    demand = client.blocking.inspector.demand(("default",), "owner")

    assert (demand.due, demand.next_due_in) == (0, pytest.approx(3600, abs=30))


async def test_handler_sees_its_jobs_tags_and_times(client, workers):
    app, seen = App(), {}

    @app.handler("look")
    def look(job):
        seen[job.id] = (job.tags, job.created_at, job.run_at, job.scheduled_for)

    await workers.start(app)
    ids = await client.enqueue_many(
        [NewJob("look"), NewJob("look", delay=0.01), NewJob("look", tags={"né": '"a\\'})]
    )

    for job in await all_ended(client, *ids):
        assert seen[job.id] == (job.tags, job.created_at, job.run_at, None)
    assert seen[ids[2]][0] == {"né": '"a\\'}


async def test_handler_sees_its_schedules_tick(client, workers, store):
    app = App()
    app.handler("look")(lambda job: job.scheduled_for)
    job_id = await client.enqueue("look")
    sql(store, "UPDATE {schema}.job SET scheduled_for = 1893456000000000")

    await workers.start(app)

    assert (await all_ended(client, job_id))[0].result == "2030-01-01T00:00:00Z"
