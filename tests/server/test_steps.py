"""Steps and signals over HTTP: an application with no library, a real pump and the API."""

from functools import partial
from urllib.parse import quote

import pytest
from aiohttp import web

from tests.runners.test_http import Harness
from tests.support.jobs import ended
from tests.support.waiting import eventually

EXACT = "12345678901234567890.10"
one_store = pytest.mark.parametrize("empty_url", ["sqlite"], indirect=True)


@pytest.fixture
async def harness(url):
    async with Harness(url) as harness:
        yield harness


def caller(http, token):
    def send(path, body=None, method="PUT"):
        return http(f"/jobs/{token.split('-')[0]}/{path}", method, body, {"Pumphouse-Token": token})

    return send


async def claimed(http, pump):
    [job_id] = await pump.claim()
    return caller(http, f"{job_id}-{pump.tokens[job_id]}")


async def suspended(client, job_id):
    return await eventually(lambda: client.details(job_id).is_suspended)


async def test_the_first_result_stands_as_written_under_any_name(client, pump, http):
    job_id, name = client.enqueue("kind"), "größe/{1}?a#b %"
    send, path = await claimed(http, pump), f"steps/{quote(name, safe='')}"
    assert (await send(path, method="GET")).json == {"recorded": False, "result": None}

    answers = [
        await send(f"{path}?took=2s", EXACT),
        await send(path, "2"),
        await send(path, None, "GET"),
    ]

    assert {each.text for each in answers} == {f'{{"recorded":true,"result":{EXACT}}}'}
    [step] = client.details(job_id).steps
    assert (step.name, (step.finished_at - step.started_at).seconds) == (name, 2)
    await send("steps/nothing", "null")
    assert (await send("steps/nothing", None, "GET")).json == {"recorded": True, "result": None}


async def test_a_token_whose_lease_was_lost_records_and_enqueues_nothing(client, pump, http):
    job_id = client.enqueue("kind")
    stale = await claimed(http, pump)
    pump.crash(job_id)
    await pump.claim()

    calls = [
        ("steps/a", "1"),
        ("sleeps/b?duration=1h",),
        ("waits/c",),
        ("children/d", [{"kind": "k"}]),
    ]
    assert [(await stale(*each)).status for each in calls] == [409] * 4
    assert (await stale("steps/a", None, "GET")).status == 409
    assert (client.details(job_id).steps, len(client.jobs())) == ([], 1)


async def test_a_job_goes_through_every_wait_on_one_attempt(client, harness, http):
    deliveries = []

    async def view(request):
        if request.headers["ce-type"] == "double":
            return web.json_response(2 * await request.json())
        send, answers = caller(http, request.headers["ce-token"]), []
        deliveries.append(request.headers["ce-attempt"])
        children = [{"kind": "double", "args": number} for number in (2, 1)]
        waits = ["waits/go", "sleeps/nap?duration=50ms", "waits/never?timeout=50ms"]
        for each in [*zip(waits), ("children/all", children)]:
            if (answer := await send(*each)).status != 200:
                return web.Response(status=answer.status)
            answers.append(answer.json)
        return web.json_response([*answers[:3], [job["result"] for job in answers[3]["jobs"]]])

    await harness.start_application(view)
    await harness.start_worker(concurrency=1)
    job_id = client.enqueue("flow", max_attempts=1)
    await suspended(client, job_id)
    signal = partial(http, f"/jobs/{job_id}/signals/go", "POST")
    assert [(await signal(each)).json["accepted"] for each in ([1], [2])] == [True, False]

    heard, timed_out = {"timed_out": False, "value": [1]}, {"timed_out": True, "value": None}
    assert (await ended(client, job_id)).result == [heard, {}, timed_out, [4, 2]]
    assert deliveries == ["1"] * 5 and len(client.jobs(kind="double")) == 2


@pytest.mark.parametrize("mistake", [200, 422, 500, 501, "hangs up"])
async def test_a_job_that_must_wait_is_suspended_whatever_the_answer(
    client, harness, http, mistake
):
    async def view(request):
        if (answer := await caller(http, request.headers["ce-token"])("waits/go")).status == 200:
            return web.json_response(answer.json["value"])
        if mistake == "hangs up":
            request.transport.close()
        return web.json_response("too soon", status=200 if mistake == "hangs up" else mistake)

    await harness.start_application(view)
    await harness.start_worker()
    job_id = client.enqueue("flow", max_attempts=1)
    await suspended(client, job_id)
    assert (client.get(job_id).error, client.get(job_id).unserved) == (None, False)

    client.signal(job_id, "go", "at last")
    assert (await ended(client, job_id)).result == "at last"


@pytest.mark.parametrize("is_signalled_meanwhile", [False, True])
async def test_a_pump_that_dies_before_the_answer_costs_no_attempt(
    client, pump, http, is_signalled_meanwhile
):
    job_id = client.enqueue("kind", max_attempts=1)
    assert (await (await claimed(http, pump))("waits/go")).status == 425
    if is_signalled_meanwhile:
        assert (await http(f"/jobs/{job_id}/signals/go", "POST")).json == {"accepted": True}
    pump.crash(job_id)
    if not is_signalled_meanwhile:
        assert await pump.claim() == []
        client.signal(job_id, "go")

    assert (await (await claimed(http, pump))("waits/go")).json == {
        "timed_out": False,
        "value": None,
    }
    pump.succeed(job_id)
    assert (client.get(job_id).state, client.get(job_id).attempt) == ("succeeded", 1)


@one_store
async def test_425_without_a_wait_is_a_failed_attempt(client, harness):
    async def view(request):
        return web.Response(status=425)

    await harness.start_application(view)
    job = await harness.after_one_delivery(max_attempts=1)
    assert job.state == "failed" and "425" in job.error


@one_store
@pytest.mark.parametrize(("query", "kept"), [("", ["a"]), ("?from_start=true", [])])
async def test_a_retry_keeps_the_steps_or_forgets_them(client, pump, http, query, kept):
    job_id = client.enqueue("kind", max_attempts=1)
    await (await claimed(http, pump))("steps/a", "1")
    pump.fail(job_id)
    assert (await http(f"/jobs/{job_id}/retry{query}", "POST")).json["state"] == "pending"
    assert [step.name for step in client.details(job_id).steps] == kept


@one_store
async def test_bad_input_is_refused_with_the_way_out(client, pump, http):
    job_id = client.enqueue("kind")
    send = await claimed(http, pump)
    await send("steps/taken", "1")
    for answer, status, words in [
        (await send("steps/a", "{"), 400, "JSON"),
        (await send("steps/a", f'"{"x" * 2**22}"'), 400, "4 MiB"),
        (await send("steps/" + "a" * 256, "1"), 400, "255"),
        (await send("steps/a%0Ab", "1"), 400, "name"),
        (await send("sleeps/a"), 400, "?duration=1h"),
        (await send("sleeps/a?duration=5"), 400, "has no unit"),
        (await send("waits/a?timout=5s"), 400, "use timeout"),
        (await send("children/a", {"kind": "k"}), 400, "as a list"),
        (await send("steps", "1"), 404, "/steps/{name}"),
        (await http(f"/jobs/{job_id}/waits/a", "PUT"), 400, "Pumphouse-Token"),
        (await http(f"/jobs/{job_id}/retry?fromstart=true", "POST"), 400, "use from_start"),
        (await http("/jobs/404/signals/a", "POST"), 404, "no job 404"),
    ]:
        assert answer.status == status and words in answer.json["error"], answer
    assert (await send("children/none", [])).json == {"jobs": []}
    assert len(client.details(job_id).steps) == 2
