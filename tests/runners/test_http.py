"""What the pump posts to an application, and what it makes of each answer."""

import asyncio
import gzip
import json
import re
import socket
import struct
import time
from contextlib import AsyncExitStack
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import uvloop
from aiohttp import web
from cloudevents.core.bindings.http import HTTPMessage, from_http_event

from pumphouse import AsyncClient, ConfigurationError, NewJob, Worker
from pumphouse.model import payloads
from pumphouse.runners.http.connection import Connection, Unread
from pumphouse.runners.http.runner import NOT_LISTENING, HttpRunner, _exchange
from tests.support.jobs import new_jobs
from tests.support.processes import free_port
from tests.support.waiting import eventually

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
NO_EARLY_RETRY = {"retry_delay": 3600}


class CountingRunner(HttpRunner):
    """Counts the jobs that it is given, and its checks of whether the application listens."""

    started = running = probes = 0

    async def run(self, run):
        self.started += 1
        self.running += 1
        try:
            return await super().run(run)
        finally:
            self.running -= 1

    async def _probe(self):
        await super()._probe()
        self.probes += 1


class Harness(AsyncExitStack):
    """A store, a port for an application, and a pump that posts to it."""

    def __init__(self, url):
        super().__init__()
        self.port = free_port()
        self.runner = CountingRunner(f"http://127.0.0.1:{self.port}/jobs?from=pump")
        self.client = AsyncClient(url)
        self.push_async_callback(self.client.close)

    async def start_application(self, view):
        runner = web.ServerRunner(web.Server(view, handler_cancellation=True))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port).start()
        self.push_async_callback(runner.cleanup)
        return runner

    async def start_raw_application(self, reply):
        """`reply` gets the writer of each request that has been read, and says whether to go on."""

        async def serve(reader, writer):
            try:
                while True:
                    head = await reader.readuntil(b"\r\n\r\n")
                    await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
                    if not reply(writer):
                        break
            except (asyncio.IncompleteReadError, ConnectionError):
                pass
            writer.close()

        self.callback((await asyncio.start_server(serve, "127.0.0.1", self.port)).close)

    async def start_worker(self, **settings):
        worker = Worker(self.runner, self.client.store, drain_timeout=0, **settings)
        return await self.enter_async_context(worker)

    async def first_failure(self, job_id):
        async def with_error():
            job = await self.client.get(job_id)
            return job.error and job

        return await eventually(with_error)

    async def after_one_delivery(self, **options):
        job_id = await self.client.enqueue("k", **NO_EARLY_RETRY | options)
        enqueued = await self.client.get(job_id)

        async def settled():
            job = await self.client.get(job_id)
            put_back = job.state == "pending" and (job.error or job.run_at > enqueued.run_at)
            return job if job.state.ended or put_back else None

        await self.start_worker()
        return await eventually(settled)


@pytest.fixture
async def harness(sqlite_url):
    async with Harness(sqlite_url) as harness:
        yield harness


def answering(status, body=b"", **headers):
    async def view(request):
        return web.Response(status=status, body=body, headers=headers)

    return view


async def test_the_cloudevents_sdk_reads_a_job_back_exactly(harness):
    seen = []

    async def view(request):
        message = HTTPMessage(dict(request.headers), await request.read())
        seen.append((request.method, request.path_qs, from_http_event(message), message.headers))
        return web.json_response({"big": 2**70})

    await harness.start_application(view)
    kind, queue = 'größe: 100% "sure"\u2028ce-id: 7', "почта %0d%0a"
    args = {"text": "naïve 🚰\r\n", "numbers": [1, 2.5, None]}
    trace = "0af7651916cd43dd8448eb211c80319c"
    job_id = await harness.client.enqueue(
        kind, args, queue=queue, traceparent=f"00-{trace}-b7ad6b7169203331-01", tags={"né": "5%"}
    )
    await harness.start_worker(queues=[queue])

    assert (await harness.client.wait(job_id, 30)).result == {"big": 2**70}
    [(method, target, event, headers)] = seen
    assert (method, target) == ("POST", "/jobs?from=pump")
    assert (event.get_id(), event.get_type(), event.get_data()) == (str(job_id), kind, args)
    assert (event.get_extension("queue"), event.get_extension("attempt")) == (queue, "1")
    assert re.fullmatch("/pumphouse/pumphouse/[0-9a-f]{32}", event.get_source())
    assert trace in headers["traceparent"]
    record = await harness.client.get(job_id)
    assert json.loads(event.get_extension("tags")) == record.tags == {"né": "5%"}
    assert event.get_time() == record.created_at
    assert headers["ce-runat"] == headers["ce-time"]


