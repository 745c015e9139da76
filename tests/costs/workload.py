"""Runs every statement, on a few jobs. To reach a new statement, extend a step or add one."""

import time
from contextlib import closing

from msgspec.structs import replace

from pumphouse import NewJob
from pumphouse.engine import (
    clock,
    control,
    declarations,
    demand,
    dependencies,
    diagnosis,
    emptiness,
    expiry,
    ids,
    installation,
    leases,
    permits,
    progress,
    queues,
    retention,
    roll_up,
    schedules,
    search,
    settle,
    step_sweep,
    suspects,
    tags,
    ticks,
    trials,
    unblock,
    workers,
)
from pumphouse.model import claims
from pumphouse.model.attempts import Outcome, Verdict
from pumphouse.model.declarations import Declarations
from pumphouse.model.jobs import State
from pumphouse.model.queues import Limits
from pumphouse.model.schedules import define
from pumphouse.model.trials.record import News, Offer, OldPods, Revision
from pumphouse.model.workers import HintState, WorkerReport
from pumphouse.stores.base import Mode
from pumphouse.stores.caller_connection import executor_on
from pumphouse.stores.macros import COMMON_MACROS
from pumphouse.stores.sqlite import claim as sqlite_claim
from tests.costs import searches
from tests.costs.backlog import QUEUES, new_key
from tests.costs.console import use_the_console
from tests.costs.durable_steps import use_steps
from tests.costs.hooks import fire_hooks
from tests.support.figures import Timeline
from tests.support.sql_completion import complete_in_sql
from tests.support.store_access import own_connection, sql

STEPS = []
_START_ROSTER = """
    INSERT INTO {schema}.roster
    SELECT name, :now, 5, xmin, '{}' FROM {schema}.queue WHERE name = 'limited'
"""
_DAY = 86_400_000_000

# A statement may read up to a fixed number of rows. Each such number is lowered to one that even
# the small backlog reaches.
BOUNDS = [
    (sqlite_claim, "_MOST_PASSED_OVER", 1),
    *searches.BOUNDS,
    (claims, "PROMOTION_BATCH", 4),
    (clock, "_RECENT_JOBS", 10),
    (demand, "COUNT_LIMIT", 10),
    (demand, "_RECENT", 10),
    (diagnosis, "SAMPLE", 10),
    (emptiness, "_SAMPLE", 10),
    (dependencies, "_CHILDREN", 4),
    (dependencies, "_MOST_ROWS", 20),
    (permits, "_PAGE", 10),
    (permits, "_PAGES", 2),
    (suspects, "_RECENT_ATTEMPTS", 10),
    (step_sweep, "_BATCH", 10),
    (tags, "_BATCH", 10),
    (ticks, "KEPT", 1),
    (trials, "_SAMPLE", 10),
    (trials, "_FEWEST_OF_A_QUEUE", 10),
    (trials, "_KEPT_REVISIONS", 2),
]


def lower_bounds(monkeypatch):
    for module, name, value in BOUNDS:
        monkeypatch.setattr(module, name, value)
        if name.lower() in COMMON_MACROS:
            monkeypatch.setitem(COMMON_MACROS, name.lower(), value)


def step(function):
    STEPS.append(function)
    return function


async def run(client, pump):
    for each in STEPS:
        await each(client, pump)


async def started(client, pump, queue="default", **options):
    job = client.enqueue("kind", queue=queue, **options)
    assert await pump.claim(queue) == [job]
    return job


def set_column(client, job, assignment, table="job"):
    sql(client.store, f"UPDATE {{schema}}.{table} SET {assignment} WHERE id = :id", id=job)


@step
async def enqueue_in_every_way(client, pump):
    key = new_key()
    jobs = [client.enqueue("kind"), *client.enqueue_many([NewJob("kind")] * 2)]
    for _ in range(2):
        jobs.append(client.enqueue("kind", idempotency_key=key))
        jobs += client.enqueue_many(NewJob("kind", idempotency_key=key + n) for n in "ab")
        jobs.append(client.enqueue("kind", coalesce_key=key, idempotency_key=new_key()))
        jobs += client.enqueue_many(NewJob("kind", coalesce_key=key + n) for n in "ab")
    if client.store.database == "postgres":
        jobs += sql(client.store, "SELECT {schema}.enqueue('kind')")[0]
    assert set(await pump.claim()) == set(jobs)
    outcomes = [pump.outcome(each) for each in set(jobs)]
    for _ in range(2):  # The second call finds that the leases are gone.
        await pump.channel.complete(outcomes, ["default"])
    pump.settle(*outcomes)


