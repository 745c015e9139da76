import asyncio
from contextlib import closing
from datetime import timedelta

import pytest

from pumphouse import InvalidInput, JobNotFound, WaitTimeout
from pumphouse.stores.base import Mode
from pumphouse.stores.sql_template import Statement
from tests.support.store_access import own_connection, sql
from tests.support.waiting import eventually


async def waits(job):
    return await job.wait_for_signal_async("go")


async def test_a_sleep_spends_no_attempt_timeout_or_expiry_and_is_not_pickup(stage):
    @stage.app.handler("job", max_attempts=1, timeout=0.5, expires=0.5)
    def handler(job):
        job.sleep("nap", 0.6)
        return job.attempt

    await stage.start()
    job_id = await stage.client.enqueue("job")
    assert await stage.result(job_id) == 1
    details = await stage.client.details(job_id)
    [nap] = details.steps
    assert [each.outcome for each in details.attempts] == ["suspended", "succeeded"]
    assert details.job.run_at == nap.due_at == nap.started_at + timedelta(seconds=0.6)


async def test_a_suspended_job_frees_its_slot_and_limits_but_keeps_its_turn(stage):
    stage.app.handler("waits")(waits)
    stage.app.handler("other")(lambda job: None)
    await stage.client.set_limits("default", max_running=1, max_running_per_key=1)
    await stage.start(concurrency=1)
    first = await stage.client.enqueue("waits", ordering_key="o", concurrency_key="c")
    behind = await stage.client.enqueue("other", ordering_key="o")
    assert (await stage.suspended(first)).waiting_for == 'It waits for the signal "go".'
    await stage.result(await stage.client.enqueue("other", concurrency_key="c"))
    assert (await stage.client.get(behind)).state == "blocked"
    await stage.client.signal(first, "go")
    await stage.result(behind)


async def test_a_wait_with_no_timer_has_no_time_at_which_it_is_due(stage):
    stage.app.handler("job")(waits)
    await stage.start()
    job_id = await stage.client.enqueue("job")
    assert (await stage.suspended(job_id)).job.run_at is None
    assert sql(stage.client.store, "SELECT run_at FROM {schema}.jobs") == [(None,)]
    await stage.client.cancel(job_id)
    assert (await stage.client.get(job_id)).run_at is None
    await stage.client.retry(job_id)
    await stage.client.signal(job_id, "go", 1)
    assert await stage.result(job_id) == 1


@pytest.mark.parametrize(("count", "size"), [(9_999, 1), (1, 64 * 2**20 - 4)])
async def test_signals_that_nothing_waits_for_are_limited_and_do_not_harm_the_job(
    stage, count, size
):
    stage.app.handler("job")(waits)
    await stage.start()
    job_id = await stage.client.enqueue("job")
    await stage.suspended(job_id)
    stray = Statement(
        "stray",
        "INSERT INTO {schema}.step (job_id, kind, name, number, ended_at, size, result)"
        " {each} VALUES (:id, {step.signal}, :name, 0, 1, :size, '1')",
    )
    rows = [{"id": job_id, "name": str(n), "size": size} for n in range(count)]
    stage.client.store.transact(lambda session: session.run_many(stray, rows), Mode.WRITE)

    assert await stage.client.signal(job_id, "last")
    with pytest.raises(InvalidInput, match="too many signals that it has not waited for"):
        await stage.client.signal(job_id, "one more")
    assert not await stage.client.signal(job_id, "last")
    assert await stage.client.signal(job_id, "go", 1)
    assert await stage.result(job_id) == 1


async def test_a_signal_is_kept_if_early_and_only_the_first_counts(stage):
    stage.app.handler("job")(waits)
    job_id = await stage.client.enqueue("job")
    assert [await stage.client.signal(job_id, "go", n) for n in (1, 2)] == [True, False]
    assert (await stage.client.details(job_id)).steps[0].state == "received"
    await stage.start()
    assert await stage.result(job_id) == 1
    assert await stage.client.signal(job_id, "late") is False
    with pytest.raises(JobNotFound):
        await stage.client.signal(job_id + 1000, "go")


