"""Where the time goes: in an idle pickup, and for each job of a drain."""

import statistics
import time
from collections import Counter
from pathlib import Path

from benchmarks.harness.postgres import Server
from benchmarks.wide.site import Site, say, site

_BACKENDS = """SELECT pid, substring(query FROM '[.](claim|complete)[(]') FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND query ~ '[.](claim|complete)[(]'"""


def costs(server: Server) -> None:
    """The stages of a pickup, and each process's CPU time for a drained job."""
    with site(server) as s, s.worker():
        _stages(s)
    for concurrency, count in (100, 500_000), (10, 200_000):
        with site(server) as s:
            s.fill(count)
            s.tidy()
            _shares(s, concurrency)


def _stages(s: Site) -> None:
    calls = {}
    for _ in range(200):
        time.sleep(0.03)
        sent = time.time()
        job_id = s.client.enqueue("async", {"sent": sent})
        calls[job_id] = (sent, time.time())
    stages = []
    for job_id, (sent, returned) in calls.items():
        job = s.client.wait(job_id, 10)
        inserted, claimed = job.created_at.timestamp(), job.claimed_at.timestamp()
        started = sent + job.result
        stages.append((inserted - sent, claimed - inserted, started - claimed, returned - sent))
    figures = [f"{1000 * statistics.median(each):.2f} ms" for each in zip(*stages, strict=True)]
    say("Pickup: to the insert; to the claim; to the handler", "; ".join(figures[:3]))
    say("The enqueue call alone", figures[3])


def _shares(s: Site, concurrency: int) -> None:
    def reading(pids: dict[str, int]) -> Counter[str]:
        """Nanoseconds, and the id of the last job that has ended."""
        found = Counter({"wall": time.monotonic_ns()})
        for name, pid in pids.items():
            found[name] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        found["jobs"] = s.sql("SELECT max(id) FROM {schema}.history")[0][0]
        return found

    with s.worker(concurrency=concurrency) as worker:
        time.sleep(0.3)
        pids = {name: pid for pid, name in s.sql(_BACKENDS)} | {"worker": worker.pid}
        before = reading(pids)
        time.sleep(2)
        spent = reading(pids) - before
    names = ("wall", "claim", "worker", "complete")
    figures = "; ".join(f"{spent[name] / spent['jobs'] / 1000:.1f} µs" for name in names)
    say(f"A job at concurrency {concurrency}: elapsed; CPU in claim; worker; completion", figures)
