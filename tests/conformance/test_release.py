"""Releasing keyed and dependent jobs: in turn, in bounded batches, and past others' locks."""

import asyncio
import time

import pytest

from pumphouse import NewJob, StoreError
from pumphouse.engine import control, history, settle, unblock
from pumphouse.model.jobs import Action
from pumphouse.stores.base import Mode
from pumphouse.stores.caller_connection import executor_on
from pumphouse.stores.sql_template import Statement
from tests.conformance.marks import one_client, only_on
from tests.support.jobs import all_ended, ended
from tests.support.store_access import sql, states, waits_for_a_lock
from tests.support.waiting import eventually

pytestmark = one_client

# What makes the second of two jobs wait for the first.
GATES = {
    "ordering key": lambda first: {"ordering_key": "key"},
    "concurrency key": lambda first: {"concurrency_key": "key"},
    "parent": lambda first: {"depends_on": first},
}


def count(store, table, where="1 = 1"):
    return sql(store, f"SELECT COUNT(*) FROM {{schema}}.{table} WHERE {where}")[0][0]


async def claimed_without_review(pump, queue="default"):
    return [job.id for job in (await pump.claim_once(queue, 10_000)).jobs]


@pytest.mark.parametrize("gate", GATES)
async def test_newcomer_is_released_by_the_first_batch_however_many_reviews_are_ahead(
    client, pump, gate
):
    await client.set_limits("default", max_running_per_key=2)
    parent = await client.enqueue("parent")
    await pump.complete(*await pump.claim())
    for _ in range(60):
        await client.enqueue("flood", concurrency_key="busy tenant")
    newcomer = await client.enqueue("kind", **GATES[gate]([parent]))

    unblock.review_batch(client.store, "default", 20)

    assert newcomer in await claimed_without_review(pump)


async def test_every_key_gets_a_slot_although_larger_ones_fill_each_batch(client, pump):
    sizes = {"a": 300, "b": 300, "small": 1, "c": 300, "d": 300}
    for key, size in sizes.items():
        await client.enqueue_many(NewJob(key, concurrency_key=key) for _ in range(size))

    for _ in sizes:
        unblock.review_batch(client.store, "default", 10)

    assert {pump.jobs[each].kind for each in await claimed_without_review(pump)} == set(sizes)


async def test_no_batch_of_a_map_reduce_changes_more_rows_than_its_size_allows(client, pump):
    maps = await client.enqueue_many(NewJob("map") for _ in range(30))
    reduces = await client.enqueue_many(NewJob("reduce", depends_on=maps) for _ in range(12))

    def work_off(outcome):
        steps = [count(client.store, "dependency", outcome)]
        while unblock.review_batch(client.store, "default", 10).more:
            steps.append(count(client.store, "dependency", outcome))
            assert steps[-1] - steps[-2] <= 20
        assert count(client.store, "dependency", outcome) == 360

    work_off("outcome = {dependency.watching}")
    assert await claimed_without_review(pump) == maps
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pumphouse.engine.dependencies._CHILDREN", 20)
        settle.settle(client.store, [pump.outcome(each) for each in maps], {})
    work_off("outcome = {succeeded}")
    assert sorted(await claimed_without_review(pump)) == reduces


@pytest.mark.parametrize("how", ["delete", "prune"])
async def test_jobs_with_many_parents_are_removed_a_few_at_a_time(client, pump, monkeypatch, how):
    maps = await client.enqueue_many(NewJob("map") for _ in range(10))
    await client.enqueue_many(NewJob("reduce", depends_on=maps) for _ in range(12))
    for _ in range(2):
        pump.succeed(*await pump.claim())
    monkeypatch.setattr("pumphouse.engine.dependencies._MOST_ROWS", 35)
    forget, rows_removed = history.forget, []

    def counting(session, ids):
        rows_removed.append(10 * len(set(ids) - set(maps)))
        return forget(session, ids)

    monkeypatch.setattr(history, "forget", counting)

    if how == "delete":
        assert await client.delete_many(kind="reduce") == 12
    else:
        pump.prune(after=2 * 86_400)

    assert sum(rows_removed) == 120 and max(rows_removed) <= 35


