"""Listing, retrying, parents, progress and linked lists, over HTTP and on every store."""

import asyncio
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial
from itertools import chain

import pytest

from pumphouse import NewJob
from pumphouse.engine import paging
from pumphouse.server import views
from tests.support.sql_completion import complete_in_sql
from tests.support.store_access import own_connection

EXACT = "12345678901234567890.10"
one_store = pytest.mark.parametrize("empty_url", ["sqlite"], indirect=True)


@pytest.fixture
def report(http):
    def put(job_id, token, body=b"1"):
        headers = {"Pumphouse-Token": token} if token else {}
        return http(f"/jobs/{job_id}/progress", "PUT", body, headers)

    return put


async def started(client, pump):
    job_id = client.enqueue("kind")
    await pump.claim()
    return job_id, f"{job_id}-{pump.tokens[job_id]}"


async def pages(http, path, cursor):
    """The ids on each page."""
    found, position = [], ""
    while True:
        page = (await http(path + position)).json
        found.append([job["id"] for job in page["jobs"]])
        if page[f"next_{cursor}"] is None:
            return found
        position = f"&{cursor}={page[f'next_{cursor}']}"


async def test_progress_is_stored_as_written_and_tells_of_a_cancel(client, pump, http, report):
    job_id, token = await started(client, pump)

    assert (await report(job_id, token, f'{{"sum": {EXACT}}}')).json == {"cancel_requested": False}
    assert f'"progress":{{"sum": {EXACT}}}' in (await http(f"/jobs/{job_id}")).text
    client.cancel(job_id)
    assert (await report(job_id, token, b"2")).json == {"cancel_requested": True}

    pump.succeed(job_id)
    assert (await report(job_id, token, b"3")).status == 409
    assert client.get(job_id).progress == 2


async def test_attempt_that_lost_its_lease_reports_nothing(client, pump, report):
    job_id, stale = await started(client, pump)
    pump.crash(job_id)
    assert (await report(job_id, stale)).status == 409
    await pump.claim()

    refusal = await report(job_id, stale)

    assert refusal.status == 409 and "no longer belongs" in refusal.json["error"]
    assert client.get(job_id).progress is None


@one_store
async def test_bad_report_is_named_and_stores_nothing(client, pump, report):
    neighbour = client.enqueue("kind")  # The jobs of one claim share the lease's number.
    job_id, token = await started(client, pump)
    for arguments, status, words in (
        ((neighbour, token), 409, f"not one of job {neighbour}"),
        ((job_id, f"{job_id}-{'9' * 19}"), 409, "not one of job"),
        ((job_id, None), 400, "Pumphouse-Token is missing"),
        ((job_id, "NaN"), 400, "'NaN' is malformed"),
        ((job_id, token, b"half"), 400, "JSON"),
        ((job_id, token, b""), 400, "JSON"),
        ((job_id, token, b'"\xe9"'), 400, "JSON"),
        ((job_id, token, ["x" * 4096]), 400, "the limit is 4 KiB"),
    ):
        answer = await report(*arguments)
        assert answer.status == status and words in answer.json["error"]
    assert [job.progress for job in client.jobs()] == [None, None]


@pytest.mark.parametrize("empty_url", ["postgres"], indirect=True)
async def test_report_does_not_hang_on_the_applications_own_transaction(client, pump, report):
    job_id, token = await started(client, pump)
    with closing(own_connection(client.store)) as connection:
        complete_in_sql(client.store, connection, token)
        assert (await report(job_id, token)).status == 503


async def test_only_a_job_that_failed_was_cancelled_or_is_delayed_is_retried(client, pump, http):
    job_id, _ = await started(client, pump)
    retry = partial(http, f"/jobs/{job_id}/retry", "POST")
    refusal = await retry()
    assert refusal.status == 409 and "is running" in refusal.json["error"]
    pump.fail(job_id)

    assert (await retry()).json.items() >= {"id": job_id, "state": "pending"}.items()

    assert (await retry()).status == 409
    delayed = client.enqueue("kind", delay=3600)
    assert (await http(f"/jobs/{delayed}/retry", "POST")).status == 200
    assert await pump.claim() == [job_id, delayed]
    assert (await http("/jobs/999999/retry", "POST")).status == 404


