"""Handlers, lifespans and middleware, on a real worker."""

import asyncio
import contextvars
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import pytest

from pumphouse import (
    App,
    ConfigurationError,
    Fail,
    InvalidInput,
    Job,
    PumphouseError,
    Snooze,
    Worker,
)
from pumphouse.model import payloads
from tests.support.waiting import eventually, until


def register(app, handler_style, function, **options):
    async def awaited(job):
        return function(job)

    return app.handler("job", **options)(awaited if handler_style == "async" else function)


plain_and_async = pytest.mark.parametrize("handler_style", ["plain", "async"])


@plain_and_async
async def test_handler_sees_its_job_and_its_return_value_is_the_result(app, run_job, handler_style):
    def echo(job):
        job.progress({"done": 1})
        return [job.id, job.kind, job.queue, job.attempt, job.max_attempts, job.args]

    record = await run_job(register(app, handler_style, echo, queue="mail", priority=3), {"a": 1})
    assert record.result == [record.id, "job", "mail", 1, 1, {"a": 1}]
    assert (record.priority, record.progress) == (3, {"done": 1})


@plain_and_async
async def test_snooze_spends_no_attempt_and_fail_spends_them_all(app, run_job, handler_style):
    attempts = []

    def snooze_then_fail(job):
        attempts.append(job.attempt)
        raise Snooze(0.01) if len(attempts) < 3 else Fail("No such customer.")

    record = await run_job(register(app, handler_style, snooze_then_fail), max_attempts=5)
    assert (record.state, record.error, attempts) == ("failed", "No such customer.", [1, 1, 1])


@plain_and_async
async def test_stored_traceback_begins_in_the_application(app, run_job, handler_style):
    def broken(job):
        raise ValueError("no good") from KeyError("the cause")

    error = (await run_job(register(app, handler_style, broken), max_attempts=1)).error
    frames = [line for line in error.splitlines() if line.startswith("  File ")]
    assert error.startswith("ValueError: no good\n") and "KeyError: 'the cause'" in error
    assert frames and all(__file__ in frame for frame in frames)


async def test_handlers_retry_policy_applies_unless_the_job_has_its_own(app, run_job):
    failing = register(app, "plain", lambda job: 1 / 0, max_attempts=3, retry_delay=0.01)
    assert (await run_job(failing, max_attempts=None)).attempt == 3
    assert (await run_job(failing, max_attempts=2)).attempt == 2


@dataclass
class Address:
    to: str

    def __post_init__(self):
        if "@" not in self.to:
            raise ValueError(f"{self.to} is no address")


@pytest.mark.parametrize(
    ("to", "logged"),
    [("private@error", "KeyError"), ("private@fail", "Fail"), ("private", "do not fit")],
)
async def test_error_that_quotes_the_args_is_stored_but_not_logged(
    app, run_job, caplog, to, logged
):
    @app.handler("job")
    def quote(job: Job[Address]):
        raise (Fail if "fail" in job.args.to else KeyError)(job.args.to)

    record = await run_job(quote, payloads.Encoded(payloads.encode({"to": to}), {"to": to}))
    assert to in record.error
    assert logged in caplog.text and f"jobs show {record.id}" in caplog.text
    assert "private" not in caplog.text


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

    __repr__ = __str__


class UnprintableFail(Fail):
    def __str__(self):
        raise RuntimeError


ERRORS = {
    "SystemExit": lambda: sys.exit(3),
    "Unprintable": Unprintable,
    "UnprintableFail": UnprintableFail,
    "CancelledError": asyncio.CancelledError,
    "StopIteration": StopIteration,
    "GeneratorExit": GeneratorExit,
    "KeyboardInterrupt": KeyboardInterrupt,
    "ValueError": lambda: ValueError("\0 \udc80 %s {} " + "😀" * 100_000),
    "ExceptionGroup": lambda: ExceptionGroup("several", [Unprintable(), KeyError(1)]),
}


