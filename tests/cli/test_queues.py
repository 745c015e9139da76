"""`pumphouse queues`."""

from pumphouse import NewJob


def test_queues_are_paused_limited_and_listed(cli, client):
    client.enqueue_many([NewJob("a", queue="mail"), NewJob("a", queue="mail", delay=3600)])
    assert cli("queues", "pause", "mail").err == ""
    cli("queues", "limit", "mail", "--max-running", 3, "--rate", "5/s", "--burst", 2)
    cli("queues", "limit", "mail", "--max-running", "none", "--retain", "2d")
    table = cli("queues", "list").out.splitlines()
    assert table[1].split()[:7] == ["mail", "paused", "1", "1", "0", "0", "0"]
    assert table[-1] == "mail: rate 5/s, burst 2, retain 2 d"
    cli("queues", "resume", "mail")
    cli("queues", "limit", "mail", "--clear", "--max-running-per-key", 1)
    [queue] = cli("queues", "list", "--json").json
    limits = {name: value for name, value in queue["limits"].items() if value}
    assert (queue["paused"], queue["workers"], limits) == (False, 0, {"max_running_per_key": 1})


def test_limit_changes_nothing_by_accident(sqlite_cli):
    assert "check its name" in sqlite_cli("queues", "limit", "mial", "--rate", "5/s").err
    sqlite_cli("queues", "limit", "mial").assert_refused("Say what to change")
    sqlite_cli("queues", "limit", "mial", "--max-running", "ten").assert_refused(
        "is not a whole number"
    )
    sqlite_cli("queues", "limit", "mial", "--rate", "5").assert_refused("write 100/s")
    assert sqlite_cli("queues", "list", "--json").json[0]["limits"]["rate"] == "5/s"


def test_rate_per_key_is_set_and_removed(sqlite_cli):
    limit = ("queues", "limit", "mail", "--rate-per-key")
    assert "now has rate-per-key 10/s." in sqlite_cli(*limit, "10/s").out
    assert "now has no limits." in sqlite_cli(*limit, "none").out
