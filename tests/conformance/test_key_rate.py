import json
from datetime import timedelta
from itertools import combinations

import pytest

from pumphouse import InvalidInput, NewJob
from pumphouse.engine import declarations, permits
from pumphouse.model import claims
from pumphouse.model.attempts import Verdict
from pumphouse.model.queues import Limits
from pumphouse.spec.declarations import declarations_of
from pumphouse.spec.pump_json import from_pump_json
from tests.conformance.marks import one_client, with_and_without_hints
from tests.support.jobs import all_ended
from tests.support.store_access import sql
from tests.support.waiting import eventually

pytestmark = one_client

HOUR = 3_600_000_000


def jobs_of(key, count=1, kind="kind", **options):
    return [NewJob(kind, concurrency_key=key, **options) for _ in range(count)]


def pass_time(store, by=HOUR):
    for table, columns in (
        ("key_permit", ("next_permit", "due_at")),
        ("job", ("claimed_at", "run_at")),
        ("history", ("claimed_at",)),
    ):
        earlier = ", ".join(f"{column} = {column} - :by" for column in columns)
        sql(store, f"UPDATE {{schema}}.{table} SET {earlier}", by=by)


def keys_with_state(store):
    return {key for (key,) in sql(store, "SELECT concurrency_key FROM {schema}.key_permit")}


async def test_each_key_starts_one_job_a_permit_and_delays_no_other(client, pump, store):
    await client.set_limits("default", rate_per_key="1/h")
    big = await client.enqueue_many(jobs_of("big", 300))
    others = await client.enqueue_many([*jobs_of("small"), NewJob("kind"), NewJob("kind")])

    assert sorted(await pump.claim()) == [big[0], *others]
    pump.succeed(*others)
    await pump.complete(big[0])
    assert await pump.claim() == []
    pass_time(store)
    assert await pump.claim() == big[1:2]
    pass_time(store, 5 * HOUR)
    assert (await pump.claim(), await pump.claim()) == (big[2:3], [])


async def test_claim_says_when_a_permit_is_due_and_the_job_says_what_it_waits_for(client, pump):
    await client.set_limits("default", rate_per_key="1/h")
    first, second = await client.enqueue_many(jobs_of("acme", 2))
    assert await pump.claim() == [first]
    pass_time(pump.store, claims.FIRST_PERMIT_CHECK)
    assert (await pump.claim_once()).flags & claims.PERMIT_DUE
    pump.review("default")

    found, details = await pump.claim_once(), await client.details(second)

    began = (await client.get(first)).claimed_at.timestamp()
    assert found.next_due / 1e6 == pytest.approx(began + 3600, abs=0.02, rel=0)
    assert (details.job.state, details.waiting_cause) == ("blocked", "limited")
    assert 'the concurrency key "acme" is limited to 1/h' in details.waiting_for
    [queue] = client.blocking.inspector.waiting_queues()
    assert (queue.due, queue.blocked, queue.cause) == (0, 1, "limited")


async def test_permit_is_spent_at_the_claim_however_late_that_is(client, pump, store):
    await client.set_limits("default", rate_per_key="1/h")
    ids = await client.enqueue_many(jobs_of("a", 5))
    for _ in range(3):  # The workers are too busy to claim.
        pump.review("default")
        pass_time(store)
    pump.review("default")

    found = await pump.claim_once()

    assert ([job.id for job in found.jobs], found.flags & claims.REVIEW) == (ids[:1], claims.REVIEW)
    assert await pump.claim() == []
    pass_time(store, HOUR - 60_000_000)
    assert await pump.claim() == []
    pass_time(store, 60_000_000)
    assert await pump.claim() == ids[1:2]


async def test_job_that_never_starts_leaves_its_permit_to_the_next(client, pump):
    await client.set_limits("default", rate_per_key="1/h")
    cancelled, displaced = await client.enqueue_many(jobs_of("a", 2))
    pump.review("default")
    await client.cancel(cancelled)
    assert (await client.get(displaced)).state == "pending"
    urgent = await client.enqueue("kind", concurrency_key="a", priority=1)

    assert (await pump.claim(), await pump.claim()) == ([urgent], [])


@pytest.mark.parametrize("verdict", [Verdict.SNOOZED, Verdict.LOST])
async def test_job_that_comes_back_needs_another_permit(client, pump, store, verdict):
    await client.set_limits("default", rate_per_key="1/h")
    job = await client.enqueue("kind", concurrency_key="a")
    assert await pump.claim() == [job]
    pump.settle(pump.outcome(job, verdict))

    assert await pump.claim() == []
    pass_time(store)
    assert await pump.claim() == [job]


