"""What the buttons do, and the pages that show an action and the record of them all.

Each button's function returns the id of its action, to whose page the browser is then sent.
"""

from datetime import datetime, timedelta
from hashlib import blake2b
from urllib.parse import parse_qsl, urlencode

from msgspec import structs

from pumphouse.client.console import Console
from pumphouse.dashboard import job_lists, pages, wording
from pumphouse.dashboard.messages import NotFound, Request
from pumphouse.dashboard.rendering import Values
from pumphouse.errors import InvalidInput
from pumphouse.model import actions, filters, validation, values
from pumphouse.model.actions import ActionRecord, Origin, Targets
from pumphouse.model.jobs import Action, NewJob, State
from pumphouse.model.json_text import parse_args
from pumphouse.model.queues import Limits, limit_from_text

_MOST_TICKED = 1_000
# A request waits this many seconds for its action, after which the page shows the progress.
_WAIT_FOR_FEW, _WAIT_FOR_MANY = 3, 0.05
_COPIED = ("max_attempts", "timeout", "ordering_key", "concurrency_key", "tags", "on_failure")


def _shown_at(console: Console, request: Request) -> datetime:
    if not (text := request.given.get("shown_at")):
        return console.inspector.now()
    if (moment := values.parse_time(text, "shown_at")).year not in range(1970, 9999):
        raise InvalidInput(f"shown_at {text!r:.60} is not when a page was shown: load it again.")
    return moment


def _origin(console: Console, request: Request) -> Origin:
    """The same press on the same rendering of a page has the same id, however often it is sent."""
    press = (request.user.name, request.path, request.given, request.form)
    digest = blake2b(ascii((_shown_at(console, request), press)).encode(), digest_size=7)
    return Origin(int.from_bytes(digest.digest()), request.user.name)


def _record(console: Console, request: Request) -> ActionRecord:
    text = request.given["id"]
    if (
        text.isascii()
        and text.isdigit()
        and len(text) < 19
        and (found := console.action(int(text)))
    ):
        return found
    raise NotFound(f"There is no such action. They are kept for {actions.KEPT_DAYS} days.")


def _advance(console: Console, action_id: int, targets: Targets) -> int:
    console.advance(action_id, _WAIT_FOR_FEW if targets.shown else _WAIT_FOR_MANY)
    return action_id


def _propose(console: Console, request: Request, targets: Targets) -> int:
    console.propose(origin := _origin(console, request), targets)
    return _advance(console, origin.id, targets)


def change_jobs(console: Console, request: Request) -> int:
    if (verb := request.given.get("verb", "")) not in tuple(Action):
        raise InvalidInput(f"The action {verb!r:.40} is unknown: use {', '.join(Action)}.")
    shown = dict(_ticked(text) for name, text in request.form if name == "job")
    where = job_lists.filter_for(request.user, parse_qsl(request.given.get("where", "")))
    if bool(shown) == bool(where) or len(shown) > _MOST_TICKED:
        raise InvalidInput(f"Tick from 1 to {_MOST_TICKED:,} jobs, or give a filter.")
    shown_at = _shown_at(console, request)
    pairs = filters.to_text(filters.frozen(where, shown_at))
    return _propose(console, request, Targets(Action(verb), shown_at, shown, pairs))


def _ticked(text: str) -> tuple[int, State]:
    digits, _, state = text.partition(":")
    if state not in tuple(State):
        raise InvalidInput(f"{text!r:.60} is not a job with its state: write 17:failed.")
    return pages.job_id(digits), State(state)


def steer(console: Console, request: Request) -> int:
    """The buttons on an action's own page."""
    record, name = _record(console, request), request.user.name
    if not (targets := record.targets):
        return record.id
    match request.given["step"]:
        case "confirm":
            console.confirm(record.id, name)
        case "stop":
            console.stop(record.id, f"{name} stopped it.")
            return record.id
        case "recount":
            return _propose(console, request, targets)
        case "without-family":
            return _propose(console, request, structs.replace(targets, with_family=False))
    return _advance(console, record.id, targets)


def set_paused(console: Console, request: Request) -> int:
    queue, origin = validation.name(request.given.get("queue"), "queue"), _origin(console, request)
    console.set_paused(origin, queue, request.given["step"] == "pause")
    return origin.id


def change_limits(console: Console, request: Request) -> int:
    given, origin = request.given, _origin(console, request)
    shown = {name: given.get(f"shown {name}", "") for name in Limits.__struct_fields__}
    edited = {name: text for name in shown if (text := given.get(name, "").strip()) != shown[name]}
    if not edited:
        raise InvalidInput("No limit was edited, so nothing was changed.")
    changes = {name: limit_from_text(name, text or None, name) for name, text in edited.items()}
    queue = validation.name(given.get("queue"), "queue")
    console.change_limits(origin, queue, shown, changes, "force" in given)
    return origin.id


def run_schedule(console: Console, request: Request) -> int:
    origin = _origin(console, request)
    console.run_schedule(origin, validation.name(request.given.get("name"), "name"))
    return origin.id


def copy_job(console: Console, request: Request) -> int:
    job, given, origin = (
        pages.job_to_copy(console, request),
        request.given,
        _origin(console, request),
    )
    copy = NewJob(
        job.kind,
        parse_args(given.get("args", ""), "Args"),
        given.get("queue", "").strip(),
        values.parse_integer(given.get("priority", ""), "Priority"),
        **{name: value for name in _COPIED if (value := getattr(job, name))},
    )
    console.enqueue_copy(origin, job.id, copy)
    return origin.id


def send_signal(console: Console, request: Request) -> int:
    given, origin = request.given, _origin(console, request)
    name = validation.name(given.get("name", ""), "Signal", validation.MAX_KEY)
    value = parse_args(given.get("value", "").strip() or "null", "The signal's value")
    console.send_signal(origin, pages.job_id(given["id"]), _shown_at(console, request), name, value)
    return origin.id


def restart_job(console: Console, request: Request) -> int:
    given, origin = request.given, _origin(console, request)
    job_id, state = _ticked(f"{given['id']}:{given.get('state', '')}")
    console.restart(origin, job_id, state, _shown_at(console, request))
    return origin.id


def page(console: Console, request: Request) -> Values:
    record, back = _record(console, request), "/jobs"
    if (targets := record.targets) and not request.user.sees_payloads:
        # Someone else's search may quote args.
        where = [(name, "(hidden)" if name == "text" else text) for name, text in targets.where]
        targets = record.targets = structs.replace(targets, where=where)
    if targets and targets.where:
        back = f"/jobs?{urlencode(targets.where)}"
    elif targets and len(targets.shown) == 1:
        is_gone = targets.action is Action.DELETE and record.changed
        back = back if is_gone else f"/jobs/{next(iter(targets.shown))}"
    elif targets and len(states := set(targets.shown.values())) == 1:
        back = f"/jobs?state={states.pop()}"
    silence = console.inspector.now() - record.seen_at
    return {
        "action": record,
        "words": wording.of_action(record),
        "back": back,
        "is_interrupted": record.is_under_way
        and silence > timedelta(seconds=actions.INTERRUPTED_AFTER),
        "is_expired": silence > timedelta(seconds=actions.CONFIRM_WITHIN),
    }


def log(console: Console, request: Request) -> Values:
    text = request.given.get("before")
    found = console.actions(values.parse_time(text, "before") if text else None, pages.PAGE + 1)
    return {
        "actions": [(each, wording.of_action(each)) for each in found[: pages.PAGE]],
        "next_before": found[pages.PAGE :] and found[pages.PAGE - 1].made_at,
        "kept_days": actions.KEPT_DAYS,
    }
