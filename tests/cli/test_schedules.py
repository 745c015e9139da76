"""`pumphouse schedules`."""

from decimal import Decimal

from pumphouse import App, Client, Job
from tests.support.handlers import Handlers
from tests.support.waiting import until
from tests.support.workers import worker_on_thread


def test_schedules_are_set_listed_and_deleted(cli):
    options = [
        "--timezone",
        "Asia/Tokyo",
        "--queue",
        "mail",
        "--overlap",
        "skip",
        "--timeout",
        "1m",
    ]
    result = cli("schedules", "set", "nightly", "0 3 * * *", "report", '{"n": 1}', *options)
    assert result.out.count("03:00:00 JST") == 3
    assert cli("schedules", "list").out == result.out
    [found] = cli("schedules", "list", "--json").json
    assert (found["args"], found["queue"]) == ({"n": 1}, "mail")
    assert (found["overlap"], found["timeout"]) == ("skip", 60)
    assert found["next_runs"][0].endswith("T18:00:00Z")
    cli("schedules", "set", "bad", "61 * * * *", "report").assert_refused("61 * * * *")
    assert cli("schedules", "delete", "nightly").status == 0
    cli("schedules", "delete", "nightly").assert_refused("There is no schedule", status=4)


def test_a_schedules_job_gets_every_digit_of_a_number(sqlite_cli, sqlite_url):
    app, digits = App(), "1234567890.12345678901234"

    @app.handler("pay")
    def pay(job: Job[list[Decimal]]):
        return job.args

    sqlite_cli("schedules", "set", "often", "* * * * * *", "pay", f"[{digits}]")
    with worker_on_thread(sqlite_url, app), Client(sqlite_url) as client:
        assert until(lambda: client.jobs(state="succeeded"))[0].result == [digits]


def test_a_declared_schedule_is_changed_only_by_force(sqlite_cli, sqlite_url):
    app = Handlers(name="shop").app
    app.schedule("nightly", "0 3 * * *", "echo")
    with worker_on_thread(sqlite_url, app):
        until(lambda: sqlite_cli("schedules", "list", "--json").json)
    sqlite_cli("schedules", "delete", "nightly").assert_refused("declared by app/shop", status=1)
    assert sqlite_cli("schedules", "delete", "nightly", "--force").status == 0


def test_interval_is_set_and_run_by_hand(sqlite_cli):
    options = ["--every", "90m", "--tag", "a=b", "--expires", "5m", "--timezone", "Asia/Tokyo"]
    assert "every 90m" in sqlite_cli("schedules", "set", "poll", "feed", "[1]", *options).out

    job_id = int(sqlite_cli("schedules", "run", "poll").out)

    assert f"JST, job {job_id} pending, run by " in sqlite_cli("schedules", "list").out
    [found] = sqlite_cli("schedules", "list", "--json").json
    assert (found["args"], found["tags"], found["expires"]) == ([1], {"a": "b"}, 300)
    sqlite_cli("schedules", "run", "other").assert_refused("There is no schedule", status=4)
    for words in (["feed"], ["* * * * *", "feed", "--every", "1m"]):
        sqlite_cli("schedules", "set", "bad", *words).assert_refused("either CRON")
