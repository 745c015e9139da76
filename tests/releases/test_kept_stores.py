"""Stores that each release wrote, opened by this one. record.py says what is in them."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from pumphouse import Client
from pumphouse.stores import migrations
from pumphouse.stores.base import Mode
from tests.releases.next_release import add_version, copy_sql, edit_routines
from tests.releases.record import WRITTEN_AT, dump, sql_server_script
from tests.support.store_access import sql
from tests.support.waiting import eventually
from tests.support.workers import Workers

RELEASES = Path(__file__).parent
KEPT = sorted(RELEASES.glob("*/*.sql"))
ROUTINE = r"CREATE (FUNCTION|TYPE|VIEW|TRIGGER \w+_(expired|stepped)_job) |REVOKE ALL ON FUNCTION "
ADVICE = "A released version's tables and routines cannot change: add a migration."


def run_script(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(script)
    else:
        with psycopg.connect(url, autocommit=True) as connection:
            # As in psql, each statement that follows the transaction is sent by itself.
            transaction, commit, rest = script.partition("\nCOMMIT;\n")
            for text in (transaction + commit, *rest.split(";\n\n")):
                connection.execute(text)


@pytest.fixture(params=KEPT, ids=lambda path: f"{path.parent.name}-{path.stem}")
def kept_url(request):
    url = request.getfixturevalue(f"{request.param.stem}_url")
    run_script(url, request.param.read_text(encoding="utf-8"))
    return url


@pytest.fixture
def client(kept_url):
    with Client(kept_url) as client:
        client.migrate()
        yield client


def by_name(client):
    return {job.args: job for job in client.jobs()}


def unfinished(client):
    return {name: job.state for name, job in by_name(client).items() if job.state != "succeeded"}


def test_everything_in_it_is_read_back(client):
    jobs, queues = by_name(client), {queue.name: queue for queue in client.queues()}
    blocked = ("behind the failed", "behind the running", "child", "over the cap")
    pending = ("retried", "coalescing", "delayed", "paused", "within the cap")

    assert unfinished(client) == {
        **{state: state for state in ("running", "failed", "cancelled")},
        **dict.fromkeys(blocked, "blocked"),
        **dict.fromkeys(pending, "pending"),
    }
    assert jobs["succeeded"].result == {"text": "naïve 🚰 'quoted' \\", "exact": 2**53 + 1}
    assert jobs["succeeded"].finished_at.date() == WRITTEN_AT.date()
    assert [each.error for each in client.details(jobs["retried"].id).attempts] == ["try again"]
    assert [each.args for each in client.parents(jobs["child"].id)] == ["succeeded", "running"]
    options = jobs["coalescing"]
    assert (options.priority, options.max_attempts, options.timeout) == (5, 3, 600)
    limits = queues["limited"].limits
    assert (limits.max_running, limits.max_running_per_key) == (2, 1)
    assert (limits.rate, limits.burst, queues["paused"].paused) == ("100/s", 5, True)
    [schedule] = client.schedules()
    assert (schedule.cron, schedule.timezone) == ("0 3 * * *", "Europe/Berlin")
    assert client.enqueue("echo", idempotency_key="once") == jobs["succeeded"].id
    assert client.enqueue("echo", coalesce_key="refresh") == jobs["coalescing"].id
    assert client.enqueue("echo") > max(job.id for job in jobs.values())


def test_the_operator_reads_its_backlog_before_and_after_it_is_migrated(postgres_url):
    run_script(postgres_url, (RELEASES / "0.1.0/postgres.sql").read_text(encoding="utf-8"))
    with Client(postgres_url) as client:
        before = client.inspector.demand(("default", "limited"), "workergroup/a/b", 10)
        client.migrate()
        after = client.inspector.demand(("default", "limited"), "workergroup/a/b", 10)

    assert before.due == after.due > 0


async def test_its_work_is_carried_on(client):
    left = {"cancelled": "cancelled", "delayed": "pending"}
    held = {"failed": "failed", "behind the failed": "blocked", "paused": "pending"}

    async with Workers(client.store, poll_interval=0.05) as workers:
        await workers.start(queues=["default", "limited", "paused"], lease=3)
        await eventually(lambda: "tick" in by_name(client) and unfinished(client) == left | held)
        client.retry_many()
        client.resume("paused")
        await eventually(lambda: unfinished(client) == left)

    jobs = by_name(client)
    order = [workers.started.index(jobs[name].id) for name in ("running", "behind the running")]
    assert order == sorted(order)
    assert jobs["succeeded"].id not in workers.started


def definitions(store, request):
    """The statement that defines each object of the store."""
    if store.database == "sqlite":
        return {text for (text,) in sql(store, "SELECT sql FROM sqlite_master") if text}
    text = dump(store, request.getfixturevalue("postgres_server"), "--schema-only")
    # A view that has been through a dump names the columns that it had left unnamed.
    text = text.replace("::text AS text", "::text")
    return set(re.split(r"(?m)^(?=CREATE |ALTER |GRANT |REVOKE )", text))


def differences(migrated, new, request):
    """What a migrated store lacks, and what it has to spare other than older releases' routines."""
    has, wanted = definitions(migrated, request), definitions(new, request)
    return (wanted - has) | {text for text in has - wanted if not re.match(ROUTINE, text)}


