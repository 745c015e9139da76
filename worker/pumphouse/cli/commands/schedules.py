"""pumphouse schedules"""

import re
from datetime import datetime
from typing import Annotated, Any

import typer

from pumphouse.cli import options
from pumphouse.cli.job_options import with_job_options
from pumphouse.cli.options import Force, Json, Schema, Url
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

schedules = typer.Typer()

_TICKS_SHOWN = 3
_Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


@schedules.command("list")
def list_schedules(json: Json = False, url: Url = None, schema: Schema = None) -> None:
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
@with_job_options(ScheduleOptions.__annotations__)
def set_schedule(
    name: _Name,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[CRON] KIND [ARGS_JSON]",
            help="CRON is in quotes: five fields, or six with seconds first.",
        ),
    ],
    every: Annotated[
        str | None, options.option("DURATION", "In place of CRON, such as 5m.")
    ] = None,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Berlin.")] = "UTC",
    *,
    job_options: dict[str, Any],
    catch_up: Annotated[CatchUp, typer.Option(help="Runs for ticks that were missed.")] = "one",
    overlap: Annotated[Overlap, typer.Option(help="While the last job has not ended.")] = "allow",
    force: Force = False,
    url: Url = None,
    schema: Schema = None,
) -> None:
    """Create or replace a schedule, and show its next runs."""
    cron, rest = (words[0], words[1:]) if every is None else (None, words)
    if not 1 <= len(rest) <= 2 or (every and re.search(r"^@|\* ", words[0])):
        raise InvalidInput(
            "Give NAME, either CRON in quotes or --every, KIND, and optionally ARGS_JSON:"
            ' pumphouse schedules set nightly "0 3 * * *" report.build.'
        )
    with Client(url, schema=schema) as client:
        client.set_schedule(
            name,
            cron,
            rest[0],
            every=every,
            args=parse_args(rest[1]) if rest[1:] else {},
            timezone=timezone,
            catch_up=catch_up,
            overlap=overlap,
            force=force,
            **job_options,
        )
        print(*map(_described, client.schedules(name=name)))


@schedules.command()
def run(name: _Name, json: Json = False, url: Url = None, schema: Schema = None) -> None:
    """Enqueue a schedule's job now, and print its id. The next tick stays as it is."""
    with Client(url, schema=schema) as client:
        job_id = client.run_schedule(name)
    print(json_text({"id": job_id}, indent=2) if json else job_id)


@schedules.command()
def delete(name: _Name, force: Force = False, url: Url = None, schema: Schema = None) -> None:
    """Delete a schedule. The jobs that it has made are kept."""
    with Client(url, schema=schema) as client:
        if not client.delete_schedule(name, force=force):
            raise not_found(name)
    print(plain(f'The schedule "{name}" is deleted.'))