@step
async def tag_and_replace_jobs(client, pump):
    replacing = {"coalesce_key": new_key(), "concurrency_key": new_key(), "on_duplicate": "replace"}
    for _ in range(2):
        client.enqueue("kind", tags={"old": new_key()}, **replacing)
    client.enqueue_many([NewJob("kind", tags={"old": "yes"})] * 2)
    set_column(client, expired := client.enqueue("kind", coalesce_key="stale"), "expires_at = 1")
    client.enqueue("kind", coalesce_key="stale")
    client.delete(expired)
    pump.succeed(*await pump.claim())


@step
async def claim_under_each_setting(client, pump):
    client.pause("paused")
    assert await pump.claim("paused") == []
    await pump.claim_once("busy", count=0)
    for queue in ("busy", "limited", "limited"):
        pump.succeed(*await pump.claim(queue, count=2))
    client.set_limits("rated", rate="1000/s", burst=5)
    pump.succeed(await started(client, pump, "rated"))
    client.set_limits("rated")


@step
async def claim_by_roster(client, pump):
    if client.store.database == "postgres":
        sql(client.store, _START_ROSTER)
        for _ in range(2):
            pump.succeed(*await pump.claim("limited", count=2))


@step
async def promote_more_than_a_batch(client, pump):
    jobs = client.enqueue_many([NewJob("kind", delay=3600)] * 6)
    sql(client.store, "UPDATE {schema}.job SET run_at = :now WHERE id {in :ids}", ids=jobs)
    pump.succeed(*await pump.claim())


@step
async def retry_a_job(client, pump):
    jobs = client.enqueue_many([NewJob("kind")] * 2)
    await pump.claim()
    pump.settle(*(pump.outcome(each, Verdict.ERROR, error="x", progress="1") for each in jobs))
    for job in jobs:
        client.details(job)
        client.retry(job)
    assert await pump.claim(count=1) + await pump.claim() == jobs
    pump.settle(pump.outcome(jobs[0], Verdict.SPENT), pump.outcome(jobs[1], Verdict.FATAL))
    client.retry(jobs[0])
    client.cancel(jobs[1])
    assert await pump.claim() == jobs[:1]
    progress.report(client.store, jobs[0], pump.tokens[jobs[0]], "1")
    for result in (None, "1"):
        with closing(own_connection(client.store)) as connection:
            token = pump.tokens[jobs[0]]
            settle.record_success_on(client.store, connection, jobs[0], token, result)
            complete_in_sql(client.store, connection, f"{jobs[0]}-{token}", result)
            connection.commit()
    client.cancel(jobs[0])
    pump.succeed(jobs[0])
    for job in jobs:
        client.delete(job)


@step
async def run_keyed_jobs(client, pump):
    for name in ("ordering_key", "concurrency_key"):
        first, second = client.enqueue_many([NewJob("kind", **{name: new_key()})] * 2)
        assert await pump.claim() == [first]
        client.details(second)
        pump.settle(pump.outcome(first, Verdict.HANDED_BACK))
        pump.settle(pump.outcome(*await pump.claim(), Verdict.SNOOZED))
        for _ in range(2):
            pump.succeed(*await pump.claim())
    for key in ({"concurrency_key": "big"}, {"ordering_key": "stuck"}):
        behind = client.enqueue("kind", **key)
        assert await pump.claim() == []
        assert client.details(behind).job.state == "blocked"
        client.delete(behind)


