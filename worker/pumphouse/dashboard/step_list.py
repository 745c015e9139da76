"""The part of a job's page that lists its steps, a page at a time."""

from pumphouse.client.console import Console
from pumphouse.dashboard.messages import Request
from pumphouse.dashboard.rendering import Values
from pumphouse.model import values
from pumphouse.model.jobs import JobDetails

PAGE = 50


def of(console: Console, request: Request, details: JobDetails) -> Values:
    """The latest steps, or those up to the one that the address gives."""
    steps, job = details.steps, details.job
    end = values.parse_integer(request.given.get("steps", str(len(steps))), "steps")
    end = min(max(end, PAGE), len(steps))
    start = max(0, end - PAGE)
    shown = steps[start:end]
    is_seen = shown and request.user.sees_payloads
    results = console.inspector.step_results(job.id, shown) if is_seen else [None] * len(shown)
    waiting = [] if job.state.ended else [each for each in steps if each.state == "waiting"]
    return {
        "rows": list(zip(shown, results, strict=True)),
        "start": start,
        "end": end,
        "total": len(steps),
        "later": end + PAGE,
        "signal": next((each.name for each in waiting if each.kind == "signal"), ""),
    }
