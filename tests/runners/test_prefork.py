"""Children as a prefork pool: the main thread, JobTimeout, recycling, and what middleware sees."""

import pytest

from pumphouse import App, ConfigurationError, InvalidInput, NewJob, Worker
from pumphouse.model.sizes import parse_size
from tests.runners.prefork_app import app
from tests.support.jobs import all_ended, ended
from tests.support.processes import ROOT
from tests.support.waiting import eventually


@pytest.fixture
def client(sqlite_url, client_of):
    return client_of(sqlite_url)


@pytest.fixture(autouse=True)
def notes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("NOTES", str(tmp_path))
    return lambda job_id: (tmp_path / str(job_id)).read_text().splitlines()


@pytest.fixture(params=["with the loop", "without"])
def seen(request, monkeypatch):
    """What the middleware in a child notes for an ending."""
    if request.param == "without":
        monkeypatch.setenv("ONLY_PLAIN", "1")
        return lambda ending: [f"plain: {ending}"]
    return lambda ending: [f"plain: {ending}", f"async: {ending}"]


async def test_timeout_is_raised_wherever_a_plain_handler_is(client, sqlite_url, notes, seen):
    async with Worker(app, sqlite_url, concurrency=1):
        own = client.enqueue("use the main thread"), client.enqueue("return a coroutine", {})
        assert [job.result for job in await all_ended(client, *own)] == [[7, 1, "ran"], "awaited"]
        for how in ("sleep", "read", "log", "swallow"):
            job = await ended(client, client.enqueue("block", how, timeout=0.3))
            assert (job.state, job.error) == ("failed", "Timed out after 0.3 s.")
            assert notes(job.id) == ["finally", *seen("JobTimeout")]


async def test_cancellation_lets_a_plain_handler_clean_up(client, sqlite_url, notes):
    async with Worker(app, sqlite_url, concurrency=1):
        job_id = client.enqueue("block", "sleep")
        await eventually(lambda: client.get(job_id).progress)
        client.cancel(job_id)
        assert (await ended(client, job_id)).state == "cancelled"
    assert notes(job_id) == ["finally", "plain: CancelledError", "async: CancelledError"]


async def test_query_that_times_out_leaves_its_connection_usable(
    client, sqlite_url, postgres_url, notes
):
    async with Worker(app, sqlite_url):
        job = await ended(client, client.enqueue("query", postgres_url, timeout=1))
    assert notes(job.id) == ["usable", "plain: JobTimeout", "async: JobTimeout"]


async def test_middleware_sees_a_child_that_is_killed(client, sqlite_url, notes):
    async with Worker(app, sqlite_url):
        stubborn, dead = await all_ended(
            client, client.enqueue("refuse to stop", timeout=0.3), client.enqueue("die")
        )
    assert stubborn.error == "Timed out after 0.3 s."
    assert notes(stubborn.id) == ["plain: JobTimeout", "async: JobTimeout"]
    assert "signal 9" in dead.error
    assert notes(dead.id) == ["plain: ProcessEnded", "async: ProcessEnded"]


async def test_middleware_that_cannot_start_again_does_not_hide_a_death(client, sqlite_url):
    async with Worker(app, sqlite_url):
        job_id = client.enqueue("die", "locked")
        await eventually(lambda: any(each.outcome for each in client.details(job_id).attempts))
    job = client.get(job_id)
    assert job.state == "failed"
    assert "signal 9" in job.error


async def test_shutdown_does_not_wait_out_a_long_grace(client, sqlite_url):
    async with Worker(app, sqlite_url, drain_timeout=0):
        job_id = client.enqueue("refuse for long", timeout=0.3)
        await eventually(lambda: client.get(job_id).progress == "refused")
    assert [each.outcome for each in client.details(job_id).attempts] == ["timeout"]


@pytest.mark.parametrize("where", ["", " in a child"])
async def test_middleware_sees_timeouts_and_refused_results(client, sqlite_url, notes, where):
    cases = [
        *(("end_badly", how) for how in ("timeout", "give up", "large", "object")),
        *(("end_badly_on_loop", how) for how in ("timeout", "swallow", "snooze", "object")),
    ]
    async with Worker(app, sqlite_url, concurrency=1):
        for kind, how in cases:
            is_late = how not in ("large", "object")
            job_id = client.enqueue(kind + where, how, timeout=0.2 if is_late else None)
            job, name = await ended(client, job_id), "JobTimeout" if is_late else "Fail"
            assert ("Timed out" if is_late else "refused") in job.error
            assert notes(job.id) == [f"plain: {name}", f"async: {name}"]


@pytest.mark.parametrize(
    ("limit", "sizes"),
    [({"max_jobs_per_child": 2}, [0] * 4), ({"max_child_memory": "200Mi"}, [0, 200, 0, 0])],
    ids=["jobs", "memory"],
)
async def test_child_at_its_limit_is_replaced_between_jobs(
    client, sqlite_url, tmp_path, limit, sizes
):
    ids = client.enqueue_many([NewJob("grow", size) for size in sizes])
    async with Worker(app, sqlite_url, concurrency=1, **limit):
        jobs = await all_ended(client, *ids)
        assert {(job.state, job.attempt) for job in jobs} == {("succeeded", 1)}
        first, second, third, fourth = (job.result for job in jobs)
        assert first == second != third == fourth
        await eventually((tmp_path / f"left {first}").exists)


def test_sizes_are_read_as_people_and_kubernetes_write_them():
    for size in ("500MiB", "500Mi", "500 MiB", 524_288_000, "524288000"):
        assert parse_size(size, "size") == 500 << 20
    assert parse_size("1.5GB", "size") == parse_size("1500M", "size") == 1_500_000_000
    for size in ("500m", "lots", -1, True, 1.5, 200_000):
        with pytest.raises(InvalidInput, match="500MiB"):
            Worker(app, "sqlite:///unused.db", max_child_memory=size)


def test_grace_needs_a_process():
    with pytest.raises(ConfigurationError, match="process=True"):
        App().handler("kind", grace=1)
