"""The table `review`, whose rows ask `unblock` to look at a job, a key or a parent again."""

from collections.abc import Iterable, Mapping
from itertools import chain, zip_longest
from typing import NamedTuple

from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_NEWEST_SHARE = 10  # A full batch is topped up with a tenth as many of the newest reviews.


class Subject(NamedTuple):
    """What a review is about: a job, one key, or a parent's children from `job_id` on.

    A review that names a job is always in that job's queue, as 0.1.0 and the autoscaler expect.
    """

    job_id: int | None = None
    ordering_key: str | None = None
    concurrency_key: str | None = None
    parent_id: int | None = None
    last_job_id: int | None = None  # If this is set, the parent's later children are left out.


def lock_name(queue: str) -> str:
    return f"release:{queue}"


def add(session: Session, subjects: Mapping[tuple[str, Subject], int]) -> set[str]:
    """Each key is a queue and a subject, and each value is when its gate opened.

    Returns the queues.
    """
    rows = [
        {"queue": queue, "opened_at": opened_at, **subject._asdict()}
        for (queue, subject), opened_at in subjects.items()
    ]
    session.run_many(_sql.add, rows)
    return {queue for queue, _ in subjects}


def add_keys(session: Session, keys: Iterable[tuple[str, str | None, str | None]]) -> set[str]:
    """Add a review for each (queue, ordering key, concurrency key), and return the queues."""
    subjects = [(queue, Subject(None, a, b)) for queue, a, b in keys if a or b]
    return add(session, dict.fromkeys(subjects, session.now))


class Batch:
    """A queue's oldest reviews, and some of its newest so that no flood holds up a newcomer.

    A subject is finished with unless it is put in one of the three sets.
    """

    def __init__(self, session: Session, queue: str, size: int) -> None:
        self.session = session
        self.queue = queue
        self.row_limit = 2 * size  # Each step of the batch changes at most this many rows.
        self.opened_at: dict[Subject, int] = {}
        self.unfinished: set[Subject] = set()  # These have had their share, and go to the back.
        self.unreached: set[Subject] = set()  # These have had nothing, and keep their places.
        self.locked: set[Subject] = set()  # These need a row that another transaction holds.
        self._subjects_of: dict[int, list[Subject]] = {}
        rows = session.run(_sql.oldest, queue=queue, count=size)
        self._is_full = len(rows) == size
        if self._is_full and (count := size // _NEWEST_SHARE):
            newest = session.run(_sql.newest, queue=queue, after=rows[-1][0], count=count)
            rows = list(filter(None, chain.from_iterable(zip_longest(rows, newest))))
        for review_id, opened_at, job_id, ordering, concurrency, parent_id, last_job_id in rows:
            subjects = self._subjects_of[review_id] = []
            if job_id:
                subjects.append(Subject(job_id, None, None, parent_id, last_job_id))
            if ordering:
                subjects.append(Subject(None, ordering))
            if concurrency:
                subjects.append(Subject(None, None, concurrency))
            for subject in subjects:
                self.include(subject, opened_at or session.now)

    def include(self, subject: Subject, opened_at: int) -> Subject:
        self.opened_at[subject] = min(opened_at, self.opened_at.get(subject, opened_at))
        return subject

    def close(self) -> bool:
        """Leave a review for each subject that is not finished with.

        Returns whether another batch would get further without waiting for a lock.
        """
        has_more = self._is_full or bool(self.unfinished or self.unreached)
        # A locked subject moves to the back only if it is in the way, since that leaves a dead row.
        staying = self.unreached | (set() if has_more else self.locked)
        left = self.unreached | self.unfinished | self.locked
        removed = []
        for review_id, subjects in self._subjects_of.items():
            if staying.isdisjoint(subjects):
                removed.append(review_id)
            else:
                staying.difference_update(subjects)
                left.difference_update(subjects)
        if removed:
            self.session.run(_sql.remove, queue=self.queue, ids=removed)
        add(self.session, {(self.queue, s): at for s, at in self.opened_at.items() if s in left})
        reached = set(chain.from_iterable(self._subjects_of.values())) - self.unreached
        return bool(self.unfinished) or (has_more and not reached <= self.locked)
