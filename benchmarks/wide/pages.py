"""Searches and the dashboard's pages on a large store.

Run this module to choose the size, or to keep the store for another run.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, quote
from urllib.request import Request, urlopen

from benchmarks.harness.clock import wait_until
from benchmarks.harness.install import cache_directory
from benchmarks.harness.postgres import Server, start_server
from benchmarks.wide.figures import fill_month
from benchmarks.wide.measure import (
    BenchStore,
    free_port,
    fresh_store,
    print_row,
    python_module,
    timed,
)
from benchmarks.wide.retained import ERRORS, fill_day
from pumphouse import Client, NewJob
from pumphouse.model import failures, filters

# Each text is formatted with the values of `_places`.
_LOOK_UPS = (
    *("", "state=failed", "state=pending", "state=cancelled", "due=true", "due=false"),
    *("tag=customer=42", "tag=plan=free", "tag=plan=free&tag=customer=42", "tag=plan=none"),
    *("idempotency_key=request-51", "coalesce_key=report-2", "ordering_key=account-1"),
    *("concurrency_key=tenant-4", "key=account-1", "key=live-101", "key=none"),
    *("worker=pod-3-7", "worker=pod-23-7", "until={noon}", "since={noon}&until={later}"),
    *("ended_since={noon}&ended_until={later}", "state=failed&queue=q003", "error_group={common}"),
    *("error_group={rare}", "state=succeeded&queue=q003&before={middle}"),
)
# No index has these, so a page stops at its bound.
_SCANS = (
    *("kind=none", "worker=none", "retrying=true", "text=none", "text=顧客", "brief_text=none"),
    *("state=failed&text=none", "state=failed&kind=none", "tag=plan=free&kind=none"),
)
_TEXTS = ("{middle}", "account-1", "customer=42", "free", "k1", "q003", "pod-3-7", "none")
_GROUPS = ("", "kind=k3", "ended_since={noon}", "queue=q003", "tag=plan=free", "text=order")
_PATHS = (
    *("/", "/?window=24h", "/?window=24h&queue=q003", "/queues", "/queues/show?name=q003"),
    *("/workers", "/workers/show?name=pod-3-7", "/schedules", "/actions", "/jobs/{middle}"),
    *(f"/jobs?{query}" for query in (*_LOOK_UPS, *_SCANS)),
    *(f"/search?q={text}" for text in _TEXTS),
    *(f"/failures?{query}" for query in (*_GROUPS, "order=count")),
)


def _places(store: BenchStore) -> dict[str, object]:
    [(middle, created_at)] = store.sql(
        "SELECT id, created_at FROM {schema}.history"
        " WHERE id = (SELECT max(id) / 2 FROM {schema}.history)"
    )
    noon = datetime.fromtimestamp(created_at // 10**6, UTC)
    return {
        "middle": middle,
        "noon": f"{noon:%FT%TZ}",
        "later": f"{noon + timedelta(minutes=5):%FT%TZ}",
        "common": failures.key_of(failures.group_of(ERRORS[0] % 1)),
        "rare": failures.key_of(failures.group_of(ERRORS[1] % 1)),
    }


def dashboard(server: Server) -> None:
    """Each search and page with ten million retained and 200,000 waiting jobs."""
    with fresh_store(server) as store:
        fill_day(store, 10_000_000, 500_000)
        _time_all(store)
        _time_retry(store)


def _time_all(store: BenchStore, only: str = "") -> None:
    places, inspector = _places(store), store.client.inspector

    def where(query: str) -> filters.JobFilter:
        return filters.from_text(parse_qsl(query.format(**places)))

    calls: dict[str, partial[object]] = {}
    for query in _LOOK_UPS:
        calls[f"`client.jobs`, `{query}`"] = partial(store.client.jobs, **where(query))
    for query in (*_LOOK_UPS, *_SCANS):
        calls[f"A page, `{query}`"] = partial(inspector.page, where(query), 50)
        calls[f"A count to 1,000, `{query}`"] = partial(inspector.count, where(query), 1_000)
    for text in _TEXTS:
        calls[f"The search box, `{text}`"] = partial(inspector.lookup, text.format(**places))
    for query in _GROUPS:
        calls[f"Failure groups, `{query}`"] = partial(inspector.failure_groups, where(query))
    calls["Failure groups, counted exactly"] = partial(inspector.failure_groups, exact=True)
    for label, call in calls.items():
        if only in label:
            print_row(label, timed(call, 5))
    if paths := tuple(path.format(**places) for path in _PATHS if only in f"Dashboard, `{path}`"):
        _time_pages(store, paths)


def _time_retry(store: BenchStore) -> None:
    """Retries every failed job from the dashboard, which uses the store's failures up."""
    with _dashboard(store) as site:

        def press(label: str, path: str, form: str, sign: str) -> str:
            began = time.perf_counter()
            request = Request(site + path, form.encode(), {"Origin": site})
            action = str(urlopen(request).url)
            wait_until(lambda: sign in urlopen(action).read().decode(), 3600, 0.25)
            print_row(
                f"Dashboard, {label} every failed job", f"{time.perf_counter() - began:.1f} s"
            )
            return action.removeprefix(site)

        action = press("counting", "/jobs", "verb=retry&where=state%3Dfailed", "/confirm")
        press("retrying", f"{action}/confirm", "", 'id="result"')


def home(server: Server) -> None:
    """The home page with 30 days of figures of 1,000 queues, and then with jobs waiting in each."""
    with fresh_store(server) as store:
        fill_month(store, int(time.time()))
        _time_pages(store, ("/", "/?window=24h", "/?window=30d", "/?window=30d&queue=q003"))
        store.fill(20_000, lambda n: NewJob("async", queue=f"q{n % 1_000:03}"))
        store.vacuum()
        _time_pages(store, ("/",), " with jobs waiting in 1,000 queues")


@contextmanager
def _dashboard(store: BenchStore) -> Iterator[str]:
    port = free_port()
    with python_module("pumphouse", "dashboard", f"--port={port}", "--url", store.url, port=port):
        yield f"http://127.0.0.1:{port}"


def _time_pages(store: BenchStore, paths: tuple[str, ...], note: str = "") -> None:
    with _dashboard(store) as site:
        for path in paths:
            url = site + quote(path, "/?&=")
            print_row(f"Dashboard, `{path}`{note}", timed(lambda url=url: urlopen(url).read(), 7))


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000_000, help="retained (%(default)s)")
    parser.add_argument("--failures", type=int, help="default: a twentieth of the jobs")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep or reuse a store there")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows with this in them")
    parser.add_argument("--retry", action="store_true", help="end by retrying all the failures")
    given = parser.parse_args()
    with start_server(cache_directory(), keep=given.keep) as server:
        with server.connect() as admin:
            is_new = admin.value("SELECT count(*) FROM pg_database WHERE datname = 'day'") == "0"
            if is_new:  # The store gets its name only once it is complete.
                with fresh_store(server) as store:
                    fill_day(store, given.jobs, given.failures or given.jobs // 20)
                admin.execute("ALTER DATABASE bench RENAME TO day")
        with Client(url := f"{server.url}/day?sslmode=disable") as client:
            _time_all(store := BenchStore(url, client), given.only)
            if given.retry:
                _time_retry(store)


if __name__ == "__main__":
    _main()