@pytest.mark.parametrize(
    ("status", "body", "result"),
    [
        (200, b' {"a":\n [1, "\xc3\xa9"]}\n', {"a": [1, "é"]}),
        (202, b"Accepted", None),
        (204, b"", None),
        (200, b"\xef\xbb\xbf[1]", [1]),
    ],
    ids=["json", "text", "empty", "byte-order-mark"],
)
async def test_any_2xx_succeeds_and_only_json_is_a_result(harness, status, body, result):
    await harness.start_application(answering(status, body))
    job = await harness.after_one_delivery()
    assert (job.state, job.result) == ("succeeded", result)


@pytest.mark.parametrize(
    "body",
    [b'"\xff"', gzip.compress(b"{}"), b"[" * 5_000 + b"]" * 5_000],
    ids=["not-utf-8", "gzip", "deep"],
)
async def test_json_that_cannot_be_stored_is_a_lost_result(harness, body):
    await harness.start_application(answering(200, body))
    job = await harness.after_one_delivery()
    assert (job.state, job.result_lost) == ("succeeded", True)


@pytest.mark.parametrize("status", [302, 400, 404, 429, 500, 503])
async def test_other_answers_spend_an_attempt_and_retry(harness, status, caplog):
    headers = {"Location": "/elsewhere", "Retry-After": "soon"}
    await harness.start_application(answering(status, b"bad input: a-secret", **headers))
    job = await harness.after_one_delivery()
    assert (job.state, job.attempt) == ("pending", 1)
    assert f"answered {status}" in job.error and "a-secret" in job.error
    assert f"answered {status}" in caplog.text and "a-secret" not in caplog.text


async def test_422_fails_the_job_for_good(harness):
    await harness.start_application(answering(422, b"No such customer."))
    job = await harness.after_one_delivery()
    assert (job.state, job.attempt) == ("failed", 1)
    assert "No such customer." in job.error


async def test_501_leaves_the_job_unserved_with_its_attempts(harness):
    await harness.start_application(answering(501))
    job = await harness.after_one_delivery(max_attempts=1)
    assert job.unserved and not job.state.ended and job.attempt == 0


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (503, True)])
async def test_retry_after_puts_the_job_off_without_spending_an_attempt(harness, status, as_date):
    when = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    await harness.start_application(answering(status, **{"Retry-After": when}))
    job = await harness.after_one_delivery(max_attempts=1)
    assert (job.state, job.attempt) == ("pending", 0)
    assert (job.run_at - job.created_at).total_seconds() == pytest.approx(600, abs=60)


async def test_retry_after_on_another_error_spends_an_attempt_and_chooses_the_wait(harness):
    await harness.start_application(answering(500, **{"Retry-After": "6000"}))
    job = await harness.after_one_delivery()
    assert (job.state, job.attempt) == ("pending", 1)
    assert (job.run_at - job.created_at).total_seconds() == pytest.approx(6000, abs=60)


