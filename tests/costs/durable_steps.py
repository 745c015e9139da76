"""The workload's step for durable steps, and the backlog's suspended jobs."""

from contextlib import closing

from pumphouse import NewJob
from pumphouse.engine import children, remote_waits, step_pages, step_sweep, steps
from pumphouse.model import inserts
from pumphouse.model.attempts import Verdict
from pumphouse.model.step_records import NewStep
from pumphouse.stores import caller_connection
from pumphouse.stores.base import Mode
from tests.support.store_access import own_connection, sql

_DAY = 86_400_000_000


async def add_suspended_jobs(client, pump, count):
    client.enqueue_many([NewJob("suspended", queue="asleep")] * count)
    ids = await pump.claim("asleep", count=count)
    steps.record_many(client.store, [NewStep(i, pump.tokens[i], "a", "1", 0) for i in ids])
    child = inserts.of_jobs([NewJob("old", queue="asleep", delay=3600)], None)
    for job in ids:
        children.run(client.store, job, pump.tokens[job], "children", child)
    pump.settle(*(pump.outcome(each, Verdict.SUSPENDED) for each in ids))


async def use_steps(client, pump):
    store, job = client.store, client.enqueue("kind")
    assert await pump.claim() == [job]
    lease = job, pump.tokens[job]
    steps.mark_apart(store, *lease)
    steps.record_many(store, [NewStep(*lease, "a", "1", 0)])
    steps.record(store, *lease, "b", "1")
    steps.read(store, *lease, "b")
    with closing(own_connection(store)) as connection:
        joining = steps.record_on(store, NewStep(*lease, "c", "1", 0), False)
        caller_connection.run_on(store, connection, joining)
        connection.commit()
    steps.sleep(store, *lease, "nap", _DAY)
    remote_waits.wait(store, *lease, "go", None)
    new = inserts.of_jobs([NewJob("kind", ordering_key=f"child {job} {n}") for n in "ab"], None)
    children.run(store, *lease, "children", new)
    pump.settle(pump.outcome(job, Verdict.SUSPENDED))
    first, second = await pump.claim()
    pump.fail(first)
    client.retry(first)
    assert await pump.claim() == [first]
    pump.succeed(first, second)
    step_pages.excerpts(store, job, client.details(job).steps)
    step_pages.waits(store, [job])
    for _ in range(2):
        client.signal(job, "go")
    client.signal(first, "go")
    assert await pump.claim() == [job]
    lease = job, pump.tokens[job]
    steps.ended(store, job)
    assert children.run(store, *lease, "children", new)
    steps.sleep(store, *lease, "nap", _DAY)
    children.run(store, *lease, "later", inserts.of_jobs([NewJob("kind", delay=3600)], None))
    pump.settle(pump.outcome(job, Verdict.SUSPENDED))
    client.retry(job)
    sql(store, "UPDATE {schema}.installation SET oldest_code = 1")
    client.cancel(job)
    for after in (0, job - 1):
        store.transact(lambda session, after=after: step_sweep.sweep(session, after), Mode.WRITE)
    sql(store, "UPDATE {schema}.installation SET oldest_code = version")
    client.retry(job, from_start=True)
    client.delete(job)
