"""Claims beside a snapshot that keeps dead rows in the indexes. These count work, not time."""

from contextlib import closing
from itertools import pairwise

import psycopg
import pytest

from pumphouse import Client, NewJob
from tests.support.store_access import ManualPump, sql

DEAD = 3_000


@pytest.fixture
def client(migrated_postgres_url, client_of):
    return client_of(migrated_postgres_url)


@pytest.fixture
async def pumps(client, migrated_postgres_url):
    """Two pumps on a queue limited to five, in which many jobs have run beside a held snapshot."""
    with (
        psycopg.connect(migrated_postgres_url) as holder,
        closing(ManualPump(client.store)) as first,
        closing(ManualPump(client.store)) as second,
    ):
        holder.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        client.enqueue_many([NewJob("kind")] * (DEAD + 500))
        ids = await first.claim(count=DEAD)
        await first.channel.complete([first.outcome(each) for each in ids], [])
        client.set_limits("default", max_running=5)
        yield first, second


def editions(client):
    return sql(client.store, "SELECT edition, editions_left FROM {schema}.roster")


async def test_claim_from_the_head_says_how_many_dead_rows_it_met(pumps):
    assert DEAD <= (await pumps[0].claim_once()).dead_rows < DEAD + 20


@pytest.mark.parametrize("rate", [None, "1000000/s"])
async def test_limit_stays_exact_while_running_jobs_are_counted_only_now_and_then(
    client, pumps, rate
):
    client.set_limits("default", rate=rate, **{"burst": 100} if rate else {})
    running, left = [], []
    for turn in range(70):
        pump = pumps[turn % 2]
        running += [(pump, job) for job in await pump.claim()]
        assert len(running) == 5
        left += [editions_left for _, editions_left in editions(client)]
        for _ in range(turn % 3):
            holder, job = running.pop(-1 if turn % 5 else 0)
            holder.err(job) if turn % 4 else holder.succeed(job)

    full_counts = 1 + sum(after != before - 1 for before, after in pairwise(left))
    assert (len(left), full_counts) == (70, 2)


async def test_jobs_that_started_while_the_limit_was_lifted_count(client, pumps):
    assert len(await pumps[0].claim(count=1)) == 1
    client.set_limits("default")
    assert len(await pumps[1].claim(count=3)) == 3
    client.set_limits("default", max_running=5)

    assert len(await pumps[0].claim()) == 1


async def test_no_roster_is_kept_without_a_held_snapshot(migrated_postgres_url):
    with Client(migrated_postgres_url) as client, closing(ManualPump(client.store)) as pump:
        client.set_limits("default", max_running=50)
        client.enqueue_many([NewJob("kind")] * 200)
        while ids := await pump.claim():
            pump.succeed(*ids)

        assert editions(client) == []
