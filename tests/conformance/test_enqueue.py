import asyncio
import inspect
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest

from pumphouse import AsyncClient, Client, InvalidInput, JobNotFound, NewJob
from pumphouse.model.attempts import Verdict
from tests.conformance.marks import one_client
from tests.support.jobs import all_ended, ended
from tests.support.waiting import eventually

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
MIB = 1024 * 1024


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_both_clients_have_the_same_methods_and_parameters():
    def methods(kind):
        return {
            name: list(inspect.signature(member).parameters)
            for name, member in vars(kind).items()
            if not name.startswith("_")
        }

    assert methods(AsyncClient) == methods(Client)


async def test_job_is_stored_with_the_defaults(client):
    job = await client.get(await client.enqueue("email.send"))

    assert (job.kind, job.queue, job.state, job.args) == ("email.send", "default", "pending", {})
    assert (job.attempt, job.priority, job.max_attempts, job.timeout) == (0, 0, None, None)
    assert (job.result, job.error, job.worker, job.started_at, job.finished_at) == (None,) * 5
    assert job.run_at == job.created_at
    assert abs(job.created_at - datetime.now(UTC)) < timedelta(minutes=5)
    for missing in (job.id + 1, 0, -1, 2**63 - 1):
        with pytest.raises(JobNotFound, match=str(missing)):
            await client.get(missing)


async def test_every_option_is_stored_by_every_way_of_enqueueing(client):
    run_at = datetime(2100, 6, 1, 12, 0, 0, 123456, ZoneInfo("Asia/Kolkata"))
    plain = {"queue": "mail", "priority": -7, "max_attempts": 3, "timeout": 1.5}
    keyed = plain | {"ordering_key": "o", "concurrency_key": "c", "run_at": run_at}
    for options in (plain, keyed, keyed | {"idempotency_key": "i", "coalesce_key": "m"}):
        other = NewJob("other")
        ids = [
            await client.enqueue("one", traceparent=TRACEPARENT, **options),
            (await client.enqueue_many([other, NewJob("many", **options)]))[1],
            (await client.enqueue_stream(iter([other, NewJob("stream", **options)])))[1],
        ]
        jobs = [await client.get(each) for each in ids]
        assert [{name: getattr(job, name) for name in options} for job in jobs] == [options] * 3
        assert jobs[0].traceparent == TRACEPARENT

    for delay in (90, timedelta(seconds=90)):
        job = await client.get(await client.enqueue("later", delay=delay))
        assert (job.state, job.run_at - job.created_at) == ("pending", timedelta(seconds=90))


@one_client
async def test_malformed_traceparent_costs_no_job(client):
    for traceparent in ("nonsense", b"bytes", "00-" + "0" * 32 + "-b7ad6b7169203331-01"):
        job_id = await client.enqueue("kind", traceparent=traceparent)
        assert (await client.get(job_id)).traceparent is None


async def test_many_jobs_get_rising_ids_in_the_order_given(client):
    jobs = [NewJob(f"kind{n % 3}", n, queue=f"q{n % 2}") for n in range(300)]

    ids = await client.enqueue_many(job for job in jobs)

    assert ids == sorted(set(ids))
    stored = [(job.id, job.kind, job.queue, job.args) for job in await client.jobs(limit=500)]
    assert stored[::-1] == [(i, j.kind, j.queue, j.args) for i, j in zip(ids, jobs, strict=True)]
    assert await client.enqueue_many([]) == []


async def test_one_bad_job_refuses_its_whole_batch_and_is_named(client):
    with pytest.raises(InvalidInput, match=r"jobs\[1\]: priority"):
        await client.enqueue_many([NewJob("kind"), NewJob("kind", priority="high")])
    with pytest.raises(InvalidInput, match=r"jobs\[0\]: a dict is not a NewJob"):
        await client.enqueue_many([{"kind": "kind"}])

    assert await client.jobs() == []


@one_client
async def test_stream_of_several_chunks_is_all_or_nothing(client):
    def jobs(last):
        yield NewJob("kind", "first", idempotency_key="twice")
        yield from (NewJob("kind", "x" * MIB) for _ in range(9))
        yield last

    with pytest.raises(InvalidInput, match=r"jobs\[10\]"):
        await client.enqueue_stream(jobs(NewJob("")))
    assert await client.jobs() == []

    ids = await client.enqueue_stream(jobs(NewJob("kind", "again", idempotency_key="twice")))
    assert (len(ids), ids[-1]) == (11, ids[0])
    assert [job.id for job in await client.jobs(payloads=False)] == list(ids[-2::-1])


async def test_concurrent_enqueues_beyond_the_pool_get_distinct_ids(client):
    ids = await asyncio.gather(*(client.enqueue("kind", n) for n in range(30)))

    assert {job.id: job.args for job in await client.jobs()} == {i: n for n, i in enumerate(ids)}


