"""Why a job is not running, and which queues have jobs waiting, as each store shows it."""

from datetime import timedelta

import pytest

from pumphouse import NewJob
from pumphouse.client.inspector import Inspector
from pumphouse.model.workers import PumpState
from pumphouse.stores.base import Session
from tests.conformance.marks import one_client, only_on
from tests.support.jobs import ended
from tests.support.store_access import sql
from tests.support.waiting import eventually
from tests.support.workers import LONG_POLL

pytestmark = one_client


@pytest.fixture
def waiting(client):
    return Inspector(client.store).waiting_queues


def backdate(client, seconds, queue="default"):
    update = "UPDATE {schema}.job SET run_at = run_at - :by WHERE queue = :queue"
    sql(client.store, update, by=seconds * 1_000_000, queue=queue)


async def why(client, job_id):
    details = await client.details(job_id)
    return details.waiting_cause, details.waiting_for


async def test_waiting_queues_come_longest_first_with_their_count_and_reason(client, waiting):
    await client.enqueue("kind", queue="later", delay=3600)
    await client.enqueue("kind", queue="later", delay=3600, ordering_key="key")
    assert waiting() == []
    await client.pause("paused")
    for queue, count, waited in ("paused", 3, 60), ("forgotten", 20, 600):
        await client.enqueue_many([NewJob("kind", queue=queue)] * count)
        await client.enqueue("kind", queue=queue, priority=9)
        backdate(client, waited, queue)
    parent = await client.enqueue("kind", queue="later", delay=3600)
    child = await client.enqueue("kind", queue="children", depends_on=[parent])
    backdate(client, 6_000, "children")

    found = waiting(count_limit=10)

    assert [(each.name, each.due, each.blocked, each.cause) for each in found] == [
        ("forgotten", 10, 0, "no_worker"),
        ("paused", 4, 0, "limited"),
        ("children", 0, 1, "blocked"),
    ]
    oldest = (await client.jobs(queue="paused"))[-1]
    assert abs(found[1].since - oldest.run_at) < timedelta(milliseconds=1)
    assert found[1].oldest_wait >= 60
    assert (found[1].cause, found[1].reason) == await why(client, oldest.id)
    assert (await why(client, child))[0] == "blocked"


@only_on("postgres")  # Only it has one statement for many rows.
async def test_statements_do_not_grow_with_the_queues(client, waiting, workers, monkeypatch):
    names = [f"queue-{number}" for number in range(1_000)]
    worker = await workers.start(queues=names[:500])
    await worker.drain()
    await client.enqueue_many([NewJob("kind", queue=name) for name in names for _ in range(3)])
    statements, run = [], Session.run

    def counted(session, statement, **parameters):
        statements.append(statement.name)
        return run(session, statement, **parameters)

    monkeypatch.setattr(Session, "run", counted)
    found = waiting()

    assert {(each.name, each.due) for each in found} == {(name, 3) for name in names}
    assert 10 < len(statements) < 25


async def test_job_waits_for_a_permit_only_once_the_permits_are_spent(client, workers):
    await client.set_limits("default", rate="1/h")
    await workers.start()
    first, second = await client.enqueue_many([NewJob("echo")] * 2)
    await ended(client, first)

    async def has_reported_its_start():
        return (await why(client, second))[0] != "no_worker"

    await eventually(has_reported_its_start)
    reason = 'It waits for a permit: the queue "default" is limited to 1/h.'
    assert await why(client, second) == ("limited", reason)


async def test_job_that_no_hint_announces_waits_for_a_poll(client, workers, waiting):
    await client.set_hints(False)
    await workers.start(poll_interval=LONG_POLL)
    job_id = await client.enqueue("echo")

    await eventually(lambda: waiting()[0].cause == "no_hint")
    assert "waits for the next poll" in (await why(client, job_id))[1]


async def test_worker_that_has_missed_its_report_is_named(client, workers):
    worker = await workers.start()
    worker.pump.hold(PumpState.APPLICATION_UNAVAILABLE)
    worker.pump.maintenance.nudge()
    job_id = await client.enqueue("echo")

    async def has_cause(cause):
        return (await why(client, job_id))[0] == cause

    await eventually(lambda: has_cause("unavailable"))

    async def is_silent():
        sql(client.store, "UPDATE {schema}.worker SET seen_at = CAST(:now AS bigint) - 20000000")
        return f"{worker.pump.name} has not been heard from" in (await why(client, job_id))[1]

    await eventually(is_silent)


async def test_queue_whose_jobs_have_no_handler_is_waiting_since_they_were_due(
    client, workers, waiting
):
    job_id = await client.enqueue("unknown", delay=0.01)
    due_at = (await client.get(job_id)).run_at
    await workers.start()

    [queue] = await eventually(lambda: [each for each in waiting() if "handler" in each.reason])

    assert (queue.due, queue.cause) == (1, "no_worker")
    assert queue.since == due_at
