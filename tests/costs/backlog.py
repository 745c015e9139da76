"""Fills every table that grows with the number of jobs."""

import itertools

from pumphouse import NewJob
from tests.costs.durable_steps import add_suspended_jobs

# The workload uses "default", where no job of the backlog can start. "busy" has jobs that can.
QUEUES = ("default", "busy", "paused", "limited")

_numbers = itertools.count()


def new_key():
    return f"key {next(_numbers)}"


async def run_to_the_end(client, pump, count):
    """Leaves `count` succeeded jobs of each sort in history, and dead rows in every index."""
    client.enqueue_many(NewJob("retried", idempotency_key=new_key()) for _ in range(count))
    pump.err(*(ids := await pump.claim(count=count)))
    client.retry_many(kind="retried", state="pending")
    assert await pump.claim(count=count) == ids
    await pump.channel.complete([pump.outcome(each) for each in ids], [])
    client.enqueue_many(
        NewJob("old", ordering_key=new_key(), concurrency_key=new_key(), depends_on=[parent])
        for parent in ids
    )
    pump.succeed(*await pump.claim(count=count))
    client.enqueue_many([NewJob("old", queue="limited")] * count)
    client.set_limits("limited")
    pump.succeed(*await pump.claim("limited", count=count))


async def add_backlog(client, pump, count):
    """Adds `count` jobs that ended in each way, and as many for each reason not to run."""
    await run_to_the_end(client, pump, count)
    client.enqueue_many([NewJob("old")] * count)
    pump.fail(*await pump.claim(count=count))
    client.enqueue_many([NewJob("cancelled", delay=3600, tags={"old": "yes"})] * count)
    client.cancel_many(kind="cancelled")

    await add_suspended_jobs(client, pump, count)

    client.pause("paused")
    client.set_limits("limited", max_running=3)
    client.set_limits("default", max_running_per_key=1)
    parents = client.enqueue_many([NewJob("old", delay=3600, expires="1d")] * count)
    for options in (
        *({"queue": queue} for queue in QUEUES[1:]),
        {"concurrency_key": "big"},
        {"ordering_key": "stuck"},
        {"depends_on": parents[:1]},
    ):
        client.enqueue_many([NewJob("old", priority=9, **options)] * count)
    client.enqueue_many(NewJob("old", depends_on=[parent]) for parent in parents)
    for key in ("ordering_key", "coalesce_key"):
        client.enqueue_many(NewJob("old", delay=3600, **{key: new_key()}) for _ in range(count))
    client.set_limits("throttled", rate_per_key="1/h")
    keys = ["big"] * count + [new_key() for _ in range(count)] * 2
    client.enqueue_many(NewJob("old", queue="throttled", concurrency_key=key) for key in keys)
    pump.succeed(*await pump.claim("throttled", count=2 * count))
    pump.review("throttled")
    # No pump serves this queue, so nothing ever looks at its keys.
    client.enqueue_many(NewJob("old", queue="unserved", ordering_key=new_key()) for _ in parents)
    await pump.claim()  # The first jobs of "big" and "stuck" start, and never end.
