"""The spans of steps, as a real OTLP receiver gets them."""

from contextlib import closing
from itertools import product
from string import ascii_lowercase

import pytest

from pumphouse import Client
from pumphouse.telemetry.step_span import MOST_NAMES
from tests.support.http_client import call
from tests.support.otlp import Receiver
from tests.support.processes import Processes, free_port
from tests.support.store_access import ManualPump
from tests.support.waiting import until
from tests.telemetry.helpers import (
    JOB_ID,
    metric_total,
    new_traceparent,
    spans_of_operation,
    start_worker,
    trace_and_span_id,
)

pytestmark = pytest.mark.xdist_group("step traces")

APP, NAME = "tests.telemetry.step_tasks:app", "pumphouse.step.name"


@pytest.fixture(scope="module")
def traced(postgres_server, tmp_path_factory):
    url, port = postgres_server.create_database(), free_port()
    with Receiver() as otlp, closing(Processes(tmp_path_factory.mktemp("steps"))) as processes:
        start_worker(processes, url, "--api-port", port, app=APP, env=otlp.environment)
        with Client(url) as client:
            yield client, otlp, port
    postgres_server.drop_database(url)


def children_of(otlp, parent, count):
    def found():
        return [span for span in otlp.spans() if span.parent_id == parent.span_id]

    until(lambda: len(found()) >= count)
    return sorted(found(), key=lambda span: span.start)


@pytest.mark.parametrize("kind", ["async", "thread", "process"])
def test_each_step_is_a_span_once_and_each_run_links_to_the_one_before(traced, kind):
    client, otlp, _ = traced
    job_id = client.wait(client.enqueue(kind), 60).id

    def runs():
        spans = spans_of_operation(otlp, "process")
        return sorted(
            (s for s in spans if s.attributes[JOB_ID] == str(job_id)), key=lambda s: s.start
        )

    until(lambda: len(runs()) == 3)
    failed, suspended, last = runs()
    assert [run.attributes["pumphouse.outcome"] for run in runs()] == [
        "error",
        "suspended",
        "succeeded",
    ]
    assert last.links == [(suspended.trace_id, suspended.span_id)]
    [broken] = children_of(otlp, failed, 1)
    (charge, asleep), (awake, ship) = (children_of(otlp, run, 2) for run in (suspended, last))
    assert asleep.name == awake.name == "sleep nap" and not asleep.proto.status.code
    assert (broken.name, broken.attributes["error.type"]) == ("step charge", "KeyError")
    assert "secret" not in str(broken.proto)
    assert (charge.name, charge.attributes) == ("step charge", {NAME: "charge"})
    assert [span.name for span in children_of(otlp, charge, 1)] == ["bank"]
    assert (ship.name, ship.attributes[NAME]) == ("step ship order-#", f"ship order-{job_id}")
    assert not suspended.proto.status.code


async def test_a_step_that_is_recorded_over_http_is_a_span_of_its_length(traced):
    client, otlp, port = traced
    job_id, traceparent = client.enqueue("kind", queue="http"), new_traceparent()
    with closing(ManualPump(client.store)) as pump:
        await pump.claim("http")
    headers = {"Pumphouse-Token": f"{job_id}-{pump.tokens[job_id]}", "traceparent": traceparent}

    assert call(port, f"/jobs/{job_id}/steps/remote?took=1h", "PUT", "1", headers).status == 200

    [span] = until(lambda: [each for each in otlp.spans() if each.attributes.get(NAME) == "remote"])
    assert (span.trace_id, span.parent_id) == trace_and_span_id(traceparent)
    assert (span.end - span.start) / 1e9 == pytest.approx(3600, abs=60)


def test_the_names_of_steps_make_no_series_and_few_span_names(processes, otlp, client):
    worker = start_worker(processes, client.url, app=APP, env=otlp.environment)
    names = ["zq" + "".join(pair) for pair in product(ascii_lowercase[:15], repeat=2)]
    client.wait(client.enqueue("many", names), 60)
    until(lambda: metric_total(otlp, "pumphouse.attempts", outcome="succeeded"))
    assert worker.terminate() == 0

    spans = spans_of_operation(otlp, "step")
    assert sorted(span.attributes[NAME] for span in spans) == names
    assert len({span.name for span in spans}) == MOST_NAMES + 1
    assert not [point for point in otlp.points() if "zq" in str(point.attributes)]
