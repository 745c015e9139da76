"""The claim of release 0.1.0, in a store that has been upgraded."""

from contextlib import closing

import pytest

from pumphouse import Client, NewJob
from pumphouse.engine import children, steps, workers
from pumphouse.model import inserts
from pumphouse.model.attempts import Verdict
from pumphouse.pump.chores import Chores
from pumphouse.util.threads import DaemonThreadPool
from tests.releases.test_kept_stores import RELEASES, run_script
from tests.support.store_access import ManualPump, sql

SQLITE_CLAIM = """
    UPDATE {schema}.job SET state = 1, attempt = attempt + 1, claimed_at = :now, wake_source = 0
    WHERE id IN (SELECT id FROM {schema}.job WHERE state = 0 AND queue = 'new' ORDER BY id LIMIT 2)
    RETURNING id
"""
POSTGRES_CLAIM = """
    SELECT id, kind, attempt FROM {schema}.claim(
        ARRAY['new'], ARRAY[2, -2147483648, 0, 0], 1, 60000000, 'old', CAST(0 AS smallint)
    )
"""


def upgraded(url, database):
    run_script(url, (RELEASES / f"0.1.0/{database}.sql").read_text(encoding="utf-8"))
    client = Client(url)
    client.migrate()
    ids = client.enqueue_many([NewJob("kind", queue="new", expires="1h")] * 4)
    sql(client.store, "UPDATE {schema}.job SET expires_at = 1 WHERE id = :id", id=ids[0])
    return client, ids


def test_on_sqlite_it_starts_no_expired_job_and_gets_past_it(sqlite_url):
    client, ids = upgraded(sqlite_url, "sqlite")
    with client:
        claimed = [sorted(sql(client.store, SQLITE_CLAIM)) for _ in range(2)]

    assert claimed == [[(ids[1],)], [(ids[2],), (ids[3],)]]


def test_on_postgres_it_starts_no_expired_job_and_reports_as_it_did(postgres_url):
    client, ids = upgraded(postgres_url, "postgres")
    with client:
        *jobs, (_, kind, count) = sql(client.store, POSTGRES_CLAIM)

    assert (sorted(jobs), kind, count) == ([(ids[1], "kind", 1), (ids[2], "kind", 1)], None, 2)


@pytest.fixture(params=["sqlite", "postgres"])
async def stepping(request):
    """A client of an upgraded store, a pump, and the lease of a job in the queue "new"."""
    client, _ = upgraded(request.getfixturevalue(f"{request.param}_url"), request.param)
    with client:
        client.delete_many(queue="new")
        pump, job = ManualPump(client.store), client.enqueue("kind", queue="new")
        assert await pump.claim("new") == [job]
        yield client, pump, (job, pump.tokens[job])
        pump.close()


async def test_it_starts_no_job_with_steps_even_after_a_retry_by_that_release(stepping):
    client, pump, (job, token) = stepping
    steps.record(client.store, job, token, "charge", "1")
    pump.fail(job)
    revive = """
        INSERT INTO {schema}.job (id, run_at, created_at, precedence, state, queue, kind, args)
        VALUES (:id, 1, 1, 0, 0, 'new', 'kind', '{}')
    """
    sql(client.store, revive, id=job)
    sql(client.store, "DELETE FROM {schema}.history WHERE id = :id", id=job)
    plain = client.enqueue("kind", queue="new")

    if client.store.database == "sqlite":
        assert sql(client.store, SQLITE_CLAIM) == [(plain,)]
    else:
        first, (_, _, count) = sql(client.store, POSTGRES_CLAIM)
        assert (first, count) == ((plain, "kind", 1), 1)
    client.retry(job)
    assert await pump.claim("new") == [job]
    assert (pump.jobs[job].attempt, bool(pump.jobs[job].extras.stepped)) == (1, True)


async def do_chores(store):
    with closing(DaemonThreadPool("chores")) as threads:
        await Chores(store, "new", [], threads).run(lambda _: None, False, 0)


async def test_a_parent_hears_of_a_child_that_that_release_removed_even_if_it_prunes(stepping):
    client, pump, (job, token) = stepping
    new = inserts.of_jobs([NewJob("kind", queue="other")], None)
    children.run(client.store, job, token, "children", new)
    pump.settle(pump.outcome(job, Verdict.SUSPENDED))
    sql(client.store, "DELETE FROM {schema}.job WHERE queue = 'other'")
    assert workers.take_chores(client.store, ["prune"], "old", 600)

    await do_chores(client.store)

    assert await pump.claim("new") == [job]
    [text] = children.run(client.store, job, pump.tokens[job], "children", new)
    assert children.decoded(text).state == "cancelled"
    sql(client.store, "DELETE FROM {schema}.job WHERE id = :id", id=job)
    await do_chores(client.store)
    assert sql(client.store, "SELECT name FROM {schema}.step") == []