@step
async def release_by_completing(client, pump):
    key = new_key()
    for options in ({"ordering_key": key, "concurrency_key": key}, {"concurrency_key": key}):
        jobs = client.enqueue_many([NewJob("kind", **options)] * 3)
        assert await pump.claim() == jobs[:1]
        client.enqueue("kind", priority=1, **options)
        running = jobs[:1]
        while running:
            pump.review("default")
            await pump.complete(*running)
            running = await pump.claim()
    parent = NewJob("kind")
    client.enqueue_many([parent, *[NewJob("kind", depends_on=[parent])] * 2])
    for _ in range(2):
        await pump.complete(*await pump.claim())


@step
async def displace_a_job_from_its_slot(client, pump):
    key = new_key()
    jobs = []
    for priority in (0, 1):
        jobs.append(client.enqueue("kind", concurrency_key=key, priority=priority))
        pump.review("default")
    for job in reversed(jobs):
        assert await pump.claim() == [job]
        pump.succeed(job)


@step
async def run_jobs_under_a_rate_per_key(client, pump):
    queue, keys = "throttled", [new_key(), new_key()]
    client.enqueue_many(NewJob("kind", queue=queue, concurrency_key=key) for key in keys)
    pump.review(queue)
    mine = "queue = 'throttled' AND concurrency_key {among :keys}"
    sql(client.store, f"UPDATE {{schema}}.job SET run_at = 1 WHERE {mine}", keys=tuple(keys))
    await pump.complete(*[job.id for job in (await pump.claim_once(queue)).jobs])
    pump.review(queue)
    client.inspector.demand((queue,), "owner")
    due = f"UPDATE {{schema}}.key_permit SET next_permit = 1, due_at = 1 WHERE {mine}"
    sql(client.store, due, keys=tuple(keys))
    pump.review(queue)
    permits.review_stranded(client.store, {})
    client.set_limits("small", rate_per_key="1/s")
    client.store.transact(lambda session: queues.settings(session, queue, True), Mode.READ)
    client.set_limits("small")


@step
async def expire_jobs(client, pump):
    jobs = client.enqueue_many([NewJob("kind", expires="1h")] * 3)
    await pump.claim()
    pump.settle(
        pump.outcome(jobs[0], Verdict.SNOOZED),
        Outcome(jobs[1], pump.tokens[jobs[1]], Verdict.HANDED_BACK),
        Outcome(jobs[2], pump.tokens[jobs[2]], Verdict.HANDED_BACK, has_expired=True),
    )
    for job in jobs[:2]:
        set_column(client, job, "expires_at = 1, never_expires = NULL")
    await pump.claim_once("none")
    assert expiry.cancel_expired(client.store)[0] == 2
    pump.succeed(*await pump.claim())


@step
async def review_a_flood(client, pump):
    for _ in range(12):
        client.enqueue("kind", ordering_key=new_key())
    unblock.review_batch(client.store, "default", 10)
    pump.succeed(*await pump.claim())


@step
async def pass_over_locked_jobs(client, pump):
    if client.store.database != "postgres":
        return
    jobs = client.enqueue_many([NewJob("kind", concurrency_key=new_key())] * 2)
    absorbing = client.enqueue("kind", coalesce_key=(key := new_key()))
    with closing(own_connection(client.store)) as connection:
        client.enqueue("kind", coalesce_key=key, connection=connection)
        connection.execute(f"SELECT FROM pumphouse.job WHERE id = {jobs[0]} FOR UPDATE")
        execute = executor_on(client.store, connection)
        with client.store.session_on(execute, Mode.WRITE) as session:
            session.wake("default")
        unblock.review_batch(client.store, "default")
        assert [job.id for job in (await pump.claim_once()).jobs] == jobs[1:]
        connection.rollback()
    pump.succeed(jobs[1])
    assert sorted(await pump.claim()) == [jobs[0], absorbing]
    pump.succeed(jobs[0], absorbing)


@step
async def change_how_keys_are_treated(client, pump):
    queue, key = "small", new_key()
    pump.fail(await started(client, pump, queue, ordering_key=key))
    jobs = client.enqueue_many([NewJob("kind", queue=queue, ordering_key=key, concurrency_key=key)])
    client.inspector.blocked_keys()
    client.set_limits(queue, max_running_per_key=2, ordering_on_failure="continue")
    assert await pump.claim(queue) == jobs
    pump.succeed(*jobs)
    client.set_limits(queue)


