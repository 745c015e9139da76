"""The pages of queues, workers, schedules and single jobs. Each returns its template's values."""

from collections import Counter
from collections.abc import Iterable

from msgspec import structs

from pumphouse.client.console import Console
from pumphouse.dashboard import family_tree, filters, step_list, story, wording
from pumphouse.dashboard.messages import Forbidden, Request
from pumphouse.dashboard.rendering import Values
from pumphouse.errors import InvalidInput
from pumphouse.model import schedules, validation, values
from pumphouse.model.family import Member
from pumphouse.model.hints import HintReach
from pumphouse.model.jobs import Action, JobRecord, State
from pumphouse.model.queues import limit_as_text
from pumphouse.model.workers import Presence

PAGE = 50
_WORKERS = 100
_GONE_WORKERS = 30
_NEVER_RESTARTED = (State.RUNNING, State.SUCCEEDED)
_COUNTED = 40_000  # About this many jobs of each state are counted, over all queues on a page.


def job_id(text: str) -> int:
    digits = text.strip().removeprefix("#")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20):
        raise InvalidInput(f"{text!r:.60} is not a job id: give a whole number.")
    return validation.job_id(int(digits))


def polling_is_normal(console: Console) -> bool:
    return console.inspector.hint_reach is not HintReach.EVERYWHERE


def presence(console: Console, jobs: Iterable[JobRecord]) -> dict[str, Presence]:
    running = [job for job in jobs if job.state is State.RUNNING]
    claims = sorted(
        (job.worker, job.claimed_at) for job in running if job.worker and job.claimed_at
    )
    return console.presence_of(dict(claims)) if claims else {}


def _name(request: Request) -> str:
    return validation.name(request.given.get("name", ""), "name", validation.MAX_KEY)


def _queues(console: Console, names: list[str]) -> Values:
    limit = 10_000 if len(names) * 10_000 <= _COUNTED else 1_000
    return {
        "queues": console.inspector.queues(limit, names),
        "serving": Counter(name for each in console.client.workers() for name in each.queues),
    }


def queue_list(console: Console, request: Request) -> Values:
    if after := request.given.get("after", ""):
        validation.name(after, "after")
    names = console.inspector.queue_names(after, PAGE + 1)
    return _queues(console, names[:PAGE]) | {"next_after": names[PAGE:] and names[PAGE - 1]}


def queue(console: Console, request: Request) -> Values:
    found = _queues(console, [validation.name(_name(request), "queue")])
    limits = structs.asdict(found["queues"][0].limits)
    return found | {"limits": {name: limit_as_text(name, value) for name, value in limits.items()}}


def worker_list(console: Console, request: Request) -> Values:
    start = max(0, values.parse_integer(request.given.get("start", "0"), "start"))
    known = console.workers()
    up = sorted(
        (each for each in known if each.is_up),
        key=lambda each: (each.presence is Presence.UP, each.report.name),
    )
    known.sort(key=lambda each: each.report.seen_at, reverse=True)
    return {
        "up": up[start : start + _WORKERS],
        "next_start": up[start + _WORKERS :] and start + _WORKERS,
        "lost": [each for each in known if each.presence is Presence.LOST][:_WORKERS],
        "left": [each for each in known if each.presence is Presence.LEFT][:_GONE_WORKERS],
    }


def worker(console: Console, request: Request) -> Values:
    name, inspector = _name(request), console.inspector
    running = inspector.page({"worker": name, "state": State.RUNNING}, PAGE)
    lost_ids = console.lost_jobs(name, PAGE + 1)
    lost = list(inspector.summaries(lost_ids[:PAGE]))
    return {
        "name": name,
        "worker": console.worker(name),
        "running": running,
        "lost": lost,
        "has_more_lost": len(lost_ids) > PAGE,
        "presence": presence(console, running.jobs + lost),
        "waits": inspector.waits(lost),
    }


def schedule_list(console: Console, request: Request) -> Values:
    found = console.client.schedules(after=request.given.get("after") or None, limit=PAGE + 1)
    return {"schedules": found[:PAGE], "next_after": found[PAGE:] and found[PAGE - 1].name}


def schedule(console: Console, request: Request) -> Values:
    if not (found := console.client.schedules(name=_name(request))):
        raise schedules.not_found(_name(request))
    return {"schedule": found[0]}


def job(console: Console, request: Request) -> Values:
    details = console.inspector.outline(job_id(request.given["id"]))
    record, now = details.job, console.inspector.now()
    family = console.family(record.id)
    waits = console.inspector.waits([record])
    # A sleep can be cut short. A job that waits for anything else would only be suspended again.
    is_held = details.is_suspended and waits.get(record.id) != "sleeping"
    cannot_run = is_held or (record.state is State.PENDING and (record.run_at or now) <= now)
    unfit = (
        Action.RETRY if cannot_run else None,
        Action.CANCEL if record.cancel_requested else None,
    )
    return {
        "details": details,
        "job": record,
        "raw": console.inspector.raw_job(record.id),
        "story": story.of(details, console.actions_on(record.id), now),
        "family": family,
        "drawing": family_tree.rows(family, Member(record.id, record.state, record.kind)),
        "verbs": [each for each in wording.verbs_for(record.state) if each[0] not in unfit],
        "presence": presence(console, [record]),
        "waits": waits,
        "steps": step_list.of(console, request, details),
        "can_restart": bool(details.steps) and record.state not in _NEVER_RESTARTED,
        "polling_is_normal": polling_is_normal(console),
    }


def job_to_copy(console: Console, request: Request) -> JobRecord:
    if not (request.user.may_act and request.user.sees_payloads):
        raise Forbidden("To copy a job you must be allowed to make changes, and to see its args.")
    return console.inspector.raw_job(job_id(request.given["id"]))


def copy_form(console: Console, request: Request) -> Values:
    record = job_to_copy(console, request)
    return {"job": record, "args": filters.indented(record.args)}


def restart_form(console: Console, request: Request) -> Values:
    if not request.user.may_act:
        raise Forbidden("To start a job afresh you must be allowed to make changes.")
    details = console.inspector.outline(job_id(request.given["id"]))
    return {
        "job": details.job,
        "steps": details.steps,
        "open_children": sum(each.children_left for each in details.steps),
        "can_restart": details.job.state not in _NEVER_RESTARTED,
    }
