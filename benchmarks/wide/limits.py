"""What flow control costs: those who do not use it, those who do, and beside jobs that wait."""

import time
from collections.abc import Callable
from functools import partial

from benchmarks.harness.postgres import Server
from benchmarks.wide.site import Site, medians, per_second, pickups, say, site
from pumphouse import NewJob

_MILLION = 1_000_000


def flow(server: Server) -> None:
    """Drain under each kind of limit, none of them reached, against durable claims."""

    def drain(prepare: Callable[[Site], object], count: int = 250_000, **key: str) -> float:
        with site(server) as s:
            prepare(s)
            s.fill(count, lambda n: NewJob("async", **dict.fromkeys(key, f"{n % 1000}")))
            return s.drain(seconds=3)

    def redefine_claim(s: Site, old: str, new: str) -> None:
        [(text,)] = s.sql("SELECT pg_get_functiondef('{schema}.claim'::regproc)")
        if old not in text:
            raise LookupError(f"The claim no longer holds {old!r}.")
        s.sql(text.replace(old, new))

    def limit(**limits: object) -> Callable[[Site], object]:
        return lambda s: s.client.set_limits("default", **limits)

    flushing = "'synchronous_commit', 'off'", "'synchronous_commit', 'on'"
    cases = {
        "no limit": partial(drain, lambda s: None),
        "no limit, and durable claims": partial(drain, lambda s: redefine_claim(s, *flushing)),
        "`max_running`": partial(drain, limit(max_running=100_000)),
        "`rate`": partial(drain, limit(rate="1000000/s", burst=100_000)),
        "1,000 concurrency keys": partial(
            drain, limit(max_running_per_key=1000), concurrency_key=""
        ),
        "1,000 ordering keys": partial(drain, lambda s: None, ordering_key=""),
    }
    rates = medians(*cases.values())
    for what, rate in zip(cases, rates, strict=True):
        say(f"Drain with {what}", per_second(rate, rates[1]))


def parked(server: Server) -> None:
    """Pickup of one job beside a million that cannot run."""

    def limited(s: Site) -> NewJob:
        s.client.set_limits("other", rate="1/h")
        return NewJob("async", queue="other")

    def paused(s: Site) -> NewJob:
        s.client.pause("other")
        return NewJob("async", queue="other")

    def blocked(s: Site) -> NewJob:
        return NewJob("async", depends_on=[s.client.enqueue("async", delay=86_400)])

    def behind_a_key(s: Site) -> NewJob:
        s.client.enqueue("async", delay=86_400, ordering_key="k")
        return NewJob("async", ordering_key="k")

    def capped(s: Site) -> NewJob:
        s.client.set_limits("other", max_running_per_key=1, rate="1/h")  # So that they stay.
        return NewJob("async", queue="other", concurrency_key="k")

    served = ("--queue=default", "--queue=other")
    for what, make in {
        "a million future jobs": lambda s: NewJob("async", delay=86_400),
        "a million paused jobs": paused,
        "a million rate-limited jobs": limited,
        "a million blocked children": blocked,
        "a million jobs behind one key": behind_a_key,
        "a million jobs of one capped key": capped,
    }.items():
        with site(server) as s, site(server, "empty") as empty:
            s.fill(_MILLION, make(s))
            with s.worker(*served), empty.worker(*served):
                while s.sql("SELECT 1 FROM {schema}.review LIMIT 1"):
                    time.sleep(0.5)
                s.tidy()
                beside, base = pickups([s, empty], 100)
        say(f"Pickup beside {what}, and in an empty store", beside.against(base))
