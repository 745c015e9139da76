from contextlib import closing

import pytest

from pumphouse import App, Client, Job
from tests.dashboard.scene import Scene
from tests.support.processes import free_port
from tests.support.waiting import until
from tests.support.workers import worker_on_thread


@pytest.fixture
def run_all():
    """Runs jobs of the kinds ok and bad, and returns their ids once their worker has stopped."""
    app = App()

    @app.handler("ok")
    async def ok(job: Job):
        return 1

    @app.handler("bad", max_attempts=1)
    async def bad(job: Job):
        raise ValueError("no good")

    def run(url, jobs):
        queues = sorted({job.queue for job in jobs})
        with worker_on_thread(url, app, queues=queues), Client(url) as client:
            ids = client.enqueue_many(jobs)
            until(lambda: not client.inspector.unfinished(ids))
        return ids

    return run


@pytest.fixture
def serve(processes):
    """Starts `pumphouse dashboard`, and returns its address."""

    def start(url, *options, env=None):
        port = free_port()
        process = processes.pumphouse("dashboard", "--url", url, "--port", port, *options, env=env)
        process.wait_for_output("is at http://")
        return f"http://127.0.0.1:{port}"

    return start


@pytest.fixture
def page(browser):
    """Opens a page. A script error or a breach of the content security policy fails the test."""
    faults = []
    with browser.new_context() as context:
        opened = context.new_page()
        opened.set_default_timeout(60_000)
        opened.on("pageerror", faults.append)
        opened.on("dialog", faults.append)
        opened.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        yield opened
    assert not faults


@pytest.fixture
def scene(migrated_postgres_url):
    with closing(Scene(migrated_postgres_url)) as made:
        yield made


@pytest.fixture
def visit(scene, serve, page):
    """Opens a path of the scene's dashboard, and returns the page."""
    address = serve(scene.url)

    def go(path):
        page.goto(address + path)
        return page

    return go
