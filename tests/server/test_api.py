"""The enqueue API, as `pumphouse api` serves it."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import yaml
from msgspec import structs

from pumphouse import Client, JobRecord, NewJob
from pumphouse.model.filters import JobFilter
from pumphouse.server import request_body
from tests.support.http_client import call
from tests.support.postgres import PASSWORD
from tests.support.processes import PUMPHOUSE, ROOT, Process, free_port
from tests.support.store_access import sql
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("api")

OPENAPI = ROOT / "worker/pumphouse/server/openapi.yaml"


@pytest.fixture(scope="module")
def client(postgres_server):
    url = postgres_server.create_database()
    with Client(url) as client:
        client.migrate()
        client.url = url
        yield client


@pytest.fixture(scope="module")
def port(client):
    port = free_port()
    with Process(PUMPHOUSE, "api", "--port", port, "--url", client.url) as server:
        server.wait_for_output("The enqueue API is at")
        yield port
        assert server.terminate() == 0
        assert "Traceback" not in server.output


@pytest.fixture
def post(port):
    return partial(call, port, "/jobs", "POST")


def test_a_job_is_enqueued_with_its_options_read_and_cancelled(port, post):
    trace = "0af7651916cd43dd8448eb211c80319c"
    job = {"kind": "k", "args": {"n": 2**70, "é": [0.1]}, "queue": "q", "priority": 3}
    options = {"delay": "5m", "timeout": 1.5, "idempotency_key": "once", "run_at": None}
    answer = post(job | options, {"traceparent": f"00-{trace}-b7ad6b7169203331-01"})
    assert answer.status == 200
    assert post(job | options) == answer

    path = f"/jobs/{answer.json['id']}"
    stored = call(port, path).json
    assert stored.items() >= (job | {"state": "pending", "timeout": 1.5}).items()
    assert trace in stored["traceparent"]
    assert call(port, path, "DELETE").json["state"] == "cancelled"
    assert call(port, "/jobs/99999999").status == 404


def test_a_number_too_long_for_a_float_is_read_back_as_it_was_sent(port, post):
    job_id = post(b'{"kind": "k", "args": {"sum": 12345678901234567890.10}}').json["id"]
    assert "12345678901234567890.10" in call(port, f"/jobs/{job_id}").text


def test_a_list_is_stored_whole_and_in_order_or_not_at_all(client, post):
    jobs = [{"kind": "listed", "args": n} for n in range(3)]
    refusal = post([*jobs, {"kind": "listed", "priority": "high"}])
    assert refusal.status == 400 and refusal.json["error"].startswith("jobs[3]: priority")
    assert post([*jobs, {"kind": "listed", "depends_on": [99999999]}]).status == 409
    assert not client.jobs(kind="listed")
    assert [client.get(each["id"]).args for each in post(jobs).json] == [0, 1, 2]
    assert post([]).json == []


def test_concurrent_callers_each_get_their_own_job_or_their_own_error(client, post):
    def enqueue(n):
        parents = {"depends_on": [99999999]} if n % 10 == 0 else {}
        trace = {"traceparent": f"00-{n:032x}-b7ad6b7169203331-01"} if n % 3 == 0 else {}
        return post({"kind": "crowd", "args": n} | parents, trace)

    with ThreadPoolExecutor(16) as callers:
        answers = dict(enumerate(callers.map(enqueue, range(1, 121)), 1))
    for n, answer in answers.items():
        if n % 10 == 0:
            assert answer.status == 409
        else:
            job = client.get(answer.json["id"])
            assert job.args == n
            assert (job.traceparent or "")[3:35] == (f"{n:032x}" if n % 3 == 0 else "")


def test_more_callers_than_connections_use_up_no_connections(postgres_server, client, post):
    def connections_after_a_burst():
        with ThreadPoolExecutor(32) as callers:
            assert {each.status for each in callers.map(post, [[{"kind": "k"}] * 2] * 200)} == {200}
        return set(postgres_server.execute(backends, [client.url.rpartition("/")[2]]))

    backends = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND usename IS NOT NULL"
    assert connections_after_a_burst() <= connections_after_a_burst()


def test_a_read_can_wait_for_the_job_to_end(client, port, post):
    job_id = post({"kind": "k"}).json["id"]
    with ThreadPoolExecutor(1) as caller:
        waiting = caller.submit(call, port, f"/jobs/{job_id}", headers={"Prefer": "wait=50"})
        watched = "SELECT 1 FROM {schema}.job WHERE id = :id AND watched > 0"
        until(lambda: sql(client.store, watched, id=job_id))
        assert (
            call(port, f"/jobs/{job_id}", headers={"Prefer": "wait=1"}).json["state"] == "pending"
        )
        client.cancel(job_id)
        assert waiting.result().json["state"] == "cancelled"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "JSON object"),
        (b'{"kind": "k",}', "JSON object"),
        ('{"kind": "k"}'.encode("utf-16"), "UTF-8"),
        (b'{"kind": "k", "args": "\xe9"}', "JSON"),
        (b'{"kind": "k", "args": 1e999}', "args cannot be stored"),
        (b'{"kind": "k", "args": ' + b"[" * 200 + b"]" * 200 + b"}", "100 levels"),
        (b"[" * 1_000_000, "nested"),
        ({"args": 1}, "needs a kind"),
        ({"kind": "k", "maxAttempts": 1}, "max_attempts"),
        ({"kind": "k", "delay": "5"}, "no unit"),
        ({"kind": "k", "run_at": "2030-01-01T09:00:00"}, "time zone"),
        ({"kind": "k", "tags": {"customer": 42}}, "give a string"),
        ({"kind": "k", "tags": ["a=b"]}, "not a mapping"),
        ({"kind": "k", "expires": "2030-01-01T09:00:00"}, "time zone"),
        ({"kind": "k", "expires": [1]}, "expires"),
        ({"kind": "k", "on_failure": {"kind": "k"}}, "on_failure"),
        ({"kind": "k", "on_duplicate": "replace"}, "coalesce_key"),
        ({"kind": "k", "on_parent_failure": ["cancel"]}, "block or cancel"),
        ({"kind": "k", "args": "x" * 2**22}, "4 MiB"),
        ([{"kind": "k"}] * (request_body.MAX_JOBS + 1), "at most 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_gets_one_line_that_names_the_cause(post, body, words):
    answer = post(body)
    assert answer.status == 400
    assert words in answer.json["error"] and "\n" not in answer.json["error"]


def test_a_body_as_an_editor_saves_it_is_accepted(client, post):
    body = "\ufeff" + json.dumps({"kind": "k", "args": {"a": [1]}}, indent=2).replace("\n", "\r\n")
    assert client.get(post(body.encode()).json["id"]).args == {"a": [1]}


def test_an_oversized_body_is_refused_whether_or_not_its_length_is_given(post):
    assert post(b"", {"Content-Length": str(2**40)}).status == 413
    assert post(iter([b" " * 2**20] * 9)).status == 413


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example.com"},
        {"Host": "localhost.example.com"},
        {"Content-Type": "text/plain"},
        {"Content-Type": "application/x-www-form-urlencoded"},
    ],
    ids=str,
)
def test_what_a_browser_page_could_send_is_refused(client, post, headers):
    assert post({"kind": "from-a-page"}, headers).status in (403, 415)
    assert not client.jobs(kind="from-a-page")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, where all of 127/8 is local")
def test_it_listens_on_the_loopback_address_alone(port):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", port))


def test_it_starts_without_its_store_and_says_when_it_is_down(processes, own_postgres):
    url, port, status_port = own_postgres.url(), free_port(), free_port()
    own_postgres.stop()
    server = processes.pumphouse("api", "--port", port, "--status-port", status_port, "--url", url)
    server.wait_until(lambda: call(status_port, "/readyz").status == 200)
    post = partial(call, port, "/jobs", "POST", {"kind": "k"})
    assert (down := post()).status == 503 and PASSWORD not in down.text
    own_postgres.start()
    assert "pumphouse migrate" in post().json["error"]
    with Client(url) as client:
        client.migrate()
    assert post().status == 200


def test_the_openapi_file_names_every_field():
    schemas = yaml.safe_load(OPENAPI.read_bytes())["components"]["schemas"]
    for name, model in (("NewJob", NewJob), ("Job", JobRecord)):
        assert list(schemas[name]["properties"]) == [each.name for each in structs.fields(model)]
    assert set(schemas["Job"]["required"]) == schemas["Job"]["properties"].keys()


def test_the_openapi_file_names_every_filter():
    listing = yaml.safe_load(OPENAPI.read_bytes())["paths"]["/jobs"]["get"]
    filters = ["tag" if name == "tags" else name for name in JobFilter.__annotations__]
    assert [each["name"] for each in listing["parameters"]] == [*filters, "limit", "payloads"]


def test_schemathesis_finds_no_fault(processes, port):
    base = f"http://127.0.0.1:{port}"
    run = processes.start(
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{base}/openapi.yaml"),
        *("--url", base, "--checks", "all", "--max-examples", 15, "--generation-deterministic"),
        *("--suppress-health-check", "all", "--request-timeout", 60),
        # DELETE only cancels a job, so the job can still be read afterwards.
        *("--exclude-checks", "use_after_free"),
    )
    assert run.wait(170) == 0, run.output