async def test_failing_batch_is_split_until_only_the_review_at_fault_waits(
    client, workers, monkeypatch
):
    ids = [await client.enqueue("echo", ordering_key=key) for key in ("a", "bad", "b", "c")]
    other_queue = await client.enqueue("echo", ordering_key="a", queue="other")
    turns = unblock.keys.turns

    def refusing(session, queue, keys):
        if "bad" in keys:
            raise StoreError("refused")
        return turns(session, queue, keys)

    monkeypatch.setattr(unblock.keys, "turns", refusing)
    await workers.start(queues=["default", "other"], poll_interval=0.05, wait=False)

    await all_ended(client, ids[0], *ids[2:], other_queue)
    assert ids[1] not in workers.started
    monkeypatch.undo()
    await ended(client, ids[1])


@pytest.mark.parametrize("gate", GATES)
async def test_wait_for_a_worker_counts_as_pickup_and_the_wait_at_a_gate_does_not(
    client, pump, gate
):
    await client.set_limits("default", max_running_per_key=1)
    first = await client.enqueue("kind", **GATES[gate]([]))
    enqueued = time.time_ns() // 1000
    second = await client.enqueue("kind", **GATES[gate]([first]))
    assert await pump.claim() == [first]
    before = time.time_ns() // 1000
    settle.settle(client.store, [pump.outcome(first)], {})
    after = time.time_ns() // 1000

    assert await pump.claim() == [second]

    assert pump.jobs[first].run_at <= enqueued
    assert before <= pump.jobs[second].run_at <= after


async def test_slots_go_by_priority_and_id_to_jobs_that_arrive_or_come_back(client, pump):
    await client.set_limits("default", max_running_per_key=1)
    ids = await client.enqueue_many(NewJob("kind", concurrency_key="key") for _ in range(5))
    assert await pump.claim() == ids[:1]
    pump.fail(ids[0])
    assert await pump.claim() == ids[1:2]
    await client.retry(ids[0])
    urgent = await client.enqueue("kind", concurrency_key="key", priority=1)
    order = [ids[1]]

    for _ in range(5):
        pump.review("default")
        await pump.complete(order[-1])
        order += await pump.claim()

    assert order == [ids[1], urgent, ids[0], *ids[2:]]


async def test_urgent_jobs_take_the_slots_of_jobs_that_have_not_started(client, pump):
    async def enqueue(priority):
        return await client.enqueue("kind", concurrency_key="key", priority=priority)

    await client.set_limits("default", max_running_per_key=4)
    running = await enqueue(-1)
    assert await pump.claim() == [running]
    first, second, high, last = [await enqueue(priority) for priority in (0, 0, 5, 0)]
    pump.review("default")
    without_key = await client.enqueue("kind", priority=1)
    urgent = [await enqueue(priority) for priority in (9, 3, 2)]

    assert await pump.claim() == [urgent[0], high, urgent[1], without_key]
    order = [running]
    for _ in range(4):
        await pump.complete(order[-1])
        order += await pump.claim()
    assert order == [running, urgent[2], first, second, last]


@only_on("postgres")
async def test_full_batch_reads_no_more_reviews_than_it_takes(client):
    sql(client.store, "ALTER TABLE {schema}.review SET (autovacuum_enabled = off)")
    await client.enqueue_many(NewJob("kind", ordering_key=str(n)) for n in range(10_000))
    entries = Statement("entries", "SELECT {schema}.entries_read('{schema}.review_pkey')")

    def entries_read(session):
        (before,) = session.column(entries)
        unblock.review_batch.within(session, "default")
        return session.column(entries)[0] - before

    assert client.store.transact(entries_read, Mode.WRITE) < 3 * unblock.BATCH


async def test_jobs_that_started_under_a_higher_cap_hand_no_slot_on(client, pump):
    await client.set_limits("default", max_running_per_key=3)
    ids = await client.enqueue_many(NewJob("kind", concurrency_key="key") for _ in range(6))
    assert await pump.claim() == ids[:3]
    await client.set_limits("default", max_running_per_key=1)
    claims = []

    for each in ids[:5]:
        await pump.complete(each)
        claims.append(await pump.claim())

    assert claims == [[], [], ids[3:4], ids[4:5], ids[5:]]


