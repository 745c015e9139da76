"""pumphouse enqueue"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from msgspec import structs

from pumphouse.cli import options
from pumphouse.cli.job_options import with_job_options
from pumphouse.cli.json_input import read_rows
from pumphouse.cli.options import duration, flag, option
from pumphouse.cli.output import Status, json_text, note, print_json_list, progress
from pumphouse.client import bulk
from pumphouse.client.client import Client
from pumphouse.errors import InvalidInput
from pumphouse.model import inserts
from pumphouse.model.jobs import NewJob, State
from pumphouse.model.json_text import parse_args
from pumphouse.model.options import BY_NAME
from pumphouse.telemetry import environment
from pumphouse.util.humanize import counted, error_summary

_PROGRESS_EVERY = 1_000


@click.command()
@click.argument("kind")
@click.argument("args_json", required=False)
@option("--file -f", "PATH", "A job for each line of JSON. - is standard input.")
@with_job_options(BY_NAME)
@flag("--wait", "Wait for the end, and exit with 1 unless it succeeds.")
@option("--wait-timeout", "DURATION", "Wait, but only this long.")
@option("--traceparent", "TEXT", "The W3C trace to continue.", envvar="TRACEPARENT")
@option("--tracestate", "TEXT", "That trace's state.", envvar="TRACESTATE")
@options.json
@options.store
def enqueue(
    kind: str,
    args_json: str | None,
    file: str | None,
    job_options: dict[str, Any],
    wait: bool,
    wait_timeout: str | None,
    json: bool,
    url: str | None,
    schema: str | None,
    **trace: str | None,
) -> int:
    """Add a job and print its id. With --file, add a job for each line, or else none at all.

    KIND is the name of the job's handler. ARGS_JSON is by default {}.
    """
    wait_seconds = duration(wait_timeout, "--wait-timeout")
    wait = wait or wait_seconds is not None
    job = NewJob(kind, {} if args_json is None else parse_args(args_json), **job_options)
    inserts.options_of(job)  # The options are checked before a long input is read.
    if file is not None and args_json is not None:
        raise InvalidInput("ARGS_JSON and --file are both given: give one of them.")
    if file is not None and (job.idempotency_key or job.coalesce_key):
        key = "--idempotency-key" if job.idempotency_key else "--coalesce-key"
        raise InvalidInput(f"{key} would merge every line of --file into one job: leave it out.")

    with Client(url, schema=schema) as client:
        with _tracing():
            if file is None:
                ids: Sequence[int] = client.enqueue_many([job], **trace)
            else:
                ids = _enqueue_file(client, job, file, **trace)
        if not json:
            sys.stdout.writelines(f"{job_id}\n" for job_id in ids)
            sys.stdout.flush()
        try:
            states = _wait(client, ids, wait_seconds) if wait else None
        finally:  # The ids are printed even if the wait is cut short.
            if json:
                records = client.inspector.raw_jobs(ids) if wait else ({"id": i} for i in ids)
                if file is None:
                    print(*(json_text(each, indent=2) for each in records))
                else:
                    print_json_list(records)
        if states:
            note(_outcome(client, ids[0]) if file is None else _outcomes(states))
    return Status.FAILED if states and states.keys() != {State.SUCCEEDED} else 0


@contextmanager
def _tracing() -> Iterator[None]:
    """Trace the block if an exporter is set. The SDK is slow to import, so it is not otherwise."""
    if not environment.exporters("TRACES"):
        yield
        return
    from pumphouse.telemetry.setup import configure

    telemetry = configure("pumphouse-enqueue")
    try:
        yield
    finally:
        telemetry.shutdown()


def _enqueue_file(
    client: Client, template: NewJob, path: str, **trace: str | None
) -> Sequence[int]:
    client.inspector.verify()  # A pipe can be read only once, so find out about the store first.
    with read_rows(path) as rows, progress("Enqueueing", rows.total) as advance:

        def jobs() -> Iterator[NewJob]:
            for done, args in enumerate(rows.args):
                if done % _PROGRESS_EVERY == 0:
                    advance(done)
                yield structs.replace(template, args=args)

        if not rows.total:
            note("The input has no lines, so nothing was enqueued.")
        return client.enqueue_stream(jobs(), **trace)


def _wait(client: Client, ids: Sequence[int], timeout: float | None) -> Counter[State]:
    with progress("Waiting", len(ids)) as advance:
        return bulk.wait_for_all(client, ids, timeout, advance)


def _outcome(client: Client, job_id: int) -> str:
    job = client.inspector.raw_job(job_id)
    if job.result_lost:
        return f"Job {job_id} succeeded. {error_summary(job.error)}"
    if job.state is State.SUCCEEDED:
        result = "" if job.result is None else f": {json_text(job.result)}"
        return f"Job {job_id} succeeded{result or '.'}"
    if job.state is State.FAILED:
        return f"Job {job_id} failed: {error_summary(job.error)}"
    return f"Job {job_id} was cancelled."


def _outcomes(states: Counter[State]) -> str:
    return ", ".join(f"{counted(number, 'job')} {state}" for state, number in states.items()) + "."
