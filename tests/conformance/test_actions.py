"""Recorded actions: counted, confirmed, and applied once to the jobs as they were shown."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pumphouse import Client, InvalidInput, JobNotFound, NewJob, State
from pumphouse.client.console import Console
from pumphouse.engine import actions, dependencies, proposals
from pumphouse.model.actions import Origin, Stage, Targets
from pumphouse.model.jobs import Action
from tests.support.store_access import sql
from tests.support.waiting import until

_ids = itertools.count(1)
DAY = 86_400_000_000


@pytest.fixture
def console(store):
    with closing(Console(Client(store))) as made:
        yield made


def propose(console, action, shown=(), at=None, with_family=True, **where):
    origin = Origin(next(_ids), "counter")
    at = at or console.inspector.now()
    console.propose(origin, Targets(action, at, dict(shown), list(where.items()), with_family))
    console.advance(origin.id, 60)
    return console.action(origin.id)


def confirm(console, record):
    console.confirm(record.id, "confirmer")
    console.advance(record.id, 60)
    return console.action(record.id)


def states(console, *ids):
    return [job.state for job in console.inspector.summaries(ids)]


async def failed(console, pump, count, kind="mail", **options):
    console.client.enqueue_many([NewJob(kind, **options)] * count)
    pump.fail(*(ids := await pump.claim(count=count)))
    return ids


async def test_only_the_counted_jobs_are_changed_and_only_once_confirmed(console, pump):
    ids, other = await failed(console, pump, 5), await failed(console, pump, 1, "other")
    record = propose(console, Action.RETRY, kind="mail")
    assert (record.stage, record.total, console.actions(None, 9)) == (Stage.PROPOSED, 5, [])
    assert states(console, *ids) == ["failed"] * 5

    # One job fails after the count, and one of those counted is retried and fails again.
    later = await failed(console, pump, 1)
    console.client.retry(ids[0])
    pump.fail(*await pump.claim())
    record = confirm(console, record)
    assert (record.stage, record.changed, record.moved_on.ids) == (Stage.DONE, 4, ids[:1])
    assert states(console, *ids, *other, *later) == ["failed", *["pending"] * 4, *["failed"] * 2]

    pump.fail(*await pump.claim())
    assert confirm(console, record) == record
    assert states(console, *ids) == ["failed"] * 5
    assert [each.actor for each in console.actions(None, 9)] == ["confirmer"]
    assert record.counted_at < record.confirmed_at
    [line] = console.actions_on(ids[1])
    assert (line.verb, line.actor, line.action_id) == ("retry", "confirmer", record.id)


async def test_a_job_is_changed_only_in_the_state_that_was_shown(console, pump):
    delayed = console.client.enqueue("mail", delay=3600)
    console.client.cancel(delayed)
    record = propose(console, Action.RETRY, {delayed: State.PENDING})
    assert (record.stage, record.changed, record.moved_on.ids) == (Stage.DONE, 0, [delayed])

    [job], shown_at = await failed(console, pump, 1), console.inspector.now()
    console.client.retry(job)
    pump.fail(*await pump.claim())
    assert propose(console, Action.RETRY, {job: State.FAILED}, shown_at).changed == 0
    assert states(console, delayed, job) == ["cancelled", "failed"]
    assert propose(console, Action.RETRY, {job: State.FAILED}).changed == 1


async def test_a_job_that_was_retried_since_the_count_is_not_deleted(console, pump):
    ids = await failed(console, pump, 2)
    record = propose(console, Action.DELETE, kind="mail")
    console.client.retry(ids[0])
    assert confirm(console, record).moved_on.ids == ids[:1]
    assert states(console, *ids) == ["pending"]


async def test_a_job_that_ends_again_during_the_count_is_left_alone(console, monkeypatch):
    client, count = console.client, proposals.Proposal.count
    client.cancel(job := client.enqueue("mail"))

    def count_and_end_again(*given):
        count(*given)
        counted_at = console.inspector.now()
        until(lambda: console.inspector.now() > counted_at)
        assert client.retry(job) and client.cancel(job)

    monkeypatch.setattr(proposals.Proposal, "count", count_and_end_again)
    record = confirm(console, propose(console, Action.DELETE, state="cancelled"))
    assert (record.moved_on.ids, states(console, job)) == ([job], ["cancelled"])


async def test_a_running_job_is_told_to_stop_once_and_cannot_be_deleted(console, pump):
    job = console.client.enqueue("mail")
    await pump.claim()
    for action, changed in (Action.DELETE, 0), (Action.CANCEL, 1), (Action.CANCEL, 0):
        record = propose(console, action, {job: State.RUNNING})
        assert (record.changed, record.effects.unfit.count) == (changed, 1 - changed)
    assert [each.verb for each in console.actions_on(job)] == ["ask_to_stop"]


async def test_an_interrupted_action_goes_on_where_it_was_from_any_process(
    console, pump, monkeypatch
):
    monkeypatch.setattr(actions, "_PART", 3)
    ids = await failed(console, pump, 40)
    record, store = propose(console, Action.RETRY, state="failed"), console.client.store
    console.confirm(record.id, "confirmer")
    actions.advance(store, record.id, iter([True, True, False]).__next__)
    assert console.action(record.id).passed == 6
    pump.fail(*await pump.claim())

    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: actions.advance(store, record.id, lambda: True), range(4)))
    assert (console.action(record.id).stage, console.action(record.id).changed) == (Stage.DONE, 40)
    assert states(console, *ids) == ["failed"] * 6 + ["pending"] * 34
    assert sql(store, "SELECT COUNT(*) FROM {schema}.action_part") == [(0,)]


async def test_a_stopped_action_changes_no_more(console, pump, monkeypatch):
    monkeypatch.setattr(actions, "_PART", 2)
    ids = console.client.enqueue_many([NewJob("mail")] * 5)
    record = propose(console, Action.CANCEL, kind="mail")
    console.confirm(record.id, "confirmer")
    actions.advance(console.client.store, record.id, iter([True, False]).__next__)
    console.stop(record.id, "Enough.")
    assert confirm(console, record).stage is Stage.STOPPED
    assert states(console, *ids) == ["pending"] * 3 + ["cancelled"] * 2


async def test_a_cancellation_names_the_family_and_a_retry_brings_it_back(
    console, pump, monkeypatch
):
    monkeypatch.setattr(dependencies, "_MOST_ROWS", 2)
    client, [parent] = console.client, await failed(console, pump, 1)
    first, second = (client.enqueue("child", depends_on=[parent]) for _ in range(2))
    last = client.enqueue("last", depends_on=[first, second], on_failure="tidy")
    anyway = client.enqueue("anyway", depends_on=[last], after_any_outcome=True, queue="other")
    family = (parent, first, second, last)

    record = propose(console, Action.CANCEL, {parent: State.FAILED})
    effects = record.effects
    assert (effects.relatives.ids, effects.released.ids) == ([first, second, last], [anyway])
    assert (effects.with_hook, states(console, parent)) == (1, ["failed"])
    confirm(console, record)
    assert states(console, *family) == ["cancelled"] * 4
    client.cancel_many(kind="tidy")

    alone = propose(console, Action.RETRY, {first: State.CANCELLED}, with_family=False)
    assert (alone.stage, alone.total, alone.effects.doomed.ids) == (Stage.PROPOSED, 1, [first])
    record = propose(console, Action.RETRY, {first: State.CANCELLED})
    assert sorted(record.effects.relatives.ids) == [parent, second, last]
    assert confirm(console, record).changed == 4
    while ids := await pump.claim():
        pump.succeed(*ids)
    assert states(console, *family) == ["succeeded"] * 4


async def test_deleting_a_parent_that_succeeded_names_the_child_that_goes_on_without_it(
    console, pump
):
    parent = console.client.enqueue("parent")
    child = console.client.enqueue("child", depends_on=[parent], delay=3600)
    pump.succeed(*await pump.claim())
    record = propose(console, Action.DELETE, {parent: State.SUCCEEDED})
    assert record.stage is Stage.PROPOSED and not record.effects.relatives
    assert record.effects.orphans.ids == [child]
    confirm(console, record)
    assert states(console, parent, child) == ["pending"]
    with pytest.raises(JobNotFound, match="deleted or pruned"):
        console.client.parents(child)


async def test_a_child_that_a_failure_has_let_through_is_not_named_again(console, pump):
    [parent] = await failed(console, pump, 1)
    child = console.client.enqueue("child", depends_on=[parent], after_any_outcome=True)
    assert await pump.claim() == [child]
    record = propose(console, Action.CANCEL, {parent: State.FAILED})
    assert (record.changed, record.effects.released.ids) == (1, [])


async def test_a_cancellation_that_starts_other_jobs_is_confirmed_first(console, pump):
    [holder] = await failed(console, pump, 1, ordering_key="account")
    hooked = console.client.enqueue("charge", on_failure="refund")
    for shown in {holder: State.FAILED}, {hooked: State.PENDING}:
        assert propose(console, Action.CANCEL, shown).stage is Stage.PROPOSED
    assert [each.state for each in console.client.jobs()] == ["pending", "failed"]


async def test_a_retry_without_the_failed_parent_says_that_the_child_cannot_run(console, pump):
    parent = console.client.enqueue("parent")
    child = console.client.enqueue("child", depends_on=[parent], on_failure="refund")
    pump.fail(*await pump.claim())
    await pump.claim()
    record = propose(console, Action.RETRY, {child: State.CANCELLED}, with_family=False)
    assert (record.stage, record.effects.doomed.ids) == (Stage.PROPOSED, [child])
    assert len(console.client.jobs(kind="refund")) == 1


async def test_an_action_on_too_many_jobs_changes_none(console, pump, monkeypatch):
    monkeypatch.setattr(proposals, "MOST_JOBS", 3)
    ids = console.client.enqueue_many([NewJob("mail")] * 4)
    record = confirm(console, propose(console, Action.DELETE, kind="mail"))
    assert record.stage is Stage.STOPPED and "narrow the search" in record.why_stopped
    assert states(console, *ids) == ["pending"] * 4


async def test_a_repeated_request_is_done_once(console):
    client, job = console.client, console.client.enqueue("mail")
    client.set_schedule("nightly", "0 3 * * *", "report")
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: console.run_schedule(Origin(1, "a"), "nightly"), range(4)))
        copy = NewJob("copy")
        list(threads.map(lambda _: console.enqueue_copy(Origin(2, "a"), job, copy), range(4)))
    assert [each.kind for each in client.jobs()] == ["copy", "report", "mail"]

    console.set_paused(Origin(3, "a"), "default", True)
    client.resume("default")
    console.set_paused(Origin(3, "a"), "default", True)
    assert not client.queues()[0].paused


async def test_a_limit_is_changed_only_from_the_value_that_was_shown(console):
    console.client.set_limits("mail", max_running=5, rate="1/s")
    with pytest.raises(InvalidInput, match="max_running has become 5"):
        console.change_limits(
            Origin(1, "a"), "mail", {"max_running": "3"}, {"max_running": 9}, False
        )
    console.change_limits(Origin(2, "a"), "mail", {"max_running": "5"}, {"max_running": 9}, False)
    assert console.client.queues()[0].limits.given() == {"max_running": 9, "rate": "1/s"}
    assert [each.summary for each in console.actions(None, 9)] == [
        'Changed the queue "mail": max_running from 5 to 9.'
    ]


async def test_the_records_are_pruned(console, pump):
    store, job = console.client.store, console.client.enqueue("mail", delay=3600)
    propose(console, Action.DELETE, {job: State.PENDING})
    console.client.cancel(job)
    assert [(each.verb, each.action_id) for each in console.actions_on(job)] == [("cancel", None)]
    for table in ("action", "action_part"):
        sql(store, f"UPDATE {{schema}}.{table} SET made_at = made_at - :by", by=91 * DAY)
    pump.prune(after=2 * 86_400)
    console.set_paused(Origin(0, "a"), "default", True)
    for table, count in {"action": 1, "action_part": 0, "job_action": 0}.items():
        assert sql(store, f"SELECT COUNT(*) FROM {{schema}}.{table}") == [(count,)]
