"""Enqueues steadily, injects one fault after another, and then checks the ledger."""

import itertools
import math
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pumphouse import Client, NewJob, StoreUnavailable
from pumphouse.errors import StoreError
from tests.soak.environments import ENVIRONMENTS
from tests.soak.ledger import Fault, Ledger
from tests.soak.step_ledger import Event
from tests.support.jobs import unfinished
from tests.support.waiting import until

_BATCH, _BACKLOG = 250, 2_500
_STALL_SECONDS = 120  # A run fails if it makes no progress for this long.
_PRUNED_AFTER_SECONDS = 240  # The tables of a shorter run have not reached their steady size.


class Sample(NamedTuple):
    memory: int
    connections: int
    size: int


class Report(NamedTuple):
    seconds: float
    acknowledged: int
    with_steps: int
    faults: Counter
    repeats: Counter
    halves: tuple[Sample, Sample]  # The peaks of each half of the run.
    problems: list[str]


def soak(store, jobs, faults, *, seed=0, lease=5.0, longest_fault=7.0, log=lambda line: None):
    rng, began_at, samples = random.Random(seed), time.monotonic(), []
    with tempfile.TemporaryDirectory(prefix="pumphouse-soak-") as name:
        folder = Path(name)
        with (
            closing(Ledger(folder / "ledger")) as ledger,
            ENVIRONMENTS[store](folder, rng, lease) as environment,
        ):
            environment.open()
            client = environment.enter_context(Client(environment.url))
            client.migrate()
            client.set_limits("default", retain=1)
            client.set_limits("limited", retain=1, max_running=8)
            environment.start_workers()
            with ThreadPoolExecutor(1) as thread:
                enough = threading.Event()
                producing = thread.submit(
                    _produce, client, ledger, random.Random(seed), enough, faults
                )
                try:
                    for n, kind in zip(range(1, faults + 1), itertools.cycle(environment.FAULTS)):
                        _wait_for_runs(ledger, jobs // (faults + 1), producing)
                        samples.append(
                            Sample(
                                environment.memory(), environment.connections(), environment.size()
                            )
                        )
                        fault_began_at = time.monotonic()
                        pids = getattr(environment, kind)(rng.uniform(0.1, 1) * longest_fault)
                        ledger.faults.append(Fault(kind, fault_began_at, time.monotonic(), pids))
                        log(f"{n}. {kind} after {len(ledger.first_runs):,} jobs, {samples[-1]}")
                    _wait_for_runs(ledger, jobs // (faults + 1), producing)
                    while sum(map(len, ledger.acknowledged)) < jobs:
                        _wait_for_runs(ledger, _BATCH, producing)
                finally:
                    enough.set()
            until(lambda: not unfinished(client), _STALL_SECONDS, every=0.1)
            failed = client.jobs(state="failed")
            for worker in environment.workers:
                environment.inspect(worker)
    problems = environment.problems + [f"Job {job.id} failed: {job.error}" for job in failed]
    return _report(ledger, samples, time.monotonic() - began_at, problems)


def _wait_for_runs(ledger, count, producing):
    """Waits until `count` more jobs have run, and raises any error of the producer."""
    goal = len(ledger.first_runs) + count
    while (done := len(ledger.first_runs)) < goal:
        until(lambda: producing.done() or len(ledger.first_runs) > done, _STALL_SECONDS)
        if producing.done():
            producing.result()


def _produce(client, ledger, rng, enough, faults):
    """Keeps the backlog topped up until `enough` is set, and tries again through outages."""
    first_serials = itertools.count(0, _BATCH)

    def has_room():
        return len(ledger.acknowledged) * _BATCH - len(ledger.first_runs) <= _BACKLOG

    def enqueue_next_batch():
        first = next(first_serials)
        # Jobs with steps take a while, so they stop before the last fault and prolong no run.
        with_steps = len(ledger.faults) < faults - 1
        return _enqueue_batch(client, ledger, rng, range(first, first + _BATCH), with_steps)

    while not enough.is_set():
        until(lambda: enough.is_set() or has_room(), math.inf, every=0.01)
        until(lambda: enough.is_set() or enqueue_next_batch(), math.inf, every=0.1)


def _enqueue_batch(client, ledger, rng, serials, with_steps):
    """Returns whether the store acknowledged the batch. If not, its jobs may or may not exist."""
    batch = [_job(serial, rng, with_steps) for serial in serials]
    try:
        client.enqueue_many(batch)
    except StoreError as error:
        # The full disk is a limit on file size, which PostgreSQL reports as an internal error.
        if not isinstance(error, StoreUnavailable) and "File too large" not in str(error):
            raise
        return False
    ledger.acknowledged.append(serials)
    for serial, job in zip(serials, batch, strict=True):
        if job.ordering_key:
            ledger.orders[job.ordering_key].append(serial)
    return True


def _job(serial, rng, with_steps):
    args = [serial, rng.random() / 3 if rng.random() < 0.02 else 0, rng.random() < 0.002]
    match rng.randrange(200):
        case 0:
            return NewJob("work", args, ordering_key=f"account-{rng.randrange(20)}")
        case 1:
            return NewJob("work", args, delay=rng.random())
        case 2:
            return NewJob("work", args, priority=1)
        case 3 | 4:
            return NewJob("work", args, queue="limited")
        case 5 if with_steps and rng.random() < 0.5:
            pauses = [rng.choice([0, 0.05, 0.3]) for _ in range(3)]
            queue = "limited" if rng.random() < 0.3 else "default"
            return NewJob("flow", [serial, *pauses, rng.random() < 0.2], queue, priority=1)
    return NewJob("work", args)


def _report(ledger, samples, seconds, problems):
    middle = len(samples) // 2
    early, late = (
        Sample(*map(max, zip(*half, strict=True))) for half in (samples[:middle], samples[middle:])
    )
    repeats = ledger.causes_of_repeats()
    if lost := ledger.lost():
        problems.append(f"{len(lost):,} acknowledged jobs never ran, such as {lost[:5]}.")
    if disorder := ledger.out_of_order():
        problems.append(f"{len(disorder):,} jobs ran out of order, such as {disorder[:5]}.")
    problems += ledger.steps.problems()
    if repeats[None]:
        problems.append(f"{repeats[None]:,} repeats are explained by no fault.")
    if late.memory > early.memory + 16 * 2**20:
        problems.append("A worker's memory grew.")
    if late.connections > early.connections + 15:
        problems.append("The number of connections grew.")
    # Tables that grew steadily would be twice as large in the second half.
    if seconds > _PRUNED_AFTER_SECONDS and late.size > 1.6 * early.size:
        problems.append("The tables grew.")
    faults = Counter(fault.name for fault in ledger.faults)
    acknowledged = sum(map(len, ledger.acknowledged))
    with_steps = len(ledger.steps.seen[Event.HEARD])
    return Report(seconds, acknowledged, with_steps, faults, repeats, (early, late), problems)