@plain_and_async
async def test_whatever_a_handler_raises_is_recorded_and_the_worker_goes_on(app, handler_style):
    def raises(job):
        raise ERRORS[job.args]()

    handler = register(app, handler_style, raises, max_attempts=1)
    async with Worker(app, concurrency=1):
        for name in ERRORS:
            record = await app.async_client.wait(await handler.enqueue_async(name), 30)
            assert (record.state, record.attempt) == ("failed", 1)
            assert name in record.error
            assert len(record.error.encode()) <= 16 * 1024


async def test_result_that_is_not_json_fails_the_job_without_repeating_its_work(app, run_job):
    record = await run_job(register(app, "plain", lambda job: object()), max_attempts=5)
    assert (record.state, record.attempt) == ("failed", 1)
    assert "cannot be stored as JSON" in record.error


async def test_plain_handlers_fill_every_slot_at_once(app):
    barrier = threading.Barrier(20)
    wait_for_all = register(app, "plain", lambda job: barrier.wait(30), max_attempts=1)
    ids = app.client.enqueue_many([wait_for_all.new() for _ in range(60)])
    async with Worker(app, concurrency=20):
        assert {(await app.async_client.wait(each, 60)).state for each in ids} == {"succeeded"}


async def test_timeout_cancels_an_async_handler_and_lets_it_clean_up(app, run_job):
    cleaned = []

    @app.handler("slow", timeout=0.1)
    async def slow(job):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(job.cancelled)

    assert ((await run_job(slow)).error, cleaned) == ("Timed out after 0.1 s.", [True])


async def test_handler_that_swallows_its_cancellation_has_still_timed_out(app, run_job):
    @app.handler("stubborn", timeout=0.1)
    async def stubborn(job):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "done anyway"

    record = await run_job(stubborn)
    assert (record.state, record.result) == ("failed", None)


async def test_plain_handler_learns_of_a_cancel_and_keeps_its_slot_until_it_returns(app):
    events, release = [], threading.Event()

    @app.handler("loop")
    def loop(job):
        events.append(f"start {job.args}")
        if job.args == 1:
            until(lambda: job.cancelled)
            events.append("told")
            release.wait(30)
            events.append("end 1")

    async with Worker(app, concurrency=1, poll_interval=0.02) as worker:
        first, second = loop.enqueue(1), loop.enqueue(2)
        await eventually(lambda: events)
        app.client.cancel(first)
        await eventually(lambda: worker.pump.executor.stuck)
        release.set()
        await app.async_client.wait(second, 30)
    assert events == ["start 1", "told", "end 1", "start 2"]
    assert app.client.get(first).state == "cancelled"


async def test_handlers_that_ignore_cancellation_do_not_wedge_an_embedded_worker(app, monkeypatch):
    monkeypatch.setattr("pumphouse.pump.watchdog._CROWDED_SECONDS", 0)
    release = asyncio.Event()

    @app.handler("ignores cancel", timeout=0.05, max_attempts=1)
    async def ignores_cancel(job):
        while not release.is_set():
            try:
                await release.wait()
            except asyncio.CancelledError:
                continue

    quick = register(app, "async", lambda job: "ran")
    async with Worker(app, concurrency=1):
        stuck = ignores_cancel.enqueue()
        assert (await app.async_client.wait(quick.enqueue(), 30)).result == "ran"
    release.set()
    assert app.client.get(stuck).error == "Timed out after 0.05 s."


@pytest.mark.parametrize("decorator", [contextmanager, asynccontextmanager])
async def test_lifespan_surrounds_all_jobs_and_gives_them_its_resources(app, run_job, decorator):
    events = []

    def plain(given):
        events.append(given)
        yield "pool"
        events.append("closed")

    async def awaited(given):
        for value in plain(given):
            yield value

    app.lifespan = decorator(plain if decorator is contextmanager else awaited)
    await run_job(register(app, "plain", lambda job: events.append(job.resources)))
    assert events == [app, "pool", "closed"]


