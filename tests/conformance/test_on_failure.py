"""`on_failure` and `on_parent_failure`, with a pump that the test drives."""

from itertools import pairwise

import pytest

from pumphouse import App, NewJob
from pumphouse.engine import handlers, workers
from pumphouse.model.attempts import Verdict
from pumphouse.model.workers import HintState, WorkerReport
from tests.conformance.marks import one_client
from tests.support.store_access import sql, states

pytestmark = one_client


async def hooks(client):
    return list(reversed(await client.jobs(kind="hook", limit=10_000)))


async def hooked_ids(client):
    return [each.args["id"] for each in await hooks(client)]


def declare(store, worker="worker", is_starting=True, **on_failure):
    """Declares as a worker would whose app has `hook`, and these kinds with these hooks."""
    app = App()
    if "hook" not in on_failure:
        app.handler("hook", queue="alerts", priority=7)(lambda job: None)
    for kind, hook in on_failure.items():
        app.handler(kind, on_failure=hook)(lambda job: None)
    handlers.declare(store, app.declarations.handlers, worker, is_starting)


def chain(length, **last_options):
    jobs = [NewJob("link", queue=f"queue{n % 2}") for n in range(length - 1)]
    jobs.append(NewJob("last", **last_options))
    for parent, child in pairwise(jobs):
        child.depends_on = [parent]
    return jobs


@pytest.mark.parametrize("source", ["option", "handler"])
async def test_each_way_of_ending_without_success_enqueues_one_hook(client, pump, source):
    declare(client.store, work="hook" if source == "handler" else None)
    option = {"on_failure": "hook"} if source == "option" else {}
    ids = await client.enqueue_many([NewJob("work", max_attempts=1, **option)] * 6)
    succeeds, errs, fails, times_out, is_lost, is_stopped = await pump.claim()
    queued, deleted = await client.enqueue_many([NewJob("work", **option)] * 2)
    child = await client.enqueue("work", depends_on=[queued], **option)

    await pump.complete(succeeds)
    for _ in range(2):  # The second time, the lease is stale.
        pump.err(errs)
    pump.fail(fails)
    pump.settle(pump.outcome(times_out, Verdict.TIMEOUT, error="Timed out."))
    pump.crash(is_lost)
    await client.cancel(is_stopped)
    pump.settle(pump.outcome(is_stopped, Verdict.CANCELLED))
    await client.cancel(queued)
    await client.delete(deleted)

    found = await hooks(client)
    assert [each.args["id"] for each in found] == [*ids[1:], queued, child, deleted]
    assert {(each.queue, each.priority, each.state) for each in found} == {("alerts", 7, "pending")}
    for hook in found[:-1]:
        job = await client.get(hook.args["id"])
        assert hook.args == {"id": job.id, "kind": "work", "state": job.state, "error": job.error}
        assert job.hook_id == hook.id
    assert found[-1].args["state"] == "cancelled"
    assert (await client.get(succeeds)).hook_id is None


async def test_hook_carries_any_error_text_the_trace_and_the_tags(client, pump):
    error, trace = 'a "quote" \\ \n\t\x01 naïve 🚰', f"00-{'1' * 32}-{'2' * 16}-01"
    job = await client.enqueue('o"dd', queue="mail", on_failure="hook", tags={"customer": "42"})
    sql(client.store, "UPDATE {schema}.job SET traceparent = :trace", trace=trace)
    await pump.claim("mail")

    pump.settle(pump.outcome(job, Verdict.FATAL, error=error))

    [hook] = await hooks(client)
    assert hook.args == {"id": job, "kind": 'o"dd', "state": "failed", "error": error}
    assert (hook.traceparent, hook.tags) == (trace, {"customer": "42"})
    tagged = sql(client.store, "SELECT job_id FROM {schema}.tag ORDER BY job_id")
    assert [each for (each,) in tagged] == [job, hook.id]
    assert hook.queue == "mail", "No handler has declared a queue, so it takes the job's."
    assert await client.enqueue("next") > hook.id


async def test_only_a_new_ending_fires_again(client, pump):
    job = await client.enqueue("work", queue="work", on_failure="hook")
    declare(client.store)
    pump.err(*await pump.claim("work"))
    assert await hooked_ids(client) == []

    for _ in range(2):
        await client.retry(job)
        pump.fail(*await pump.claim("work"))
    await client.cancel(job)
    await client.delete(job)

    assert await hooked_ids(client) == [job, job]


