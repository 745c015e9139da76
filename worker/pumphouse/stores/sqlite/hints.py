"""Hints on SQLite, which cannot notify. They travel in the file, so they commit or roll back.

A session appends its hints to a short log. A new job needs no entry there, since its id gives it
away, whichever program or connection has inserted it.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from pumphouse.model.hints import Hint, Topic, parse_hint
from pumphouse.stores.base import Session
from pumphouse.stores.dialect import Dialect
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Steps

_sql = Statements(__file__)

_MOST_JOBS_READ = 1_000  # More new jobs than this make one hint for all queues.


class Place(NamedTuple):
    log_length: int
    newest_job: int


class Commit(NamedTuple):
    """The hints of one of this process's transactions, and how far it has moved the store."""

    schema: str
    hints: list[Hint]
    before: Place
    after: Place


def _lines(hints: Iterable[Hint]) -> str:
    return "".join(f"{hint.encode()}\n" for hint in hints)


def wake(dialect: Dialect, queue: str) -> Steps[None]:
    """Append a hint on any connection, for work that no new id gives away."""
    yield dialect.bind(_sql.append, {"lines": _lines([Hint(Topic.WORK, queue)])})


def append(session: Session, new_jobs: int) -> Commit | None:
    """Returns None if there are no hints to send."""
    lines = _lines(session.hints)
    if not (lines and (rows := session.run(_sql.append, lines=lines))):
        return None
    after = Place(*rows[0])
    before = Place(after.log_length - len(lines), after.newest_job - new_jobs)
    return Commit(session.store.schema, list(session.hints), before, after)


class Reader:
    """One subscriber's place in the log and among the jobs' ids."""

    def __init__(
        self, schema: str, open_session: Callable[[], AbstractContextManager[Session]]
    ) -> None:
        """A session must raise StoreBusy rather than wait."""
        self._schema = schema
        self._open_session = open_session
        self._place: Place | None = None

    def take(self, commit: Commit) -> list[Hint]:
        """The commit's hints without a read, if it is the very next. If not, `read` has them."""
        if (commit.schema, commit.before) != (self._schema, self._place):
            return []
        self._place = commit.after
        return commit.hints

    def read(self) -> list[Hint]:
        """The hints since the last call, without repeats. The first call only finds the place."""
        with self._open_session() as session:
            return self._read(session)

    def _read(self, session: Session) -> list[Hint]:
        [(are_on, log, length, newest)] = session.run(_sql.latest)
        hints = []
        if self._place is None:
            hints.append(Hint(Topic.CONNECTED))
        elif are_on:
            unread, after = length - self._place.log_length, self._place.newest_job
            if not 0 <= unread <= len(log):
                hints.append(Hint(Topic.CHANGED))
            elif unread:
                hints += map(parse_hint, log[-unread:].split("\n")[:-1])
            if newest - after > _MOST_JOBS_READ:
                hints.append(Hint(Topic.WORK))
            elif newest > after:
                queues = session.column(_sql.queues_of_new_jobs, after=after, newest=newest)
                hints += (Hint(Topic.WORK, queue) for queue in queues)
        self._place = Place(length, newest)
        return list(dict.fromkeys(hints))
