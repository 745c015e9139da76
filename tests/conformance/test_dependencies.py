import asyncio
from itertools import pairwise

import pytest

from pumphouse import InvalidInput, JobNotFound, NewJob
from pumphouse.engine import control, dependencies, settle, unblock
from pumphouse.model.attempts import Verdict
from pumphouse.model.jobs import Action
from pumphouse.stores.base import Mode
from tests.conformance.marks import one_client, only_on, with_and_without_hints
from tests.support.jobs import all_ended, ended
from tests.support.store_access import sql, states


async def test_jobs_of_one_call_fan_out_and_in_whatever_order_they_are_listed_in(client, pump):
    top = NewJob("top")
    sides = [NewJob("side", depends_on=[top]) for _ in range(2)]
    bottom = NewJob("bottom", depends_on=sides, queue="other")

    last, left, right, first = await client.enqueue_many([bottom, *sides, top])

    assert await states(client, first, left, last) == ["pending", "blocked", "blocked"]
    assert await pump.claim() == [first]
    pump.succeed(first)
    assert await pump.claim() == [left, right]
    assert "and 1 more" in (await client.details(last)).waiting_for
    pump.succeed(left, result="L")
    assert await pump.claim("other") == []
    pump.succeed(right, result="R")
    assert await pump.claim("other") == [last]
    assert [job.result for job in await client.parents(last)] == ["L", "R"]
    details = await client.details(left)
    assert (details.parents, details.children) == ([first], [last])
    with pytest.raises(JobNotFound):
        await client.parents(last + 100)


async def test_unknown_parent_or_cycle_is_refused_and_spares_the_callers_transaction(
    client, connect
):
    one, other = NewJob("one"), NewJob("other")
    one.depends_on, other.depends_on = [other], [one]
    second = NewJob("second", ordering_key="key")
    first = NewJob("first", ordering_key="key", depends_on=[second])
    connection = connect()
    kept = await client.enqueue("kept", connection=connection)

    for jobs, message in (
        ([one, other], "wait for each other"),
        ([first, second], "wait for each other"),
        ([one], "not in this call"),
        ([NewJob("kind"), NewJob("kind", depends_on=[kept, 10**9])], "job 1000000000, which"),
    ):
        with pytest.raises(InvalidInput, match=message):
            await client.enqueue_many(jobs, connection=connection)

    child = await client.enqueue("child", depends_on=[kept, kept], connection=connection)
    connection.commit()
    assert [job.id for job in await client.jobs()] == [child, kept]


@one_client
async def test_child_of_a_parent_that_has_ended_follows_its_outcome(client, pump):
    parents = done, failed, cancelled = await client.enqueue_many([NewJob("parent")] * 3)
    await client.cancel(cancelled)
    await pump.claim()
    pump.succeed(done)
    pump.fail(failed)

    children = [await client.enqueue("child", depends_on=[each]) for each in parents]

    await pump.claim()
    assert await states(client, *children) == ["running", "blocked", "cancelled"]


@one_client
async def test_failed_parent_holds_its_child_until_it_is_redriven(client, pump):
    parent = await client.enqueue("parent")
    child = await client.enqueue("child", depends_on=[parent])
    await pump.claim()
    pump.fail(parent)

    assert await pump.claim() == []
    why = (await client.details(child)).waiting_for
    assert why == f"It depends on job {parent}, which failed: retry or cancel that job."
    await client.retry(parent)
    assert await pump.claim() == [parent]
    pump.succeed(parent)
    assert await pump.claim() == [child]


@one_client
@pytest.mark.parametrize("change", ["cancel", "delete"])
async def test_giving_up_a_parent_cancels_its_descendants_even_with_no_worker(client, change):
    chain = [NewJob("kind", queue=f"queue{n % 3}") for n in range(6)]
    for parent, child in pairwise(chain):
        child.depends_on = [parent]
    root, *descendants = await client.enqueue_many(chain)

    await getattr(client, change)(root)

    assert await states(client, *descendants) == ["cancelled"] * 5
    assert "depends on was cancelled" in (await client.get(descendants[0])).error


@one_client
async def test_cancelled_family_runs_again_in_order_when_it_is_redriven(client, pump):
    parent = await client.enqueue("parent")
    child = await client.enqueue("child", depends_on=[parent])
    await client.cancel(parent)
    await client.retry(child)
    assert await states(client, child) == ["cancelled"]

    assert await client.retry_many(state="cancelled") == 2

    assert await pump.claim() == [parent]
    pump.succeed(parent)
    assert await pump.claim() == [child]


@one_client
async def test_deleting_a_parent_that_succeeded_does_not_cancel_its_child(client, pump):
    parent = await client.enqueue("parent")
    child = await client.enqueue("child", depends_on=[parent], queue="other")
    await pump.claim()
    await pump.channel.complete([pump.outcome(parent)], [])

    await client.delete(parent)

    assert await pump.claim("other") == [child]


