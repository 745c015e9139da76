"""on_duplicate="replace", which makes a debounce."""

import asyncio
import itertools
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from pumphouse import NewJob
from pumphouse.engine import expiry
from tests.conformance.marks import one_client, only_on
from tests.conformance.test_tags import tag_rows
from tests.support.store_access import sql, states, waits_for_a_lock
from tests.support.waiting import eventually

pytestmark = one_client

REPLACE = {"coalesce_key": "key", "on_duplicate": "replace"}


async def test_waiting_job_takes_the_new_args_run_time_expiry_and_tags(client, store, pump):
    first = await client.enqueue("kind", 1, priority=5, expires="1m", tags={"a": "1"}, **REPLACE)

    assert await client.enqueue("kind", 2, delay="1h", tags={"b": "2"}, **REPLACE) == first
    job = await client.get(first)
    assert (job.args, job.priority, job.expires_at, job.tags) == (2, 5, None, {"b": "2"})
    assert job.run_at - job.created_at >= timedelta(hours=1)
    assert (tag_rows(store), await pump.claim()) == ({first: {"b": "2"}}, [])

    assert await client.enqueue("kind", 3, expires="1h", **REPLACE) == first
    assert await pump.claim() == [first]
    job = await client.get(first)
    assert (job.args, job.expires_at > job.run_at, tag_rows(store)) == (3, True, {})


async def test_job_that_has_started_is_left_alone(client, pump):
    first = await client.enqueue("kind", 1, **REPLACE)
    pump.err(*await pump.claim())

    second = await client.enqueue("kind", 2, **REPLACE)

    assert [(await client.get(each)).args for each in (first, second)] == [1, 2]


async def test_expired_job_absorbs_no_duplicate_but_can_be_replaced(client, store, pump):
    past = datetime(2020, 1, 1, tzinfo=UTC)
    expired = await client.enqueue("kind", coalesce_key="key", expires=past)

    newer = await client.enqueue("kind", coalesce_key="key", expires=past)
    assert await client.enqueue("kind", **REPLACE) == newer != expired

    assert await pump.claim() == [newer]
    expiry.cancel_expired(store)
    assert await states(client, expired) == ["cancelled"]


async def test_due_job_keeps_its_place(client, pump):
    first, other = await client.enqueue("kind", **REPLACE), await client.enqueue("kind")
    await client.enqueue("kind", **REPLACE)

    assert await pump.claim(count=1) + await pump.claim() == [first, other]


async def test_last_of_a_batch_wins_but_not_a_repeat_of_an_idempotency_key(client):
    jobs = [NewJob("kind", n, idempotency_key=str(n), **REPLACE) for n in range(4)]

    [job_id] = set(await client.enqueue_many(jobs))
    await client.enqueue_many(jobs[:2])

    assert (await client.get(job_id)).args == 3


async def test_job_that_is_put_off_gives_up_its_keys_slot(client, pump):
    await client.set_limits("default", max_running_per_key=1)
    first = await client.enqueue("kind", concurrency_key="k", **REPLACE)
    other = await client.enqueue("kind", concurrency_key="k")
    pump.review("default")

    await client.enqueue("kind", delay="1h", **REPLACE)
    assert await pump.claim() == [other]
    await client.enqueue("kind", **REPLACE)
    assert await pump.claim() == []
    await pump.complete(other)
    assert await pump.claim() == [first]


async def test_job_keeps_its_turn_in_an_ordering_key(client, pump):
    ahead = await client.enqueue("kind", ordering_key="k")
    job = await client.enqueue("kind", ordering_key="k", **REPLACE)
    behind = await client.enqueue("kind", ordering_key="k")
    assert await pump.claim() == [ahead]

    await client.enqueue("kind", delay="1h", **REPLACE)
    assert await states(client, job) == ["blocked"]
    await pump.complete(ahead)
    assert await pump.claim() == []
    await client.enqueue("kind", **REPLACE)
    assert await pump.claim() == [job]
    await pump.complete(job)
    assert await pump.claim() == [behind]


@pytest.mark.parametrize(("ending", "args"), [("commit", 2), ("rollback", 1)])
async def test_replacement_belongs_to_the_callers_transaction(
    client, store, pump, connect, ending, args
):
    job_id, connection = await client.enqueue("kind", 1, **REPLACE), connect()

    client.blocking.enqueue("kind", 2, connection=connection, **REPLACE)
    if not store.has_one_writer:
        assert await pump.claim() == []
    getattr(connection, ending)()

    assert await pump.claim() == [job_id]
    assert (await client.get(job_id)).args == args


async def test_no_args_are_lost_in_a_race_with_claims(client, pump):
    last_given, seen = {}, {}

    def produce():
        for n in itertools.takewhile(lambda _: len(last_given) < 20, itertools.count()):
            last_given[client.blocking.enqueue("kind", n, **REPLACE)] = n

    producer = asyncio.create_task(asyncio.to_thread(produce))
    while not producer.done() or len(seen) < len(last_given):
        seen |= {each: int(bytes(pump.jobs[each].args, "ascii")) for each in await pump.claim()}
    await producer

    assert seen == last_given


@pytest.mark.parametrize("workers", ["hinted"], indirect=True)
async def test_earlier_run_time_wakes_a_worker_of_the_jobs_own_queue(client, workers):
    await workers.start()
    job_id = await client.enqueue("echo", 1, delay="1h", **REPLACE)
    await client.wait(await client.enqueue("echo"), 30)

    await client.enqueue("echo", 2, queue="other", **REPLACE)

    await eventually(lambda: len(workers.started) == 2)
    assert (await client.wait(job_id, 30)).result == 2


@only_on("postgres")
async def test_job_that_transactions_hand_to_each_other_still_runs(client, store, workers, connect):
    holder, waiter = connect(), connect()
    job_id = await client.enqueue("echo", 1, **REPLACE)
    sql(store, "UPDATE {schema}.job SET run_at = run_at - 1000000")
    client.blocking.enqueue("echo", 2, connection=holder, **REPLACE)
    await workers.start()
    await eventually(client.blocking.workers)
    replace = partial(client.blocking.enqueue, "echo", 3, connection=waiter, **REPLACE)
    waiting = asyncio.create_task(asyncio.to_thread(replace))
    await eventually(lambda: waits_for_a_lock(store))

    holder.commit()
    newer = await waiting
    waiter.commit()

    assert [(await client.wait(each, 30)).result for each in (job_id, newer)] == [2, 3]


@only_on("postgres")
async def test_sql_replaces(client, store):
    call = "SELECT {schema}.enqueue('k', :args, coalesce_key => 'c', on_duplicate => 'replace')"
    [(job_id,)] = sql(store, call.replace(":args", "1"))

    assert sql(store, call.replace(":args", "2")) == [(job_id,)]
    assert (await client.get(job_id)).args == 2
