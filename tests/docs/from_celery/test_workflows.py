"""The rows about workflows, signals and schedules."""

from contextlib import closing, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import pairwise

import pytest

from pumphouse import App, Fail, InvalidInput, NewJob
from tests.docs.from_celery.rows import row
from tests.support.jobs import ended
from tests.support.waiting import until
from tests.support.workers import worker_on_thread


@pytest.fixture
def step(app):
    """A handler that returns its args after its parents' results, and fails if it has none."""

    @app.handler("step")
    def step(job):
        if job.args is None:
            raise Fail("It has no args.")
        return [*(parent.result for parent in job.client.parents(job.id)), job.args]

    return step


@pytest.fixture
def alert(app):
    return app.handler("alert")(lambda job: job.args)


@row("`group`", "`chain`, `link`", "`chord`")
def test_later_jobs_read_the_results_of_earlier_ones(client, step, run):
    with pytest.raises(InvalidInput):
        client.enqueue_many([step.new(1), NewJob("")])
    assert not client.jobs()
    pages = [step.new(number, priority=number) for number in range(3)]
    merge = step.new("merge", depends_on=pages)

    *_, last = client.enqueue_many([*pages, merge, step.new("send", depends_on=[merge])])

    assert run(last)[0].result == [[[0], [1], [2], "merge"], "send"]


@row(
    "`self.replace`, a chord that a task builds",
    "A chain of tasks that only saves progress",
    "A task that retries until someone approves",
)
def test_one_handler_saves_its_progress_and_waits(app, client, step, run):
    calls = []

    @app.handler("flow", retry_delay=0.001)
    def flow(job):
        job.step("first", calls.append, job.attempt)
        if job.attempt == 1:
            raise ConnectionError
        children = job.run_children("pages", [step.new(number) for number in range(2)])
        return [*(child.result for child in children), job.wait_for_signal("approval")]

    client.signal(job_id := flow.enqueue(None), "approval", "yes")

    assert (run(job_id)[0].result, calls) == ([[0], [1], "yes"], [1])


@row("A chain stops at a failure")
async def test_chain_waits_for_a_retry_or_is_cancelled(client, workers):
    first = client.enqueue("hold")
    waits = client.enqueue("noop", depends_on=[first])
    gives_up = client.enqueue("noop", depends_on=[first], on_parent_failure="cancel")
    await workers.start()

    await workers.finish(first, Fail("Not now."))

    assert (await ended(client, gives_up)).state == "cancelled"
    assert client.get(waits).state == "blocked"
    client.retry(first)
    await workers.finish(first)
    assert (await ended(client, waits)).state == "succeeded"


@row("`link_error`, `Task.on_failure`")
def test_failure_enqueues_one_job_that_says_what_happened(app, client, step, alert, run):
    always = app.handler("always", on_failure=alert, max_attempts=1)(lambda job: 1 / 0)
    ids = (
        step.enqueue(None, on_failure=alert),
        always.enqueue({}),
        step.enqueue(1, on_failure=alert),
    )

    *failed, _ = run(*ids)

    alerts = [job.result for job in run(*(each.id for each in client.jobs(kind="alert")))]
    assert sorted(alerts, key=lambda each: each["id"]) == [
        {"id": job.id, "kind": job.kind, "state": "failed", "error": job.error} for job in failed
    ]


@row("`on_error` of a chain or a chord")
@pytest.mark.parametrize("shape", ["chain", "chord"])
def test_hook_of_the_last_job_fires_once_for_a_failure_before_it(client, step, alert, run, shape):
    first = step.new(None)
    second = step.new(1, depends_on=[first]) if shape == "chain" else step.new(None)
    parents = [second] if shape == "chain" else [first, second]

    *_, last = client.enqueue_many(
        [first, second, step.new(2, depends_on=parents, on_failure=alert)]
    )

    assert run(last)[0].state == "cancelled"
    assert [job.args["id"] for job in client.jobs(kind="alert")] == [last]


