"""An application completes its job in SQL, inside its own transaction."""

import json
from contextlib import closing, suppress

import psycopg
import pytest

from pumphouse.model import payloads
from tests.conformance.marks import one_client, only_on
from tests.support.sql_completion import complete_in_sql
from tests.support.store_access import own_connection, sql

pytestmark = one_client


@pytest.fixture
async def running(client, pump):
    """A running job's id and token."""
    job_id = await client.enqueue("kind")
    await pump.claim()
    return job_id, f"{job_id}-{pump.tokens[job_id]}"


@pytest.fixture
def transaction(store, connect):
    """An open transaction that has written a row. `is_kept` commits it, and looks for the row."""

    def is_kept():
        with suppress(Exception):
            connection.commit()
        return bool(sql(store, "SELECT 1 FROM {schema}.work"))

    connection = connect()
    connection.execute(store.dialect.expand("CREATE TABLE {schema}.work (n integer)"))
    connection.commit()
    connection.execute(store.dialect.expand("INSERT INTO {schema}.work VALUES (1)"))
    return connection, is_kept


@pytest.mark.parametrize("ending", ["crash", "err", "succeed"])
async def test_committed_job_succeeds_with_its_result_however_the_attempt_ends(
    client, store, pump, running, transaction, ending
):
    (job_id, token), (connection, is_kept) = running, transaction
    result = '{"sum": 12345678901234567890.10,\n "é": []}'
    complete_in_sql(store, connection, token, result)
    assert is_kept()

    getattr(pump, ending)(job_id)

    job = client.inspector.raw_job(job_id)
    assert (job.state, job.attempt, bytes(job.result)) == ("succeeded", 1, result.encode())


@pytest.mark.parametrize(("ending", "is_lost"), [("crash", True), ("succeed", False)])
async def test_without_a_result_the_answer_gives_it(
    client, store, pump, running, transaction, ending, is_lost
):
    (job_id, token), (connection, is_kept) = running, transaction
    complete_in_sql(store, connection, token)
    assert is_kept()

    pump.crash(job_id) if ending == "crash" else pump.succeed(job_id, result=7)

    job = await client.get(job_id)
    assert (job.state, job.result_lost, job.result == 7) == ("succeeded", is_lost, not is_lost)


async def test_rollback_leaves_the_job_to_be_retried(client, store, pump, running, transaction):
    (job_id, token), (connection, _) = running, transaction
    complete_in_sql(store, connection, token, "1")
    connection.rollback()

    pump.err(job_id)

    assert (await client.get(job_id)).state == "pending"


async def test_attempt_that_lost_its_lease_commits_nothing(client, store, pump, running, request):
    job_id, stale = running
    pump.crash(job_id)
    assert await pump.claim() == [job_id]
    connection, is_kept = request.getfixturevalue("transaction")

    with pytest.raises(Exception, match="no longer belongs to this attempt"):
        complete_in_sql(store, connection, stale, "1")

    assert not is_kept()
    pump.err(job_id)
    assert (await client.get(job_id)).state == "pending"


async def test_bad_input_is_named_and_marks_nothing(client, store, pump, running, connect):
    (job_id, token), connection = running, connect()
    deepest = json.loads("[" * payloads.MAX_DEPTH + '"[[{"' + "]" * payloads.MAX_DEPTH)
    for given, result, words in (
        (None, None, "malformed"),
        (token.partition("-")[2], None, "malformed"),
        (f"{job_id + 1}-{pump.tokens[job_id]}", None, "no longer belongs"),
        (token, "done", "(?i)json"),
        (token, "1, 2", "(?i)json"),
        (token, json.dumps("x" * payloads.MAX_BYTES), "results are over the limit of 4 MiB"),
        (token, json.dumps([deepest]), "results are nested more than 100 levels"),
    ):
        # FreeTDS cannot go on with a connection whose transaction the server has rolled back.
        with closing(own_connection(store)) as refused, pytest.raises(Exception, match=words):
            complete_in_sql(store, refused, given, result)
    assert sql(store, "SELECT 1 FROM {schema}.job WHERE committed = 1") == []

    complete_in_sql(store, connection, token, json.dumps(deepest))
    connection.commit()
    pump.crash(job_id)
    assert (await client.get(job_id)).result == deepest


@only_on("postgres")
async def test_old_snapshot_cannot_complete_a_job_that_was_taken_back(
    store, pump, running, connect
):
    (job_id, token), connection = running, connect()
    connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    pump.crash(job_id)

    with pytest.raises(psycopg.errors.SerializationFailure):
        complete_in_sql(store, connection, token)

    connection.rollback()
    with pytest.raises(psycopg.Error) as refusal:
        complete_in_sql(store, connection, token)
    assert refusal.value.sqlstate == "55000"


@only_on("postgres")
async def test_it_needs_a_grant_of_its_own_and_no_right_on_the_tables(
    client, store, pump, running, connect
):
    (job_id, token), connection, role = running, connect(), f"application_{store.schema}"
    connection.execute(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA {store.schema} TO {role}")
    connection.commit()
    call = f"SELECT {store.schema}.complete_job(%s, jsonb_build_object('n', 1))"

    connection.execute(f"SET LOCAL ROLE {role}")
    with pytest.raises(Exception, match="permission denied for function"):
        connection.execute(call, [token])
    connection.rollback()
    connection.execute(f"GRANT EXECUTE ON FUNCTION {store.schema}.complete_job TO {role}")
    connection.execute(f"SET LOCAL ROLE {role}")
    connection.execute(call, [token])
    connection.commit()

    pump.crash(job_id)
    assert (await client.get(job_id)).result == {"n": 1}
