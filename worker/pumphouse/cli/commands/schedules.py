"""pumphouse schedules"""

from contextlib import suppress
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from pumphouse.cli import options
from pumphouse.cli.job_options import with_job_options
from pumphouse.cli.options import Force, Json, Schema, Url
from pumphouse.cli.output import Status, json_text, note, print_json_list, styled, when
from pumphouse.client.client import Client
from pumphouse.model.json_text import parse_args
from pumphouse.model.schedules import CatchUp, Overlap, ScheduleOptions, ScheduleRecord
from pumphouse.util.humanize import plain

schedules = typer.Typer()

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


@schedules.command("list")
def list_schedules(json: Json = False, url: Url = None, schema: Schema = None) -> None:
    """List the schedules, with their next runs."""
    with Client(url, schema=schema) as client:
        records = client.schedules()
    if json:
        print_json_list(records)
    elif records:
        print("\n\n".join(map(_described, records)))
    else:
        note("There are no schedules.")


def _described(schedule: ScheduleRecord) -> str:
    runs = schedule.next_runs
    with suppress(LookupError):  # Another machine may know a time zone that this one does not.
        runs = [run.astimezone(ZoneInfo(schedule.timezone)) for run in runs]
    last = schedule.last_run_at and f"{when(schedule.last_run_at)}, job {schedule.last_job_id}"
    lines = [
        ("Cron", f"{schedule.cron} in {schedule.timezone}"),
        ("Job", f"{schedule.kind} {json_text(schedule.args):.200} on the queue {schedule.queue}"),
        ("Owner", f"{schedule.owner} (no worker)" if schedule.owner_is_absent else schedule.owner),
        ("Last", last),
        *(("" if n else "Next", when(run)) for n, run in enumerate(runs)),
        ("Error", schedule.error),
    ]
    facts = (f"  {name:5}  {plain(value)}" for name, value in lines if value)
    return "\n".join([styled(plain(schedule.name), bold=True), *facts])


@schedules.command("set")
@with_job_options(ScheduleOptions.__annotations__)
def set_schedule(
    name: _Name,
    cron: Annotated[
        str,
        typer.Argument(metavar="CRON", help="In quotes: five fields, or six with seconds first."),
    ],
    kind: options.Kind,
    args: Annotated[str, typer.Argument(metavar="ARGS_JSON")] = "{}",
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
    with Client(url, schema=schema) as client:
        client.set_schedule(
            name,
            cron,
            kind,
            args=parse_args(args),
            timezone=timezone,
            catch_up=catch_up,
            overlap=overlap,
            force=force,
            **job_options,
        )
        print(*(_described(each) for each in client.schedules() if each.name == name))


@schedules.command()
def delete(name: _Name, force: Force = False, url: Url = None, schema: Schema = None) -> None:
    """Delete a schedule. The jobs that it has made are kept."""
    with Client(url, schema=schema) as client:
        if not client.delete_schedule(name, force=force):
            note(f'There is no schedule "{name}": `pumphouse schedules list` shows them.')
            raise typer.Exit(Status.NOT_FOUND)
    print(plain(f'The schedule "{name}" is deleted.'))
