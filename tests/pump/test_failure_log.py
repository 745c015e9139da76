"""A flood of like failures is logged in part, and counted in full."""

from types import SimpleNamespace

from pumphouse import App, NewJob, Worker
from pumphouse.model.attempts import Outcome, Verdict
from pumphouse.pump.failure_log import LINES_A_SECOND, FailureLog
from tests.support.waiting import eventually


async def test_flood_of_one_failure_is_summed_up_and_hides_no_other(caplog):
    log = FailureLog()

    def fail(kind, error):
        run = SimpleNamespace(job=SimpleNamespace(id=1, kind=kind, attempt=1), traceparent=None)
        log.add(run, Outcome(1, 1, Verdict.ERROR), error)

    for _ in range(LINES_A_SECOND + 50):
        fail("flood", ValueError())
    fail("flood", KeyError())
    fail("other", ValueError())
    assert len(caplog.messages) == LINES_A_SECOND + 2

    summary = "50 more attempts at flood failed in that second: ValueError"
    await eventually(lambda: caplog.messages[-1] == summary)
    fail("flood", ValueError())
    assert caplog.messages[-1].startswith("Job 1 (flood) failed")


async def test_a_kind_with_no_handler_is_logged_once(sqlite_url, client_of, caplog):
    client = client_of(sqlite_url)
    ids = client.enqueue_many([NewJob("misspelt"), NewJob("misspelt")])
    async with Worker(App(), sqlite_url, queues=["default"]):
        await eventually(lambda: all(client.get(each).unserved for each in ids))
    assert caplog.text.count('no handler here for the kind "misspelt"') == 1
