"""`pumphouse jobs`."""

import os
import pty
import re
import subprocess
import termios
from contextlib import closing, suppress

from wcwidth import wcswidth

from pumphouse import Client, NewJob
from tests.dashboard.scene import Scene
from tests.support.processes import PUMPHOUSE, environment
from tests.support.workers import worker_on_thread


def listed(cli, *filters):
    return [job["id"] for job in cli("jobs", "list", "--json", *filters).json]


def test_jobs_are_listed_by_filter_and_page(cli, client):
    one, two, three = client.enqueue_many([NewJob("a"), NewJob("b"), NewJob("a", queue="mail")])
    client.cancel(two)
    assert listed(cli) == [three, two, one]
    assert listed(cli, "--kind", "a", "--queue", "default") == [one]
    assert listed(cli, "--state", "cancelled") == [two]
    assert listed(cli, "--after", one, "--before", three) == [two]
    assert listed(cli, "--kind", "none") == []
    result = cli("jobs", "list", "--limit", 2)
    assert [line.split()[:5] for line in result.out.splitlines()] == [
        ["ID", "STATE", "QUEUE", "KIND", "TRIES"],
        [str(three), "pending", "mail", "a", "0"],
        [str(two), "cancelled", "default", "b", "0"],
    ]
    assert f"--before {two}" in result.err


def test_show_says_why_a_job_is_not_running(cli, client):
    parent = client.enqueue("a")
    child = client.enqueue("a", depends_on=[parent])
    assert f"is blocked. It depends on job {parent}" in cli("jobs", "show", child).out
    cli("queues", "pause", "default")
    assert cli("jobs", "show", parent, "--json").json["waiting_for"].endswith("is paused.")
    cli("jobs", "show", 404).assert_refused("There is no job 404", status=4)


def test_a_jobs_text_cannot_drive_the_terminal(sqlite_cli, sqlite_url):
    hostile = "[bold red]x[/] \x1b]0;title\x07\x1b[2J\x9b31m\u202e\rgone"
    with Client(sqlite_url) as client, worker_on_thread(sqlite_url):
        job_id = client.wait(client.enqueue("fail", {"why": hostile}), 30).id
    for arguments in (["list"], ["show", job_id], ["list", "--json"], ["show", job_id, "--json"]):
        out = sqlite_cli("jobs", *arguments).out
        assert "[bold red]x[/]" in out
        assert out.replace("\n", "").isprintable()
    assert sqlite_cli("jobs", "show", job_id, "--json").json["error"] == hostile


def test_only_a_terminal_has_long_errors_cut_to_its_width(sqlite_cli, sqlite_url):
    with Client(sqlite_url) as client, worker_on_thread(sqlite_url):
        client.wait(client.enqueue("fail", {"why": "長" * 100}), 30)
    assert "長" * 100 in sqlite_cli("jobs", "list").out
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    env, shown = environment({"NO_COLOR": "1", "PYTHONUTF8": "1"}), b""
    subprocess.run([PUMPHOUSE, "jobs", "list", "--url", sqlite_url], stdout=theirs, env=env)
    os.close(theirs)
    # On Linux, reading past the end of a closed terminal raises OSError.
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while more := terminal.read(4096):
            shown += more
    row = shown.decode().splitlines()[1]
    assert wcswidth(row) in (79, 80) and row.endswith("長…")  # Half a wide character cannot show.


def test_one_id_that_cannot_be_changed_stops_no_other(cli, client):
    one, two = client.enqueue_many([NewJob("a")] * 2)
    result = cli("jobs", "cancel", one, 404, two)
    assert (result.status, result.out) == (4, "Cancelled 2 jobs.\n")
    assert "no job 404" in result.err
    cli("jobs", "cancel", one).assert_refused("nothing left to cancel", status=1)
    assert cli("jobs", "retry", one) == (0, "Retried 1 job.\n", "")
    assert cli("jobs", "delete", two).out == "Deleted 1 job.\n"
    assert listed(cli, "--state", "pending") == listed(cli) == [one]


def test_filters_redrive_cancel_and_delete_only_what_they_match(cli, client, url):
    with worker_on_thread(url):
        failed = [client.wait(client.enqueue("fail"), 30).id for _ in range(2)]
        done = client.wait(client.enqueue("echo"), 30).id
    shown = cli("jobs", "show", failed[0]).out
    assert "has failed" in shown and "Last error:\n    no good" in shown
    other = client.enqueue("a", queue="mail")
    assert cli("jobs", "retry", "--queue", "default").out == "Retried 2 jobs.\n"
    assert cli("jobs", "cancel", "--kind", "fail").out == "Cancelled 2 jobs.\n"
    assert cli("jobs", "delete", "--state", "cancelled").out == "Deleted 2 jobs.\n"
    assert listed(cli) == [other, done]


def test_a_change_needs_ids_or_filters_and_an_empty_filter_is_not_all_jobs(sqlite_cli):
    sqlite_cli("enqueue", "a")
    sqlite_cli("jobs", "delete").assert_refused("Say which jobs")
    sqlite_cli("jobs", "cancel", 1, "--queue", "mail").assert_refused("Say which jobs")
    sqlite_cli("jobs", "delete", "--queue", "").assert_refused("is not a name")
    sqlite_cli("jobs", "delete", "--state", "").assert_refused("is not a name")
    assert listed(sqlite_cli, "--state", "pending") == [1]


def test_a_job_shows_its_steps_takes_a_signal_and_starts_afresh(cli, url):
    with closing(Scene(url)) as scene:
        results = {f"part {n:02}": "1" for n in range(60)} | {
            "sum": "1.10",
            "text": f'"{"x" * 9_000}"',
        }
        job_id = scene.waiting("approval", results)
    shown = cli("jobs", "show", job_id).out
    assert 'is pending. It waits for the signal "approval".' in shown and "9000-" not in shown
    assert "The last 50 of 63 steps" in shown and "(9,002 bytes)" in shown
    assert re.search(r"sum +step +done .* 1\.10\n", shown)
    assert re.search(r"approval +signal +waiting", shown)
    assert "awaits a signal" in cli("jobs", "list").out

    cli("jobs", "signal", job_id, "approval", "{").assert_refused("VALUE_JSON")
    assert cli("jobs", "signal", job_id, "approval", '{"by": "finance"}').status == 0
    cli("jobs", "signal", job_id, "approval").assert_refused("Nothing was changed", status=1)
    cli("jobs", "signal", 404, "approval").assert_refused("no job 404", status=4)
    assert cli("jobs", "show", job_id, "--json").json["steps"][-1]["result"] == {"by": "finance"}

    cli("jobs", "retry", "--from-start", "--kind", "order").assert_refused("ids only")
    assert cli("jobs", "retry", "--from-start", job_id).out == "Retried 1 job.\n"
    assert cli("jobs", "show", job_id, "--json").json["steps"] == []
