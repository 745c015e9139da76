"""The filters of `pumphouse jobs`, and its groups of failures."""

from contextlib import closing

from pumphouse import NewJob
from pumphouse.model.attempts import Verdict
from tests.cli.test_jobs import listed
from tests.support.store_access import ManualPump, sql
from tests.support.waiting import eventually


def test_each_filter_is_an_option(cli, client):
    tagged = client.enqueue("a", {"to": "Zürich"}, tags={"customer": "42", "plan": "free"})
    later = client.enqueue("a", ordering_key="k", tags={"plan": "free"}, delay=3600)
    assert listed(cli, "--tag", "plan=free", "--tag", "customer=42") == [tagged]
    assert listed(cli, "--text", "ZÜR") == listed(cli, "--due") == [tagged]
    assert listed(cli, "--key", "k") == listed(cli, "--ordering-key", "k", "--later") == [later]
    assert listed(cli, "--since", "1h", "--until", "2999-01-01T00:00:00Z") == [later, tagged]
    assert listed(cli, "--retrying") == listed(cli, "--ended-since", "1h") == []
    cli("jobs", "delete", "--tag", "", "--kind", "a").assert_refused("--tag '' is not a name")
    assert cli("jobs", "cancel", "--tag", "customer=42").out == "Cancelled 1 job.\n"


async def test_a_group_of_failures_is_listed_and_retried(cli, client):
    assert "No failed job" in cli("jobs", "failures").err
    ids = client.enqueue_many([NewJob("ship")] * 3)
    with closing(ManualPump(client.store)) as pump:
        errors = zip(await pump.claim(), ["No order 17", "No order 18", "\x1b[2J"], strict=True)
        pump.settle(*(pump.outcome(job, Verdict.FATAL, error=error) for job, error in errors))
    result = cli("jobs", "failures")
    count, key, kind, *_ = (line := result.out.splitlines()[1]).split()
    assert (count, kind, line.endswith("No order *")) == ("2", "ship", True)
    assert "\x1b" not in result.out
    [group] = (result := cli("jobs", "failures", "--json", "--limit", 1)).json
    assert (group["key"], group["example_error"]) == (key, "No order 18")
    assert "There are 2 groups" in result.err
    assert cli("jobs", "retry", "--error-group", key).out == "Retried 2 jobs.\n"
    assert listed(cli, "--state", "failed") == ids[2:]


async def test_a_worker_groups_the_failures_that_have_no_group(client, workers):
    client.enqueue("ship")
    with closing(ManualPump(client.store)) as pump:
        pump.fail(*await pump.claim())
    before = sql(client.store, query := "SELECT error_group FROM {schema}.history")
    sql(client.store, "UPDATE {schema}.history SET error_group = NULL")
    await workers.start()
    await eventually(lambda: sql(client.store, query) == before)
