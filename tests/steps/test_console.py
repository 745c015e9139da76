"""What the dashboard's actions say and do about jobs with steps."""

from contextlib import closing

import pytest

from pumphouse import Client, NewJob, State
from pumphouse.client.console import Console
from pumphouse.model.actions import Stage
from pumphouse.model.jobs import Action
from tests.conformance.test_actions import confirm, propose, states


@pytest.fixture
def console(url):
    with Client(url) as client, closing(Console(client)) as made:
        yield made


async def test_a_cancellation_names_the_children_that_a_job_waits_for(stage, console):
    @stage.app.handler("nest")
    def nest(job):
        job.run_children("kids", [NewJob("nest", job.args - 1, delay=0 if job.args > 1 else 3600)])

    await stage.start()
    [child] = (
        (await stage.suspended(top := await stage.client.enqueue("nest", 2))).steps[0].children
    )
    [grandchild] = (await stage.suspended(child)).steps[0].children
    record = propose(console, Action.CANCEL, {top: State.PENDING})
    assert (record.stage, record.effects.relatives.ids) == (Stage.PROPOSED, [child, grandchild])
    confirm(console, record)
    assert states(console, top, child, grandchild) == ["cancelled"] * 3


async def test_run_now_ends_only_the_sleep_of_a_job_that_was_picked(stage, console):
    stage.app.handler("sleeps")(lambda job: job.sleep("nap", 3600))
    stage.app.handler("waits")(lambda job: job.wait_for_signal("go"))
    await stage.start()
    sleeper, waiter = ids = await stage.client.enqueue_many([NewJob("sleeps"), NewJob("waits")])
    for each in ids:
        await stage.suspended(each)
    record = propose(console, Action.RETRY, due="false")
    assert (record.total, sorted(record.effects.unfit.ids)) == (0, ids)

    record = confirm(console, propose(console, Action.RETRY, dict.fromkeys(ids, State.PENDING)))
    assert (record.total, record.changed, record.effects.unfit.ids) == (1, 1, [waiter])
    assert (await stage.ended(sleeper)).state == "succeeded"