async def test_option_comes_before_the_handlers_hook(client):
    declare(client.store, work="other")

    await client.cancel(job := await client.enqueue("work", on_failure="hook"))

    assert await hooked_ids(client) == [job]
    assert await client.jobs(kind="other") == []


@pytest.mark.parametrize("named", [{"hook": "hook"}, {"hook": "work", "work": "hook"}])
async def test_hook_that_fails_fires_no_other_even_after_a_retry(client, pump, named):
    declare(client.store, **named)
    await client.enqueue("work", on_failure="hook")
    pump.fail(*await pump.claim())

    [hook] = await pump.claim()
    pump.fail(hook)
    await client.retry(hook)
    await client.cancel(hook)

    assert len(await client.jobs()) == 2


async def test_bulk_cancel_fires_each_hook_and_cancels_none_of_them(client):
    ids = await client.enqueue_many([NewJob("work", on_failure="hook")] * 1_200)

    assert await client.cancel_many() == len(ids)

    assert sorted(await hooked_ids(client)) == ids
    assert {each.state for each in await hooks(client)} == {"pending"}


async def test_latest_worker_decides_a_kinds_hook_until_it_has_gone(client):
    def hook_of_work():
        query = "SELECT on_failure FROM {schema}.handler WHERE kind = 'work'"
        return sql(client.store, query)[0][0]

    report = WorkerReport(
        name="new",
        host="host",
        owners=[],
        queues=[],
        kinds=None,
        concurrency=1,
        running=0,
        poll_interval=1,
        uptime=1,
        lease=30,
        state="running",
        hints=HintState.OFF,
    )
    declare(client.store, "old", work="hook")
    workers.check_in(client.store, (), [], report=lambda: report, name="new")
    declare(client.store, "new", work=None)

    declare(client.store, "old", is_starting=False, work="hook")
    assert hook_of_work() is None
    workers.leave(client.store, "new")
    declare(client.store, "old", is_starting=False, work="hook")
    assert hook_of_work() == "hook"


async def test_release_that_copies_no_new_column_fires_the_hook_and_keeps_the_options(client):
    job = await client.enqueue("work", on_failure="hook", on_parent_failure="block")
    columns = "id, run_at, created_at, precedence, attempt, after_any_outcome, queue, kind, args"

    def move(source, target, extra, values):
        select = f"SELECT {columns}, {values} FROM {{schema}}.{source} WHERE id = :id"
        sql(client.store, f"INSERT INTO {{schema}}.{target} ({columns}, {extra}) {select}", id=job)
        sql(client.store, f"DELETE FROM {{schema}}.{source} WHERE id = :id", id=job)

    move("job", "history", "state, finished_at", "{failed}, run_at")
    move("history", "job", "state", "{ready}")

    query = "SELECT on_failure, on_parent_failure FROM {schema}.job WHERE id = :id"
    assert [tuple(each) for each in sql(client.store, query, id=job)] == [("hook", "block")]
    assert await hooked_ids(client) == [job]


@pytest.mark.parametrize("has_failed_already", [False, True])
async def test_failed_parent_cancels_the_children_that_ask_and_all_below_them(
    client, pump, has_failed_already
):
    parent = await client.enqueue("parent")
    if has_failed_already:
        pump.fail(*await pump.claim())
    child = await client.enqueue("child", depends_on=[parent], on_parent_failure="cancel")
    grandchild = await client.enqueue("grandchild", depends_on=[child])
    waits = await client.enqueue("child", depends_on=[parent])

    pump.fail(*await pump.claim())

    assert await states(client, child, grandchild, waits) == ["cancelled", "cancelled", "blocked"]
    origin = f"It began when job {parent} (parent) failed: broken"
    assert [(await client.get(each)).error.splitlines() for each in (child, grandchild)] == [
        [f"Cancelled, because a job that it depends on failed: job {parent} (parent).", origin],
        [
            f"Cancelled, because a job that it depends on was cancelled: job {child} (child).",
            origin,
        ],
    ]