@one_client
async def test_id_is_not_reused_after_its_job_is_deleted(client):
    first = await client.enqueue("kind")
    await client.delete(first)

    assert await client.enqueue("kind") > first


REFUSED = [
    ({"kind": ""}, "kind"),
    ({"kind": "k" * 129}, "limit is 128"),
    ({"kind": "a\0b"}, "control character"),
    ({"kind": "a\ud800"}, "kind"),
    ({"queue": "mail "}, "ends with a space"),
    ({"queue": None}, "queue"),
    ({"priority": 2**31}, "priority"),
    ({"priority": 1.5}, "priority"),
    ({"delay": -1}, "delay"),
    ({"delay": float("nan")}, "delay"),
    ({"delay": "5"}, "has no unit"),
    ({"run_at": datetime(2100, 1, 1)}, "no time zone"),
    ({"run_at": datetime.max.replace(tzinfo=UTC)}, "too far ahead"),
    ({"run_at": datetime.now(UTC), "delay": 1}, "both given"),
    ({"max_attempts": 0}, "max_attempts"),
    ({"timeout": 0}, "timeout"),
    ({"retry_delay": 0}, "retry_delay"),
    ({"idempotency_key": "k" * 256}, "limit is 255"),
    ({"coalesce_key": ""}, "coalesce_key"),
    ({"ordering_key": 7}, "ordering_key"),
    ({"concurrency_key": ["a"]}, "concurrency_key"),
    ({"depends_on": 7}, "not a list"),
    ({"depends_on": range(1, 10_002)}, "limit is 10,000"),
    ({"quue": "mail"}, "no option 'quue'"),
    ({"args": "x" * (4 * MIB - 1)}, "limit of 4 MiB"),
    ({"args": nested(101)}, "100 levels"),
    ({"args": nested(5000)}, "100 levels"),
    ({"args": float("nan")}, "not a JSON number"),
    ({"args": {"a": [float("inf")]}}, "not a JSON number"),
    ({"args": {1: "a"}}, "not a string"),
    ({"args": {"a": {1, 2}}}, "set"),
    ({"args": b"bytes"}, "bytes"),
    ({"args": object()}, "no JSON form"),
    ({"args": "\ud800"}, "cannot be stored"),
]


async def test_bad_input_gets_one_line_and_stores_nothing(client):
    for options, message in REFUSED:
        with pytest.raises(InvalidInput, match=message) as raised:
            await client.enqueue(**{"kind": "kind"} | options)
        assert "\n" not in str(raised.value)

    assert await client.jobs() == []


@one_client
async def test_values_at_each_limit_are_accepted(client, pump):
    name, key = "😀" * 128, "😀" * 255
    keys = dict.fromkeys(
        ("idempotency_key", "coalesce_key", "ordering_key", "concurrency_key"), key
    )
    options = {"queue": name, "priority": 2**31 - 1, "max_attempts": 2**31 - 1, **keys}
    args = "x" * (4 * MIB - 2)

    job_id = await client.enqueue(name, args, **options)
    lowest = await client.enqueue("kind", nested(100), queue=name, priority=1 - 2**31)

    assert await pump.claim(name) == [job_id, lowest]
    pump.succeed(job_id, result=args)
    job = await client.get(job_id)
    assert {each: getattr(job, each) for each in options} == options
    assert (job.kind, job.args == args, job.result == args) == (name, True, True)


VALUES = [
    *(None, True, False, 0, -0.0, 1.0, 0.1, 1e308, 5e-324, 2**53 + 1, -(2**63), 10**40),
    *("", " ", "null", "NULL", "1", "\0", "a\nb\r\tc", "\\u0000", '"\\', "\u2028", "\uffff"),
    *("'; DROP TABLE job; --", "%s ? :name $1 {schema}", "é e\u0301 😀 العربية"),
    *([], {}, [None], [[], {}], {"z": 1, "a": 2, "A": 3, "": 4, "\0": 5}, nested(100)),
]


async def test_json_comes_back_exactly_as_args_and_as_a_result(client, workers):
    ids = [await client.enqueue("echo", value) for value in VALUES]
    ids += await client.enqueue_many([NewJob("echo", value) for value in VALUES])
    # Jobs with keys are enqueued and settled by different code.
    keyed = [
        NewJob("echo", v, coalesce_key=str(n), concurrency_key="k") for n, v in enumerate(VALUES)
    ]
    ids += await client.enqueue_many(keyed)
    await workers.start()

    # repr tells 1 from 1.0 and True, 0.0 from -0.0, and one order of keys from another.
    jobs = await all_ended(client, *ids)
    assert [repr(job.args) for job in jobs] == [repr(value) for value in VALUES] * 3
    assert [repr(job.result) for job in jobs] == [repr(value) for value in VALUES] * 3


