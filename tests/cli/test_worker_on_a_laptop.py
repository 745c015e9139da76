"""The worker as one meets it in a terminal."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.support.processes import PUMPHOUSE, environment

TASKS = """
import os, pumphouse

app = pumphouse.App("sqlite:///jobs.db")

@app.handler("fail", max_attempts=1)
@app.handler("fail in a child", max_attempts=1, process=True)
def fail(job):
    raise KeyError(job.args)

@app.handler("pid", process=True)
def pid(job):
    return os.getpid()
"""


@pytest.fixture
def client(tmp_path, client_of):
    (tmp_path / "tasks.py").write_text(TASKS)
    return client_of(f"sqlite:///{tmp_path}/jobs.db")


@pytest.mark.parametrize("in_pod", [False, True])
def test_terminal_shows_why_a_job_failed_unless_it_is_a_pods(client, tmp_path, in_pod):
    client.enqueue("fail", "on a thread")
    client.enqueue("fail in a child", "far away")
    ours, theirs = pty.openpty()
    command = [PUMPHOUSE, "worker", "tasks:app", "--until-empty"]
    env, shown = environment({"PUMPHOUSE_POD_NAME": "pod"} if in_pod else {}), b""
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=theirs) as worker:
        os.close(theirs)
        with open(ours, "rb", 0) as terminal, suppress(OSError):  # Linux ends it with EIO.
            while data := terminal.read(4096):
                shown += data
    assert (worker.returncode, shown.count(b"failed on attempt 1")) == (0, 2)
    for text in (b"KeyError: 'on a thread'", b"KeyError: 'far away'", b"raise KeyError(job.args)"):
        assert (text in shown) is not in_pod


def test_log_in_a_file_stays_discreet_and_children_are_recycled(client, processes):
    client.enqueue("fail", "hush")
    ids = [client.enqueue("pid") for _ in range(2)]
    limits = "--concurrency=1", "--max-jobs-per-child=1", "--max-child-memory=2Gi"
    worker = processes.run("worker", "tasks:app", "--until-empty", *limits)
    assert (worker.returncode, "KeyError" in worker.output) == (0, True)
    assert "hush" not in worker.output
    assert len({client.get(job_id).result for job_id in ids}) == 2