async def test_members_of_a_list_depend_on_each_other_and_on_stored_jobs(client, pump, http):
    stored = client.enqueue("stored")
    jobs = [
        {"kind": "split"},
        {"kind": "part", "depends_on": [{"index": 0}]},
        {"kind": "part", "depends_on": [{"index": 0.0}, stored]},
        {"kind": "join", "depends_on": [{"index": 2}, {"index": 1}]},
    ]

    split, left, right, join = [each["id"] for each in (await http("/jobs", "POST", jobs)).json]

    for turn in ([stored, split], [left, right], [join]):
        assert sorted(await pump.claim()) == turn
        pump.succeed(*turn)
    assert client.details(right).parents == [stored, split]


@one_store
async def test_list_with_a_bad_reference_stores_nothing(client, http):
    for parent, status, words in (
        ({"index": 1}, 409, "jobs[1]: depends_on index 1 is not an earlier job"),
        ({"index": -1}, 400, "jobs[1]: depends_on index -1 is not allowed"),
        ({"index": True}, 400, "whole number"),
        ({"id": 0}, 400, '{"index": 0}'),
    ):
        answer = await http("/jobs", "POST", [{"kind": "a"}, {"kind": "b", "depends_on": [parent]}])
        assert answer.status == status and words in answer.json["error"]
    assert not client.jobs()


async def test_chain_that_breaks_is_cancelled_and_its_hook_is_enqueued(pump, http):
    jobs = [
        {"kind": "first"},
        {"kind": "second", "depends_on": [{"index": 0}], "on_parent_failure": "cancel"},
        {"kind": "last", "depends_on": [{"index": 1}], "on_failure": "alert", "tags": {"a": "b"}},
    ]
    ids = [each["id"] for each in (await http("/jobs", "POST", jobs)).json]

    pump.fail(*await pump.claim())

    hook, last, second, _ = (await http("/jobs")).json["jobs"]
    assert (second["state"], second["on_parent_failure"]) == ("cancelled", "cancel")
    assert (last["on_failure"], last["hook_id"], last["tags"]) == ("alert", hook["id"], {"a": "b"})
    assert (hook["args"]["id"], hook["args"]["state"]) == (ids[2], "cancelled")


async def test_duplicate_replaces_the_waiting_jobs_args_and_times(http):
    async def enqueued(**fields):
        job = {"kind": "index", "coalesce_key": "7", "on_duplicate": "replace"} | fields
        return (await http(f"/jobs/{(await http('/jobs', 'POST', job)).json['id']}")).json

    first = await enqueued(args=1, delay="1m", expires="1h")
    second = await enqueued(args=2, run_at="2090-01-01T00:00:00Z", expires="2090-01-02T01:00+01:00")

    created, expires = (datetime.fromisoformat(first[at]) for at in ("created_at", "expires_at"))
    assert expires - created == timedelta(hours=1)
    assert (second["id"], second["args"]) == (first["id"], 2)
    assert [second["run_at"], second["expires_at"]] == [f"2090-01-0{n}T00:00:00Z" for n in (1, 2)]


async def test_concurrent_callers_keep_their_own_tags_hooks_and_expiry(client, http):
    jobs = [
        {"kind": "k", "args": n, "tags": {"n": str(n)}, "on_failure": f"{n}", "expires": 60 * n}
        for n in range(1, 21)
    ]

    await asyncio.gather(*(http("/jobs", "POST", job) for job in jobs))

    for n in range(1, 21):
        [job] = client.jobs(tags={"n": str(n)})
        lifetime = job.expires_at - job.created_at
        assert (job.args, job.on_failure, lifetime) == (n, str(n), timedelta(minutes=n))


async def test_parents_come_with_their_results_as_written(client, pump, http):
    parents = client.enqueue_many([NewJob("part")] * 3)
    child = client.enqueue("join", depends_on=parents, after_any_outcome=True)
    await pump.claim()
    exact = pump.outcome(parents[0])
    exact.result = EXACT.encode()
    pump.settle(exact)
    pump.fail(parents[1])
    path = f"/jobs/{child}/parents"

    answer = await http(path)

    assert [job["state"] for job in answer.json["jobs"]] == ["succeeded", "failed", "running"]
    assert f'"result":{EXACT}' in answer.text and answer.json["next_after_id"] is None
    assert await pages(http, f"{path}?limit=2", "after_id") == [parents[:2], parents[2:]]
    assert await pages(http, f"/jobs/{parents[0]}/parents", "after_id") == [[]]
    assert (await http("/jobs/999999/parents")).status == 404
    client.delete(parents[1])
    gone = await http(path)
    assert gone.status == 404 and f"depends on job {parents[1]}" in gone.json["error"]