async def test_a_signal_between_the_wait_and_the_suspension_is_not_lost(stage):
    @stage.app.handler("job")
    async def handler(job):
        try:
            return await waits(job)
        finally:
            await stage.client.signal(job.id, "go", "just now")

    await stage.start()
    assert await stage.result(await stage.client.enqueue("job")) == "just now"


async def test_signals_that_race_their_jobs_all_arrive(stage):
    stage.app.handler("job")(waits)
    await stage.start()

    async def race(number):
        job_id = await stage.client.enqueue("job")
        await asyncio.sleep(number / 1000)
        assert await stage.client.signal(job_id, "go", number)
        return await stage.result(job_id)

    assert await asyncio.gather(*map(race, range(40))) == [*range(40)]


async def test_a_signal_joins_the_callers_transaction(stage):
    stage.app.handler("job")(waits)
    await stage.start()
    await stage.suspended(job_id := await stage.client.enqueue("job"))
    with closing(own_connection(stage.client.store)) as connection:
        assert await stage.client.signal(job_id, "go", 1, connection=connection)
        connection.rollback()
        assert await stage.client.signal(job_id, "go", 2, connection=connection)
        connection.commit()
    assert await stage.result(job_id) == 2


async def test_a_signal_that_commits_after_the_handler_has_left_is_not_lost(stage):
    if stage.client.store.has_one_writer:
        pytest.skip("An open transaction keeps the worker out altogether.")
    with closing(own_connection(stage.client.store)) as connection:

        @stage.app.handler("job")
        async def handler(job):
            try:
                return await waits(job)
            except BaseException:
                await stage.client.signal(job.id, "go", 1, connection=connection)
                raise

        worker = await stage.start()
        job_id = await stage.client.enqueue("job")
        await eventually(lambda: worker.job_errors)
        await stage.result(await stage.client.enqueue(stage.app.handler("b")(lambda job: 0).kind))
        connection.commit()
        assert await stage.result(job_id) == 1


async def test_a_signal_can_be_sent_in_sql(stage):
    stage.app.handler("job")(waits)
    await stage.start()
    await stage.suspended(job_id := await stage.client.enqueue("job"))
    store = stage.client.store
    text = store.dialect.expand(
        {
            "postgres": "SELECT {schema}.signal({}, 'go', '[1]')",
            "sqlite": "INSERT INTO {schema}.signal (job_id, name, value) VALUES ({}, 'go', '[1]')",
            "sqlserver": "EXEC {schema}.signal {}, 'go', '[1]'",
        }[store.database]
    )
    with closing(own_connection(store)) as connection:
        with pytest.raises(Exception, match="never existed"):
            connection.execute(text.format(job_id + 1000))
        connection.rollback()
        connection.execute(text.format(job_id))
        connection.commit()
    assert await stage.result(job_id) == [1]


async def test_a_late_signal_does_not_undo_a_timeout(stage):
    @stage.app.handler("job")
    def handler(job):
        with pytest.raises(WaitTimeout):
            job.wait_for_signal("approval", timeout=0.05)
        job.wait_for_signal("go")

    await stage.start()
    job_id = await stage.client.enqueue("job")

    async def states():
        return [each.state for each in (await stage.client.details(job_id)).steps][1:]

    await eventually(states)
    assert await stage.client.signal(job_id, "approval") is False
    await stage.client.signal(job_id, "go")
    await stage.result(job_id)
    assert (await stage.client.details(job_id)).steps[0].state == "timed_out"


async def test_only_a_retry_by_id_ends_a_sleep_and_none_ends_a_wait(stage):
    @stage.app.handler("job")
    def handler(job):
        job.sleep("nap", "1h")
        job.wait_for_signal("go")

    await stage.start()
    await stage.suspended(job_id := await stage.client.enqueue("job"))
    demand = stage.client.inspector.demand(("default",), "group")
    assert (demand.due, demand.running) == (0, 0)
    assert 3500 < demand.next_due_in <= 3600
    assert await stage.client.retry_many(state="pending") == 0
    assert await stage.client.retry(job_id)
    assert "go" in (await stage.suspended(job_id, runs=2)).waiting_for
    assert stage.client.inspector.demand(("default",), "group").next_due_in is None
    assert not await stage.client.retry(job_id)
    assert await stage.client.retry(job_id, from_start=True)
    assert "nap" in (await stage.suspended(job_id, runs=3)).waiting_for
