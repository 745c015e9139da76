"""What a child process sees of its job, and a job that expires while it waits for one."""

import os
from pathlib import Path

from pumphouse import App, Worker
from pumphouse.pump.executor import Executor

app = App()


@app.handler("look", process=True)
def look(job):
    return [os.getpid(), job.tags, job.created_at.timestamp(), job.run_at.timestamp()]


async def test_job_that_expires_while_it_waits_for_a_child_leaves_the_child_to_the_next(
    sqlite_url, monkeypatch
):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    has_expired = Executor._has_expired

    def then_two_hours_pass(executor, run):
        answer = has_expired(executor, run)
        run.start_by -= 7200
        return answer

    monkeypatch.setattr(Executor, "_has_expired", then_two_hours_pass)
    async with Worker(app, sqlite_url, concurrency=1, poll_interval=0.05):
        client = app.async_client
        before, expired, after = [
            await client.wait(await client.enqueue("look", **options), 30)
            for options in ({}, {"expires": "1h"}, {"tags": {"a": "b"}, "delay": 0.01})
        ]

    assert (expired.state, expired.attempt, expired.started_at) == ("cancelled", 0, None)
    times = [after.created_at.timestamp(), after.run_at.timestamp()]
    assert after.result == [before.result[0], {"a": "b"}, *times]
