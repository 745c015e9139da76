"""`on_failure` with real workers. Jobs are enqueued by kind, so only the store knows their hook."""

import itertools
import signal
from collections import Counter

import pytest

from pumphouse import NewJob
from tests.support.waiting import until
from tests.support.workers import LONG_POLL


@pytest.fixture
def client(hinting_url, client_of):
    return client_of(hinting_url)


@pytest.fixture
def start_worker(processes, hinting_url):
    def start(lease="1s", poll_interval="100ms"):
        options = ("--url", hinting_url, "--lease", lease, "--poll-interval", poll_interval)
        worker = processes.pumphouse("worker", "tests.runners.failing_app:app", *options)
        worker.wait_for_output("Serving")
        return worker

    return start


def hooks_by_job(client, tmp_path):
    """Waits until all jobs have ended, and counts the hooks that ran for each job and state."""
    live = ("blocked", "pending", "running")
    until(lambda: not any(job.state in live for job in client.jobs(limit=10_000)), 60)
    # A hook's job may run twice if its worker is killed, like any other, but has one id.
    lines = set((tmp_path / "ledger").read_text().splitlines())
    return Counter((int(job_id), state) for _, job_id, state in map(str.split, lines))


def test_every_ending_on_a_worker_wakes_the_hooks_queue_once(client, start_worker, tmp_path):
    worker = start_worker(lease="10m", poll_interval=f"{LONG_POLL * 10}s")
    kinds = ("raises", "fails", "undecodable", "times out", "kills its child")
    failed = [client.enqueue(kind, "text") for kind in kinds]
    client.enqueue("succeeds")
    expired = client.enqueue("succeeds", delay=3600, expires=0.05)
    running, queued = client.enqueue("hangs"), client.enqueue("hangs", delay=3600)
    worker.wait_until(lambda: client.get(running).state == "running")

    client.cancel(running)
    client.cancel(queued)

    expected = [(each, "failed") for each in failed]
    expected += [(each, "cancelled") for each in (expired, running, queued)]
    assert hooks_by_job(client, tmp_path) == Counter(expected)


def test_processes_that_lack_the_handler_fire_its_hook_while_its_app_has_no_worker(
    client, start_worker, processes, worker_processes, hinting_url, tmp_path
):
    worker = start_worker()
    lost = client.enqueue("hangs", max_attempts=1)
    worker.wait_until(lambda: client.get(lost).state == "running")
    worker.kill()
    queued = client.enqueue("hangs", delay=3600)

    assert processes.run("jobs", "cancel", queued, "--url", hinting_url).returncode == 0
    stranger = worker_processes.start(hinting_url)
    stranger.wait_until(lambda: client.get(lost).state == "failed")

    start_worker()
    assert hooks_by_job(client, tmp_path) == {(lost, "failed"): 1, (queued, "cancelled"): 1}


@pytest.mark.parametrize("hinting_url", ["postgres"], indirect=True)
def test_job_that_the_sentinel_fails_fires_its_hook(client, start_worker):
    worker = start_worker(lease="10m")
    culprit = client.enqueue("holds the GIL")

    assert worker.wait(60) == signal.SIGXCPU

    hook = client.get(client.wait(culprit, 30).hook_id)
    assert hook.args["error"].startswith("Timed out after 0.5 s.")


def test_workers_that_are_killed_under_load_fire_each_hook_once(client, start_worker, tmp_path):
    kinds = itertools.cycle(("raises", "succeeds", "times out"))
    ids, workers = [], [start_worker(), start_worker()]
    for _ in range(2):
        ids.extend(client.enqueue_many(NewJob(next(kinds)) for _ in range(300)))
        until(lambda: client.get(ids[-250]).state.ended, every=0.002)
        workers.pop(0).kill()
        workers.append(start_worker())

    found = hooks_by_job(client, tmp_path)

    jobs = [client.get(each) for each in ids]
    assert found == Counter((job.id, "failed") for job in jobs if job.state != "succeeded")
    assert len(client.jobs(kind="hook", limit=10_000)) == len(found) >= 400
