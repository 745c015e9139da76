import asyncio
from contextlib import closing

import pytest

from pumphouse import Client, Fail, NewJob
from pumphouse.engine import children
from pumphouse.model import inserts
from pumphouse.model.attempts import Verdict
from pumphouse.stores.base import Session
from tests.support.store_access import ManualPump
from tests.support.waiting import eventually


@pytest.fixture
def family(stage):
    @stage.app.handler("parent")
    def parent(job):
        records = job.run_children("kids", [NewJob("child", **each) for each in job.args])
        if job.tags:
            job.wait_for_signal("go")
        return [[each.state, each.result] for each in records]

    @stage.app.handler("child")
    async def child(job):
        if job.args == "fail" and not stage.is_mended:
            raise Fail
        if job.args == "hang":
            await asyncio.Event().wait()
        return await job.wait_for_signal_async("go") if job.args == "wait" else job.args

    async def start(*children, **options):
        job_id = await stage.client.enqueue("parent", list(children), **options)
        return job_id, (await stage.suspended(job_id)).steps[0].children

    stage.is_mended = False
    return start


async def test_parents_do_not_deadlock_under_limits_of_one(stage, family):
    await stage.client.set_limits("default", max_running=1, max_running_per_key=1)
    await stage.start(concurrency=1)
    children = [{"args": n, "concurrency_key": "k"} for n in range(3)]
    ids = [await stage.client.enqueue("parent", children, concurrency_key="k") for _ in range(3)]
    for job_id in ids:
        assert await stage.result(job_id) == [["succeeded", n] for n in range(3)]
    assert len(await stage.client.jobs(kind="child")) == 9
    assert await stage.result(await stage.client.enqueue("parent", [])) == []


async def test_records_outlast_their_jobs_and_a_retried_child_is_waited_for(stage, family):
    await stage.start()
    args = (1, "fail", "fail", "wait", "wait")
    job_id, ids = await family(*({"args": each} for each in args), tags={"then": "wait"})
    for each in ids[:3]:
        await stage.ended(each)
    await stage.suspended(ids[3])
    stage.is_mended = True
    await stage.client.retry(ids[2])
    for each in (ids[0], ids[3]):
        assert await stage.client.delete(each)
    await stage.client.signal(ids[4], "go", 4)
    await stage.suspended(job_id, runs=2)
    await stage.client.delete_many(kind="child")
    await stage.client.signal(job_id, "go")
    assert await stage.result(job_id) == [
        ["succeeded", 1],
        ["failed", None],
        ["succeeded", "fail"],
        ["cancelled", None],
        ["succeeded", 4],
    ]


@pytest.mark.parametrize("action", ["cancel", "delete"])
async def test_cancelling_a_job_cancels_its_children(stage, family, action):
    await stage.start()
    job_id, ids = await family({"args": "hang"}, {"args": "wait"}, {"delay": 3600})
    await getattr(stage.client, action)(job_id)
    assert [(await stage.ended(each)).state for each in ids] == ["cancelled"] * 3


async def test_cancelling_a_running_job_cancels_its_descendants(stage, family):
    @stage.app.handler("top")
    async def top(job):
        try:
            await job.run_children_async("kids", [NewJob("parent", [{"delay": 3600}])])
        finally:
            await asyncio.Event().wait()

    await stage.start()
    job_id = await stage.client.enqueue("top")
    [grandchild] = await eventually(lambda: stage.client.jobs(kind="child"))
    await stage.client.cancel(job_id)
    assert (await stage.ended(grandchild.id)).state == "cancelled"


async def test_a_child_that_is_an_earlier_job_gives_that_jobs_record(stage, family):
    await stage.start()
    await stage.result(await stage.client.enqueue("child", 1, idempotency_key="k"))
    job_id = await stage.client.enqueue("parent", [{"args": 2, "idempotency_key": "k"}] * 2)
    assert await stage.result(job_id) == [["succeeded", 1]] * 2


async def test_cancelling_a_job_spares_an_earlier_job_that_became_its_child(stage, family):
    await stage.start()
    earlier = await stage.client.enqueue("child", idempotency_key="k", delay=3600)
    job_id = await stage.client.enqueue("parent", [{"idempotency_key": "k"}, {"delay": 3600}])
    [own] = await eventually(lambda: stage.client.jobs(kind="child", after_id=earlier))
    await stage.client.cancel(job_id)
    assert (await stage.ended(own.id)).state == "cancelled"
    assert (await stage.client.get(earlier)).state == "pending"


async def test_a_child_may_not_have_its_parents_ordering_key(stage, family):
    await stage.start()
    job_id = await stage.client.enqueue("parent", [{"ordering_key": "k"}], ordering_key="k")
    assert 'has the ordering key "k"' in (await stage.ended(job_id)).error
    assert await stage.client.jobs(kind="child") == []


async def test_settling_takes_no_more_statements_for_many_parents_than_for_few(url, monkeypatch):
    calls = []
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *a, **named: calls.append(1) or run(*a, **named))

    async def statements(count):
        parents = client.enqueue_many([NewJob("parent")] * count)
        await pump.claim()
        for job in parents:
            new = inserts.of_jobs([NewJob("child", queue="children")], None)
            children.run(client.store, job, pump.tokens[job], "kids", new)
        kids = await pump.claim("children")
        calls.clear()
        pump.settle(*(pump.outcome(job, Verdict.SUSPENDED) for job in parents))
        pump.succeed(*kids)
        made = len(calls)
        assert sorted(await pump.claim()) == parents
        return made

    with Client(url) as client, closing(ManualPump(client.store)) as pump:
        assert await statements(20) <= await statements(2)
