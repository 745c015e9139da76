"""pumphouse stats"""

import click
from msgspec import structs

from pumphouse.cli import options
from pumphouse.cli.options import option
from pumphouse.cli.output import json_text, note, print_table, when
from pumphouse.client.inspector import Inspector
from pumphouse.model.durations import parse_duration
from pumphouse.model.histogram import Histogram
from pumphouse.model.stats import Figures, Overview
from pumphouse.model.values import parse_time
from pumphouse.util.humanize import format_duration

_HEADINGS = ["STARTED>", "SUCCEEDED>", "FAILED>", "WAIT P50>", "P99>", "MAX>", "MEAN RUN>"]


@click.command()
@option("--window", "DURATION", "How far back to count.", default="1h")
@option("--end", "TIME", "When the window ends. By default now.")
@option("--queue", "QUEUE", "Only this queue.")
@option("--kind", "KIND", "Only this kind.")
@options.json
@options.store
def stats(
    window: str,
    end: str | None,
    queue: str | None,
    kind: str | None,
    json: bool,
    url: str | None,
    schema: str | None,
) -> None:
    """Show how many jobs started, succeeded and failed, how long they waited, and why."""
    seconds = parse_duration(window, "--window")
    until = None if end is None else parse_time(end, "--end")
    with Inspector(url, schema=schema) as inspector:
        found = inspector.overview(seconds, queue, kind, end=until, steps=1)
    if json:
        parts = {
            "queues": {name: _as_json(each) for name, each in found.queues.items()},
            "kinds": {name: _as_json(each) for name, each in found.kinds.items()},
            "has_more_queues": found.has_more_queues,
            "has_more_kinds": found.has_more_kinds,
        }
        print(json_text(_as_json(found.stats) | parts, indent=2))
    else:
        _print(found)
    for gap in found.stats.gaps:
        note(gap)


def _as_json(figures: Figures) -> dict[str, object]:
    return {
        name: _summary(value) if isinstance(value, Histogram) else value
        for name, value in structs.asdict(figures).items()
    }


def _summary(durations: Histogram) -> dict[str, float | None]:
    percentiles = {f"p{each}": durations.percentile(each) for each in (50, 90, 99)}
    return {"count": durations.count, "mean": durations.mean, **percentiles, "max": durations.max}


def _print(found: Overview) -> None:
    stats = found.stats
    print(f"From {when(stats.start)} to {when(stats.end)}")
    if not (stats.started or stats.outcomes):
        return print("No job started or ended.")
    for title, parts, has_more in (
        ("QUEUE", found.queues, found.has_more_queues),
        ("KIND", found.kinds, found.has_more_kinds),
    ):
        rows = [_row(name, each) for name, each in parts.items()]
        print()
        print_table([title, *_HEADINGS], rows + [_row("(all)", stats)] * (len(rows) > 1))
        if has_more:
            print(f"Only the worst are listed. Give --{title.lower()} to see another.")
    if stats.causes:
        print()
        print_table(
            ["CAUSE", "TIME LOST>", "WAITS>", "WORST JOBS"],
            [
                [
                    each.cause.value,
                    format_duration(each.seconds),
                    f"{each.waits:,}",
                    " ".join(str(wait.job_id) for wait in each.worst),
                ]
                for each in stats.causes
            ],
        )


def _row(name: str, figures: Figures) -> list[object]:
    times = (figures.pickup_p50, figures.pickup_p99, figures.pickup_max, figures.run_times.mean)
    return [
        name,
        *(f"{count:,}" for count in (figures.started, figures.succeeded, figures.failed)),
        *(None if each is None else format_duration(each) for each in times),
    ]
