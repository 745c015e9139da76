"""The dashboard in a real browser."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import pytest
from playwright.sync_api import expect

from pumphouse import Client, NewJob
from tests.support.wait_causes import WAIT, delay_one_job_per_cause
from tests.support.waiting import until
from tests.support.worker_processes import APP

pytestmark = pytest.mark.xdist_group("browser")

TITLES = {
    "no_worker": "No worker was up",
    "no_hint": "The hint never came",
    "pool_full": "The pool was full",
    "limited": "The queue was limited",
    "slow_claim": "The claim was slow",
}


def test_each_cause_of_a_wait_can_be_told_from_the_pages_alone(
    migrated_postgres_url, processes, tmp_path, serve, page, otlp
):
    url = migrated_postgres_url
    with Client(url) as client, psycopg.connect(url, autocommit=True) as database:
        jobs = {"no_worker": client.enqueue("noop", queue="no_worker")}
        until(lambda: client.queues()[0].oldest_wait >= WAIT)
        options = ["--concurrency", 2, *(f"-q{each}" for each in ("default", *TITLES))]
        traced = otlp.environment | {"PUMPHOUSE_TRACE_EMPTY_POLLS": "true"}
        worker = processes.pumphouse("worker", APP, "--url", url, *options, env=traced)
        worker.wait_until(lambda: [each.hints for each in client.workers()] == ["flowing"], 60)
        jobs |= delay_one_job_per_cause(client, database, otlp, tmp_path)
    address = serve(url)
    for cause, title in TITLES.items():
        page.goto(f"{address}/?window=1h&queue={cause}")
        expect(page.locator("#causes")).to_contain_text(title)
        page.goto(f"{address}/jobs/{jobs[cause]}")
        expect(page.locator("#timeline strong")).to_have_text(f"{title}.")
    page.goto(f"{address}/workers")
    expect(page.locator("table")).to_contain_text("flowing")


def test_a_page_follows_the_store_and_is_worked_by_keyboard_alone(sqlite_url, serve, page):
    with Client(sqlite_url) as client:
        job_id = client.enqueue("report", queue="mail")
        page.goto(f"{serve(sqlite_url)}/queues")
        button = page.get_by_role("button", name="Pause mail")
        until(lambda: page.keyboard.press("Tab") or button.evaluate("b => b.matches(':focus')"))

        client.enqueue("report", queue="archive")
        expect(page.locator("table")).to_contain_text("archive")
        expect(button).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Resume mail")).to_be_visible()

        page.keyboard.type(f"/#{job_id}\n")
        expect(page.locator("#why")).to_have_text('The queue "mail" is paused.')
        page.get_by_role("button", name="Cancel").press("Enter")
        expect(page.locator("h1")).to_contain_text("cancelled")
        page.get_by_role("button", name="Retry").press("Enter")
        expect(page.locator("h1")).to_contain_text("pending")
        assert client.get(job_id).state == "pending"


def test_job_text_stays_text_and_nothing_is_fetched_from_elsewhere(sqlite_url, serve, page):
    markup = '"><img src=x onerror=alert(1)>&amp;{{7*7}}'
    with Client(sqlite_url) as client:
        parent = NewJob(markup, {markup: 2**70 + 1}, markup, ordering_key=markup)
        [parent_id, child_id] = client.enqueue_many([parent, NewJob("next", depends_on=[parent])])
        client.set_schedule(markup, "0 3 * * *", kind=markup)
    address, fetched = serve(sqlite_url), []
    page.on("request", lambda request: fetched.append(request.url))
    for path in ("/queues", "/schedules", "/jobs", f"/jobs/{child_id}", f"/jobs/{parent_id}"):
        page.goto(address + path)
        expect(page.locator("main")).to_contain_text(markup)
        assert page.locator("main img").count() == 0
    expect(page.locator("#args")).to_contain_text(str(2**70 + 1))
    expect(page.locator("#children")).to_contain_text("blocked")
    assert all(each.startswith(address) for each in fetched)


def test_colours_follow_the_readers_scheme(sqlite_url, serve, page):
    page.goto(serve(sqlite_url))
    reds = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colour = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        reds[scheme] = int(colour.removeprefix("rgb(").split(",")[0])
    assert reds["dark"] < 50 < 200 < reds["light"]


def test_another_sites_form_changes_nothing(sqlite_url, serve, page):
    address = serve(sqlite_url)

    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            form = f'<form method=post action="{address}/jobs/1/cancel"><button>Go</button></form>'
            self.wfile.write(form.encode())

    with Client(sqlite_url) as client, ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as other:
        job_id = client.enqueue("report")
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("Only the dashboard's own pages")
        other.shutdown()
        assert client.get(job_id).state == "pending"
