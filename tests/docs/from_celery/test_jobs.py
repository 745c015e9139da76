"""The rows about sending, retrying, limiting and reading jobs."""

from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from pumphouse import App, Fail, InvalidInput, Job, JobNotFound, Retry, Snooze
from pumphouse.testing import Sandbox
from tests.docs.from_celery.rows import row
from tests.support.jobs import all_ended, ended
from tests.support.store_access import ManualPump, own_connection, sql
from tests.support.waiting import eventually, until
from tests.support.workers import worker_on_thread


@dataclass
class Email:
    to: str


@row("`Celery(broker=, backend=)`, `@app.task`", "`task.delay(...)`, `apply_async(...)`")
@row('`send_task("name")`', "A task takes `*args` and `**kwargs`")
@row("`update_state(meta=...)`", "`self.request.id`, `.retries`")
def test_handler_gets_its_args_as_annotated_whoever_sends_them(app, client, run):
    @app.handler("email.send", queue="mail")
    def send(job: Job[Email]):
        job.progress({"sent": 1})
        return [job.id, job.attempt - 1, job.args.to]

    ids = send.enqueue(Email("ada")), client.enqueue("email.send", {"to": "bob"}, queue="mail")

    ada, bob = run(*ids)
    assert (ada.result, bob.result) == ([ids[0], 0, "ada"], [ids[1], 0, "bob"])
    assert ada.progress == {"sent": 1}
    with pytest.raises(InvalidInput):
        client.enqueue("email.send", object())


@row("A task is named after its module and function")
def test_job_outlives_the_function_that_it_was_sent_to(app, url, run):
    def old_name(job): ...

    with closing(App(url)) as earlier_release:
        job_id = earlier_release.handler("report")(old_name).enqueue({})
    app.handler("report")(lambda job: "moved")

    assert run(job_id)[0].result == "moved"


@row("An error is not retried", "`max_retries=n`", "`AsyncResult(id).state`, `.get()`")
def test_errors_are_retried_unless_told_otherwise_and_a_failure_is_a_state(app, client, run):
    @app.handler("broken", retry_delay=0.001, retry_factor=1)
    def broken(job):
        raise Fail("No use.") if job.args == "hopeless" else ValueError("Not yet.")

    limits = ({}, {"max_attempts": 1}, {"max_attempts": 4})
    ids = [*(broken.enqueue("", **limit) for limit in limits), broken.enqueue("hopeless")]
    assert client.get(ids[0]).state == "pending"

    assert [(job.state, job.attempt) for job in run(*ids)] == [("failed", n) for n in (10, 1, 4, 1)]


def wait_after_run(client, job_id, runs):
    """The seconds for which the job was put off, once it has run so many times."""

    def last_run():
        found = client.details(job_id)
        return found.job.state == "pending" and len(found.attempts) == runs and found

    found = until(last_run)
    return (found.job.run_at - found.attempts[-1].finished_at).total_seconds()


@row("`retry_backoff=s`")
def test_waits_double(app, client, url):
    job_id = app.handler("broken", retry_delay=100, retry_factor=2)(lambda job: 1 / 0).enqueue({})
    with worker_on_thread(url, app):
        for runs, most in enumerate((100, 200, 400), 1):
            assert 0.8 * most <= wait_after_run(client, job_id, runs) <= most
            client.retry(job_id)


@row("`raise self.retry(exc=error, countdown=60)`")
def test_handler_chooses_the_wait(app, client, url):
    @app.handler("busy")
    def busy(job):
        if job.args == "snooze":
            raise Snooze(60)
        raise Retry(after=60) from ConnectionError("Too many requests.")

    ids = busy.enqueue("retry"), busy.enqueue("snooze")
    with worker_on_thread(url, app):
        assert [wait_after_run(client, each, 1) for each in ids] == [60, 60]

    retried, snoozed = map(client.get, ids)
    assert (retried.attempt, snoozed.attempt) == (1, 0) and "Too many requests" in retried.error


@row("`delay_on_commit`")
def test_job_exists_only_if_the_transaction_commits(client):
    with closing(own_connection(client.store)) as connection:
        for end in (connection.rollback, connection.commit):
            client.enqueue(end.__name__, connection=connection)
            end()
    assert [job.kind for job in client.jobs()] == ["commit"]


