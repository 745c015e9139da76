import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date

import pytest

from pumphouse import Fail, LeaseLost
from pumphouse.model import step_records
from tests.steps import child_app
from tests.support.store_access import own_connection, sql
from tests.support.waiting import eventually, until
from tests.support.workers import LONG_POLL


@dataclass
class Payment:
    id: int
    on: date


async def test_a_recorded_step_is_not_run_again_and_gives_the_same_typed_value(stage):
    calls, seen = [], []

    async def charge(number) -> "Payment":
        calls.append(number)
        return Payment(number, date(2030, 1, 2))

    @stage.app.handler("order", retry_delay=0.001)
    async def order(job):
        seen.append(await job.step_async("charge", charge, 7))
        await job.step_async("nothing", calls.append, None)
        if job.attempt == 1:
            raise OSError

    await stage.start()
    await stage.result(job_id := await stage.client.enqueue("order"))
    assert calls == [7, None]
    assert seen == [Payment(7, date(2030, 1, 2))] * 2
    first, second = (await stage.client.details(job_id)).steps
    assert (first.name, first.state, first.result) == (
        "charge",
        "done",
        {"id": 7, "on": "2030-01-02"},
    )
    assert first.started_at <= first.finished_at <= second.finished_at


async def test_steps_may_be_added_removed_and_reordered_and_a_retry_may_forget_them(stage):
    names, calls = ["a", "b", "c"], []

    @stage.app.handler("job")
    def handler(job):
        for name in names:
            job.step(name, calls.append, name)
        raise Fail

    await stage.start()
    await stage.ended(job_id := await stage.client.enqueue("job"))
    names[:] = ["c", "d", "a"]
    assert await stage.client.retry(job_id)
    await stage.ended(job_id)
    assert calls == [*"abcd"]
    assert await stage.client.retry(job_id, from_start=True)
    await stage.ended(job_id)
    assert calls == [*"abcdcda"]


async def test_misuse_fails_the_job_for_good_and_names_the_step(stage, monkeypatch):
    monkeypatch.setattr(step_records, "MAX_STEPS", 3)
    monkeypatch.setattr(step_records, "MAX_TOTAL_BYTES", 100)

    def text() -> str:
        return "x"

    def number() -> int:
        return 1

    def changed(job):
        job.step("changed", number if job.attempt > 1 else text)
        raise OSError

    cases = {
        "twice": lambda job: [job.step("twice", int) for _ in range(2)],
        "s3": lambda job: [job.step(f"s{n}", int) for n in range(4)],
        "large": lambda job: job.step("large", lambda: "x" * 100),
        "opaque": lambda job: job.step("opaque", lambda: object()),
        "outer": lambda job: job.step("outer", job.sleep, "inner", 1),
        "changed": changed,
    }
    stage.app.handler("job", retry_delay=0.001)(lambda job: cases[job.args](job))
    await stage.start()
    for name in cases:
        record = await stage.ended(await stage.client.enqueue("job", name))
        assert (record.state, record.attempt) == ("failed", 1 + (name == "changed"))
        assert f'"{name}"' in record.error


async def test_a_batch_handler_is_refused_steps(stage):
    stage.app.batch_handler("job")(lambda jobs: [jobs[0].step("a", int)])
    await stage.start()
    assert "A batch handler" in (await stage.ended(await stage.client.enqueue("job"))).error


async def test_a_worker_that_has_lost_its_lease_records_nothing(stage):
    refused = []

    @stage.app.handler("job")
    async def handler(job):
        await asyncio.to_thread(sql, stage.client.store, "UPDATE {schema}.job SET token = 1")
        for call in (
            job.step_async("step", int),
            job.sleep_async("sleep", 1),
            job.run_children_async("children", [handler.new({})]),
        ):
            with pytest.raises(LeaseLost):
                await call
        refused.append(job.id)

    job_id = await stage.client.enqueue("job")
    # A poll would find that the lease is lost, and cancel the handler.
    await stage.start(poll_interval=LONG_POLL)
    await eventually(lambda: refused)
    assert (await stage.client.details(job_id)).steps == []
    assert len(await stage.client.jobs()) == 1


