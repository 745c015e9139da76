"""What the dashboard reads and whom it serves, on every store."""

import httpx
import pytest

from pumphouse import Client, NewJob
from pumphouse.engine import filtering, paging
from tests.support.waiting import eventually
from tests.support.workers import RecordingWorker

TOKEN = "a-token-of-sixteen-or-more"


async def test_workers_page_says_when_a_worker_has_left(url, serve, client_of):
    address, client = serve(url), client_of(url)
    async with httpx.AsyncClient(base_url=address, timeout=60) as http:
        assert "No worker is up" in (await http.get("/workers")).text

        async with RecordingWorker(url) as worker:
            await eventually(client.workers)
            page = (await http.get("/workers")).text
            assert worker.pump.name in page and "No worker is up" not in page

        await eventually(lambda: not client.workers())
        page = (await http.get("/workers")).text
        up, _, left = page.partition('id="left"')
        assert "No worker is up" in up and worker.pump.name not in up and worker.pump.name in left


def test_every_page_renders_what_the_store_holds(url, serve, run_all):
    good, bad = run_all(url, [NewJob("ok"), NewJob("bad")])
    with Client(url) as client:
        client.set_schedule("nightly", "0 3 * * *", kind="ok")
        client.set_limits("default", rate="5/s", max_running=3)
    with httpx.Client(base_url=serve(url), timeout=60) as http:
        for path, words in {
            "/?window=1h": f"/jobs/{good}",
            "/queues": "5/s",
            "/workers": "each reports every ten seconds",
            "/schedules": "nightly",
            "/jobs?state=failed": "ValueError: no good",
            f"/jobs/{good}": "Started",
            f"/jobs/{bad}": "Retry",
        }.items():
            assert words in http.get(path).raise_for_status().text, path
        for path, (status, words) in {
            "/jobs/999999": (404, "There is no job 999999"),
            "/jobs?id=abc": (400, "is not a job id"),
            f"/jobs/{'9' * 19}": (400, "job id"),
            "/jobs?state=done": (400, "is unknown"),
            "/?window=1y": (400, "is not a duration"),
            "/?queue=%00": (400, "control character"),
        }.items():
            response = http.get(path)
            assert (response.status_code, words in response.text) == (status, True), path


def test_a_search_through_windows_of_ids_finds_every_match_once(url, monkeypatch, run_all):
    monkeypatch.setattr(paging, "EFFORT", 40)
    monkeypatch.setattr(filtering, "_FIRST_BUDGET", 10)
    ids = run_all(url, [NewJob("bad" if n % 30 == 0 else "ok") for n in range(100)])
    with Client(url) as client:
        later = client.enqueue_many([NewJob("bad", delay=3600)] * 12)

        def search(**where):
            pages = [client.inspector.page(where, 5)]
            while before := pages[-1].next_before:
                pages.append(client.inspector.page(where | {"before_id": before}, 5))
            return [job.id for page in pages for job in page.jobs], len(pages)

        assert search(kind="bad")[0] == sorted(ids[::30] + later, reverse=True)
        assert search(state="pending")[0] == later[::-1]
        # There are so few failed jobs that the index finds them all in one page.
        assert search(state="failed") == (ids[::30][::-1], 1)


def test_without_a_token_it_answers_only_to_a_loopback_name(sqlite_url, serve):
    address = serve(sqlite_url)
    assert "default-src 'none'" in httpx.get(address).headers["Content-Security-Policy"]
    assert httpx.get(address, headers={"Host": "rebound.example"}).status_code == 403
    for origin, status in (None, 403), ("http://other.example", 403), (address, 303):
        headers = {"Origin": origin} if origin else {}
        assert httpx.post(f"{address}/queues/pause?queue=q", headers=headers).status_code == status


def test_a_token_guards_every_path(sqlite_url, serve):
    address = serve(sqlite_url, env={"PUMPHOUSE_DASHBOARD_TOKEN": TOKEN})
    for path in ("/", "/static/style.css"):
        assert httpx.get(address + path).status_code == 401
        assert httpx.get(address + path, auth=("me", "wrong")).status_code == 401
        named = {"Host": "jobs.example"}
        assert httpx.get(address + path, auth=("me", TOKEN), headers=named).status_code == 200


@pytest.mark.parametrize("token", ["", "short"])
def test_it_does_not_bind_beyond_loopback_without_a_good_token(sqlite_url, processes, token):
    options = ("--url", sqlite_url, "--host", "0.0.0.0")
    process = processes.pumphouse("dashboard", *options, env={"PUMPHOUSE_DASHBOARD_TOKEN": token})
    assert process.wait() != 0
    assert "PUMPHOUSE_DASHBOARD_TOKEN" in process.stderr and "Traceback" not in process.stderr