@pytest.mark.parametrize("source", ["option", "handler"])
@pytest.mark.parametrize("length", [2, 6])
async def test_hook_on_the_last_job_of_a_chain_fires_when_the_first_fails(
    client, pump, length, source
):
    declare(client.store, last="hook" if source == "handler" else None)
    jobs = chain(length, on_failure="hook" if source == "option" else None)
    first, *rest = await client.enqueue_many(jobs)
    aside = await client.enqueue("aside", depends_on=[first])

    pump.fail(*await pump.claim("queue0"))

    [hook] = await hooks(client)
    assert (hook.args["id"], hook.args["state"]) == (rest[-1], "cancelled")
    assert hook.args["error"].endswith(f"job {first} (link) failed: broken")
    assert await states(client, *rest, aside) == ["cancelled"] * len(rest) + ["blocked"]


async def test_hook_fires_on_a_job_that_joins_a_chain_which_is_stuck_already(client, pump):
    ids = await client.enqueue_many(chain(4))
    pump.fail(*await pump.claim("queue0"))
    assert await states(client, *ids[1:]) == ["blocked"] * 3

    late = await client.enqueue("late", depends_on=ids[-1:], on_failure="hook")
    pump.review("default")

    assert await hooked_ids(client) == [late]


@pytest.mark.parametrize(("ending", "links"), [("fails", 1), ("fails", 3), ("is cancelled", 1)])
async def test_group_at_zero_wakes_for_a_job_below_one_that_has_ended(client, pump, ending, links):
    def next_due_in():
        return client.blocking.inspector.demand(("asleep",), "owner").next_due_in

    ids = await client.enqueue_many(chain(links + 1)[:-1])
    healthy = await client.enqueue("healthy", queue="elsewhere")
    await client.enqueue("early", queue="asleep", depends_on=[healthy], on_failure="hook")
    if ending == "fails":
        pump.fail(*await pump.claim("queue0"))
    else:
        await client.cancel(ids[0])
    assert next_due_in() is None

    late = await client.enqueue("late", queue="asleep", depends_on=ids[-1:], on_failure="hook")

    assert next_due_in() == 0
    pump.review("asleep")
    assert (await hooked_ids(client), next_due_in()) == ([late], None)


async def test_retried_child_ends_with_a_parent_that_failed_meanwhile(client, pump):
    first, second = await client.enqueue_many([NewJob("part")] * 2)
    child = await client.enqueue("body", depends_on=[first, second], on_parent_failure="cancel")
    await pump.claim()
    pump.fail(first)
    pump.fail(second)

    assert await client.retry(first) and await client.retry(child)

    assert await states(client, child) == ["cancelled"]


async def test_hook_fires_again_for_a_chain_that_is_retried_without_its_failed_job(client, pump):
    _, *rest = await client.enqueue_many(chain(3, on_failure="hook"))
    pump.fail(*await pump.claim("queue0"))

    for job in rest:
        assert await client.retry(job)

    assert await hooked_ids(client) == [rest[-1]] * 2


async def test_hook_on_a_fan_in_fires_once_however_many_parents_fail(client, pump):
    header = [NewJob("part") for _ in range(4)]
    *parts, body = await client.enqueue_many(
        [*header, NewJob("body", depends_on=header, on_failure="hook")]
    )
    await pump.claim()

    pump.fail(parts[0])
    assert await hooked_ids(client) == [body]
    pump.fail(*parts[1:3])
    await pump.complete(parts[3])

    assert await hooked_ids(client) == [body]
    assert await states(client, parts[3], body) == ["succeeded", "cancelled"]


@pytest.mark.parametrize("blocker", [1, 2])
async def test_explicit_block_keeps_a_chain_with_a_hook_waiting_for_a_retry(client, pump, blocker):
    jobs = chain(3, on_failure="hook")
    jobs[blocker].on_parent_failure = "block"
    ids = await client.enqueue_many(jobs)
    pump.fail(*await pump.claim("queue0"))

    await client.retry(ids[0])
    for queue in ("queue0", "queue1", "default"):
        await pump.complete(*await pump.claim(queue))

    assert await states(client, *ids) == ["succeeded"] * 3
    assert await hooks(client) == []


async def test_job_with_a_hook_and_after_any_outcome_still_runs(client, pump):
    _, last = await client.enqueue_many(chain(2, on_failure="hook", after_any_outcome=True))

    pump.fail(*await pump.claim("queue0"))

    assert await pump.claim() == [last]