@pytest.mark.parametrize("told_by", ["the store", "the pump"])
async def test_a_run_that_knows_its_lease_is_lost_begins_no_step(stage, told_by):
    calls = []

    @stage.app.handler("job")
    def handler(job):
        sql(stage.client.store, "UPDATE {schema}.job SET token = 1")
        if told_by == "the pump":
            until(lambda: job.cancelled)
        else:
            with suppress(LeaseLost):
                job.step("ship", int)
        with suppress(LeaseLost):
            job.step("refund", calls.append, "refund")
        calls.append("end")

    await stage.start(lease=1)
    await stage.client.enqueue("job")
    await eventually(lambda: calls)
    assert calls[0] == "end"


async def test_a_record_commits_or_rolls_back_with_the_callers_transaction(stage):
    calls = []

    @stage.app.handler("job", retry_delay=0.001)
    def handler(job):
        with closing(own_connection(stage.client.store)) as connection:
            job.step("write", calls.append, job.attempt, connection=connection)
            connection.rollback() if job.attempt == 1 else connection.commit()
        if job.attempt < 3:
            raise OSError

    await stage.start()
    await stage.result(await stage.client.enqueue("job"))
    assert calls == [1, 2]


@pytest.mark.parametrize("style", ["gather", "group", "threads"])
async def test_other_branches_finish_their_steps_before_a_job_is_suspended(stage, style):
    calls = []

    async def slow(name):
        await asyncio.sleep(0.03)
        calls.append(name)

    async def branch(job):
        for name in "ab":
            await job.step_async(name, slow, name)

    async def gather(job):
        await asyncio.gather(job.wait_for_signal_async("go"), branch(job))

    async def group(job):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(job.wait_for_signal_async("go"))
            tasks.create_task(branch(job))

    def threads(job):
        with ThreadPoolExecutor() as pool:
            pool.submit(asyncio.run, branch(job))
            pool.submit(job.wait_for_signal, "go").result()

    stage.app.handler("job")(locals()[style])
    await stage.start()
    await stage.suspended(job_id := await stage.client.enqueue("job"))
    assert calls == ["a", "b"] or style == "threads"  # That thread may not have begun by then.
    await stage.client.signal(job_id, "go")
    await stage.result(job_id)
    assert calls == ["a", "b"]


async def test_a_step_in_flight_is_recorded_when_its_sibling_fails(stage):
    calls = []

    async def slow():
        await asyncio.sleep(0.05)
        calls.append(1)

    @stage.app.handler("job", retry_delay=0.001)
    async def handler(job):
        async def fail_once():
            assert job.attempt > 1

        await asyncio.gather(job.step_async("slow", slow), job.step_async("flaky", fail_once))

    await stage.start()
    await stage.result(await stage.client.enqueue("job"))
    assert calls == [1]


async def test_a_swallowed_suspension_still_suspends_and_middleware_sees_no_outcome(stage):
    seen, calls = [], []

    async def middleware(job, call_next):
        try:
            await call_next()
        except Exception:
            seen.append("failure")
        else:
            seen.append("success")

    async def handler(job):
        with suppress(BaseException):
            await job.wait_for_signal_async("go")
        with suppress(BaseException):
            await job.step_async("after", calls.append, 1)

    stage.app = type(stage.app)(middleware=[middleware])
    stage.app.handler("job")(handler)
    await stage.start()
    await stage.suspended(job_id := await stage.client.enqueue("job"))
    assert seen == calls == []
    await stage.client.signal(job_id, "go")
    await stage.result(job_id)
    assert (seen, calls) == (["success"], [1])


async def test_steps_work_in_child_processes(stage):
    stage.app = child_app.app
    await stage.start(concurrency=1)
    for kind in ("plain", "async"):
        details = await stage.suspended(job_id := await stage.client.enqueue(kind))
        await stage.client.signal(job_id, "go", 5)
        assert await stage.result(job_id) == [details.steps[0].result, 5]


async def test_steps_are_deleted_with_their_job(stage):
    stage.app.handler("job")(lambda job: job.step("a", int))
    await stage.start()
    await stage.result(job_id := await stage.client.enqueue("job"))
    await stage.client.delete(job_id)
    assert sql(stage.client.store, "SELECT name FROM {schema}.step") == []


async def test_a_step_that_raised_may_be_tried_again_in_the_same_run(stage):
    @stage.app.handler("job")
    def handler(job):
        with suppress(ValueError):
            job.step("parse", int, "one")
        return job.step("parse", int, "1")

    await stage.start()
    assert await stage.result(await stage.client.enqueue("job")) == 1
