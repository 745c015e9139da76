"""The home page: what is waiting now, and then how long jobs waited over a span."""

from urllib.parse import urlencode

from pumphouse.client.console import Console
from pumphouse.dashboard import pages, present, readouts, span
from pumphouse.dashboard.charts import Chart
from pumphouse.dashboard.messages import Redirect, Request
from pumphouse.dashboard.rendering import Values
from pumphouse.model import validation
from pumphouse.model.stats import Stats, TimeLost
from pumphouse.model.waits import PROMPT
from pumphouse.model.workers import Presence

_STEPS = 100
_WORST_QUEUES = 10


def page(console: Console, request: Request) -> Values:
    client, inspector, given = console.client, console.inspector, request.given
    now = inspector.now()
    asked = span.parse(given, now)
    scope = {key: validation.name(given[key], key) for key in ("queue", "kind") if given.get(key)}

    def address(times: dict[str, str] = asked.query, **changes: str | None) -> str:
        query = {key: value for key, value in (times | scope | changes).items() if value}
        return f"/?{urlencode(query, safe=':')}"

    if any(given.get(key) != asked.query.get(key) for key in ("from", "to")):
        # A typed time such as 14:05 would mean another span tomorrow, so it is spelled out.
        raise Redirect(address())

    known = console.workers()
    workers = [each.report for each in known if each.is_up]
    lost = [each.report for each in known if each.presence is Presence.LOST]
    recent = client.stats(present.RECENT_SECONDS)
    state = present.describe(inspector.waiting_queues(), workers, recent, now, lost)
    queue, kind = scope.get("queue"), scope.get("kind")
    overview = inspector.overview(
        asked.end - asked.start, queue, kind, end=asked.end, steps=_STEPS, limit=_WORST_QUEUES
    )
    stats = overview.stats
    # The backlog is not known by kind, and has no place on a chart of the past.
    backlog = [e for e in state.late if queue in (None, e.name) and not kind and asked.is_open]
    chart = Chart(overview, backlog[0].oldest_wait if backlog else 0, now)
    causes = _causes_that_matter(stats)
    waits = [*stats.worst, *(wait for each in causes for wait in each.worst)]
    groups = [*overview.queues.values(), *overview.kinds.values()]
    named = {each.job_id for each in waits} | {e.worst_job_id for e in groups if e.worst_job_id}
    polling_is_normal = pages.polling_is_normal(console)
    return {
        "present": state,
        "workers": workers,
        "recent": recent,
        "asked": asked,
        "scope": scope,
        "address": address,
        "overview": overview,
        "stats": stats,
        "causes": causes,
        "worst_runs": [
            run
            for each in causes
            for run in each.worst[:1]
            if 2 * run.seconds_of_cause > run.seconds
        ],
        "backlog": backlog,
        "chart": chart,
        "readouts": readouts.of(chart, overview, polling_is_normal),
        "retained": {job.id for job in inspector.summaries(list(named))},
        "polling_is_normal": polling_is_normal,
    }


def _causes_that_matter(stats: Stats) -> list[TimeLost]:
    """Every long wait has a few milliseconds of other causes, and naming those would mislead."""
    total = sum(each.seconds for each in stats.causes)
    return [
        each
        for each in stats.causes
        if each.seconds >= total / 100 or any(run.seconds_of_cause >= PROMPT for run in each.worst)
    ]