async def test_an_endless_answer_is_cut_off(harness):
    async def view(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"1" * (payloads.MAX_BYTES // 16))

    await harness.start_application(view)
    job = await harness.after_one_delivery()
    assert (job.state, job.result_lost, "4 MiB" in job.error) == ("succeeded", True, True)


@pytest.mark.parametrize(
    ("answer", "state", "outcome"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\n[1]", "succeeded", "[1]"),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK, "succeeded", "{}"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n[1]", "pending", "middle of its answer"),
        (b"SSH-2.0-OpenSSH\r\n", "pending", "other than HTTP"),
        (b"HTTP/1.1 200 OK\r\nA: " + b"a" * 2**20, "pending", "256 KiB of headers"),
        (b"", "pending", "without answering"),
    ],
    ids=["until-close", "interim", "cut-short", "not-http", "long-head", "nothing"],
)
async def test_an_answer_counts_only_if_it_is_whole(harness, answer, state, outcome):
    await harness.start_raw_application(lambda writer: writer.write(answer))
    job = await harness.after_one_delivery()
    assert (job.state, job.attempt) == (state, 1)
    assert outcome in (job.error or json.dumps(job.result))


async def test_source_tells_stores_apart_and_is_the_same_for_all_of_a_stores_workers(url, tmp_path):
    sources = []

    async def view(request):
        sources.append(request.headers["ce-source"])
        return web.Response()

    for each in (url, url, f"sqlite:///{tmp_path}/other.db"):
        async with Harness(each) as harness:
            await harness.start_application(view)
            await harness.after_one_delivery()
    assert sources[0] == sources[1] != sources[2]


async def test_a_job_with_one_attempt_is_not_sent_again_after_a_reset(harness):
    requests = []

    def reply(writer):
        requests.append(writer)
        if len(requests) == 1:
            return writer.write(OK) or True
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    await harness.start_raw_application(reply)
    ids = await harness.client.enqueue_many(new_jobs(2, max_attempts=1))
    await harness.start_worker(concurrency=1)
    assert [(await harness.client.wait(each, 30)).state for each in ids] == ["succeeded", "failed"]
    assert len(requests) == 2


async def test_connections_are_kept_and_carry_no_cookies_or_proxy(harness, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    peers, cookies = set(), []

    async def view(request):
        peers.add(request.transport.get_extra_info("peername"))
        cookies.extend(request.cookies)
        return web.Response(headers={"Set-Cookie": "session=1"})

    await harness.start_application(view)
    ids = await harness.client.enqueue_many([NewJob("k") for _ in range(50)])
    await harness.start_worker(concurrency=2)
    assert {(await harness.client.wait(each, 30)).state for each in ids} == {"succeeded"}
    assert len(peers) < 10 and not cookies


@pytest.mark.parametrize("loop_factory", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_kept_connection_that_closes_as_a_job_is_sent_costs_no_attempt(sqlite_url, loop_factory):
    def serve(listener):
        """Each connection serves one job, and closes as the next arrives, without reading it."""
        served = 0
        while served < 3:
            with listener.accept()[0] as connection:
                if connection.recv(65536):
                    served += 1
                    connection.sendall(OK)
                    if served < 3:
                        connection.recv(1, socket.MSG_PEEK)

    async def main():
        async with Harness(sqlite_url) as harness:
            listener = harness.enter_context(socket.create_server(("127.0.0.1", harness.port)))
            listener.settimeout(30)
            server = asyncio.create_task(asyncio.to_thread(serve, listener))
            ids = await harness.client.enqueue_many(new_jobs(3, **NO_EARLY_RETRY))
            await harness.start_worker(concurrency=1)
            states = [(await harness.client.wait(each, 30)).state for each in ids]
            assert states == ["succeeded"] * 3
            await server

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(main())


async def test_a_job_that_was_read_on_a_kept_connection_is_not_sent_again_for_free(harness):
    requests = []

    def reply(writer):
        requests.append(writer)
        if len(requests) == 1:
            writer.write(OK)
            return True

    await harness.start_raw_application(reply)
    first, second = await harness.client.enqueue_many(new_jobs(2, **NO_EARLY_RETRY))
    await harness.start_worker(concurrency=1)
    assert (await harness.client.wait(first, 30)).state == "succeeded"
    assert (await harness.first_failure(second)).attempt == 1
    assert requests == [requests[0]] * 2


@pytest.mark.parametrize("loop_factory", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_request_that_crosses_the_applications_close_is_known_to_be_unread(loop_factory):
    async def main():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection({}), *listener.getsockname()
            )
            listener.accept()[0].close()
            with pytest.raises(Unread):
                await connection.send(b"POST / HTTP/1.1\r\n\r\n")

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(main())


async def test_a_job_that_kills_the_application_fails_without_its_neighbours(harness):
    open_requests = {}  # This maps the transport of each request to its job's kind.

    async def view(request):
        """Waits for every job that is running, and then crashes if the poison is among them."""
        transport = request.transport
        open_requests[transport] = request.headers["ce-type"]
        await eventually(
            lambda: transport not in open_requests or len(open_requests) >= harness.runner.running
        )
        if transport in open_requests and "poison" in open_requests.values():
            listener.close()
            while open_requests:
                open_requests.popitem()[0].abort()
        open_requests.pop(transport, None)
        return web.Response()

    jobs = [NewJob(kind, max_attempts=3, retry_delay=0.001) for kind in ["poison"] + ["fine"] * 4]
    ids = await harness.client.enqueue_many(jobs)
    ends = asyncio.gather(*(harness.client.wait(each, 60) for each in ids))
    worker = await harness.start_worker()
    while not ends.done():  # This restarts the application, as the kubelet would.
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(web.Server(view), "127.0.0.1", harness.port)
        await eventually(lambda: ends.done() or not listener.is_serving())  # noqa: B023
        await eventually(lambda: ends.done() or not worker.pump.executor.busy)
    listener.close()
    assert [job.state for job in await ends] == ["failed"] + ["succeeded"] * 4


@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_a_cancel_or_a_timeout_drops_the_request(harness, how):
    arrived, dropped = asyncio.Event(), asyncio.Event()

    async def view(request):
        arrived.set()
        try:
            await asyncio.Event().wait()
        finally:
            dropped.set()

    await harness.start_application(view)
    job_id = await harness.client.enqueue(
        "k", timeout=1 if how == "timeout" else None, max_attempts=1
    )
    await harness.start_worker()
    await eventually(arrived.is_set)
    if how == "cancel":
        await harness.client.cancel(job_id)
    await eventually(dropped.is_set)
    expected = "cancelled" if how == "cancel" else "failed"
    assert (await harness.client.wait(job_id, 30)).state == expected


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", "failed"),
        (b"HTTP/1.1 200 OK\r\nServer: gunicorn\r\nContent-Length: 0\r\n\r\n", "succeeded"),
        (b"HTTP/1.1 204 No Content\r\n\r\n", "succeeded"),
        (OK, "succeeded"),
    ],
    ids=["bare-200", "named-server", "204", "result"],
)
async def test_a_handler_that_only_returns_when_told_to_stop_has_not_succeeded(
    harness, answer, state
):
    async def serve(reader, writer):
        await reader.read()
        writer.write(answer)
        writer.close()

    harness.callback((await asyncio.start_server(serve, "127.0.0.1", harness.port)).close)
    assert (await harness.after_one_delivery(timeout=1, max_attempts=1)).state == state


async def test_a_stop_that_comes_just_after_the_answer_spares_the_connections_next_job():
    idle, loop = {}, asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, connection = await loop.create_connection(
            lambda: Connection(idle), *listener.getsockname()
        )
        run = SimpleNamespace(interrupted=True)
        first = asyncio.create_task(_exchange(connection, run, b"first"))
        await asyncio.sleep(0)
        connection.data_received(OK)
        second = idle.popitem()[0].send(b"second")
        first.cancel()
        assert (await first).status == 200
        assert not second.done() and not connection._transport.is_closing()
        second.cancel()
        connection.close()


async def test_nothing_is_claimed_while_the_application_refuses_connections(harness):
    job_id = await harness.client.enqueue("k", max_attempts=1)
    worker = await harness.start_worker(poll_interval=0.01)
    runner = harness.runner
    # The first round is before the application has ever listened, the second after it has gone.
    for delivered in range(2):
        await eventually(lambda: worker.health() == (True, False, NOT_LISTENING))
        # Five probes span at least ten poll intervals on the pump's own event loop.
        enough = runner.probes + 5
        await eventually(lambda enough=enough: runner.probes >= enough)
        job = await harness.client.get(job_id)
        assert (job.state, job.attempt, job.claimed_at) == ("pending", 0, None)
        assert runner.started == delivered
        application = await harness.start_application(answering(204))
        assert (await harness.client.wait(job_id, 30)).state == "succeeded"
        assert worker.health().ready
        await application.cleanup()
        await eventually(lambda: not worker.health().ready)
        job_id = await harness.client.enqueue("k", max_attempts=1)


async def test_a_job_claimed_just_as_the_application_goes_away_keeps_its_attempt(harness):
    application = await harness.start_application(answering(204))
    worker = await harness.start_worker()
    await eventually(lambda: worker.health().ready)
    await application.cleanup()
    job_id = await harness.client.enqueue("k", max_attempts=1)
    await eventually(lambda: not worker.health().ready)
    await harness.start_application(answering(204))
    assert (await harness.client.wait(job_id, 30)).state == "succeeded"


@pytest.mark.parametrize("url", ["8080", "localhost:8080", "http://h:99999", "http://u:pw-1@h/"])
def test_an_unusable_url_is_refused_without_being_repeated(url):
    with pytest.raises(ConfigurationError, match="--http") as refusal:
        HttpRunner(url)
    assert "pw-1" not in str(refusal.value)
