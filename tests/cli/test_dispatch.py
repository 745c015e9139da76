"""What all commands share: help, errors, exit statuses and start-up."""

import re
import signal
import subprocess
from importlib.metadata import version

import pytest

from pumphouse import Client, NewJob
from pumphouse.cli.dispatch import COMMANDS
from tests.support.postgres import PASSWORD
from tests.support.processes import PUMPHOUSE, ROOT, environment, free_port


def test_version_is_that_of_the_package(command):
    assert command("--version").out == f"pumphouse {version('pumphouse')}\n"


@pytest.mark.parametrize("path", [[], ["jobs"]])
def test_a_group_alone_lists_its_commands(command, path):
    result = command(*path)
    assert result == command(*path, "-h")
    assert (result.status, "\nCommands:\n" in result.out) == (0, True)


def test_the_reference_names_every_command_and_option(command):
    reference = (ROOT / "docs/command.md").read_text()
    paths = [[name] for name in COMMANDS]
    for path in paths:
        result = command(*path, "--help")
        assert result.status == 0
        text, _, members = result.out.partition("\nCommands:\n")
        paths += [[*path, name] for name in re.findall(r"(?m)^  (\w+)", members)]
        assert f"pumphouse {' '.join(path)}" in reference
        for option in re.findall(r"(?m)^  (?:-\w, )?(--[a-z-]+)", text):
            assert option in reference, (path, option)
    assert ["jobs", "retry"] in paths


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["job"], "Did you mean 'jobs'?"),
        (["jobs", "lst"], "Did you mean 'list'? See `pumphouse jobs --help`."),
        (["api", "--port", "http"], "'--port': 'http' is not a valid port."),
        (["jobs", "list", "--stat", "failed"], "--state"),
        (["jobs", "show", "seven"], "pumphouse jobs show --help"),
        (["jobs", "show", "9" * 30], "job id"),
        (["enqueue"], "KIND"),
        (["jobs", "list", "--url", "mysql://me:hunter2@db/shop"], '"mysql" is unknown'),
        (["jobs", "list", "--state", "dead"], "blocked, pending, running"),
    ],
)
def test_a_mistake_gets_one_line(sqlite_cli, arguments, words):
    result = sqlite_cli(*arguments)
    result.assert_refused(words)
    assert "hunter2" not in result.err


def test_without_a_url_no_store_is_assumed(command):
    command("queues", "list").assert_refused("PUMPHOUSE_URL")


def test_a_server_that_is_down_has_its_own_status_and_shows_no_password(command):
    result = command(
        "jobs", "list", "--url", f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/db"
    )
    result.assert_refused("cannot be reached", status=3)
    assert PASSWORD not in result.err


def test_enqueue_loads_nothing_that_it_does_not_need(processes, sqlite_url):
    result = processes.python(
        "-X", "importtime", "-m", "pumphouse", "enqueue", "a", "--url", sqlite_url
    )
    assert (result.wait(), result.stdout) == (0, "1\n")
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "pumphouse.client" in loaded
    heavy = {"aiohttp", "kopf", "opentelemetry.trace", "psycopg", "pumphouse.pump", "yaml"}
    assert not {*heavy, "wcwidth"} & loaded


def test_a_closed_pipe_ends_the_command_quietly(sqlite_url):
    with Client(sqlite_url) as client:
        client.enqueue_many([NewJob("a")] * 2_000)
    arguments = [PUMPHOUSE, "jobs", "list", "--json", "--limit", "2000", "--url", sqlite_url]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, env=environment(), **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_a_wait_quietly_and_keeps_the_job(processes, sqlite_url):
    process = processes.pumphouse("enqueue", "a", "--wait", "--url", sqlite_url)
    process.wait_for_output("1\n")
    process.signal(signal.SIGINT)
    assert (process.wait(), process.stderr) == (130, "")
    with Client(sqlite_url) as client:
        assert client.get(1).state == "pending"