@step
async def run_dependent_jobs(client, pump):
    for count in (1, 6):
        parent = client.enqueue("kind")
        children = client.enqueue_many([NewJob("kind", depends_on=[parent])] * count)
        assert await pump.claim() == [parent]
        client.details(parent), client.details(children[0]), client.parents(children[0])
        pump.fail(parent)
        client.inspector.failed_parents()
        client.retry(parent)
        assert await pump.claim() == [parent]
        pump.succeed(parent)
        assert await pump.claim() == children
        pump.succeed(*children)
        client.delete(children[0])


step(fire_hooks)
step(use_steps)
step(use_the_console)
step(searches.search_in_every_way)


@step
async def delete_a_parent_of_many(client, pump):
    parent = client.enqueue("kind", delay=3600)
    client.enqueue_many([NewJob("kind", depends_on=[parent])] * 6)
    pump.review("default")
    client.delete(parent)


@step
async def review_children_of_ended_parents(client, pump):
    parents = client.enqueue_many([NewJob("kind")] * 2)
    pump.fail(*await pump.claim())
    client.enqueue("kind", depends_on=parents, after_any_outcome=True)
    sql(client.store, "DELETE FROM {schema}.history WHERE id = :id", id=parents[1])
    pump.succeed(*await pump.claim())
    client.delete(parents[0])


@step
async def wait_for_a_job(client, pump):
    job = client.enqueue("kind")
    control.watch(client.store, [job])
    client.get(job)
    pump.succeed(*await pump.claim())
    client.get(job)
    search.ended(client.store, [job])


@step
async def keep_and_lose_leases(client, pump):
    store, job = client.store, await started(client, pump)
    token = pump.tokens[job]
    leases.check(store, [job], [(job, token)], 600, [(job, token, "1")])
    leases.held_by(store, "by hand")
    leases.hand_back_unseen(store, QUEUES, [token])
    for _ in range(2):
        assert await pump.claim() == [job]
        assert pump.crash(job) == 1
    suspects.records(store, [job])
    pump.succeed(*await pump.claim())


def _report():
    return WorkerReport(
        name="by hand",
        host="host",
        owners=["owner"],
        queues=list(QUEUES),
        kinds=None,
        concurrency=1,
        running=0,
        poll_interval=1,
        uptime=1,
        state="running",
        hints=HintState.OFF,
        lease=600,
    )


@step
async def do_a_pumps_chores(client, pump):
    store = client.store
    installation.identity(store)
    for _ in range(2):
        workers.check_in(store, QUEUES, [], report=_report, name="by hand", probe=True)
    workers.take_chores(store, ["prune"], "by hand", 60)
    for cron in ("@daily", "@hourly"):
        schedule = define("tick", cron, "kind", overlap="skip")
        declared = Declarations("owner", (schedule,), {"small": Limits(retain=3600)})
        declarations.declare(store, [declared])
    sql(store, "UPDATE {schema}.schedule SET next_run_at = :now")
    schedules.enqueue_due(store, ("owner",))
    pump.succeed(*await pump.claim())
    client.set_schedule("by hand", "@daily", "kind")
    sql(store, "UPDATE {schema}.schedule SET next_run_at = NULL")
    client.set_schedule("by hand", "kind", every="1h", overlap="skip")
    client.run_schedule("by hand")
    for _ in range(2):
        sql(store, "UPDATE {schema}.schedule SET next_tick_at = :now")
        schedules.enqueue_due(store)
    pump.succeed(*await pump.claim())
    client.schedules(limit=1)
    client.delete_schedule("by hand")
    workers.leave(store, "by hand")
    client.withdraw_declarations("owner")
    client.set_hints(True)


@step
async def try_a_revision(client, pump):
    store, old, job = client.store, OldPods(are_running=True), await started(client, pump)
    pump.settle(pump.outcome(job, Verdict.FATAL))
    for _ in range(3):
        revision = Revision("group", new_key())
        trials.rule(store, revision, old, News("new:1:a", offers=[Offer(job, "kind", 1, 2)]))
    trials.rule(store, revision, old, News("new:1:a", ended={job: "Error"}))
    assert trials.samples_of(store, "new:1:a") == {job}
    report = replace(_report(), name="old", owners=["group"])
    workers.check_in(store, QUEUES, [], report=lambda: report, name="old")
    assert trials.old_pods(store, revision, QUEUES, ()).results
    workers.leave(store, "old")
    client.delete(job)


