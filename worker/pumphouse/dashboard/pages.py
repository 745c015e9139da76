"""The pages. Each function takes a client and a request's values, and returns template values."""

from collections.abc import Mapping
from typing import Any

from pumphouse.client.client import Client
from pumphouse.dashboard import run_bars
from pumphouse.errors import InvalidInput
from pumphouse.model import validation
from pumphouse.model.filters import JobFilter
from pumphouse.model.hints import HintReach
from pumphouse.model.jobs import State

Given = Mapping[str, str]
Values = dict[str, Any]

_PAGE = 50
_COUNTED = 40_000  # About this many jobs of each state are counted, over all queues on a page.


def job_id(text: str) -> int:
    digits = text.strip().removeprefix("#")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20):
        raise InvalidInput(f"{text!r:.60} is not a job id: give a whole number.")
    return validation.job_id(int(digits))


def polling_is_normal(client: Client) -> bool:
    return client.inspector.hint_reach is not HintReach.EVERYWHERE


def queue_list(client: Client, given: Given) -> Values:
    names = [name for name in client.inspector.queue_names() if name > given.get("after", "")]
    shown, alive = names[:_PAGE], client.workers()
    limit = 10_000 if len(shown) * 10_000 <= _COUNTED else 1_000
    return {
        "queues": client.inspector.queues(limit, shown),
        "serving": {name: sum(name in each.queues for each in alive) for name in shown},
        "next_after": shown[-1] if names[_PAGE:] else None,
    }


def worker_list(client: Client, given: Given) -> Values:
    return {"workers": client.workers()}


def schedule_list(client: Client, given: Given) -> Values:
    return {"schedules": client.schedules()}


def job_list(client: Client, given: Given) -> Values:
    where = JobFilter(
        state=given.get("state") or None,
        queue=given.get("queue", "").strip() or None,
        kind=given.get("kind", "").strip() or None,
    )
    before = job_id(given["before"]) if given.get("before") else None
    page = client.inspector.page(where | {"before_id": before}, _PAGE)
    return {"page": page, "where": {k: v for k, v in where.items() if v}, "states": list(State)}


def job(client: Client, given: Given) -> Values:
    details = client.details(job_id(given["id"]))
    record, attempts = details.job, details.attempts[-_PAGE:]
    last = record.finished_at or client.inspector.now()
    born = min([record.created_at, *(each.due_at for each in attempts)])
    raw = client.inspector.raw_job(record.id)
    relatives = details.parents[:_PAGE] + details.children[:_PAGE]
    return {
        "details": details,
        "job": record,
        "attempts": [(each, run_bars.segments(each, born, last)) for each in attempts],
        "args": raw.args,
        "result": raw.result,
        "relatives": {each.id: each for each in client.inspector.summaries(relatives)},
        "polling_is_normal": polling_is_normal(client),
    }
