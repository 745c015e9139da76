"""Fills a PostgreSQL store with a day's jobs, by SQL."""

import time

from msgspec import json

from benchmarks.wide.figures import fill_month
from benchmarks.wide.measure import BenchStore
from pumphouse import NewJob
from pumphouse.model.failures import group_of
from pumphouse.model.workers import HintState, WorkerReport
from pumphouse.stores.base import Mode

QUEUES = [f"q{n:03}" for n in range(1_000)]
ERRORS = ["LookupError: Order %s not found", *(f"Error{c}: at %s" for c in "ABCDEFGHIJKLMNOPQRS")]

_DAY = 86_400_000_000
_WORKERS, _ROLLOUTS = 50, 24
# The failures are a flood in the day's first half, and one job in 5,000 besides. Four in five have
# the first error. A tenth of the jobs have tags, and a fiftieth have each key.
_HISTORY = """INSERT INTO {schema}.history (id, run_at, created_at, claimed_at, started_at,
        finished_at, precedence, attempt, state, after_any_outcome, wake_source, wait_cause, queue,
        kind, args, worker, idempotency_key, coalesce_key, ordering_key, concurrency_key, tags,
        error, error_group)
    SELECT n, at, at, at + 900, at + 1000 + n %% 977, at + 3000, 0, 1,
        CASE WHEN fault IS NULL THEN {succeeded} ELSE {failed} END, 0, n %% 4, 0,
        'q' || lpad((n %% 1000)::text, 3, '0'), 'k' || n %% 50,
        json_build_object('order', n, 'email', 'user' || n || '@example.com')::text,
        'pod-' || (n - 1) * %(rollouts)d / %(jobs)d || '-' || n %% %(workers)d,
        CASE n %% 50 WHEN 1 THEN 'request-' || n END,
        CASE n %% 50 WHEN 2 THEN 'report-' || n %% 5000 END,
        CASE n %% 50 WHEN 3 THEN 'account-' || n / 1000 END,
        CASE n %% 50 WHEN 4 THEN 'tenant-' || n %% 500 END,
        CASE n %% 10 WHEN 5 THEN
            json_build_object('customer', (n / 100)::text, 'plan', 'free')::text END,
        format((ARRAY%(errors)s)[fault], n) || %(traceback)s, (ARRAY%(groups)s)[fault]
    FROM generate_series(1::bigint, %(jobs)d) n, LATERAL (
        SELECT %(now)d - (%(jobs)d - n) * %(gap)d AS at, CASE
            WHEN n %% 5000 <> 0 AND n - %(jobs)d / 10 NOT BETWEEN 1 AND %(failures)d THEN NULL
            WHEN n / 50 %% 5 > 0 THEN 1 ELSE 2 + n %% 19 END AS fault
    ) made"""
_RELATED = (
    """INSERT INTO {schema}.tag SELECT key, value, id
    FROM {schema}.history, json_each_text(tags::json) WHERE tags IS NOT NULL""",
    """INSERT INTO {schema}.inbox (kind, idempotency_key, job_id)
    SELECT kind, idempotency_key, id FROM {schema}.history WHERE idempotency_key IS NOT NULL""",
    "SELECT setval('{schema}.job_id', max(id)) FROM {schema}.history",
)
_TRACEBACK = "\n\nTraceback (most recent call last):\n" + "".join(
    f'  File "/app/module_{n}.py", line {n * 37}, in step_{n}\n    return step_{n + 1}(order)\n'
    for n in range(52)
)


def _waiting(n: int) -> NewJob:
    return NewJob(
        f"k{n % 50}",
        {"order": n},
        queue=QUEUES[n % len(QUEUES)],
        delay=86_400 * (n % 7 == 0),
        tags={"plan": "free"} if n % 11 == 0 else None,
        ordering_key=f"live-{n}" if n % 101 == 0 else None,
    )


def _register_workers(store: BenchStore, now: int) -> None:
    rows = []
    for rollout in range(_ROLLOUTS):
        seen_at = now - (_ROLLOUTS - 1 - rollout) * _DAY // _ROLLOUTS
        for place in range(_WORKERS):
            report = WorkerReport(
                name=f"pod-{rollout}-{place}",
                host="bench",
                owners=[],
                queues=QUEUES[place::_WORKERS],
                kinds=None,
                concurrency=10,
                running=0,
                poll_interval=1,
                state="running",
                hints=HintState.FLOWING,
                uptime=86_400 / _ROLLOUTS,
            )
            rows.append(f"('{report.name}', {seen_at}, 1, '{json.encode(report).decode()}')")
    with store.client.store.session(Mode.LONG) as session:
        insert = store.client.store.dialect.expand("INSERT INTO {schema}.past_worker")
        session.execute(f"{insert} (name, seen_at, has_left, report) VALUES {', '.join(rows)}", ())


def fill_day(store: BenchStore, jobs: int, failures: int) -> None:
    """Adds retained jobs, up to 200,000 that wait, the workers of a day, and a month's figures."""
    now = time.time_ns() // 1000
    groups = [group_of(each % 1) for each in ERRORS]
    sizes = {"jobs": jobs, "failures": failures, "rollouts": _ROLLOUTS, "workers": _WORKERS}
    texts = {"errors": ERRORS, "groups": groups, "traceback": f"'{_TRACEBACK}'"}
    store.sql(_HISTORY % {**sizes, **texts, "now": now, "gap": _DAY // jobs})
    for text in _RELATED:
        store.sql(text)
    store.fill(min(200_000, jobs // 5), _waiting)
    _register_workers(store, now)
    fill_month(store, int(time.time()))
