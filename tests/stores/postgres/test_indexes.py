"""An upgrade builds the indexes for searches while the store is in use."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pumphouse import PumphouseError
from pumphouse.stores import migrations
from tests.releases.test_kept_stores import RELEASES, run_script
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import until

_INDEXES = """
    SELECT indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE relname LIKE '%_by_%key' OR relname IN ('history_failed', 'history_by_error_group')
"""
_BUILDER = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND query LIKE 'CREATE INDEX%' AND wait_event_type = 'Lock'
"""
ALL_BUILT = [(True,)] * 7


@pytest.fixture
def url(postgres_url):
    run_script(postgres_url, (RELEASES / "0.1.0/postgres.sql").read_text(encoding="utf-8"))
    return postgres_url


@pytest.fixture
def ask(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield lambda query: connection.execute(query).fetchall()


@pytest.fixture
def old_snapshot(url):
    """A build cannot finish until this connection's transaction ends."""
    with psycopg.connect(url) as connection:
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        yield connection


@pytest.mark.parametrize("finished_by", ["migrate", "script"])
def test_an_interrupted_build_holds_up_nothing_and_is_finished_later(
    url, client_of, ask, old_snapshot, finished_by
):
    client = client_of(url)
    with ThreadPoolExecutor() as threads:
        migrating = threads.submit(client_of(url).migrate)
        [(builder,)] = until(lambda: ask(_BUILDER))
        assert client.migrate() == 0  # It leaves the build to the first.
        job = client.enqueue("kind", idempotency_key="new", ordering_key="new")
        client.cancel(job)
        ask(f"SELECT pg_terminate_backend({builder})")
        with pytest.raises(PumphouseError):
            migrating.result()
    assert ask(_INDEXES) == [(False,)]
    assert client.inspector.find({"key": "new"}, 5) == [job]
    groups = client.inspector.failure_groups().groups
    assert sum(group.count for group in groups) == len(client.jobs(state="failed")) > 0

    old_snapshot.rollback()
    if finished_by == "migrate":
        assert client.migrate() == 0
    else:
        run_script(url, client.inspector.migration_script(client.store.latest_version))
    assert ask(_INDEXES) == ALL_BUILT


def test_a_worker_does_not_wait_for_the_build(url, client_of, ask, old_snapshot):
    assert migrations.migrate(client_of(url).store, waits_for_indexes=False) == 1
    until(lambda: ask(_BUILDER))
    old_snapshot.rollback()
    until(lambda: ask(_INDEXES) == ALL_BUILT)


def test_they_are_built_behind_a_pooler(url, client_of, ask):
    with pgbouncer(url) as pooled:
        client_of(pooled).migrate()
    assert ask(_INDEXES) == ALL_BUILT
