"""pumphouse queues"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from msgspec import structs

from pumphouse.cli.options import Force, Json, Schema, Url, option
from pumphouse.cli.output import note, print_json_list, print_table
from pumphouse.client.client import Client
from pumphouse.errors import InvalidInput
from pumphouse.model.queues import Limits, QueueRecord, limit_from_text
from pumphouse.util.humanize import format_duration, plain

queues = typer.Typer()

_Name = Annotated[str, typer.Argument(metavar="QUEUE")]
_HEADINGS = ["QUEUE", "STATE", "DUE>", "LATER>", "RUNNING>", "BLOCKED>", "FAILED>", "OLDEST>"]


@queues.command("list")
def list_queues(json: Json = False, url: Url = None, schema: Schema = None) -> None:
    """List the queues, with their depth, workers and limits."""
    with Client(url, schema=schema) as client:
        records, workers = client.queues(), client.workers()
    serving = {each.name: sum(each.name in one.queues for one in workers) for each in records}
    if json:
        print_json_list(structs.asdict(each) | {"workers": serving[each.name]} for each in records)
        return
    if not records:
        return note("There are no queues yet: a queue begins with its first job.")
    print_table([*_HEADINGS, "WORKERS>"], [[*_row(each), serving[each.name]] for each in records])
    if limited := [each for each in records if each.limits != Limits()]:
        print()
    for each in limited:
        by_owner: dict[str | None, dict[str, Any]] = {}
        for name, value in each.limits.given().items():
            by_owner.setdefault(each.owners.get(name), {})[name] = value
        for owner, values in by_owner.items():
            declared = f" (declared by {owner})" if owner else ""
            print(plain(f"{each.name}: {_described(Limits(**values))}{declared}"))


def _row(queue: QueueRecord) -> list[object]:
    counts = (queue.due, queue.scheduled, queue.running, queue.blocked, queue.failed)
    return [
        queue.name,
        "paused" if queue.paused else "active",
        *(f"{count:,}{'+' if count >= queue.count_limit else ''}" for count in counts),
        format_duration(queue.oldest_wait) if queue.due else None,
    ]


def _described(limits: Limits) -> str:
    return ", ".join(
        f"{name.replace('_', '-')} {format_duration(value) if name.startswith('retain') else value}"
        for name, value in limits.given().items()
    )


@contextmanager
def _changing(queue: str, url: str | None, schema: str | None) -> Iterator[Client]:
    with Client(url, schema=schema) as client:
        known = client.inspector.queue_names()
        yield client
    if queue not in known:
        note(f'The queue "{queue}" has had no jobs, workers or settings so far: check its name.')


@queues.command()
def pause(queue: _Name, url: Url = None, schema: Schema = None) -> None:
    """Start no more of a queue's jobs. Those that are running go on."""
    with _changing(queue, url, schema) as client:
        client.pause(queue)
        print(plain(f'The queue "{queue}" is paused.'))


@queues.command()
def resume(queue: _Name, url: Url = None, schema: Schema = None) -> None:
    """Let a paused queue's jobs start again."""
    with _changing(queue, url, schema) as client:
        client.resume(queue)
        print(plain(f'The queue "{queue}" is active.'))


@queues.command()
def limit(
    queue: _Name,
    max_running: Annotated[str | None, option("N", "Jobs at once, over all workers.")] = None,
    max_running_per_key: Annotated[str | None, option("N", "For each concurrency key.")] = None,
    rate: Annotated[str | None, option("N/UNIT", "Starts, such as 100/s or 5000/h.")] = None,
    burst: Annotated[str | None, option("N", "Starts at once after a lull.")] = None,
    rate_per_key: Annotated[str | None, option("N/UNIT", "Starts of each concurrency key.")] = None,
    ordering_on_failure: Annotated[
        str | None, option("block|continue", "What an ordering key does after a failed job.")
    ] = None,
    retain: Annotated[
        str | None, option("DURATION", "How long succeeded and cancelled jobs are kept.")
    ] = None,
    retain_failed: Annotated[
        str | None, option("DURATION", "How long failed jobs are kept.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove all the other settings.")] = False,
    force: Force = False,
    url: Url = None,
    schema: Schema = None,
) -> None:
    """Change a queue's limits. Those not named are kept, and the value none removes one."""
    given = {
        "max_running": max_running,
        "max_running_per_key": max_running_per_key,
        "rate": rate,
        "burst": burst,
        "rate_per_key": rate_per_key,
        "ordering_on_failure": ordering_on_failure,
        "retain": retain,
        "retain_failed": retain_failed,
    }
    changes: dict[str, Any] = {
        name: limit_from_text(name, text, f"--{name.replace('_', '-')}")
        for name, text in given.items()
        if clear or text is not None
    }
    if not changes:
        raise InvalidInput("Say what to change, such as --max-running 10, --rate 100/s or --clear.")
    with _changing(queue, url, schema) as client:
        limits = client.set_limits(queue, force=force, **changes)
        print(plain(f'The queue "{queue}" now has {_described(limits) or "no limits"}.'))
