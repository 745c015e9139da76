"""`App(on_enqueue=...)`, and schedules in the Sandbox."""

from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from pumphouse import App, ConfigurationError, InvalidInput, Job, NewJob
from pumphouse.testing import Sandbox
from tests.support.workers import worker_on_thread

request_id = ContextVar("request_id", default="none")


@dataclass
class Order:
    customer: str


def add_request(job: NewJob) -> None:
    job.tags["request"] = request_id.get()


def add_customer(job: NewJob) -> None:
    if isinstance(job.args, Order):
        job.tags["customer"] = job.args.customer


@pytest.fixture
def app(sqlite_url):
    app = App(sqlite_url, on_enqueue=[add_request, add_customer])

    @app.handler("ship", expires="1h", on_failure="alert")
    def ship(job: Job[Order]) -> int:
        request_id.set("handler")
        return job.client.enqueue("label", queue="other")

    yield app
    app.close()


async def test_hooks_run_in_the_callers_context_on_every_path(app):
    ship, order, later = app.handlers["ship"], Order("42"), app.async_client
    request_id.set("r1")
    reused = ship.new(order)
    ids = [
        ship.enqueue(order),
        await ship.enqueue_async(order),
        app.client.enqueue("ship", order),
        await later.enqueue("ship", order),
        *app.client.enqueue_many([reused]),
        *await later.enqueue_many([reused, ship.new(order, depends_on=[reused])]),
        *app.client.enqueue_stream([reused]),
        *await later.enqueue_stream([reused]),
    ]

    assert [app.client.get(each).tags for each in ids] == [{"request": "r1", "customer": "42"}] * 9
    assert reused.tags is None


def test_hooks_add_to_the_callers_tags_within_the_limit(app):
    given = {"a": "b"}

    job = app.client.get(app.client.enqueue("kind", tags=given))

    assert (job.tags, given) == ({"a": "b", "request": "none"}, {"a": "b"})
    with pytest.raises(InvalidInput, match="the limit is 10"):
        app.client.enqueue("kind", tags=dict.fromkeys("abcdefghij", "x"))


def test_hooks_run_for_a_handlers_own_enqueue(app, sqlite_url):
    with worker_on_thread(sqlite_url, app):
        label = app.client.wait(app.handlers["ship"].enqueue(Order("42")), 30).result
        assert app.client.get(label).tags == {"request": "handler"}


def test_hook_must_be_a_plain_function():
    async def hook(job): ...

    for hooks in ([hook], ["name"], add_request):
        with pytest.raises(ConfigurationError, match="list of plain functions"):
            App(on_enqueue=hooks)


def test_sandbox_runs_hooks_and_a_schedule_with_its_handlers_defaults(app):
    app.schedule("poll", app.handlers["ship"], every="5m", args=Order("7"), tags={"a": "b"})
    tick = datetime(2040, 1, 1, tzinfo=UTC)
    with Sandbox(app) as sandbox:
        job = sandbox.run_schedule("poll", at=tick)
        sandbox.drain("default")

        assert (job.scheduled_for, job.tags, job.on_failure) == (tick, {"a": "b"}, "alert")
        assert (job.expires_at - job.created_at).seconds == 3600
        sandbox.assert_enqueued("label", tags={"request": "handler"})
        with pytest.raises(LookupError, match='no schedule "other"'):
            sandbox.run_schedule("other")
