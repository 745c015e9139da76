"""Handlers that insert their jobs as rows, one by one and in batches, with default settings.

This module is also the app that the measured worker runs.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import psycopg_pool

from benchmarks.harness.postgres import Server
from benchmarks.wide.measure import fresh_store, medians, per_second, print_row
from pumphouse import App, Job, NewJob

_ONE = "INSERT INTO event VALUES (%s, %s)"
_MANY = "INSERT INTO event SELECT * FROM unnest(%s::bigint[], %s::text[])"


@asynccontextmanager
async def lifespan(app: App) -> AsyncIterator[Any]:
    url = os.environ["EVENTS_URL"]
    options: dict[str, Any] = {"min_size": 10, "kwargs": {"autocommit": True}, "open": False}
    async with psycopg_pool.AsyncConnectionPool(url, **options) as for_async:
        with psycopg_pool.ConnectionPool(url, **options) as for_plain:
            yield for_async, for_plain


app = App(lifespan=lifespan)


def _columns(jobs: list[Job]) -> tuple[list[int], list[str]]:
    return [job.id for job in jobs], [job.args["name"] for job in jobs]


@app.handler("async")
async def one_on_the_loop(job: Job) -> None:
    async with job.resources[0].connection() as connection:
        await connection.execute(_ONE, (job.id, job.args["name"]))


@app.batch_handler("async batch")
async def many_on_the_loop(jobs: list[Job]) -> None:
    async with jobs[0].resources[0].connection() as connection:
        await connection.execute(_MANY, _columns(jobs))


@app.handler("plain")
def one_on_a_thread(job: Job) -> None:
    with job.resources[1].connection() as connection:
        connection.execute(_ONE, (job.id, job.args["name"]))


@app.batch_handler("plain batch")
def many_on_a_thread(jobs: list[Job]) -> None:
    with jobs[0].resources[1].connection() as connection:
        connection.execute(_MANY, _columns(jobs))


def batches(server: Server) -> None:
    """A batch handler that inserts its jobs as rows, against the same work one by one."""
    for kind in ("async", "plain"):
        single, batched = medians(
            partial(insert_rate, server, kind, 40_000),
            partial(insert_rate, server, f"{kind} batch", 200_000),
        )
        figures = f"{per_second(single)}; {per_second(batched)} ({batched / single:.1f} times)"
        print_row(f"{kind} handlers that insert a row for each job: one by one; batched", figures)


def insert_rate(server: Server, kind: str, count: int) -> float:
    with fresh_store(server) as store:
        store.sql("CREATE TABLE public.event (id bigint PRIMARY KEY, name text)")
        store.fill(count, NewJob(kind, {"name": "signed up"}))
        target = f"{__name__}:app"
        return store.drain(seconds=3, target=target, concurrency=None, EVENTS_URL=store.url)