@one_client
async def test_typed_values_are_encoded_on_the_way_in(client):
    class Name(StrEnum):
        MAIL = "mail"

    @dataclass
    class Order:
        id: UUID
        total: Decimal
        at: datetime

    order = Order(UUID(int=1), Decimal("1.10"), datetime(2030, 1, 2, tzinfo=UTC))
    job = await client.get(await client.enqueue(Name.MAIL, order, queue=Name.MAIL))

    assert (job.kind, job.queue) == ("mail", "mail")
    assert job.args == {"id": str(order.id), "total": "1.10", "at": "2030-01-02T00:00:00Z"}


@one_client
async def test_text_survives_the_sizes_at_which_drivers_change_its_type(client, pump):
    for size in (2_000, 2_001, 4_001, 1_000_000):
        text = ("a😀é" * size)[:size]
        job_id = await client.enqueue("kind", text)
        await pump.claim()
        pump.settle(pump.outcome(job_id, Verdict.FATAL, result=text, error=text[:6_000]))

        job = await client.get(job_id)
        assert (job.args == text, job.result == text, job.error == text[:6_000]) == (True,) * 3
        assert pump.jobs[job_id].args == f'"{text}"'


NAMES = ["a", "A", " a", "á", "a\u0301", "ａ", "ß", "ss", "😀", "😁", "1", "01", "%", "_", "'", '"']  # noqa: RUF001
NAMES += ["\\", "{a,b}", "NULL", "a:b"]


@one_client
async def test_names_and_keys_are_compared_exactly(client, pump):
    by_name = await client.enqueue_many([NewJob(name, queue=name) for name in NAMES])
    by_key = [
        await client.enqueue("kind", idempotency_key=name, coalesce_key=name, ordering_key=name)
        for name in NAMES
    ]

    assert sorted(await pump.claim()) == by_key
    assert len(set(by_key)) == len(NAMES)
    for name, job_id in zip(NAMES, by_name, strict=True):
        assert [job.id for job in await client.jobs(kind=name)] == [job_id]
        assert [job.id for job in (await pump.claim_once(name)).jobs] == [job_id]


async def test_job_in_the_callers_transaction_exists_only_if_that_commits(client, connect, pump):
    connection = connect()
    await client.enqueue("kind", "dropped", connection=connection)
    connection.rollback()
    ids = await client.enqueue_many([NewJob("kind", "kept")] * 2, connection=connection)
    connection.commit()

    assert [job.args for job in await client.jobs()] == ["kept", "kept"]
    assert await pump.claim() == ids


async def test_option_that_equals_an_earlier_one_is_still_checked_for_its_type(client):
    await client.enqueue("kind", priority=1, delay=1)

    for options in ({"priority": True, "delay": 1}, {"priority": 1.0, "delay": 1}, {"queue": []}):
        with pytest.raises(InvalidInput, match=next(iter(options))):
            await client.enqueue("kind", **options)


@one_client
async def test_awkward_text_survives_being_settled_and_released_in_a_batch(client, pump):
    texts = ["NULL", "null", '"', "\\", "{a,b}", " a", "'; --", ":key", "?", "%s", "$1", "é😀"]
    await client.set_limits("default", max_running_per_key=1)
    jobs = [NewJob("kind", ordering_key=text, concurrency_key=text) for text in texts]
    first, second = await client.enqueue_many(jobs), await client.enqueue_many(jobs)

    assert sorted(await pump.claim()) == first
    pump.settle(*(pump.outcome(i, result=text) for i, text in zip(first, texts, strict=True)))
    assert sorted(await pump.claim()) == second
    errors = dict(zip(second, texts, strict=True))
    pump.settle(*(pump.outcome(i, Verdict.FATAL, error=text) for i, text in errors.items()))

    assert [(await client.get(each)).result for each in first] == texts
    assert [(await client.get(each)).error for each in second] == texts
    assert [(await client.details(each)).attempts[0].error for each in second] == texts


def test_client_keeps_nothing_of_a_job_with_keys_or_parents(url):
    with Client(url) as client:
        parent, key = client.enqueue("kind"), str(uuid4())
        references = sys.getrefcount(key)

        client.enqueue("kind", idempotency_key=key, depends_on=[parent])

        assert sys.getrefcount(key) == references


@one_client
async def test_batch_over_a_thousand_long_named_queues_wakes_their_workers(client, workers):
    queues = [f"{n:q>128}" for n in range(1_000)]
    await workers.start(queues=[queues[0], queues[-1]])

    ids = await client.enqueue_many(NewJob("echo", queue=queue) for queue in queues)
    await eventually(lambda: sorted(workers.started) == [ids[0], ids[-1]])

    large = await client.enqueue("echo", "x" * 1_000_000, queue=queues[0])
    assert len((await ended(client, large)).result) == 1_000_000
