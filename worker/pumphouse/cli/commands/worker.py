"""pumphouse worker: turns the options and a manifest into a worker's configuration."""

import os
from typing import TYPE_CHECKING, Any

import click

from pumphouse.cli import options
from pumphouse.cli.options import flag, option, port
from pumphouse.cli.process.signals import SignalHandler
from pumphouse.errors import ConfigurationError

if TYPE_CHECKING:
    from pumphouse.spec import WorkerGroup


@click.command()
@click.argument("app", metavar="[MODULE:APP]", required=False)
@option("--http", "URL", "Post each job to this URL as a CloudEvent.")
@option("--file -f", "FILE", "Run a WorkerGroup manifest. Options override it.")
@options.store
@options.listen_url
@option(
    "queues --queue -q",
    "NAME[:WEIGHT]",
    'Repeatable. By default the queues of the app\'s handlers, or "default".',
    multiple=True,
)
@option(
    "--dispatch",
    None,
    "Share the slots by weight (the default), or serve the queues in order.",
    type=click.Choice(["weighted", "strict"], case_sensitive=False),
)
@option(
    "--concurrency", "N", "Jobs that run at once. By default 20, and room for batches.", type=int
)
@option(
    "--poll-interval", "DURATION", "The longest a job waits when no hint arrives. By default 1s."
)
@option("--lease", "DURATION", "How soon a dead worker's jobs run again. By default 30s.")
@option("--drain-timeout", "DURATION", "How long jobs may finish after SIGTERM. By default 25s.")
@option("--max-jobs-per-child", "N", "Replace a child process after this many jobs.", type=int)
@option(
    "--max-child-memory", "SIZE", "Replace a child process that a job leaves larger, as in 500MiB."
)
@flag("--until-empty", "Exit once no job is due or running.")
@flag("--no-migrate", "Leave migrations to `pumphouse migrate`.")
@port("--status-port", "Serve /healthz, /readyz and /metrics, read-only, on every interface.")
@port("--api-port", "Serve the enqueue API on loopback.")
@flag("--reload", "Restart when a Python file here changes.")
def worker(
    app: str | None,
    http: str | None,
    file: str | None,
    url: str | None,
    schema: str | None,
    listen_url: str | None,
    queues: tuple[str, ...],
    until_empty: bool,
    no_migrate: bool,
    status_port: int | None,
    api_port: int | None,
    reload: bool,
    **given: Any,
) -> None:
    """Run jobs, with the handlers of a Python app or by posting them to an HTTP application.

    MODULE:APP is a pumphouse.App, found from this directory.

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
    given["queues"] = _weights(queues) if queues else None
    given["migrate"] = False if no_migrate else None
    for name in ("poll_interval", "lease", "drain_timeout"):
        given[name] = options.duration(given[name], f"--{name.replace('_', '-')}")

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


def _weights(queues: tuple[str, ...]) -> dict[str, int]:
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