async def test_retried_job_goes_next_although_its_key_has_gone_far_past_it(client, pump):
    await client.set_limits("default", ordering_on_failure="continue")
    ids = await client.enqueue_many(NewJob("kind", ordering_key="key") for _ in range(6))
    pump.fail(*await pump.claim())
    for _ in range(2):
        await pump.complete(*await pump.claim())
    await client.retry(ids[0])

    await pump.complete(*await pump.claim())

    assert await pump.claim() == ids[:1]


@only_on("postgres")
@pytest.mark.parametrize("interface", ["one", "many", "sql"])
async def test_lower_id_that_commits_late_goes_next_even_before_its_review(
    client, pump, connect, interface
):
    connection, job = connect(), NewJob("kind", ordering_key="key")
    if interface == "sql":
        call = f"SELECT {client.store.schema}.enqueue('kind', ordering_key => 'key')"
        [late] = connection.execute(call).fetchone()
    else:
        jobs = [job] if interface == "one" else [job, NewJob("kind", queue="other")]
        late, *_ = await client.enqueue_many(jobs, connection=connection)
    await client.enqueue_many(NewJob("kind", ordering_key="key") for _ in range(5))
    for _ in range(2):
        await pump.complete(*await pump.claim())
    [holder] = await pump.claim()
    connection.commit()

    assert await pump.channel.complete([pump.outcome(holder)], []) == []

    assert await claimed_without_review(pump) == [late]


@only_on("postgres")
@pytest.mark.parametrize("gate", GATES)
async def test_completion_itself_releases_the_next_job(client, pump, gate):
    await client.set_limits("default", max_running_per_key=1)
    first = await client.enqueue("kind", **GATES[gate]([]))
    second = await client.enqueue("kind", **GATES[gate]([first]))
    assert await pump.claim() == [first]

    assert await pump.channel.complete([pump.outcome(first)], []) == []

    assert await claimed_without_review(pump) == [second]
    assert await pump.channel.complete([pump.outcome(second)], []) == []
    assert count(client.store, "review") == count(client.store, "turn") == 0


@only_on("postgres")
@pytest.mark.parametrize("gate", ["ordering key", "concurrency key"])
async def test_job_that_is_reviewed_while_the_one_ahead_completes_is_not_stranded(
    client, pump, connect, gate
):
    await client.set_limits("default", max_running_per_key=1)
    first = await client.enqueue("kind", **GATES[gate]([]))
    assert await pump.claim() == [first]
    completing = connect()
    call = f"SELECT {client.store.schema}.complete(%s, %s, '{{1}}', '{{0}}', '{{}}', '{{}}')"
    completing.execute(call, ([first], [pump.tokens[first]]))
    second = await client.enqueue("kind", **GATES[gate]([]))

    review = asyncio.ensure_future(asyncio.to_thread(pump.review, "default"))
    await eventually(lambda: review.done() or waits_for_a_lock(client.store))
    completing.commit()
    await review

    assert await pump.claim() == [second]


@only_on("postgres")
@pytest.mark.parametrize("action", [Action.CANCEL, Action.DELETE])
@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_open_transaction_holds_up_only_the_jobs_that_it_touched(
    client, workers, connect, action, ending
):
    await client.set_limits("default", max_running_per_key=1)
    parent = await client.enqueue("echo")
    held_parent = await client.enqueue("echo")
    options = [{"ordering_key": "held"}, {"concurrency_key": "key"}, {"depends_on": [parent]}]
    touched = [held_parent, *[await client.enqueue("echo", **each) for each in options]]
    connection = connect()
    with client.store.session_on(executor_on(client.store, connection), Mode.WRITE) as session:
        control._change.within(session, action, touched, None)
    options[0] = {"ordering_key": "free"}
    free = [await client.enqueue("echo", **each) for each in options]
    behind = [
        await client.enqueue("echo", ordering_key="held"),
        await client.enqueue("echo", depends_on=[held_parent], after_any_outcome=True),
    ]

    await workers.start(queues=["default", "other"], poll_interval=60, wait=False)
    await all_ended(client, *free)
    free.append(await client.enqueue("echo", ordering_key="free"))
    free.append(await client.enqueue("echo", ordering_key="held", queue="other"))
    await all_ended(client, *free)
    assert sorted(workers.started) == [parent, *free]

    getattr(connection, ending)()
    if ending == "rollback":  # Nothing announces a rollback, so this stands in for the next poll.
        await client.enqueue("echo")
        behind += touched
    await all_ended(client, *behind)
    assert set(await states(client, *behind)) == {"succeeded"}


