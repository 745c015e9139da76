"""pumphouse queues"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from msgspec import structs

from pumphouse.cli import options
from pumphouse.cli.group import Group
from pumphouse.cli.options import flag, option
from pumphouse.cli.output import note, print_json_list, print_table
from pumphouse.client.client import Client
from pumphouse.errors import InvalidInput
from pumphouse.model.queues import Limits, QueueRecord, limit_from_text
from pumphouse.util.humanize import format_duration, plain

queues = Group("queues")

_HEADINGS = ["QUEUE", "STATE", "DUE>", "LATER>", "RUNNING>", "BLOCKED>", "FAILED>", "OLDEST>"]


@queues.command("list")
@options.json
@options.store
def list_queues(json: bool, url: str | None, schema: str | None) -> None:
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
@click.argument("queue")
@options.store
def pause(queue: str, url: str | None, schema: str | None) -> None:
    """Start no more of a queue's jobs. Those that are running go on."""
    with _changing(queue, url, schema) as client:
        client.pause(queue)
        print(plain(f'The queue "{queue}" is paused.'))


@queues.command()
@click.argument("queue")
@options.store
def resume(queue: str, url: str | None, schema: str | None) -> None:
    """Let a paused queue's jobs start again."""
    with _changing(queue, url, schema) as client:
        client.resume(queue)
        print(plain(f'The queue "{queue}" is active.'))


@queues.command()
@click.argument("queue")
@option("--max-running", "N", "Jobs at once, over all workers.")
@option("--max-running-per-key", "N", "For each concurrency key.")
@option("--rate", "N/UNIT", "Starts, such as 100/s or 5000/h.")
@option("--burst", "N", "Starts at once after a lull.")
@option("--rate-per-key", "N/UNIT", "Starts of each concurrency key.")
@option("--ordering-on-failure", "block|continue", "What an ordering key does after a failed job.")
@option("--retain", "DURATION", "How long succeeded and cancelled jobs are kept.")
@option("--retain-failed", "DURATION", "How long failed jobs are kept.")
@flag("--clear", "Remove all the other settings.")
@options.force
@options.store
def limit(
    queue: str, clear: bool, force: bool, url: str | None, schema: str | None, **given: str | None
) -> None:
    """Change a queue's limits. Those not named are kept, and the value none removes one."""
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
