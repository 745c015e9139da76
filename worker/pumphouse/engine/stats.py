"""Which queues there are, and how deep each is."""

from collections import defaultdict
from typing import NamedTuple

from msgspec import structs

from pumphouse.engine import queues, skip_scan, workers
from pumphouse.engine.transaction import pump_transaction, transaction
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.queues import QueueRecord, QueueSettings
from pumphouse.model.states import StoredState
from pumphouse.model.validation import MAX_INT
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)

_PRIORITIES_SEARCHED = 20
_REVIEWS_SEARCHED, _FEWEST_REVIEWS = 10_000, 10  # The queues share the first number.
_LONGEST_UNSERVED_PAUSE = 30 * MICROSECONDS  # This matches `retries.unserved_pause`.
_MOST_QUEUES_REVIEWED = 200
_OPTIONAL_COUNTS = {
    "scheduled": StoredState.SCHEDULED,
    "blocked": StoredState.BLOCKED,
    "capped": StoredState.AWAITING_KEY_SLOT,
}

Presence = dict[StoredState, set[str]]  # For each waiting state, the queues that have such a job.


class _Counts(NamedTuple):
    ready: int
    overdue: int
    scheduled: int
    running: int
    blocked: int
    capped: int
    failed: int
    unserved: int
    scheduled_since: int | None
    capped_since: int | None
    review: int | None  # This is the id of a waiting review, if there is one.


def queue_names_in(
    session: Session, *states: StoredState, after: str = "", most: int = MAX_INT
) -> list[str]:
    """The queues that have a job in any of the states, found with one index probe each."""
    found: set[str] = set()
    for state in states:
        where = {"ended" if state.has_ended else "live": 1, "state": state}
        found.update(skip_scan.values(session, _sql.next_queue, most, after, **where))
    return sorted(found)[:most]


@transaction(Mode.READ)
def queue_names(session: Session, after: str = "", limit: int = MAX_INT) -> list[str]:
    found = set(queue_names_in(session, *StoredState, after=after, most=limit))
    found.update(each.name for each in queues.all_settings(session))
    found.update(name for worker in workers.alive.within(session) for name in worker.queues)
    return sorted(name for name in found if name > after)[:limit]


def unreviewed(session: Session, queue: str, count: int) -> list[Row]:
    """For each waiting review, its job's id, stored state, state as users see it, and run time."""
    return unreviewed_in(session, [queue], count)[queue]


def unreviewed_in(session: Session, names: list[str], count: int) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = defaultdict(list)
    rows = [{"queue": name, "count": min(count, _REVIEWS_SEARCHED)} for name in names]
    for row in session.run_many(_sql.unreviewed, rows):
        found[row[0]].append(row[1:])
    return found


def passable_run_times(reviews: list[Row]) -> list[int]:
    """The run times of jobs that are stored as blocked only because they await their review."""
    return [
        run_at for _, *state, run_at in set(reviews) if state == [StoredState.BLOCKED, "pending"]
    ]


def record(
    session: Session, queue: str, count_limit: int, reviews: list[Row], settings: QueueSettings
) -> QueueRecord:
    """For a caller that has read the queue's reviews and settings already."""
    [counts] = _counts(session, [queue], count_limit)
    ready_since = _ready_since(session, [queue] if counts.ready else [])
    return _record(session, settings, counts, reviews, ready_since, count_limit)


def _counts(
    session: Session, names: list[str], count_limit: int, waiting: Presence | None = None
) -> list[_Counts]:
    same = {"count": count_limit, "soon": session.now + _LONGEST_UNSERVED_PAUSE}
    rows = [{"queue": name, **same, "others": int(waiting is None)} for name in names]
    for flag, state in _OPTIONAL_COUNTS.items():
        for name, row in zip(names, rows, strict=True):
            row[flag] = int(waiting is None or name in waiting[state])
    return [_Counts(*row) for row in session.run_many(_sql.counts, rows)]


def _ready_since(session: Session, names: list[str]) -> dict[str, int]:
    """The earliest run time of each queue's ready jobs. Each priority has its own oldest job."""
    oldest: dict[str, int] = {}
    places = [{"queue": name, "after": -(2**31)} for name in names]
    for _ in range(_PRIORITIES_SEARCHED):
        heads = session.run_many(_sql.next_head, places)
        places = [{"queue": name, "after": precedence} for name, precedence, _ in heads]
        for name, _, run_at in heads:
            oldest[name] = min(run_at, oldest.get(name, session.now))
    return oldest


def _record(
    session: Session,
    own: QueueSettings,
    counts: _Counts,
    reviews: list[Row],
    ready_since: dict[str, int],
    count_limit: int,
) -> QueueRecord:
    ready, overdue, scheduled, running, blocked, capped, failed, unserved = counts[:8]
    free = passable_run_times(reviews)
    due = [run_at for run_at in free if run_at <= session.now]
    overdue_since = counts.scheduled_since or session.now
    oldest = min(session.now, overdue_since, ready_since.get(own.name, session.now), *due)
    if capped and not own.limits.has_key_limits:  # With no limit, these jobs are ready.
        ready, capped, oldest = ready + capped, 0, min(oldest, counts.capped_since or oldest)
    if blocked < count_limit:  # A count at the limit is only a lower bound, so it is not reduced.
        blocked = max(0, blocked - len(free))
    return QueueRecord(
        **structs.asdict(own),
        due=min(ready + overdue + len(due), count_limit),
        scheduled=min(scheduled + len(free) - len(due), count_limit),
        running=running,
        blocked=min(blocked + capped, count_limit),
        failed=failed,
        unserved=unserved,
        oldest_wait=(session.now - oldest) / MICROSECONDS,
        count_limit=count_limit,
    )


@transaction(Mode.READ)
def records(
    session: Session,
    count_limit: int,
    names: list[str] | None = None,
    waiting: Presence | None = None,
) -> list[QueueRecord]:
    """The queues named, or all of them.

    With `waiting`, only the jobs that are due or blocked are counted, which is far quicker.
    """
    names = queue_names.within(session) if names is None else names
    counts = dict(zip(names, _counts(session, names, count_limit, waiting), strict=True))
    ready_since = _ready_since(session, [name for name in names if counts[name].ready])
    settings = {each.name: each for each in queues.all_settings(session)}
    to_review = [name for name, its in counts.items() if its.blocked and its.review]
    if waiting and len(to_review) > _MOST_QUEUES_REVIEWED:
        # A queue with ready jobs is seen to wait whatever its reviews would add.
        to_review = [name for name in to_review if not counts[name].ready]
    share = max(_REVIEWS_SEARCHED // (len(to_review) or 1), _FEWEST_REVIEWS)
    reviews = unreviewed_in(session, to_review, min(count_limit, share))
    found = []
    for name in names:
        own, its = settings.get(name) or QueueSettings(name=name), counts[name]
        found.append(_record(session, own, its, reviews[name], ready_since, count_limit))
    return found


scan = pump_transaction(Mode.READ)(records.within)
"""As `records`, for the pump that reports every queue's depth as metrics."""
