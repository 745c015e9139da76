"""pumphouse schedules"""

import re
from datetime import datetime
from typing import Any, get_args

import click

from pumphouse.cli import options
from pumphouse.cli.group import Group
from pumphouse.cli.job_options import with_job_options
from pumphouse.cli.options import option
from pumphouse.cli.output import json_text, note, print_json_list, styled, when
from pumphouse.client.client import Client
from pumphouse.errors import InvalidInput
from pumphouse.model.json_text import parse_args
from pumphouse.model.schedules import (
    CatchUp,
    Overlap,
    ScheduleOptions,
    ScheduleRecord,
    Tick,
    not_found,
)
from pumphouse.util.humanize import counted, plain

schedules = Group("schedules")

_TICKS_SHOWN = 3
_CATCH_UPS, _OVERLAPS = click.Choice(get_args(CatchUp)), click.Choice(get_args(Overlap))


@schedules.command("list")
@options.json
@options.store
def list_schedules(json: bool, url: str | None, schema: str | None) -> None:
    """List the schedules, with their last outcomes and next runs."""
    with Client(url, schema=schema) as client:
        records = client.schedules()
    if json:
        print_json_list(records)
    elif records:
        print("\n\n".join(map(_described, records)))
    else:
        note("There are no schedules.")


def _described(schedule: ScheduleRecord) -> str:
    def at(moment: datetime) -> str | None:
        return when(schedule.local(moment))

    recent = [f"{at(tick.at)}, {_outcome(tick)}" for tick in schedule.recent[:_TICKS_SHOWN]]
    if not recent and schedule.last_run_at:  # Only workers of release 0.1.0 have fired it.
        recent = [f"{at(schedule.last_run_at)}, job {schedule.last_job_id}"]
    lines = [
        ("When", f"{schedule.cron} in {schedule.timezone}" if schedule.cron else schedule.timing),
        ("Job", f"{schedule.kind} {json_text(schedule.args):.200} on the queue {schedule.queue}"),
        ("Tags", " ".join(f"{name}={value}" for name, value in schedule.tags.items())),
        ("Owner", f"{schedule.owner} (no worker)" if schedule.owner_is_absent else schedule.owner),
        *(("" if n else "Last", line) for n, line in enumerate(recent)),
        *(("" if n else "Next", at(run)) for n, run in enumerate(schedule.next_runs)),
        ("Error", schedule.error),
    ]
    facts = (f"  {name:5}  {plain(value)}" for name, value in lines if value)
    return "\n".join([styled(plain(schedule.name), bold=True), *facts])


def _outcome(tick: Tick) -> str:
    if tick.skipped == "overlap":
        return f"{counted(tick.count, 'tick')} skipped, since the last job had not ended"
    if tick.skipped:
        return f"{counted(tick.count, 'tick')} missed"
    return f"job {tick.job_id} {tick.state or 'pruned'}" + (
        f", run by {tick.by}" if tick.by else ""
    )


@schedules.command("set")
@click.argument("name")
@click.argument("words", metavar="[CRON] KIND [ARGS_JSON]", nargs=-1, required=True)
@option("--every", "DURATION", "In place of CRON, such as 5m.")
@option("--timezone", "ZONE", "Such as Europe/Berlin.", default="UTC")
@with_job_options(ScheduleOptions.__annotations__)
@option("--catch-up", None, "Runs for ticks that were missed.", type=_CATCH_UPS, default="one")
@option("--overlap", None, "While the last job has not ended.", type=_OVERLAPS, default="allow")
@options.force
@options.store
def set_schedule(
    name: str,
    words: tuple[str, ...],
    every: str | None,
    job_options: dict[str, Any],
    url: str | None,
    schema: str | None,
    **settings: Any,
) -> None:
    """Create or replace a schedule, and show its next runs.

    CRON is in quotes: five fields, or six with seconds first.
    """
    cron, rest = (words[0], words[1:]) if every is None else (None, words)
    if not 1 <= len(rest) <= 2 or (every and re.search(r"^@|\* ", words[0])):
        raise InvalidInput(
            "Give NAME, either CRON in quotes or --every, KIND, and optionally ARGS_JSON:"
            ' pumphouse schedules set nightly "0 3 * * *" report.build.'
        )
    with Client(url, schema=schema) as client:
        args = parse_args(rest[1]) if rest[1:] else {}
        client.set_schedule(name, cron, rest[0], every=every, args=args, **settings, **job_options)
        print(*map(_described, client.schedules(name=name)))


@schedules.command()
@click.argument("name")
@options.json
@options.store
def run(name: str, json: bool, url: str | None, schema: str | None) -> None:
    """Enqueue a schedule's job now, and print its id. The next tick stays as it is."""
    with Client(url, schema=schema) as client:
        job_id = client.run_schedule(name)
    print(json_text({"id": job_id}, indent=2) if json else job_id)


@schedules.command()
@click.argument("name")
@options.force
@options.store
def delete(name: str, force: bool, url: str | None, schema: str | None) -> None:
    """Delete a schedule. The jobs that it has made are kept."""
    with Client(url, schema=schema) as client:
        if not client.delete_schedule(name, force=force):
            raise not_found(name)
    print(plain(f'The schedule "{name}" is deleted.'))