async def test_lifespan_that_raises_stops_the_worker_before_it_claims(app):
    @asynccontextmanager
    async def lifespan(app):
        raise OSError("no pool")
        yield

    app.lifespan = lifespan
    job_id = register(app, "plain", lambda job: None).enqueue()
    with pytest.raises(OSError, match="no pool"):
        async with Worker(app):
            pass
    assert app.client.get(job_id).attempt == 0


@plain_and_async
async def test_middleware_of_every_form_wraps_the_handler_and_sees_its_error(
    app, run_job, handler_style
):
    events, threads, tenant = [], set(), contextvars.ContextVar("tenant")

    @contextmanager
    def recording(name):
        events.append(name)
        try:
            yield
        except KeyError as error:
            events.append(f"{name} saw {error}")
            raise

    async def outer(job, call_next):
        tenant.set("acme")
        with recording("outer"):
            return await call_next()

    @asynccontextmanager
    async def middle(job):
        with recording("middle"):
            yield

    def inner(job):
        threads.add(threading.current_thread())
        return recording("inner")

    def handler(job):
        threads.add(threading.current_thread())
        raise KeyError(tenant.get())

    app.middleware += [outer, middle, inner]
    assert "acme" in (await run_job(register(app, handler_style, handler))).error
    names = ["outer", "middle", "inner"]
    assert events == [*names, *(f"{name} saw 'acme'" for name in reversed(names))]
    assert len(threads) == 1


async def test_middleware_can_turn_an_error_into_a_verdict(app, run_job):
    async def give_up(job, call_next):
        try:
            return await call_next()
        except ZeroDivisionError:
            raise Fail("Arithmetic will not improve.") from None

    app.middleware.append(give_up)
    record = await run_job(register(app, "plain", lambda job: 1 / 0), max_attempts=5)
    assert (record.attempt, record.error) == (1, "Arithmetic will not improve.")


def undecorated(job):
    yield


@pytest.mark.parametrize("middleware", [undecorated, lambda job, call_next: None, "sentry"])
async def test_middleware_that_cannot_work_stops_the_worker_from_starting(app, run_job, middleware):
    app.middleware.append(middleware)
    with pytest.raises(ConfigurationError, match="async def name"):
        await run_job(register(app, "plain", lambda job: None))


async def test_handlers_enqueue_to_the_store_of_the_worker_that_hosts_them(app, tmp_path):
    child = app.handler("child")(lambda job: job.args)
    parent = app.handler("parent")(lambda job: [child.enqueue(1), job.client.enqueue("child", 2)])
    async with Worker(app, f"sqlite:///{tmp_path}/other.db"):
        ids = (await app.async_client.wait(parent.enqueue(), 30)).result
        assert [(await app.async_client.wait(each, 30)).result for each in ids] == [1, 2]
    assert app.client.jobs() == []


def test_mistakes_in_registering_are_named(app):
    app.handler("taken")(lambda job: None)
    with pytest.raises(ConfigurationError, match="needs a kind"):
        app.handler(lambda job: None)
    with pytest.raises(ConfigurationError, match="has a handler already"):
        app.handler("taken")(lambda job: None)
    with pytest.raises(ConfigurationError, match="one argument"):
        app.handler("two")(lambda to, subject: None)
    with pytest.raises(ConfigurationError, match="not yield"):
        app.handler("generator")(undecorated)
    with pytest.raises(InvalidInput, match="priority"):
        app.handler("priority", priority="high")


def test_handler_can_be_called_with_a_job_built_by_hand(app):
    @app.handler("double")
    def double(job):
        job.progress(1)
        return job.client if job.args is None else 2 * job.args

    assert double(Job(1, "double", "default", 1, 21)) == 42
    with pytest.raises(PumphouseError, match="built by hand"):
        double(Job(1, "double", "default", 1, None))


def test_worker_that_is_given_something_other_than_an_app_says_so(sqlite_url):
    with pytest.raises(ConfigurationError, match="takes an App, not a str"):
        Worker(sqlite_url, App(middleware=None))
