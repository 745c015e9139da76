"""Tags, and the other options that are only stored at an enqueue."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from pumphouse import InvalidInput, NewJob
from pumphouse.engine import retention, tags
from tests.conformance.marks import one_client, only_on
from tests.support.store_access import sql

pytestmark = one_client

AWKWARD = {'a"\\b': "é 😀 = '%s' ?", "customer": "42"}
LATER = datetime(2100, 1, 1, tzinfo=UTC)


def tag_rows(store):
    found = {}
    for name, value, job_id in sql(store, "SELECT name, value, job_id FROM {schema}.tag"):
        found.setdefault(job_id, {})[name] = value
    return found


async def test_options_follow_a_job_into_history(client, pump):
    options = {"on_failure": "alert", "on_parent_failure": "cancel", "tags": AWKWARD}
    ids = [await client.enqueue("kind", expires="5m", **options)]
    ids += await client.enqueue_many([NewJob("kind", expires=300, **options)] * 2)
    timed, plain = await client.enqueue_many([NewJob("kind", expires=LATER), NewJob("kind")])
    await pump.claim()
    await pump.complete(ids[0])
    pump.succeed(ids[1])

    for job in [await client.get(each) for each in ids]:
        assert {name: getattr(job, name) for name in options} == options
        assert job.expires_at - job.created_at == timedelta(minutes=5)
    assert (await client.get(timed)).expires_at == LATER
    job = await client.get(plain)
    assert (job.tags, job.on_failure, job.expires_at, job.scheduled_for) == ({}, None, None, None)


async def test_each_new_job_has_its_rows_and_a_duplicate_adds_none(client, store):
    def jobs(tag):
        for n in "12":
            yield NewJob("kind", idempotency_key=n, tags={tag: n})
        yield NewJob("kind", idempotency_key="3")

    first, second, _ = await client.enqueue_many(jobs("a"))
    await client.enqueue_many(jobs("b"))
    merged, _ = await client.enqueue_many(NewJob("k", coalesce_key="c", tags={n: n}) for n in "cd")
    await client.enqueue("kind", idempotency_key="1", tags={"e": "1"})

    assert tag_rows(store) == {first: {"a": "1"}, second: {"a": "2"}, merged: {"c": "c"}}


async def test_rows_go_with_a_job_that_is_deleted_or_pruned(client, store, pump):
    old, deleted, kept = await client.enqueue_many([NewJob("kind", tags=AWKWARD)] * 3)
    pump.succeed(*await pump.claim(count=1))
    await client.delete(deleted)
    assert tag_rows(store).keys() == {old, kept}

    pump.prune(after=30 * 86_400)

    assert tag_rows(store) == {kept: AWKWARD}


async def test_retry_by_hand_keeps_tags_and_drops_the_expiry(client, store, pump):
    job_id = await client.enqueue("kind", tags=AWKWARD, expires="1h")
    pump.fail(*await pump.claim())
    await client.retry(job_id)

    job = await client.get(job_id)
    assert (job.tags, job.expires_at, tag_rows(store)) == (AWKWARD, None, {job_id: AWKWARD})


async def test_tags_survive_a_worker_that_does_not_copy_them(client, store, pump):
    job_id = await client.enqueue("kind", tags=AWKWARD)
    pump.fail(*await pump.claim())
    sql(store, "UPDATE {schema}.history SET tags = NULL")

    assert (await client.get(job_id)).tags == AWKWARD
    await client.retry(job_id)
    assert (await client.get(job_id)).tags == AWKWARD


@only_on("sqlite")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tags": ["a"]}, "is not a mapping"),
        ({"tags": {"customer": 42}}, "tags.customer is 42: give a string"),
        ({"tags": {"customer": ["x"]}}, "tags.customer is .* give a string"),
        ({"tags": {"a=b": "c"}}, 'has an "="'),
        ({"tags": {"a": "x" * 256}}, "the limit is 255"),
        ({"tags": dict.fromkeys("abcdefghijk", "x")}, "the limit is 10"),
        ({"expires": 0}, "too short"),
        ({"expires": "soon"}, "is not a duration"),
        ({"expires": "2100-01-01"}, "has no time zone"),
        ({"on_failure": print}, "on_failure .* is not a name"),
        ({"on_duplicate": "replace"}, "needs a coalesce_key"),
        ({"on_duplicate": "merge"}, "use keep or replace"),
        ({"on_parent_failure": "cancel", "after_any_outcome": True}, "both given"),
    ],
)
async def test_bad_options_are_refused(client, options, message):
    with pytest.raises(InvalidInput, match=message):
        await client.enqueue("kind", **options)
    with pytest.raises(InvalidInput, match=message):
        await client.enqueue_many([NewJob("kind"), NewJob("kind", **options)])


@only_on("postgres")
async def test_sql_takes_and_checks_the_options(client, store, connect):
    connection = connect()
    connection.autocommit = True

    def enqueue(arguments):
        return connection.execute(f"SELECT {store.schema}.enqueue('k', {arguments})").fetchone()[0]

    job = await client.get(enqueue("""tags => '{"a": "b"}', expires => '5m', on_failure => 'f'"""))
    assert (job.tags, job.on_failure, tag_rows(store)) == ({"a": "b"}, "f", {job.id: {"a": "b"}})
    assert job.expires_at - job.created_at == timedelta(minutes=5)
    job = await client.get(enqueue("expires_at => '2100-01-01Z', tags => '{}'"))
    assert (job.expires_at, job.tags) == (LATER, {})
    for arguments in (
        "tags => '[]'",
        """tags => '{"a": 1}'""",
        """tags => '{"a": null}'""",
        """tags => '{"a": ""}'""",
        """tags => '{"a=": "b"}'""",
        "tags => (SELECT jsonb_object_agg(n, 'x'::text) FROM generate_series(1, 11) n)",
        "on_duplicate => 'replace'",
        "on_parent_failure => 'run'",
        "expires => '1h', expires_at => now()",
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            enqueue(arguments)


async def test_pruning_sweeps_up_the_rows_that_an_old_release_left(
    client, store, pump, monkeypatch
):
    monkeypatch.setattr(tags, "_BATCH", 3)
    ids = await client.enqueue_many([NewJob("kind", tags=AWKWARD)] * 8)
    pump.fail(*await pump.claim(count=7))
    sql(store, "DELETE FROM {schema}.history WHERE id {in :ids}", ids=ids[3:7])

    places = {}
    for _ in range(3):
        list(retention.prune(store, resume_after=places))

    assert tag_rows(store) == dict.fromkeys([*ids[:3], ids[7]], AWKWARD)