@only_on("postgres")
async def test_locked_job_does_not_keep_its_keys_slot_from_the_next(client, pump, connect):
    await client.set_limits("default", max_running_per_key=1)
    ids = await client.enqueue_many(NewJob("kind", concurrency_key=key) for key in "abab")
    connection = connect()
    connection.execute(f"SELECT FROM {client.store.schema}.job WHERE id = {ids[0]} FOR UPDATE")

    unblock.review_batch(client.store, "default")

    assert sorted(await claimed_without_review(pump)) == ids[1:3]
    connection.rollback()
    await pump.complete(ids[2])
    assert await pump.claim() == ids[:1]


@only_on("postgres")
async def test_queue_whose_lock_is_held_keeps_no_other_queue_waiting(client, workers):
    with client.store.session(Mode.LONG) as session:
        session.lock(unblock.lock_name("default"))
        held = await client.enqueue("echo", ordering_key="key")
        await workers.start(queues=["default", "other"], wait=False)

        other = await ended(client, await client.enqueue("echo", ordering_key="key", queue="other"))

        assert workers.started == [other.id]
        assert not waits_for_a_lock(client.store)
    await ended(client, held)


@only_on("postgres")
async def test_coalesced_job_starts_although_duplicates_overlap_without_end(client, pump, connect):
    one, other = connect(), connect()
    first = await client.enqueue("kind", coalesce_key="key")
    assert await client.enqueue("kind", coalesce_key="key", connection=one) == first
    plain = await client.enqueue("kind")

    assert await pump.claim(count=1) == [plain]
    second = await client.enqueue("kind", coalesce_key="key", connection=other)
    assert await pump.claim() == []
    assert (await client.get(first)).claimed_at is None
    one.commit()

    assert await pump.claim() == [first]
    other.commit()
    assert await client.enqueue("kind", coalesce_key="key") == second != first


@only_on("postgres")
async def test_retried_job_goes_next_even_before_its_review(client, pump):
    await client.set_limits("default", ordering_on_failure="continue")
    ids = await client.enqueue_many(NewJob("kind", ordering_key="key") for _ in range(6))
    pump.fail(*await pump.claim())
    for _ in range(2):
        await pump.complete(*await pump.claim())
    [holder] = await pump.claim()
    control._change(client.store, Action.RETRY, ids[:1], None)

    assert await pump.channel.complete([pump.outcome(holder)], []) == []

    assert await claimed_without_review(pump) == ids[:1]


async def test_job_that_is_retried_behind_a_failed_holder_leaves_no_review(client, pump):
    first, second = await client.enqueue_many([NewJob("kind", ordering_key="key")] * 2)
    await client.cancel(first)
    pump.fail(*await pump.claim())

    await client.retry(first)

    assert count(client.store, "review") == 0
    await client.cancel(second)
    assert await pump.claim() == [first]


@only_on("postgres")
@pytest.mark.parametrize("hints", [True, False])
async def test_review_that_is_held_up_causes_no_claims(
    client, pump, workers, connect, monkeypatch, hints
):
    await client.set_hints(hints)
    await client.set_limits("default", max_running_per_key=1)
    holder = await client.enqueue("echo", concurrency_key="key")
    assert await pump.claim() == [holder]
    await client.enqueue("echo", concurrency_key="key", priority=1)
    connection = connect()
    connection.execute(f"SELECT FROM {client.store.schema}.job WHERE id = {holder} FOR UPDATE")
    review_batch, batches = unblock.review_batch, []
    monkeypatch.setattr(unblock, "review_batch", lambda *a: batches.append(a) or review_batch(*a))

    worker = await workers.start(poll_interval=60, wait=False)
    await eventually(lambda: len(batches) >= 15)

    assert len(worker.polls) <= 5
    connection.rollback()
    await eventually(lambda: not count(client.store, "review"))


