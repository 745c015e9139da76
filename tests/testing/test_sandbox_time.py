"""What a sandbox does as time passes, and as jobs fail."""

from itertools import pairwise

import pytest

from pumphouse import App, Fail, Failure, InvalidInput, Job, NewJob, Retry
from pumphouse.testing import Sandbox


@pytest.fixture
def app():
    app = App()

    @app.handler("hook", queue="alerts")
    def hook(job: Job[Failure]):
        return [job.args.kind, job.args.state]

    @app.handler("echo", on_failure=hook)
    def echo(job):
        return job.args

    return app


@pytest.fixture
def sandbox(app, url):
    with Sandbox(app, url) as sandbox:
        yield sandbox


def results(records):
    return [each.result for each in records]


def test_hooks_fire_for_a_cancelled_job_and_for_a_chain_that_breaks(app, sandbox):
    @app.handler("first")
    def first(job):
        raise Fail

    sandbox.client.cancel(sandbox.client.enqueue("echo"))
    sandbox.assert_enqueued("hook", queue="alerts")
    middle = NewJob("middle", depends_on=[first.enqueue()])
    sandbox.client.enqueue_many([middle, NewJob("echo", depends_on=[middle])])

    sandbox.drain(raise_errors=False)

    assert results(sandbox.enqueued("hook")) == [["echo", "cancelled"]] * 2


def test_job_expires_in_skipped_time_but_runs_in_time_that_is_drained(sandbox):
    sandbox.client.enqueue("echo", "in time", delay="5m", expires="10m")
    assert results(sandbox.drain(over="1h")) == ["in time"]

    sandbox.client.enqueue("echo", "too late", delay="5m", expires="10m")
    sandbox.skip("1h")
    assert results(sandbox.drain()) == [["echo", "cancelled"]]


def test_debounced_job_runs_once_after_the_last_enqueue(sandbox):
    for n in range(3):
        sandbox.client.enqueue("echo", n, coalesce_key="k", on_duplicate="replace", delay="10m")
        assert sandbox.drain(over="6m") == []

    assert results(sandbox.drain(over="6m")) == [2]


def test_retry_is_due_after_its_wait(app, sandbox):
    @app.handler("throttled")
    def throttled(job):
        raise Retry(after="1h")

    throttled.enqueue()

    assert [each.attempt for each in sandbox.drain(over="150m")] == [1, 2, 3]


def test_schedules_tick_only_as_time_is_made_to_pass(app, sandbox):
    app.schedule("often", handler="echo", every="5m", args="often")
    sandbox.client.set_schedule("hourly", "@hourly", "echo", args="hourly")
    assert sandbox.drain(delayed=True) == []

    records = sandbox.drain(over="1h")

    assert sorted(results(records)) == ["hourly", *["often"] * 12]
    ticks = [each.scheduled_for for each in records if each.result == "often"]
    assert {(b - a).total_seconds() for a, b in pairwise(ticks)} == {300}


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 2), ({"catch_up": "all"}, 24), ({"catch_up": "all", "overlap": "skip"}, 1)],
)
def test_skipped_time_is_an_outage_to_a_schedule(app, options, count):
    app.schedule("often", handler="echo", every="5m", **options)
    with Sandbox(app) as sandbox:
        sandbox.skip("1h")
        sandbox.skip("1h")

        assert len(sandbox.drain()) == count


@pytest.mark.parametrize("delay", [None, "1m"])
def test_rate_per_key_holds_back_only_its_own_key(sandbox, delay):
    sandbox.client.set_limits("default", rate_per_key="1/h")
    keys = "aaaaab"
    sandbox.client.enqueue_many(NewJob("echo", k, concurrency_key=k, delay=delay) for k in keys)
    sandbox.skip("1m")

    assert sorted(results(sandbox.drain())) == ["a", "b"]
    assert sandbox.drain(over="30m") == []
    assert results(sandbox.drain(over="2h")) == ["a", "a"]
    assert results(sandbox.drain(delayed=True)) == ["a", "a"]


async def test_batch_takes_the_jobs_that_are_due_together_and_each_has_its_hook(app):
    sizes = []

    @app.batch_handler("row", max_size=3, on_failure="hook")
    async def rows(jobs):
        sizes.append(len(jobs))
        return [Fail() if job.args == 1 else None for job in jobs]

    with Sandbox(app) as sandbox:
        sandbox.client.enqueue_many(NewJob("row", n, delay=3600 * (n > 3)) for n in range(6))

        await sandbox.drain_async(over="2h", raise_errors=False)

        assert sizes == [3, 1, 2]
        assert results(sandbox.enqueued("hook")) == [["row", "failed"]]


def test_drain_takes_only_one_way_of_passing_time(app):
    with Sandbox(app) as sandbox, pytest.raises(InvalidInput, match="give one of them"):
        sandbox.drain(delayed=True, over=60)
