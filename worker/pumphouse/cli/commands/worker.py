"""pumphouse worker: turns the options and a manifest into a worker's configuration."""

import os
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from pumphouse.cli import options
from pumphouse.cli.options import option, port
from pumphouse.cli.process.signals import SignalHandler
from pumphouse.errors import ConfigurationError

if TYPE_CHECKING:
    from pumphouse.spec import WorkerGroup


class Dispatch(StrEnum):
    WEIGHTED = "weighted"
    STRICT = "strict"


def worker(
    app: Annotated[
        str | None,
        typer.Argument(metavar="MODULE:APP", help="A pumphouse.App, found from this directory."),
    ] = None,
    http: Annotated[
        str | None, typer.Option(metavar="URL", help="Post each job to this URL as a CloudEvent.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            "--file", "-f", metavar="FILE", help="Run a WorkerGroup manifest. Options override it."
        ),
    ] = None,
    url: options.Url = None,
    schema: options.Schema = None,
    listen_url: options.ListenUrl = None,
    queues: Annotated[
        list[str] | None,
        typer.Option(
            "--queue",
            "-q",
            metavar="NAME[:WEIGHT]",
            help='Repeatable. By default the queues of the app\'s handlers, or "default".',
        ),
    ] = None,
    dispatch: Annotated[
        Dispatch | None,
        typer.Option(
            case_sensitive=False,
            help="Share the slots by weight (the default), or serve the queues in order.",
        ),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Jobs that run at once. By default 20, and room for batches."
        ),
    ] = None,
    poll_interval: Annotated[
        str | None,
        option("DURATION", "The longest a job waits when no hint arrives. By default 1s."),
    ] = None,
    lease: Annotated[
        str | None, option("DURATION", "How soon a dead worker's jobs run again. By default 30s.")
    ] = None,
    drain_timeout: Annotated[
        str | None, option("DURATION", "How long jobs may finish after SIGTERM. By default 25s.")
    ] = None,
    max_jobs_per_child: Annotated[
        int | None, typer.Option(metavar="N", help="Replace a child process after this many jobs.")
    ] = None,
    max_child_memory: Annotated[
        str | None,
        option("SIZE", "Replace a child process that a job leaves larger, as in 500MiB."),
    ] = None,
    until_empty: Annotated[
        bool, typer.Option("--until-empty", help="Exit once no job is due or running.")
    ] = False,
    no_migrate: Annotated[
        bool, typer.Option("--no-migrate", help="Leave migrations to `pumphouse migrate`.")
    ] = False,
    status_port: Annotated[
        int | None, port("Serve /healthz, /readyz and /metrics, read-only, on every interface.")
    ] = None,
    api_port: Annotated[int | None, port("Serve the enqueue API on loopback.")] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when a Python file here changes.")
    ] = False,
) -> None:
    """Run jobs, with the handlers of a Python app or by posting them to an HTTP application.

    SIGTERM or Ctrl-C lets running jobs finish. A second one stops them at once.
    """
    signals = SignalHandler()
    # These imports are slow, so they come after the signal handlers are installed.
    from pumphouse.cli.process import supervisor
    from pumphouse.cli.process.config import Plan

    if app and http:
        raise ConfigurationError("MODULE:APP and --http are both given: give one of them.")
    if until_empty and reload:
        raise ConfigurationError("--until-empty and --reload are both given: give one of them.")
    given = {
        "queues": _weights(queues) if queues else None,
        "dispatch": dispatch and dispatch.value,
        "concurrency": concurrency,
        "poll_interval": options.duration(poll_interval, "--poll-interval"),
        "lease": options.duration(lease, "--lease"),
        "drain_timeout": options.duration(drain_timeout, "--drain-timeout"),
        "max_jobs_per_child": max_jobs_per_child,
        "max_child_memory": max_child_memory,
        "migrate": False if no_migrate else None,
    }

    def plan() -> Plan:
        in_pod = not (app or http or file)
        group = _group(file) if file or in_pod else None
        return Plan(
            app=app,
            http=http,
            group=group,
            in_pod=in_pod,
            url=url,
            schema=schema,
            listen_url=listen_url,
            settings={name: value for name, value in given.items() if value is not None},
            api_port=api_port,
            until_empty=until_empty,
        )

    watched = [".", *([file] if file else [])] if reload else []
    supervisor.run(signals, plan, status_port, watched)


def _weights(queues: list[str]) -> dict[str, int]:
    weights: dict[str, int] = {}
    for text in queues:
        name, colon, weight = text.rpartition(":")
        if not (colon and weight.lstrip("-").replace(".", "", 1).isdecimal()):
            name, weight = text, "1"  # A name may hold a colon.
        if not weight.isdecimal() or len(weight) > 9:
            raise ConfigurationError(f"--queue {text:.140}: a weight is a whole number, from 1.")
        if name in weights:
            raise ConfigurationError(f"--queue {name:.140} is given twice: give it once.")
        weights[name] = int(weight)
    return weights


def _group(file: str | None) -> "WorkerGroup":
    from pumphouse import spec

    if file:
        return spec.load_file(file)
    if manifest := os.environ.get("PUMPHOUSE_WORKERGROUP"):
        return spec.from_pump_json(manifest)
    raise ConfigurationError("Nothing to run: give MODULE:APP, --http URL or -f workergroup.yaml.")
