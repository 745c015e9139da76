"""What flow control costs, both for jobs that use it and for jobs beside those it holds."""

import time
from collections.abc import Callable
from functools import partial

from benchmarks.harness.postgres import Server
from benchmarks.wide.measure import BenchStore, fresh_store, medians, per_second, pickups, print_row
from pumphouse import NewJob

_MILLION = 1_000_000


def make_claims_durable(store: BenchStore) -> None:
    """Make every claim wait for the disk, as those of keyed and limited jobs do."""
    [(text,)] = store.sql("SELECT pg_get_functiondef('{schema}.claim_v2'::regproc)")
    if (setting := "'synchronous_commit', 'off'") not in text:
        raise LookupError(f"The claim no longer holds {setting!r}.")
    store.sql(text.replace(setting, "'synchronous_commit', 'on'"))


def flow(server: Server) -> None:
    """Drain under each kind of limit, against durable claims."""

    def drain(prepare: Callable[[BenchStore], object], count: int = 250_000, **key: str) -> float:
        with fresh_store(server) as store:
            prepare(store)
            store.fill(count, lambda n: NewJob("async", **dict.fromkeys(key, f"{n % 1000}")))
            return store.drain(seconds=3)

    def limit(**limits: object) -> Callable[[BenchStore], object]:
        return lambda store: store.client.set_limits("default", **limits)

    cases = {
        "no limit": partial(drain, lambda store: None),
        "no limit, and durable claims": partial(drain, make_claims_durable),
        "`max_running`": partial(drain, limit(max_running=100_000)),
        "`rate`": partial(drain, limit(rate="1000000/s", burst=100_000)),
        "1,000 concurrency keys": partial(
            drain, limit(max_running_per_key=1000), concurrency_key=""
        ),
        "1,000 concurrency keys, each at its cap of 2": partial(
            drain, limit(max_running_per_key=2), concurrency_key=""
        ),
        "1,000 concurrency keys, each at its rate of 10/s": partial(
            drain, limit(rate_per_key="10/s"), concurrency_key=""
        ),
        "1,000 ordering keys": partial(drain, lambda store: None, ordering_key=""),
    }
    rates = medians(*cases.values())
    for what, rate in zip(cases, rates, strict=True):
        print_row(f"Drain with {what}", per_second(rate, rates[1]))


def parked(server: Server) -> None:
    """Pickup of one job beside a million that cannot run."""

    def limited(store: BenchStore) -> NewJob:
        store.client.set_limits("other", rate="1/h")
        return NewJob("async", queue="other")

    def paused(store: BenchStore) -> NewJob:
        store.client.pause("other")
        return NewJob("async", queue="other")

    def blocked(store: BenchStore) -> NewJob:
        return NewJob("async", depends_on=[store.client.enqueue("async", delay=86_400)])

    def behind_a_key(store: BenchStore) -> NewJob:
        store.client.enqueue("async", delay=86_400, ordering_key="k")
        return NewJob("async", ordering_key="k")

    def capped(store: BenchStore) -> NewJob:
        # The rate keeps the jobs waiting: under the key's limit alone they would drain.
        store.client.set_limits("other", max_running_per_key=1, rate="1/h")
        return NewJob("async", queue="other", concurrency_key="k")

    def throttled(store: BenchStore) -> NewJob:
        store.client.set_limits("default", rate_per_key="1/h")
        return NewJob("async", concurrency_key="k")

    served = ("--queue=default", "--queue=other")
    for what, make in {
        "a million future jobs": lambda store: NewJob("async", delay=86_400),
        "a million paused jobs": paused,
        "a million rate-limited jobs": limited,
        "a million blocked children": blocked,
        "a million jobs behind one key": behind_a_key,
        "a million jobs of one capped key": capped,
        "a million jobs of one throttled key": throttled,
    }.items():
        with fresh_store(server) as store, fresh_store(server, "empty") as empty:
            store.fill(_MILLION, make(store))
            with store.worker(*served), empty.worker(*served):
                while store.sql("SELECT 1 FROM {schema}.review LIMIT 1"):
                    time.sleep(0.5)
                store.vacuum()
                beside, base = pickups([store, empty], 100)
        print_row(f"Pickup beside {what}, and in an empty store", beside.against(base))
