"""How much is traced: within a budget, by a sampler, and when nothing happens."""

import os
import time
from collections import Counter
from functools import partial

import psycopg

from pumphouse import NewJob
from tests.support.waiting import until
from tests.telemetry.helpers import (
    backdate,
    metric_total,
    new_traceparent,
    run_script,
    span_of_job,
    spans_of_operation,
    start_worker,
    trace_and_span_id,
    waterfall_spans,
)


def test_flood_stays_within_the_budget_is_counted_exactly_and_hides_no_failure(
    client, otlp, processes
):
    began = time.monotonic()
    env = otlp.environment | {"PUMPHOUSE_TRACE_BUDGET": 8}
    worker = start_worker(processes, client.url, env=env)
    jobs = [NewJob("on the loop")] * 2_000 + [NewJob("flaky", max_attempts=1)]
    *_, failure = client.enqueue_many(jobs)
    until(lambda: metric_total(otlp, "pumphouse.attempts") == 2_001)
    assert worker.terminate() == 0

    # The budget allows a burst of ten seconds, and each of its four shares may overdraw by one job.
    ours = len(otlp.spans()) - len(otlp.spans("work"))
    assert len(otlp.spans("work")) == len(spans_of_operation(otlp, "process")) - 1
    largest_job = 5 + max(Counter(span.parent_id for span in waterfall_spans(otlp)).values())
    assert 0 < ours <= 8 * (10 + time.monotonic() - began) + 4 * largest_job
    for name in ("pumphouse.pickup.duration", "messaging.process.duration"):
        assert metric_total(otlp, name) == 2_001
    failed = span_of_job(otlp, "process", failure)
    assert f"trace_id={failed.trace_id} Job {failure} (flaky) failed" in worker.stderr
    ids = {span.span_id for span in otlp.spans()}
    assert {span.parent_id for span in otlp.spans()} <= ids | {""}
    assert {span_id for span in otlp.spans() for _, span_id in span.links} <= ids


def test_job_past_the_budget_still_joins_its_handlers_spans_to_the_producer(
    client, otlp, processes
):
    start_worker(processes, client.url, env=otlp.environment | {"PUMPHOUSE_TRACE_BUDGET": 0.001})
    for _ in range(4):  # Each of the first three jobs may be traced from a different share.
        request = new_traceparent()
        client.wait(client.enqueue("on a thread", traceparent=request))

    until(
        lambda: (
            trace_and_span_id(request)
            in [(span.trace_id, span.parent_id) for span in otlp.spans("work")]
        )
    )


def test_slow_pickup_is_kept_though_its_producer_was_not_sampled(client, otlp, processes):
    request = new_traceparent("00")
    slow = client.enqueue("noop", traceparent=request)
    with psycopg.connect(client.url) as database:
        backdate(database, slow, 0.1)
    worker = start_worker(processes, client.url, env=otlp.environment)
    for _ in range(10):
        client.wait(client.enqueue("noop", traceparent=request))
    assert worker.terminate() == 0

    assert trace_and_span_id(request) in span_of_job(otlp, "pickup", slow).links
    assert min(span.end - span.start for span in spans_of_operation(otlp, "pickup")) > 0.099e9


def test_chosen_sampler_overrides_the_budget(client, otlp, processes):
    request = new_traceparent()
    env = otlp.environment | {"OTEL_TRACES_SAMPLER": "always_on", "PUMPHOUSE_TRACE_BUDGET": 1}
    env["OTEL_BSP_MAX_QUEUE_SIZE"] = 10_000  # These jobs have more spans than the default holds.
    ids = client.enqueue_many([NewJob("noop")] * 500, traceparent=request)
    start_worker(processes, client.url, env=env)

    until(lambda: len(spans_of_operation(otlp, "process")) == len(ids))
    spans = spans_of_operation(otlp, "process")
    assert len({span.trace_id for span in spans}) == len(ids)
    assert {tuple(span.links) for span in spans} == {(trace_and_span_id(request),)}


def test_sampler_that_keeps_nothing_drops_failures_too(client, otlp, processes):
    env = otlp.environment | {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": 0}
    worker = start_worker(processes, client.url, env=env)
    client.wait(client.enqueue("flaky", traceparent=new_traceparent()))
    assert worker.terminate() == 0

    assert metric_total(otlp, "pumphouse.attempts") == 2
    assert not otlp.spans()


IDLE = """
import asyncio, sys
import psycopg
from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
from pumphouse import App, Worker

PsycopgInstrumentor().instrument()
app = App()

@app.handler("query")
def query(job):
    with psycopg.connect(sys.argv[1]) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT 'from the handler'")

async def main():
    async with Worker(app, sys.argv[1], poll_interval=0.02):
        await asyncio.to_thread(open, "idle-until")

asyncio.run(main())
"""


def test_idle_pump_counts_its_polls_and_makes_no_span_even_with_the_driver_instrumented(
    client, otlp, processes, tmp_path
):
    os.mkfifo(gate := tmp_path / "idle-until")
    worker = processes.python("-c", IDLE, client.url, env=otlp.environment)
    polls = partial(metric_total, otlp, "pumphouse.polls", wake_source="timer", outcome="empty")
    worker.wait_until(lambda: polls() >= 30)
    process = span_of_job(otlp, "process", client.enqueue("query"))
    gate.write_text("")
    assert worker.wait() == 0

    [query] = otlp.spans("SELECT")
    assert query.parent_id == process.span_id
    names = {span.name for span in otlp.spans() if span not in waterfall_spans(otlp)} - {"hint"}
    assert names == {"poll", "claim", "pickup default", "process default", "SELECT"}
    assert len(otlp.spans("poll")) == 1


def test_empty_polls_are_traced_on_request(sqlite_url, otlp, processes):
    env = otlp.environment | {"PUMPHOUSE_TRACE_EMPTY_POLLS": "true"}
    start_worker(processes, sqlite_url, env=env)

    poll = until(lambda: otlp.spans("poll"))[0]
    assert poll.attributes["pumphouse.wake_source"] == "timer"
    assert poll.attributes["pumphouse.outcome"] == "empty"


def test_producer_in_a_tight_loop_keeps_within_the_budget(sqlite_url, otlp, processes):
    script = """
import sys, pumphouse
with pumphouse.Client(sys.argv[1]) as client:
    for _ in range(200):
        client.enqueue("noop")
"""
    run_script(processes, script, sqlite_url, env=otlp.environment | {"PUMPHOUSE_TRACE_BUDGET": 2})

    assert 5 <= len(otlp.spans("send default")) < 60
