import pytest

from pumphouse import App, WaitTimeout
from pumphouse.testing import Sandbox

app = App()


@app.handler("double")
def double(job):
    return 2 * job.args


@app.handler("order")
async def order(job):
    await job.sleep_async("cooling-off", "1h")
    try:
        number = await job.wait_for_signal_async("approval", timeout=job.args)
    except WaitTimeout:
        return "too late"
    [child] = await job.run_children_async("double", [double.new(number)])
    return await job.step_async("text", str, child.result)


@pytest.fixture
def sandbox():
    with Sandbox(app) as sandbox:
        yield sandbox


def test_time_can_be_skipped_and_signals_sent(sandbox):
    job_id = order.enqueue(None)
    sandbox.drain(over="59m")
    assert "cooling-off" in sandbox.client.details(job_id).waiting_for
    sandbox.skip("2m")
    sandbox.drain(delayed=True)
    assert sandbox.client.details(job_id).waiting_for == 'It waits for the signal "approval".'
    sandbox.client.signal(job_id, "approval", 21)
    assert sandbox.drain()[-1].result == "42"


@pytest.mark.parametrize("how", [{"delayed": True}, {"over": "74h"}])
def test_passing_time_ends_sleeps_and_timeouts(sandbox, how):
    order.enqueue("3d")
    assert sandbox.drain(**how)[-1].result == "too late"


@app.handler("link")
def link(job):
    job.run_children("next", [link.new(job.args - 1)]) if job.args else job.sleep("last", "1h")


def test_a_chain_of_children_deeper_than_the_stack_can_be_cancelled(sandbox):
    first = sandbox.client.enqueue("link", 350)
    sandbox.drain()
    assert sandbox.client.cancel(first)
    assert len(sandbox.client.jobs(state="cancelled", limit=1000)) == 351
