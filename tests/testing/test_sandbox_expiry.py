from datetime import UTC, datetime, timedelta

from pumphouse import App, Job
from pumphouse.testing import Sandbox

app = App()


@app.handler("look")
def look(job):
    return [job.tags, (job.run_at - job.created_at).total_seconds()]


@app.handler("brief", expires="1m")
def brief(job):
    return None


def test_skipping_time_expires_the_jobs_that_could_not_have_started():
    with Sandbox(app) as sandbox:
        parent = look.enqueue(delay="10m")
        late = look.enqueue(depends_on=[parent], expires="5m")
        after = look.enqueue(depends_on=[late], after_any_outcome=True, expires="6m")
        in_time = look.enqueue(depends_on=[parent], expires="1h")
        by_kind = sandbox.client.enqueue("brief", delay="2m")
        sandbox.client.pause("paused")
        paused = look.enqueue(queue="paused", expires="1d")
        assert sandbox.drain() == [] and sandbox.enqueued(state="cancelled") == []

        assert [job.id for job in sandbox.drain(delayed=True)] == [after, parent, in_time]

        cancelled = sandbox.enqueued(state="cancelled")
        assert [job.id for job in cancelled] == [late, by_kind, paused]
        assert all("expired" in job.error for job in cancelled)


def test_job_has_its_tags_and_times_in_a_sandbox_and_when_built_by_hand():
    with Sandbox(app) as sandbox:
        look.enqueue(delay=90, tags={"customer": "42"})
        assert sandbox.drain(delayed=True)[0].result == [{"customer": "42"}, 90]
    then = datetime(2030, 1, 1, tzinfo=UTC)
    times = {"created_at": then, "run_at": then + timedelta(seconds=5)}

    assert look(Job(1, "look", "default", 1, None, tags={"a": "b"}, **times)) == [{"a": "b"}, 5]
    assert Job(1, "look", "default", 1, None).created_at.tzinfo is UTC