@step
async def keep_figures(client, pump):
    timeline = Timeline(client.store)
    timeline.now = int(time.time())
    for table in ("roll_up", "reporter", "tally"):
        sql(client.store, f"DELETE FROM {{schema}}.{table}")
    timeline.tidy()
    timeline.run(ago=3_000)
    timeline.run(ago=100)
    workers.check_in(client.store, QUEUES, [], report=_report, name="by hand")
    sql(client.store, "UPDATE {schema}.reporter SET seen_at = 1")
    timeline.merge()
    roll_up.merge(client.store, 0)
    timeline.run(ago=100)
    timeline.tidy()
    workers.leave(client.store, "by hand")
    settle.settle(client.store, [Outcome(1, 1, Verdict.SUCCEEDED, started_at=1)], {})
    client.inspector.overview(limit=1)


@step
async def prune(client, pump):
    job = await started(client, pump, idempotency_key=new_key())
    pump.succeed(job)
    set_column(client, job, f"finished_at = finished_at - {30 * _DAY}", "history")
    sql(client.store, "INSERT INTO {schema}.tag VALUES ('left', 'behind', 1000000000)")
    client.store.transact(lambda session: tags.sweep(session, 999_999_999), Mode.WRITE)
    for _ in range(2):  # The second pass finds that the job's key has expired.
        assert sum(retention.prune(client.store)) == 1


@step
async def correct_a_clock_that_was_ahead(client, pump):
    store, job = client.store, await started(client, pump)
    ahead = f"CAST(:now AS bigint) + {_DAY}"
    client.set_schedule("ahead", "@hourly", "kind")
    client.set_limits("rated", rate="1/s")
    workers.check_in(store, QUEUES, [], report=_report, name="by hand")
    set_column(
        client,
        job,
        f"lease_until = {ahead}, created_at = {ahead}",
    )
    sql(store, f"UPDATE {{schema}}.schedule SET next_run_at = {ahead}")
    sql(
        store,
        f"UPDATE {{schema}}.queue SET next_permit = {ahead} WHERE name = 'rated'",
    )
    for shift in (_DAY, -60_000_000):
        sql(store, f"UPDATE {{schema}}.worker SET seen_at = CAST(:now AS bigint) + {shift}")
        assert clock.correct(store)
    workers.leave(store, "by hand")
    client.delete_schedule("ahead")
    client.set_limits("rated")
    pump.succeed(job)


@step
async def repair_an_id_that_was_given_twice(client, pump):
    pump.succeed(old := await started(client, pump))
    set_column(client, client.enqueue("kind"), f"id = {old}")
    ids.renumber_reused(client.store)
    pump.succeed(*await pump.claim())


@step
async def list_jobs(client, pump):
    newest, _ = client.enqueue_many([NewJob("kind", delay=3600)] * 2)
    for state in (None, *State):
        for queue in (None, "small"):
            client.jobs(state=state, queue=queue, limit=2)
            client.inspector.page({"state": state, "queue": queue}, 2)
    client.cancel_many(kind="kind", after_id=newest - 1)
    client.retry_many(state="cancelled", after_id=newest - 1)
    client.delete_many(state="pending", after_id=newest - 1)


@step
async def read_what_the_dashboard_and_the_operator_do(client, pump):
    inspector = client.inspector
    job = await started(client, pump, "small")
    pump.settle(pump.outcome(job, Verdict.UNSERVED))
    workers.check_in(client.store, QUEUES, [], report=_report, name="by hand")
    inspector.waiting_queues(10)
    workers.leave(client.store, "by hand")
    client.delete(job)
    client.queues(count_limit=10)
    inspector.demand((*QUEUES, "unserved"), "owner")
    emptiness.is_empty(client.store, list(QUEUES), ["kind"])
    inspector.waiting_kinds("busy")
    inspector.long_runs(0)
    inspector.declaration_conflicts()
    inspector.schema_version()