@one_client
async def test_callback_runs_once_its_parents_have_ended_in_any_way(client, pump):
    parents = done, failed, cancelled = await client.enqueue_many([NewJob("parent")] * 3)
    callback = await client.enqueue("callback", depends_on=parents, after_any_outcome=True)
    await client.cancel(cancelled)
    await pump.claim()
    pump.fail(failed)
    assert await pump.claim() == []

    pump.succeed(done)

    assert await pump.claim() == [callback]
    outcomes = [job.state for job in await client.parents(callback)]
    assert outcomes == ["succeeded", "failed", "cancelled"]


@one_client
async def test_child_keeps_its_delay_and_follows_the_job_that_stands_in_for_its_parent(
    client, pump
):
    stored = await client.enqueue("parent", idempotency_key="i", coalesce_key="c")
    repeat, merged = NewJob("parent", idempotency_key="i"), NewJob("parent", coalesce_key="c")
    *_, child, delayed = await client.enqueue_many(
        [
            repeat,
            merged,
            NewJob("child", depends_on=[repeat, merged]),
            NewJob("child", depends_on=[stored], delay=3600),
        ]
    )

    assert await pump.claim() == [stored]
    pump.succeed(stored)
    assert await pump.claim() == [child]
    assert await states(client, delayed) == ["pending"]


@one_client
@with_and_without_hints
async def test_wide_fan_out_and_fan_in_finish(client, workers):
    top = NewJob("echo")
    middle = [NewJob("echo", depends_on=[top]) for _ in range(600)]
    await workers.start(concurrency=100)

    ids = await client.enqueue_many([top, *middle, NewJob("echo", depends_on=middle)])

    await ended(client, ids[-1])
    started = workers.started
    assert (started[0], started[-1], sorted(started)) == (ids[0], ids[-1], ids)


@one_client
async def test_children_enqueued_just_as_their_parents_finish_are_never_stranded(client, workers):
    await workers.start()
    await workers.start()

    async def chain():
        job_id = await client.enqueue("echo")
        for _ in range(25):
            job_id = await client.enqueue("echo", depends_on=[job_id])
        return job_id

    jobs = await all_ended(client, *await asyncio.gather(*(chain() for _ in range(4))))
    assert {job.state for job in jobs} == {"succeeded"}


@one_client
@only_on("postgres")
async def test_parent_that_finishes_during_the_childs_transaction_does_not_strand_it(
    client, pump, connect
):
    parent = await client.enqueue("parent")
    await pump.claim()
    connection = connect()
    child = client.blocking.enqueue("child", depends_on=[parent], connection=connection)

    assert await pump.channel.complete([pump.outcome(parent)], []) == []
    connection.commit()

    assert await pump.claim() == [child]


@one_client
@only_on("postgres")
async def test_child_that_arrives_while_its_failed_parent_is_being_cancelled_is_cancelled(
    client, pump, connect
):
    parent = await client.enqueue("parent")
    await pump.claim()
    pump.fail(parent)

    with client.store.session(Mode.WRITE) as session:
        control._change.within(session, Action.CANCEL, [parent], None)
        child = await client.enqueue("child", depends_on=[parent])
        assert unblock.review_batch(client.store, "default").is_held_up
    pump.review("default")

    assert await states(client, child) == ["cancelled"]


@one_client
@pytest.mark.parametrize(
    ("meanwhile", "final"),
    [("nothing", "running"), ("delete", "running"), ("retry", "running"), ("cancel", "cancelled")],
)
async def test_parent_of_very_many_notifies_them_a_batch_at_a_time(
    client, pump, monkeypatch, meanwhile, final
):
    monkeypatch.setattr(dependencies, "_CHILDREN", 4)
    parent = await client.enqueue("parent")
    family = [NewJob("child", depends_on=[parent], queue=f"queue{n % 2}") for n in range(15)]
    await client.enqueue_many(family)
    pump.review("queue0", "queue1")
    await pump.claim()

    verdict = Verdict.SUCCEEDED if meanwhile in ("nothing", "delete") else Verdict.FATAL
    settle.settle(client.store, [pump.outcome(parent, verdict)], {})
    unblock.review_batch(client.store, "queue0", 2)
    notified = "SELECT COUNT(*) FROM {schema}.dependency WHERE outcome >= {succeeded}"
    assert sql(client.store, notified) == [(4,)]
    if meanwhile != "nothing":
        await getattr(client, meanwhile)(parent)
    if meanwhile == "retry":
        assert await pump.claim("queue0") == []
        pump.succeed(*await pump.claim())

    for queue in ("default", "queue0", "queue1"):
        await pump.claim(queue)
    assert [job.state for job in await client.jobs(kind="child")] == [final] * 15
