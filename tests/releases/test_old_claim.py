"""The claim of release 0.1.0, in a store that has been upgraded."""

from pumphouse import Client, NewJob
from tests.releases.test_kept_stores import RELEASES, run_script
from tests.support.store_access import sql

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
