"""Steps beside other workers, and beside transactions that hold locks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from pumphouse import Fail, NewJob
from pumphouse.engine import children, control, job_actions, settle, steps
from pumphouse.errors import StoreBusy
from pumphouse.model.attempts import Verdict
from pumphouse.model.jobs import Action
from pumphouse.stores.base import Mode
from tests.support.store_access import own_connection, waits_for_a_lock
from tests.support.waiting import until


async def test_no_batch_holds_a_suspended_job_while_it_ends_others(stage, monkeypatch):
    batches, together, real = [], asyncio.Barrier(6), settle.settle

    def recording(store, outcomes, policies):
        batches.append({each.verdict for each in outcomes})
        return real(store, outcomes, policies)

    @stage.app.handler("job")
    async def handler(job):
        try:
            if job.args % 2:
                raise Fail
            await job.wait_for_signal_async("go")
        finally:
            await together.wait()

    monkeypatch.setattr(settle, "settle", recording)
    ids = await stage.client.enqueue_many([NewJob("job", number) for number in range(6)])
    await stage.start(concurrency=6)
    for suspended, failed in zip(ids[::2], ids[1::2], strict=True):
        await stage.suspended(suspended)
        await stage.ended(failed)
    assert {Verdict.SUSPENDED, Verdict.FATAL} not in batches


async def test_a_signal_does_not_deadlock_with_a_cancellation(stage):
    if (store := stage.client.store).database != "postgres":
        pytest.skip("Only PostgreSQL gives a signal a shared lock.")
    stage.app.handler("job")(lambda job: job.wait_for_signal("go"))
    await stage.start()
    await stage.suspended(job_id := await stage.client.enqueue("job"))
    with closing(own_connection(store)) as connection, ThreadPoolExecutor() as pool:
        with store.session(Mode.WRITE) as session:
            jobs = control.lock(session, [job_id])
            sending = stage.client.signal(job_id, "go", connection=connection)
            is_accepted = pool.submit(asyncio.run, sending)
            until(lambda: waits_for_a_lock(store))
            control.change_locked(session, Action.CANCEL, jobs, job_actions.this_program())
        assert is_accepted.result() is False


async def test_a_store_that_is_busy_for_a_moment_costs_no_attempt(stage, monkeypatch):
    refused = []

    def lose_first_answer(module, name):
        real = getattr(module, name)

        def call(*args):
            answer = real(*args)
            if name not in refused:
                refused.append(name)
                raise StoreBusy("Another transaction holds a lock.")
            return answer

        monkeypatch.setattr(module, name, call)

    @stage.app.handler("job", max_attempts=1)
    def handler(job):
        job.step("work", int)
        job.sleep("nap", 0.001)
        return job.run_children("kids", [NewJob("child")])[0].result

    stage.app.handler("child")(lambda job: job.kind)
    for name in ("record_many", "sleep", "ended"):
        lose_first_answer(steps, name)
    lose_first_answer(children, "run")
    await stage.start()
    assert await stage.result(await stage.client.enqueue("job")) == "child"
    assert {"record_many", "sleep", "run"} <= set(refused)
    assert len(await stage.client.jobs(kind="child")) == 1


async def test_a_signal_whose_snapshot_hides_the_suspension_is_refused_and_not_lost(stage):
    if stage.client.store.database != "postgres":
        pytest.skip("Only PostgreSQL lets a transaction lock a row that its snapshot has outlived.")
    with closing(own_connection(stage.client.store)) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ

        @stage.app.handler("job")
        async def handler(job):
            try:
                await job.wait_for_signal_async("go")
            except BaseException:
                connection.execute("SELECT 1")
                raise

        await stage.start()
        await stage.suspended(job_id := await stage.client.enqueue("job"))
        with pytest.raises(Exception, match="could not serialize"):
            await stage.client.signal(job_id, "go", connection=connection)
        connection.rollback()
        assert await stage.client.signal(job_id, "go", connection=connection)
        connection.commit()
    await stage.result(job_id)
