"""Says what the text in a search box names. It reads only a few entries of each index."""

import re
from collections.abc import Iterator
from contextlib import suppress

from pumphouse.engine import paging, roll_up, skip_scan, workers
from pumphouse.engine.transaction import transaction
from pumphouse.errors import InvalidInput
from pumphouse.model import tallies
from pumphouse.model.filters import JobFilter, Meaning, checked_filter
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_COUNT_LIMIT, _EFFORT = 100, 3_000
_MOST_TAG_NAMES = 50
_RECENT_JOBS = 1_000
_MOST_OF_A_SORT = 5


@transaction(Mode.READ, timeout=10)
def meanings(session: Session, text: str) -> list[Meaning]:
    """Whatever names jobs exactly comes first. A kind or a worker may be named in part."""
    found = []
    for label, given in _guesses(session, text.strip()):
        with suppress(InvalidInput):  # Text that could not be a key, say, is the key of no job.
            where = checked_filter(given)
            # A key or a tag is always counted by look-ups, so it needs no tighter bound.
            effort = None if label in ("key", "tag") else _EFFORT
            jobs = paging.count.within(session, where, _COUNT_LIMIT, effort)
            if jobs.number or (effort and not jobs.is_exact):
                found.append(Meaning(label, where, jobs))
    return found


def _guesses(session: Session, text: str) -> Iterator[tuple[str, JobFilter]]:
    try:
        checked_filter({"text": text})
    except InvalidInput:
        return
    if number := re.fullmatch("#?([0-9]{1,19})", text):
        yield "id", {"after_id": int(number[1]) - 1, "before_id": int(number[1]) + 1}
    yield "key", {"key": text}
    for mark in "=:":
        name, _, value = (part.strip() for part in text.partition(mark))
        if value:
            yield "tag", {"tags": {name: value}}
    for name in _tags_with(session, text)[:_MOST_OF_A_SORT]:
        yield "tag", {"tags": {name: text}}
    reports = workers.alive.within(session)
    kinds = {kind for worker in reports for kind in worker.kinds or ()}
    for state in session.column(_sql.counted_kinds):
        kinds |= roll_up.decode_state(state).kinds.keys() - {tallies.OTHER}
    kinds.update(session.column(_sql.recent_kinds, count=_RECENT_JOBS))
    for kind in _named_in_part(text, kinds):
        yield "kind", {"kind": kind}
    if any(session.run(_sql.in_queue, queue=text, **_table(each)) for each in StoredState):
        yield "queue", {"queue": text}
    names = {worker.name for worker in reports}
    if workers.by_name.within(session, text):
        names.add(text)
    for name in _named_in_part(text, names, is_prefix=True):
        yield "worker", {"worker": name}


def _table(state: StoredState) -> dict[str, int]:
    return {"ended" if state.has_ended else "live": 1, "state": state}


def _named_in_part(text: str, names: set[str], is_prefix: bool = False) -> list[str]:
    """The shortest names that hold the text, so that an exact one comes first."""
    holds = str.startswith if is_prefix else str.__contains__
    found = sorted(name for name in names if holds(name.lower(), text.lower()))
    return sorted(found, key=len)[:_MOST_OF_A_SORT]


def _tags_with(session: Session, value: str) -> list[str]:
    """The names of the tags that have this value on some job."""
    names = skip_scan.values(session, _sql.next_tag, _MOST_TAG_NAMES)
    rows = [{"name": name, "value": value} for name in names]
    return [name for (name,) in session.run_many(_sql.tag_with_value, rows)]