@only_on("postgres")
async def test_children_that_are_being_deleted_keep_no_batch_busy(client, pump, connect):
    parent = await client.enqueue("parent")
    children = await client.enqueue_many([NewJob("child", depends_on=[parent])] * 12)
    assert await pump.claim() == [parent]
    connection = connect()
    with client.store.session_on(executor_on(client.store, connection), Mode.WRITE) as session:
        control._change.within(session, Action.DELETE, children[:8], None)
    settle.settle(client.store, [pump.outcome(parent)], {})

    batches = [unblock.review_batch(client.store, "default", 20) for _ in range(5)]

    assert not batches[-1].more
    assert await claimed_without_review(pump) == children[8:]
    connection.rollback()
    assert await pump.claim() == children[:8]


@only_on("postgres")
async def test_ordered_children_of_a_locked_parent_keep_no_batch_busy(client, pump, connect):
    parent = await client.enqueue("parent")
    for key in "abcdef":
        await client.enqueue("child", depends_on=[parent], ordering_key=key)
    connect().execute(f"SELECT FROM {client.store.schema}.job WHERE id = {parent} FOR UPDATE")

    reviewed = unblock.review_batch(client.store, "default", 4)

    assert reviewed.is_held_up and not reviewed.more


async def test_large_fan_out_needs_no_pump_for_the_parents_queue(client, pump, monkeypatch):
    """A 0.1.0 worker needs this too: it assumes that a review's job is in the review's queue."""
    monkeypatch.setattr("pumphouse.engine.dependencies._CHILDREN", 2)
    parents = await client.enqueue_many([NewJob("parent", queue="parents")] * 2)
    children = await client.enqueue_many([NewJob("child", depends_on=parents)] * 501)
    pump.review("default")
    assert await pump.claim("parents") == parents

    settle.settle(client.store, [pump.outcome(parents[0])], {})
    last = [pump.outcome(parents[1])]
    settle.settle(client.store, await pump.channel.complete(last, []), {})

    assert count(client.store, "review", "queue = 'parents'") == 0
    assert await pump.claim(count=1_000) == children


async def test_review_of_a_job_that_awaits_a_slot_is_a_review_of_its_key(client, pump):
    """On SQL Server, that is what a full batch leaves of a review whose job was still locked."""
    job = await client.enqueue("kind", concurrency_key="key")
    sql(client.store, "UPDATE {schema}.review SET job_id = :id, concurrency_key = NULL", id=job)

    assert await pump.claim() == [job]


@only_on("postgres")
@pytest.mark.parametrize("gate", GATES)
async def test_completion_from_an_old_snapshot_strands_no_job(client, pump, connect, gate):
    """Behind a pooler, a completion runs at the database's default isolation level."""
    await client.set_limits("default", max_running_per_key=1)
    first = await client.enqueue("kind", **GATES[gate]([]))
    await client.enqueue("makes it watched", depends_on=[first], queue="other")
    pump.review("other")
    assert await pump.claim() == [first]
    completing = connect()
    completing.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    second = await client.enqueue("kind", **GATES[gate]([first]))
    pump.review("default")

    call = f"SELECT {client.store.schema}.complete(%s, %s, '{{1}}', '{{0}}', '{{}}', '{{}}')"
    completing.execute(call, ([first], [pump.tokens[first]]))
    completing.commit()
    pump.succeed(first)

    assert await pump.claim() == [second]


@only_on("postgres")
async def test_child_is_released_although_a_late_review_rewrites_its_row(client, pump, connect):
    """Such a review is left from a failure of the parent, which has since been retried."""
    top = NewJob("parent")
    parent, child = await client.enqueue_many([top, NewJob("child", depends_on=[top])])
    assert await pump.claim() == [parent]
    schema, reviewing, completing = client.store.schema, connect(), connect()
    reviewing.execute(f"UPDATE {schema}.dependency SET outcome = outcome")
    ended_job = f"({parent}, 'default', 0, 0, 2, NULL, NULL)::{schema}.ended_job"
    call = f"SELECT {schema}.release_children(ARRAY[{ended_job}], {schema}.clock())"
    completing.execute("SET enable_seqscan = off")

    release = asyncio.ensure_future(asyncio.to_thread(completing.execute, call))
    await eventually(lambda: waits_for_a_lock(client.store))
    reviewing.commit()
    await release
    completing.commit()

    assert await pump.claim() == [child]