async def test_jobs_are_listed_newest_first_by_any_filter_and_in_pages(client, pump, http):
    mails = client.enqueue_many([NewJob("mail", tags={"to": "a=b"}, concurrency_key="é &")] * 3)
    other = (await http("/jobs", "POST", f'{{"kind": "sum", "args": {EXACT}}}')).json["id"]
    await pump.claim()
    pump.fail(mails[0])
    newest_first = mails[::-1]

    assert await pages(http, "/jobs?limit=3", "before_id") == [[other, *mails[:0:-1]], mails[:1]]
    for query, ids in (
        ("kind=mail", newest_first),
        ("state=failed&queue=default", mails[:1]),
        ("tag=to%3Da%3Db", newest_first),
        ("tag=to%3Da%3Db&tag=size%3D1", []),
        ("concurrency_key=%C3%A9+%26", newest_first),
        ("key=%C3%A9+%26&since=1h&ended_since=2020-01-01T00:00:00Z", mails[:1]),
        ("text=BROKEN&worker=by+hand", mails[:1]),
        ("until=1h", []),
        (f"after_id={mails[2]}", [other]),
    ):
        assert await pages(http, f"/jobs?{query}", "before_id") == [ids], query
    assert f'"args":{EXACT}' in (await http("/jobs?kind=sum")).text
    assert (await http("/jobs?kind=sum&payloads=false")).json["jobs"][0]["args"] is None


@one_store
async def test_page_of_large_jobs_ends_early_and_the_next_goes_on(client, http, monkeypatch):
    monkeypatch.setattr(views, "MAX_PAGE_BYTES", 15_000)
    a, b, c = client.enqueue_many([NewJob("large", "x" * 10_000)] * 3)
    child = client.enqueue("join", depends_on=[a, b, c])

    assert await pages(http, "/jobs?kind=large", "before_id") == [[c, b], [a]]
    assert await pages(http, f"/jobs/{child}/parents?limit=9", "after_id") == [[a, b], [c]]


@one_store
async def test_search_that_stops_early_says_how_far_it_got_and_goes_on(client, http, monkeypatch):
    monkeypatch.setattr(paging, "EFFORT", 4)
    needle, *_ = client.enqueue_many([NewJob("k", "needle"), *[NewJob("k", "hay")] * 9])

    first = (await http("/jobs?text=needle")).json

    assert first["jobs"] == [] and first["searched_back_to"]
    assert [*chain(*await pages(http, "/jobs?text=needle", "before_id"))] == [needle]


@one_store
async def test_bad_address_gets_one_line_that_names_the_cause(http):
    for path, status, words in (
        ("/jobs?status=failed", 400, "status"),
        ("/jobs?state=dead", 400, "use one of"),
        ("/jobs?kind=a&kind=b", 400, "two values"),
        ("/jobs?limit=1&limit=2", 400, "more than once"),
        ("/jobs?tag=", 400, "tag is empty"),
        ("/jobs?limit=1001", 400, "from 1 to 1,000"),
        ("/jobs?before_id=1e3", 400, "whole number"),
        ("/jobs?payloads=maybe", 400, "true or false"),
        ("/jobs/1/parents?page=2", 400, "after_id"),
        ("/jobs/1/children", 404, "/jobs/{id}/parents"),
        ("/jobs/%7Bid%7D", 404, "/jobs/42"),
        (f"/jobs/{2**63}", 404, "/jobs/42"),
        ("/jobs/1/retry", 405, "Use POST"),
    ):
        answer = await http(path)
        assert answer.status == status and words in answer.json["error"], path


@one_store
async def test_no_route_serves_a_browser_page(client, pump, http):
    job_id, token = await started(client, pump)
    failed, _ = await started(client, pump)
    pump.fail(failed)
    routes = [
        ("/jobs", "GET", None),
        (f"/jobs/{job_id}/parents", "GET", None),
        (f"/jobs/{job_id}/progress", "PUT", b"1"),
        (f"/jobs/{failed}/retry", "POST", None),
    ]
    for header in ({"Origin": "null"}, {"Sec-Fetch-Site": "none"}, {"Host": "a.example.com"}):
        for route in routes:
            assert (await http(*route, header | {"Pumphouse-Token": token})).status == 403
    for route in routes[2:]:
        assert (await http(*route, {"Content-Type": "text/plain"})).status == 415
    assert (client.get(job_id).progress, client.get(failed).state) == (None, "failed")