@pytest.mark.parametrize("other", [{"max_running_per_key": 1}, {"max_running": 1}, {}])
async def test_job_needs_both_a_permit_and_its_slot_or_turn(client, pump, store, other):
    await client.set_limits("default", rate_per_key="1/h", **other)
    ids = await client.enqueue_many(jobs_of("a", 3, ordering_key=None if other else "turn"))
    assert await pump.claim() == ids[:1]
    pass_time(store)
    assert await pump.claim() == []

    await pump.complete(ids[0])
    assert await pump.claim() == ids[1:2]
    await pump.complete(ids[1])
    assert await pump.claim() == []
    pass_time(store)
    assert await pump.claim() == ids[2:]


async def test_it_is_set_changed_and_removed_with_a_backlog(client, pump, store):
    await client.set_limits("default", max_running_per_key=9)
    ids = await client.enqueue_many(jobs_of("a", 6))
    pump.review("default")

    limits = await client.set_limits("default", rate_per_key="1/h")
    assert await pump.claim() == ids[:1]
    assert limits == (await client.queues())[0].limits
    assert limits == Limits(max_running_per_key=9, rate_per_key="1/h")
    await client.set_limits("default", max_running_per_key=4)
    assert await pump.claim() == []
    await client.set_limits("default", rate_per_key="2/h")
    assert await pump.claim() == ids[1:2]
    await client.set_limits("default", rate_per_key=None)
    assert await pump.claim() == ids[2:4]
    assert keys_with_state(store) == set()
    with pytest.raises(InvalidInput, match="rate_per_key '10' is not a rate"):
        await client.set_limits("default", rate_per_key="10")


async def test_keys_state_goes_once_it_holds_nothing_back(client, pump, store):
    await client.set_limits("default", rate_per_key="1/h")
    await client.enqueue_many(jobs_of("a") + jobs_of("b"))
    pump.succeed(*await pump.claim())
    assert keys_with_state(store) == {"a", "b"}

    pass_time(store)
    await pump.claim()

    assert keys_with_state(store) == set()


async def test_autoscaler_counts_only_jobs_whose_permit_has_come(client, pump, store):
    await client.set_limits("default", rate_per_key="1/h")
    await client.enqueue_many(jobs_of("a", 50) + jobs_of("b", 50) + jobs_of("done"))
    started = await pump.claim()
    pump.succeed(*started)
    pass_time(store, claims.FIRST_PERMIT_CHECK)
    pump.review("default")

    def demand():
        return client.blocking.inspector.demand(("default",), "owner")

    assert (demand().due, demand().next_due_in) == (0, pytest.approx(3600, abs=30))
    pass_time(store)
    assert demand().due == 2
    pump.review("default")
    assert demand().due == 2


async def test_key_whose_review_an_old_release_removed_is_found_again(client, pump, store):
    await client.set_limits("default", rate_per_key="1/h")
    ids = await client.enqueue_many(jobs_of("a", 2) + jobs_of("b", 2))
    sql(store, "DELETE FROM {schema}.review")
    assert await pump.claim() == []

    permits.review_stranded(store, {})

    assert sorted(await pump.claim()) == ids[::2]
    assert sql(store, "SELECT max_running_per_key FROM {schema}.queue") == [(0,)]


@with_and_without_hints
@pytest.mark.parametrize(("rate", "count"), [(20, 8), (500, 60)])
async def test_it_holds_over_every_span_of_time_across_workers(client, workers, rate, count):
    await client.set_limits("default", rate_per_key=f"{rate}/s")
    await workers.start()
    await workers.start()

    ids = await client.enqueue_many(jobs_of("a", count, "echo") + jobs_of("b", count, "echo"))
    jobs = await all_ended(client, *ids)

    interval, slack = timedelta(seconds=1 / rate), timedelta(microseconds=claims.RATE_SLACK)
    for key in "ab":
        starts = enumerate(sorted(job.claimed_at for job in jobs if job.concurrency_key == key))
        for (first, since), (last, until) in combinations(starts, 2):
            assert last - first <= (until - since + slack) // interval


@pytest.mark.parametrize("first_check", [1_000_000, 1_000])
async def test_worker_wakes_for_each_permit_without_a_poll(
    client, workers, monkeypatch, first_check
):
    # An early check admits nothing, as it does for any rate below one a second.
    monkeypatch.setattr(permits, "FIRST_PERMIT_CHECK", first_check)
    await client.set_limits("default", rate_per_key="20/s")
    await client.enqueue_many(jobs_of("a", 5, "echo"))

    await workers.start(poll_interval=60)

    await eventually(lambda: len(workers.started) == 5)
    await eventually(lambda: not keys_with_state(client.store))


async def test_workergroup_declares_it(client, pump, store):
    queues = [{"name": "default", "ratePerKey": "1/h"}]
    spec = {"handler": {"python": {"app": "tasks:app"}}, "queues": queues}
    group = from_pump_json(json.dumps({"metadata": {"name": "a", "namespace": "b"}, "spec": spec}))

    declarations.declare(store, [declarations_of(group)])

    ids = await client.enqueue_many(jobs_of("a", 2))
    assert await pump.claim() == ids[:1]
    assert (await client.queues())[0].owners == {"rate_per_key": group.owner}