@row("celery-batches")
def test_each_job_of_a_batch_has_its_own_outcome(app, client, run):
    batches = []

    @app.batch_handler("count", max_size=3, max_wait=0.05, retry_delay=0.001)
    def count(jobs):
        batches.append([job.args for job in jobs])
        return [ValueError() if (job.args, job.attempt) == (2, 1) else -job.args for job in jobs]

    jobs = run(*client.enqueue_many([count.new(number) for number in (1, 2, 3)]))

    assert batches == [[1, 2, 3], [2]]
    assert [(job.result, job.attempt) for job in jobs] == [(-1, 1), (-2, 2), (-3, 1)]


@row("celery-once, celery-singleton")
async def test_keys_merge_order_and_deduplicate(client, workers):
    def twice(kind, **key):
        return client.enqueue(kind, **key), client.enqueue(kind, **key)

    merged, again = twice("noop", coalesce_key="a")
    once = client.enqueue("noop", idempotency_key="a")
    first, second = twice("hold", ordering_key="a")
    await workers.start()

    await workers.finish(first, Fail("Not now."))
    assert ((await ended(client, first)).state, client.get(second).state) == ("failed", "blocked")
    client.cancel(first)
    await workers.wait_until_held(second)
    assert (await ended(client, merged)).id == again != client.enqueue("noop", coalesce_key="a")
    assert (await ended(client, once)).id == client.enqueue("noop", idempotency_key="a")


@row("A debounce, by `revoke` and a new `countdown`")
def test_waiting_job_takes_the_newest_args_and_time(client, step):
    debounce = {"coalesce_key": "document-7", "delay": 60, "on_duplicate": "replace"}
    first = client.get(step.enqueue("draft", **debounce))

    step.enqueue("final", **debounce | {"delay": 120})

    [job] = client.jobs()
    assert (job.id, job.args) == (first.id, "final")
    assert job.run_at - first.run_at >= timedelta(seconds=60)


@row("`before_task_publish`", "`headers=`")
def test_function_tags_each_job_in_its_callers_context(url, client):
    user = ContextVar("user")

    def add_user(job):
        job.tags = {**(job.tags or {}), "user": user.get()}

    with closing(App(url, on_enqueue=[add_user])) as app:
        tags = app.handler("tags")(lambda job: dict(job.tags))
        user.set("ada")
        job_id = tags.enqueue({}, tags={"source": "mail"})
        with worker_on_thread(url, app):
            assert client.wait(job_id, 30).result == {"source": "mail", "user": "ada"}

    assert [job.id for job in client.jobs(tags={"user": "ada"})] == [job_id]


@row("`task_prerun`, `task_postrun`, `task_success`, `task_retry`")
def test_middleware_sees_each_attempt(app, run):
    seen = []

    @contextmanager
    def signals(job):
        seen.append("prerun")
        try:
            yield
            seen.append("success")
        except ZeroDivisionError:
            seen.append("retry")
            raise
        finally:
            seen.append("postrun")

    app.middleware.append(signals)

    run(app.handler("flaky", retry_delay=0.001)(lambda job: 1 / (job.attempt - 1)).enqueue({}))

    assert seen == ["prerun", "retry", "postrun", "prerun", "success", "postrun"]


@row("`beat_schedule` with `crontab(...)`, `celery beat`")
@row("`beat_schedule` with seconds or a `timedelta`")
def test_two_workers_fire_each_tick_once(app, client, url):
    by_clock, by_interval = (app.handler(kind)(lambda job: None) for kind in ("cron", "every"))
    app.schedule("cron", "* * * * * *", by_clock, catch_up="all")
    app.schedule("every", by_interval, every="1s", catch_up="all")

    with worker_on_thread(url, app), worker_on_thread(url, app):
        until(lambda: all(len(client.jobs(kind=kind)) >= 2 for kind in ("cron", "every")))

    for kind in ("cron", "every"):
        ticks = [job.scheduled_for for job in client.jobs(kind=kind)]
        assert {later - earlier for later, earlier in pairwise(ticks)} == {timedelta(seconds=1)}
        assert {tick.microsecond for tick in ticks} == {0}


@row('`crontab(day_of_week="mon", day_of_month="1-7")`, where both must match')
def test_first_monday_needs_its_own_spelling(client):
    client.set_schedule("both", "0 0 * * mon#1", "kind")
    client.set_schedule("either", "0 0 1-7 * mon", "kind")

    both, either = (
        {(run.weekday(), run.day <= 7) == (0, True) for run in each.next_runs}
        for each in client.schedules()
    )

    assert both == {True} and False in either
