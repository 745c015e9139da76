"""Intervals, the options of a schedule's jobs, and the record of its ticks."""

import json
from datetime import timedelta

import pytest

from pumphouse import InvalidInput, ScheduleNotFound
from pumphouse.model.declarations import Declarations
from pumphouse.model.schedules import define
from tests.conformance.marks import one_client, only_on, with_and_without_hints
from tests.conformance.test_schedules import HOURLY, NOON, enqueue_due, set_schedule_at
from tests.support.store_access import sql
from tests.support.waiting import eventually

pytestmark = one_client

HOUR = timedelta(hours=1)


async def recent(client, name):
    [schedule] = await client.schedules(name=name)
    return [
        ((tick.at - NOON) / HOUR, tick.skipped or tick.state, tick.count)
        for tick in schedule.recent
    ]


async def test_interval_makes_jobs_with_their_ticks_and_options(client, store):
    options = {"tags": {"team": "a"}, "on_failure": "alert"}
    set_schedule_at(store, "poll", None, every="90s", expires="1m", catch_up="all", **options)

    enqueue_due(store, seconds=89)
    assert await client.jobs() == []
    enqueue_due(store, seconds=200)

    jobs, [schedule] = await client.jobs(), await client.schedules()
    assert [(job.scheduled_for - NOON).seconds for job in jobs] == [180, 90]
    for job in jobs:
        assert (job.tags, job.on_failure) == tuple(options.values())
        assert job.expires_at - job.created_at == timedelta(minutes=1)
    assert (schedule.cron, schedule.every, schedule.timing) == (None, 90, "every 90s")
    assert [(run - NOON).seconds for run in schedule.next_runs] == [270, 360, 450]


@with_and_without_hints
async def test_worker_fires_an_interval(client, workers):
    await workers.start()
    await client.set_schedule("poll", "echo", every="1s")

    await eventually(lambda: workers.started)


async def test_skips_and_outcomes_are_recorded_and_outlast_pruning(client, store, pump):
    set_schedule_at(store, "report", HOURLY, overlap="skip")
    for hours in (1, 2, 3):
        enqueue_due(store, hours=hours)
    assert await recent(client, "report") == [(3, "overlap", 2), (1, "pending", 1)]
    pump.succeed(*await pump.claim())
    enqueue_due(store, hours=7.5)
    [running] = await pump.claim()

    assert pump.prune(after=30 * 86_400) == [1]

    assert await recent(client, "report") == [
        (7, "running", 1),
        (6, "missed", 3),
        (3, "overlap", 2),
        (1, "succeeded", 1),
    ]
    [schedule] = await client.schedules()
    assert [tick.is_retained for tick in schedule.recent] == [True, False, False, False]
    assert (schedule.recent[0].job_id, (await client.get(running)).scheduled_for) == (
        running,
        NOON + 7 * HOUR,
    )


async def test_long_outage_runs_its_last_tick_and_counts_a_thousand(client, store):
    set_schedule_at(store, "one", "* * * * * *")
    set_schedule_at(store, "none", HOURLY, catch_up="none")

    enqueue_due(store, hours=2400.5)

    assert [tick[1:] for tick in await recent(client, "one")] == [("pending", 1), ("missed", 999)]
    assert (await client.jobs())[0].scheduled_for == NOON + 2400.5 * HOUR
    assert await recent(client, "none") == [(2400, "missed", 1000)]


async def test_only_the_latest_ticks_are_kept_and_they_go_with_their_schedule(client, store):
    set_schedule_at(store, "report", HOURLY, catch_up="all")
    for hours in (25, 27):
        enqueue_due(store, hours=hours)

    assert [tick[0] for tick in await recent(client, "report")] == list(range(27, 7, -1))
    await client.delete_schedule("report")
    assert sql(store, "SELECT number FROM {schema}.tick") == []


async def test_schedules_are_read_a_page_at_a_time(client):
    for name in "cBa":
        await client.set_schedule(name, HOURLY, "kind")
        await client.run_schedule(name)

    pages = [await client.schedules(limit=2), await client.schedules(after="a", limit=2)]

    assert [[each.name for each in page] for page in pages] == [["B", "a"], ["c"]]
    assert {len(each.recent) for page in pages for each in page} == {1}
    assert (await client.schedules(recent=False))[0].recent == []


async def test_run_by_hand_is_recorded_and_keeps_to_the_overlap_rule(client, store):
    set_schedule_at(store, "report", HOURLY, args=[1], overlap="skip")

    job = await client.get(await client.run_schedule("report", by="on call"))

    [schedule] = await client.schedules()
    assert (job.args, job.scheduled_for) == ([1], schedule.recent[0].at)
    assert (schedule.recent[0].by, schedule.next_runs[0]) == ("on call", NOON + HOUR)
    with pytest.raises(InvalidInput, match=f"its job {job.id} has not ended"):
        await client.run_schedule("report")
    with pytest.raises(ScheduleNotFound):
        await client.run_schedule("other")


async def test_gaining_an_option_hides_a_schedule_from_old_workers_and_keeps_its_tick(
    client, store
):
    def as_an_old_worker_sees_it():
        [(text, due)] = sql(store, "SELECT definition, next_run_at FROM {schema}.schedule")
        return json.loads(text)["cron"] == HOURLY, due is not None

    set_schedule_at(store, "report", HOURLY)
    assert as_an_old_worker_sees_it() == (True, True)

    set_schedule_at(store, "report", HOURLY, NOON + 1.5 * HOUR, tags={"a": "b"})
    enqueue_due(store, hours=1.5)

    assert as_an_old_worker_sees_it() == (False, False)
    assert [job.tags for job in await client.jobs()] == [{"a": "b"}]
    assert (await client.schedules())[0].cron == HOURLY


async def test_schedule_that_an_old_release_redefined_does_not_fire_at_its_former_tick(
    client, store
):
    set_schedule_at(store, "report", HOURLY)
    sql(store, "UPDATE {schema}.schedule SET next_tick_at = 1")

    enqueue_due(store, minutes=30)

    assert await client.jobs() == []
    assert sql(store, "SELECT next_tick_at FROM {schema}.schedule") == [(None,)]


@only_on("sqlite")
async def test_digest_of_a_schedule_is_what_the_first_release_computes(client):
    assert (
        Declarations("owner", (define("a", HOURLY, "kind", timeout=5),)).digest
        == "56695952888cf9467050ab16a98c5258"
    )


@only_on("sqlite")
@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        ((None, "kind"), {}, "exactly one of cron and every"),
        ((HOURLY, "kind"), {"every": 60}, "exactly one of cron and every"),
        ((HOURLY,), {}, "kind None"),
        (("kind",), {"every": "500ms"}, "at least a second"),
        (("kind",), {"every": "5"}, "has no unit"),
        ((HOURLY, "kind"), {"expires": NOON}, "is not a duration"),
        ((HOURLY, "kind"), {"tags": {"a": 1}}, "give a string"),
    ],
)
async def test_bad_definitions_are_refused(client, words, options, message):
    with pytest.raises(InvalidInput, match=message):
        await client.set_schedule("bad", *words, **options)
