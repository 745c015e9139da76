"""An HTTP application's work is done once if it commits its job's success with it."""

import asyncio

import pytest

from pumphouse import Worker
from pumphouse.runners.http.runner import HttpRunner
from tests.server import committing_app
from tests.support.processes import free_port
from tests.support.store_access import sql
from tests.support.toolchain import nodejs


@pytest.mark.parametrize(
    ("empty_url", "language"), [("postgres", "Python"), ("sqlite", "Node")], indirect=["empty_url"]
)
async def test_job_succeeds_once_though_the_application_then_answers_500_or_crashes(
    client, url, processes, language
):
    sql(client.store, "CREATE TABLE {schema}.work (n integer)")
    port = free_port()
    if language == "Node":
        app = processes.start(nodejs() / "node", "-e", committing_app.NODE, port, client.store.path)
    else:
        app = processes.python("-m", committing_app.__name__, port, url)

    async with Worker(HttpRunner(f"http://127.0.0.1:{port}/"), url, drain_timeout=0):
        for done, ending in enumerate(("answers 500", "crashes"), 1):
            job = await asyncio.to_thread(client.wait, client.enqueue("pay", ending), 60)

            assert (job.state, job.attempt, job.result) == ("succeeded", 1, {"paid": 7})
            assert len(sql(client.store, "SELECT n FROM {schema}.work")) == done
    assert app.wait(60) != 0
