"""A batch handler is called once for many jobs, and each job keeps its own outcome."""

import asyncio
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from pumphouse import App, ConfigurationError, Fail, InvalidInput, Job, NewJob, Retry, Snooze
from pumphouse.testing import Sandbox
from tests.support.jobs import all_ended, ended, new_jobs
from tests.support.waiting import eventually
from tests.support.workers import RecordingWorker

FOR_EVER = 3600


@dataclass
class Event:
    name: str


@pytest.fixture
def local(sqlite_url, client_of):
    return client_of(sqlite_url)


def answers(jobs: list[Job[Event]]):
    errors = {"error": KeyError("k"), "fail": Fail("No."), "snooze": Snooze(60), "retry": Retry(60)}
    return [errors.get(job.args.name, [job.args.name, len(jobs)]) for job in jobs]


async def answers_on_loop(jobs: "list[Job[Event]]"):
    return answers(jobs)


@pytest.mark.parametrize("function", [answers, answers_on_loop])
async def test_each_job_has_its_own_outcome_and_middleware(client, url, function):
    seen = {}

    @contextmanager
    def watch(job):
        seen[job.args.name] = None
        try:
            yield
        except Exception as error:
            seen[job.args.name] = type(error)
            raise

    app = App(middleware=[watch])
    app.batch_handler("kind", max_size=5, max_wait=FOR_EVER, retry_delay=60)(function)
    names = [7, "ok", "error", "fail", "snooze", "retry"]
    ids = client.enqueue_many([NewJob("kind", {"name": name}) for name in names])
    async with RecordingWorker(url, app) as worker:
        await eventually(lambda: len(seen) == 5 and not worker.pump.held)
    misfit, ok, *others = map(client.get, ids)
    assert (misfit.state, ok.result) == ("failed", ["ok", 5])
    states = [(job.state, job.attempt) for job in others]
    assert states == [("pending", 1), ("failed", 1), ("pending", 0), ("pending", 1)]
    assert list(seen.values()) == [None, KeyError, Fail, Snooze, Retry]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda jobs: 1 / 0, "ZeroDivisionError"),
        (lambda jobs: sys.exit(3), "SystemExit"),
        (lambda jobs: [1], "given 3 jobs and returned a list of 1"),
        (lambda jobs: 3, "given 3 jobs and returned int"),
    ],
)
def test_handler_that_raises_or_miscounts_fails_each_job(function, error):
    app = App()
    app.batch_handler("kind", max_attempts=1)(function)
    with Sandbox(app) as jobs:
        jobs.client.enqueue_many(new_jobs(3, "kind"))
        records = jobs.drain(raise_errors=False)
    assert [job.state for job in records] == ["failed"] * 3
    assert error in records[0].error == records[2].error


def test_sandbox_gathers_due_jobs_into_batches():
    app = App()
    handler = app.batch_handler("kind", max_size=3, max_wait=FOR_EVER)(answers)
    with Sandbox(app) as jobs:
        jobs.client.enqueue_many([handler.new(Event("a")) for _ in range(4)])
        assert [job.result[1] for job in jobs.drain()] == [3, 3, 3, 1]
        with pytest.raises(InvalidInput):
            handler.enqueue("not an event")


async def test_batches_fill_by_default_and_other_kinds_keep_their_twenty_slots(local, sqlite_url):
    app, sizes, held, release = App(), [], [], asyncio.Event()
    app.batch_handler("kind", max_wait=FOR_EVER)(lambda jobs: sizes.append(len(jobs)))

    @app.handler("other")
    async def other(job):
        held.append(job.id)
        await release.wait()

    ids = local.enqueue_many(new_jobs(200, "kind") + new_jobs(30, "other"))
    async with RecordingWorker(sqlite_url, app, wait=False) as worker:
        await all_ended(local, *ids[:200])
        await eventually(lambda: len(held) >= 20 and not worker.pump.claiming)
        assert (sizes, len(held), worker.pump.core.free_slots) == ([100, 100], 20, 0)
        release.set()
        await all_ended(local, *ids[200:])
        await eventually(lambda: worker.pump.core.free_slots == 20)


@pytest.mark.parametrize("bound", ["concurrency", "max_running", "drain"])
async def test_batch_does_not_wait_when_no_more_jobs_can_come(local, sqlite_url, bound):
    app, sizes = App(), []
    app.batch_handler("kind", max_wait=FOR_EVER)(lambda jobs: sizes.append(len(jobs)))
    local.set_limits("default", max_running=4 if bound == "max_running" else None)
    ids = local.enqueue_many(new_jobs(4, "kind"))
    options = {"concurrency": 4 if bound == "concurrency" else None, "drain_timeout": 30}
    async with RecordingWorker(sqlite_url, app, **options):
        if bound != "drain":
            await all_ended(local, *ids)
    assert (sizes, local.get(ids[0]).state) == ([4], "succeeded")


async def test_batch_does_not_gather_past_a_jobs_expiry(local, sqlite_url):
    app = App()
    app.batch_handler("kind", max_wait=FOR_EVER)(lambda jobs: None)
    async with RecordingWorker(sqlite_url, app):
        job = await ended(local, local.enqueue("kind", expires=1))
    # On a busy machine the job may expire before it is claimed.
    assert (job.state, job.attempt) in {("succeeded", 1), ("cancelled", 0)}


async def test_cancelled_job_leaves_a_batch_that_is_gathering(local, sqlite_url):
    app = App()
    app.batch_handler("kind", max_size=2, max_wait=FOR_EVER)(lambda jobs: [j.id for j in jobs])
    cancelled = local.enqueue("kind")
    async with RecordingWorker(sqlite_url, app):
        local.cancel(cancelled)
        assert (await ended(local, cancelled)).state == "cancelled"
        ids = local.enqueue_many(new_jobs(2, "kind"))
        assert [job.result for job in await all_ended(local, *ids)] == ids


@pytest.mark.parametrize("is_plain", [False, True])
async def test_timeout_of_one_job_spares_the_rest_of_its_batch(local, sqlite_url, is_plain):
    app, release = App(), threading.Event()

    def plain(jobs):
        release.wait(60)
        return [job.cancelled for job in jobs]

    async def on_loop(jobs):
        await eventually(release.is_set)
        return [False] * len(jobs)

    app.batch_handler("kind", max_size=2, max_attempts=1)(plain if is_plain else on_loop)
    ids = local.enqueue_many([NewJob("kind", timeout=0.05), NewJob("kind")])
    async with RecordingWorker(sqlite_url, app) as worker:
        await eventually(lambda: any(run.awaits_batch for run in worker.pump.held))
        assert local.get(ids[0]).state == "running"
        release.set()
        late, other = await all_ended(local, *ids)
    assert (late.error, other.result) == ("Timed out after 0.05 s.", False)


async def test_handler_is_cancelled_once_none_of_its_jobs_needs_it(local, sqlite_url):
    app, cleaned = App(), []

    @app.batch_handler("kind", max_size=2, timeout=0.05, max_attempts=1)
    async def hang(jobs):
        try:
            await asyncio.Event().wait()
        finally:
            cleaned.append(len(jobs))

    ids = local.enqueue_many(new_jobs(2, "kind"))
    async with RecordingWorker(sqlite_url, app):
        assert {job.error for job in await all_ended(local, *ids)} == {"Timed out after 0.05 s."}
        assert cleaned == [2]


def test_bad_options_are_refused():
    with pytest.raises(InvalidInput, match="max_size 0"):
        App().batch_handler("kind", max_size=0)
    with pytest.raises(ConfigurationError, match="process=True"):
        App().batch_handler("kind", process=True)