@pytest.fixture
def new_url(request, tmp_path):
    """Gives the URL of an empty database of the same kind as a store's."""

    def url_like(store):
        if store.database == "postgres":
            return request.getfixturevalue("postgres_server").create_database()
        return f"sqlite:///{tmp_path / 'new.db'}"

    return url_like


def test_migrating_it_gives_the_tables_and_routines_of_a_new_store(
    client, new_url, client_of, request
):
    new = client_of(new_url(client.store))
    new.migrate()

    assert differences(client.store, new.store, request) == set(), ADVICE


def test_printed_sql_upgrades_it_once_and_then_refuses(
    kept_url, new_url, client_of, processes, request
):
    store = client_of(kept_url).store
    with store.session(Mode.READ) as session:
        version = store.installed_version(session)
    if version == store.latest_version:
        pytest.skip("It needs no upgrade.")
    command = processes.pumphouse("migrate", "--sql", "--from-version", version, "--url", kept_url)
    assert command.wait() == 0

    run_script(kept_url, command.output)

    with pytest.raises((sqlite3.Error, psycopg.Error), match=f"upgrades version {version}, but"):
        run_script(kept_url, command.output)
    new = client_of(new_url(store))
    new.migrate()
    assert store.is_current()
    assert differences(store, new.store, request) == set()


@pytest.mark.parametrize("has_new_version", [False, True])
def test_changed_routine_reaches_a_released_store_only_with_a_new_version(
    hinting_url, has_new_version, new_url, client_of, request, tmp_path
):
    released = client_of(hinting_url)
    new = client_of(new_url(released.store))
    for name, client in (("released", released), ("new", new)):
        copy_sql(client.store, tmp_path / name)
        edit_routines(client.store, "-precedence AS priority", "0 - precedence AS priority")
        if has_new_version:
            add_version(client.store)
        client.migrate()

    assert bool(differences(released.store, new.store, request)) != has_new_version


def test_sql_server_script_of_a_released_version_never_changes():
    def version(script):
        return re.findall(r"installation SET version = (\d+)", script)[-1]

    current = sql_server_script()
    kept = [path.read_text(encoding="utf-8") for path in RELEASES.glob("*/sqlserver.txt")]

    assert {each for each in kept if version(each) == version(current)} <= {current}, ADVICE


def test_release_that_wrote_it_may_go_on_using_it(kept_url, client_of):
    store = client_of(kept_url).store
    with store.session(Mode.READ) as session:
        written_by = store.installed_version(session)

    migrations.migrate(store)

    [(oldest_code,)] = sql(store, "SELECT oldest_code FROM {schema}.installation")
    assert oldest_code <= written_by


def test_once_it_has_outgrown_this_release_the_command_says_so_in_a_line(client, processes):
    sql(client.store, "UPDATE {schema}.installation SET version = 99, oldest_code = 98")

    refused = processes.run("enqueue", "echo", "--url", client.store.location.url)

    [line] = refused.output.splitlines()
    assert refused.returncode == 1
    assert "is at version 99" in line and line.endswith("upgrade Pumphouse.")
