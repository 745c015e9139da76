"""The workload of the dashboard's actions, and of what only its pages read."""

import secrets
from contextlib import closing

from pumphouse import NewJob, State
from pumphouse.client.console import Console
from pumphouse.engine import family
from pumphouse.model.actions import Origin, Stage, Targets
from pumphouse.model.jobs import Action
from tests.support.store_access import sql


def _origin():
    return Origin(secrets.randbits(60), "by hand")


def _carry_out(console, action, job, state):
    console.propose(origin := _origin(), Targets(action, console.inspector.now(), {job: state}))
    console.advance(origin.id, 60)
    console.confirm(origin.id, "by hand")
    console.advance(origin.id, 60)
    assert console.action(origin.id).stage is Stage.DONE


async def use_the_console(client, pump):
    with closing(Console(client)) as console:
        first = NewJob("kind", delay=3600)
        parent, child = client.enqueue_many([first, NewJob("kind", depends_on=[first])])
        console.family(parent)
        family.suspended(client.store, [parent], but_sleepers=True)
        _carry_out(console, Action.CANCEL, parent, State.PENDING)
        _carry_out(console, Action.RETRY, child, State.CANCELLED)
        console.actions_on(child)
        client.delete(child)
        client.delete(parent)

        console.propose(origin := _origin(), Targets(Action.RETRY, console.inspector.now()))
        console.stop(origin.id, "Enough.")
        sql(client.store, "UPDATE {schema}.action SET made_at = 1 WHERE id = :id", id=origin.id)
        console.set_paused(_origin(), "default", False)
        console.actions(None, 2)
        console.workers()
        console.worker("by hand")
        console.presence_of({"by hand": console.inspector.now()})
        console.lost_jobs("by hand", 2)
