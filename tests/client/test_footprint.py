"""Pumphouse imports few modules into an application, and leaves no task or connection behind."""

import asyncio
import gc
import json

from pumphouse import App, Worker

PRODUCER = """
import asyncio, json, sys, pumphouse

app = pumphouse.App()
handler = app.handler("kind")(lambda job: None)
handler.enqueue()
asyncio.run(handler.enqueue_async())
app.client.get(app.client.enqueue_many([handler.new()])[0])
print(json.dumps(list(sys.modules)))
"""
UNWANTED = (
    *("kopf", "kubernetes", "pyodbc", "aiohttp", "http.server", "opentelemetry.sdk"),
    *("click", "wcwidth", "uvloop", "django", "sqlalchemy", "pydantic", "pumphouse.pump"),
)


def test_application_that_only_enqueues_imports_nothing_heavy(processes, url):
    producer = processes.python("-c", PRODUCER, env={"PUMPHOUSE_URL": url})
    assert producer.wait(60) == 0
    loaded = set(json.loads(producer.stdout))
    assert "pumphouse.client" in loaded
    assert loaded.intersection(UNWANTED) <= ({"pyodbc"} if url.startswith("mssql") else set())


async def test_worker_leaves_no_task_behind(url):
    before = asyncio.all_tasks()
    async with Worker(App(), url, queues=["default"]):
        pass
    assert asyncio.all_tasks() == before


def test_app_that_is_dropped_closes_its_connections_quietly(migrated_postgres_url, recwarn):
    App(migrated_postgres_url).client.enqueue("kind")
    gc.collect()
    assert not recwarn.list
