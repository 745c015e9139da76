"""The pages that find jobs: the list with its filters, the search box, and the failure groups."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlencode

from pumphouse.client.console import Console
from pumphouse.dashboard import pages
from pumphouse.dashboard.messages import Pairs, Redirect, Request, User
from pumphouse.dashboard.rendering import Values
from pumphouse.dashboard.wording import FILTER_WORDS, TABS
from pumphouse.errors import InvalidInput
from pumphouse.model import filters
from pumphouse.model.filters import JobFilter, Page

_TAB_NAMES = ("state", "due", "retrying")
_JOBS_A_MEANING = 5
_GROUPS = 30


class _Found(NamedTuple):
    title: str
    pairs: Pairs
    page: Page


def filter_for(user: User, pairs: Iterable[tuple[str, str]]) -> JobFilter:
    """Someone who may not read args must not learn them from which searches match."""
    hidden = {} if user.sees_payloads else {"text": "brief_text"}
    return filters.from_text((hidden.get(name, name), text) for name, text in pairs)


def _pairs(request: Request, others: tuple[str, ...] = ()) -> list[tuple[str, str]]:
    """The filter in the address, without the place from which this page goes on."""
    given, ignored = request.given, ("before", "before_id", "by", "value", *others)
    pairs = [(name, text) for name, text in request.query if text and name not in ignored]
    if name := given.get("by"):  # The form has added a filter, which gets an address of its own.
        pairs = [pair for pair in pairs if pair[0] != name or name == "tag"]
        pairs.append((name, given.get("value", "").strip()))
        filter_for(request.user, pairs)
        raise Redirect(f"{request.path}?{urlencode(pairs)}")
    return list(dict.fromkeys(pairs))


def _place(request: Request) -> list[tuple[str, str]]:
    return [pair for pair in request.query if pair[0] in ("before", "before_id")]


def job_list(console: Console, request: Request) -> Values:
    if text := request.given.get("id"):
        raise Redirect(f"/jobs/{pages.job_id(text)}")
    pairs, inspector = _pairs(request), console.inspector
    where = filter_for(request.user, pairs)
    page = inspector.page(filter_for(request.user, pairs + _place(request)), pages.PAGE)
    if not _place(request) and (page.searched_down_to or not page.next_before):
        matches, is_exact = len(page.jobs), not page.next_before
    else:
        matches, is_exact = inspector.count(where)
    rest = [pair for pair in pairs if pair[0] not in _TAB_NAMES]
    tabs = [(label, tab + rest, {*tab, *rest} == set(pairs)) for label, tab in TABS.items()]
    states = filters.states_of(where)
    return {
        "pairs": pairs,
        "page": page,
        "matches": max(matches, len(page.jobs)),
        "is_exact": is_exact,
        "tabs": tabs,
        "tab_names": _TAB_NAMES if any(is_current for *_, is_current in tabs) else (),
        "fields": FILTER_WORDS,
        "state": states[0] if len(states) == 1 else None,
        "presence": pages.presence(console, page.jobs),
        "waits": inspector.waits(page.jobs),
    }


def search(console: Console, request: Request) -> Values:
    inspector, found = console.inspector, []
    if not (text := request.given.get("q", "").strip()):
        raise InvalidInput("Give an id, a key, a tag, part of a kind, or text to search for.")
    for meaning in (meanings := inspector.lookup(text)):
        page = inspector.page(meaning.where, _JOBS_A_MEANING, len(meanings) + 1)
        if meaning.label == "id":
            # A bare number may just as well be an order's, so only # goes straight to the job.
            if text.startswith("#") and page.jobs:
                raise Redirect(f"/jobs/{page.jobs[0].id}")
            found.append(_Found("With this id", [], page))
            continue
        pairs, (number, is_exact) = filters.to_text(meaning.where), meaning.jobs
        amount = f"{number:,}{'' if is_exact else '+'}"
        found.append(_Found(f"With the {meaning.label} {pairs[0][1]}: {amount}", pairs, page))
    pairs = [("text", text)]
    places = "kind, args or error" if request.user.sees_payloads else "kind or type of error"
    page = inspector.page(filter_for(request.user, pairs), pages.PAGE // 2, 2 if meanings else 1)
    found.append(_Found(f"With this text in their {places}", pairs, page))
    jobs = [job for each in found for job in each.page.jobs]
    return {
        "sought": text,
        "found": found,
        "presence": pages.presence(console, jobs),
        "waits": inspector.waits(jobs),
    }


def failures(console: Console, request: Request) -> Values:
    pairs = _pairs(request, ("order",))
    order = "count" if request.given.get("order") == "count" else "newest"
    where = filter_for(request.user, pairs + _place(request))
    found = console.inspector.failure_groups(where, _GROUPS, order)
    kept = [pair for pair in pairs if pair[0] not in ("state", "kind", "error_group")]
    return {
        "pairs": pairs,
        "order": order,
        "found": found,
        "groups": [
            (each, [*TABS["Failed"], ("kind", each.kind), ("error_group", each.key), *kept])
            for each in found.groups
        ],
        "retrying": TABS["Retrying"] + [e for e in pairs if e[0] in ("queue", "kind", "tag")],
        "fields": FILTER_WORDS,
    }
