"""`raise Retry(after=...)`."""

import pickle

import pytest

from pumphouse import App, InvalidInput, Retry
from pumphouse.testing import Sandbox
from tests.runners import retry_app
from tests.support.waiting import eventually
from tests.support.workers import SHORT_POLL, RecordingWorker


def wait_of(client, job_id):
    details = client.details(job_id)
    return (details.job.run_at - details.attempts[-1].finished_at).total_seconds()


@pytest.mark.parametrize("kind", ["async", "thread", "process"])
async def test_retry_spends_an_attempt_chooses_the_wait_and_keeps_the_cause(
    sqlite_url, client_of, kind
):
    client = client_of(sqlite_url)
    waits = client.enqueue(kind, [0, 2 * 86_400])
    fails = client.enqueue(kind, [0, 0], max_attempts=2)

    async with RecordingWorker(sqlite_url, retry_app.app, poll_interval=SHORT_POLL):
        await eventually(lambda: client.get(fails).state == "failed")
        await eventually(lambda: (job := client.get(waits)).attempt > 1 and job.state == "pending")

    assert wait_of(client, waits) == 2 * 86_400
    failed = client.get(fails)
    assert failed.attempt == 2
    assert failed.error.startswith("ConnectionError: The bank is closed.")
    assert "in call_the_bank" in failed.error


def test_retry_without_a_wait_takes_the_backoff():
    with Sandbox(retry_app.app) as sandbox:
        job_id = sandbox.client.enqueue("thread", [None])
        sandbox.drain()

        assert 0.8 * 3600 <= wait_of(sandbox.client, job_id) <= 3600


def test_sandbox_raises_a_retry_only_when_it_fails_the_job():
    app = App()

    @app.handler("job", max_attempts=2)
    def job(job):
        raise Retry(after=60)

    with Sandbox(app) as sandbox:
        job_id = job.enqueue()
        [first] = sandbox.drain()
        assert (first.state, first.error) == (
            "pending",
            "The handler asked for a retry after 60 s.",
        )
        with pytest.raises(Retry):
            sandbox.drain(delayed=True)
        assert sandbox.client.get(job_id).state == "failed"


def test_retry_checks_its_wait_and_survives_pickling():
    with pytest.raises(InvalidInput, match="after"):
        Retry(after=-1)
    assert pickle.loads(pickle.dumps(Retry(after=300))).delay == 300