@row("`countdown`, `eta`", "A worker prefetches tasks, and holds those with an `eta`")
async def test_worker_takes_only_what_it_can_start(client, workers):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    waiting = [client.enqueue("hold", delay=3600), client.enqueue("hold", run_at=tomorrow)]
    first, second = client.enqueue("hold"), client.enqueue("hold")

    await workers.start(concurrency=1)
    await workers.wait_until_held(first)

    delayed, timed, due = jobs = [client.get(each) for each in (*waiting, second)]
    assert {(job.state, job.worker) for job in jobs} == {("pending", None)}
    assert (delayed.run_at - delayed.created_at, timed.run_at) == (timedelta(hours=1), tomorrow)
    await workers.finish(first)
    await workers.wait_until_held(due.id)


@row("`task_routes`, `priority`")
async def test_worker_serves_its_queue_highest_priority_first(client, workers):
    client.enqueue("noop", queue="other", priority=9)
    low, high = (client.enqueue("noop", queue="mail", priority=n) for n in (0, 5))

    await workers.start(queues=["mail"], concurrency=1)

    await all_ended(client, low, high)
    assert workers.started == [high, low]


@row("`expires`", "`task_revoked`")
async def test_job_that_expires_or_is_cancelled_never_starts_and_is_reported(client, workers):
    soon = datetime.now(UTC) + timedelta(milliseconds=200)
    ids = [client.enqueue("noop", expires=each, on_failure="echo") for each in (0.001, soon)]
    client.cancel(revoked := client.enqueue("noop", on_failure="echo"))
    in_time = client.enqueue("noop", expires="1h")
    await eventually(lambda: datetime.now(UTC) > soon)

    await workers.start()

    for job in await all_ended(client, *ids):
        assert job.state == "cancelled" and "expired" in job.error.lower()
    assert (await ended(client, in_time)).state == "succeeded"
    reports = {(job.args["id"], job.args["state"]) for job in client.jobs(kind="echo")}
    assert reports == {(each, "cancelled") for each in (*ids, revoked)}
    assert not {*ids, revoked} & set(workers.started)


async def test_job_that_has_started_does_not_expire_between_retries(client, workers):
    await workers.start()
    await workers.wait_until_held(job_id := client.enqueue("hold", expires="1h", retry_delay=0.001))
    sql(client.store, "UPDATE {schema}.job SET expires_at = 1")

    await workers.finish(job_id, ValueError())

    await workers.finish(job_id)
    assert (await ended(client, job_id)).state == "succeeded"


@row("`rate_limit`, for each worker")
async def test_rate_is_for_all_workers_together(client, workers):
    client.set_limits("default", rate="1/h", burst=1)
    first, second = client.enqueue("noop"), client.enqueue("noop")

    for _ in range(2):
        await workers.start()

    await ended(client, first)
    assert (workers.started, client.get(second).state) == ([first], "pending")


@row("A rate for each tenant, by hand")
async def test_throttled_tenant_holds_up_no_other(client, workers):
    client.set_limits("default", rate_per_key="1/h")
    first, held, other = (client.enqueue("noop", concurrency_key=tenant) for tenant in "aab")

    await workers.start()

    await all_ended(client, first, other)
    assert held not in workers.started


@row("`revoke(id, terminate=True)`")
async def test_cancel_stops_one_running_job(client, workers):
    await workers.start()
    await workers.wait_until_held(
        stopped := client.enqueue("hold"), other := client.enqueue("hold")
    )

    client.cancel(stopped)

    assert (await ended(client, stopped)).state == "cancelled"
    assert (workers.interrupted, client.get(other).state) == ([stopped], "running")


@row("`result_expires`")
async def test_ended_jobs_are_kept_for_as_long_as_their_queue_says(client):
    client.set_limits("default", retain=60)
    succeeded, failed = client.enqueue("kind"), client.enqueue("kind")
    with closing(ManualPump(client.store)) as pump:
        await pump.claim()
        pump.succeed(succeeded)
        pump.fail(failed)

        pump.prune(after=10**8)
        assert [job.id for job in client.jobs()] == [failed]
        client.set_limits("default", retain_failed=60)
        pump.prune()

    with pytest.raises(JobNotFound):
        client.get(failed)


@row("`task_always_eager`")
def test_sandbox_runs_what_was_enqueued(app):
    double = app.handler("double")(lambda job: 2 * job.args)
    with Sandbox(app) as jobs:
        double.enqueue(21)
        assert [job.result for job in jobs.drain()] == [42]
