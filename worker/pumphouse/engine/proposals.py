"""Works out which jobs an action is for, and what else it will affect. Nothing here writes."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import TypeVar

from pumphouse.engine import control, family
from pumphouse.errors import InvalidInput
from pumphouse.model import filters, validation
from pumphouse.model.actions import APPLIES_TO, MOST_JOBS, Effects, Sample, Targets
from pumphouse.model.family import Link, Member
from pumphouse.model.jobs import Action, State
from pumphouse.stores.base import Store

T = TypeVar("T")

_BATCH = 5_000
_UNFINISHED = (State.BLOCKED, State.PENDING, State.RUNNING)


def is_as_shown(job: Member, states: tuple[State, ...], shown_at: int) -> bool:
    """A job that has ended since it was shown has been run again, whatever its state is now."""
    return job.state in states and (job.finished_at or 0) <= shown_at


class Proposal:
    def __init__(self, store: Store, targets: Targets, now: datetime) -> None:
        self._store, self._targets, self._action = store, targets, targets.action
        self._now = validation.instant(now, "now")
        self.effects, self.moved_on = Effects(), Sample()
        self.jobs: dict[int, tuple[State, ...]] = {}  # Each may be changed only in these states.

    def count(self, progress: Callable[[int], object]) -> None:
        """`progress` is called often, with the number of jobs so far."""
        self._progress = progress
        targets = self._targets
        if targets.shown:
            shown_at = validation.instant(targets.shown_at, "shown_at")
            for job, fits in self._candidates(targets.shown):
                if is_as_shown(job, shown := (targets.shown[job.id],), shown_at):
                    self._take(job, fits, shown)
                else:
                    self.moved_on.add(job.id)
        else:
            where = filters.from_text(targets.where)
            states = tuple(filters.states_of(where, control.DEFAULT_STATES[self._action]))
            # An unfinished job may move on by itself, but only a retry brings an ended one back.
            unfinished = tuple(each for each in states if not each.ended)
            for ids in control.matching_ids(self._store, self._action, where):
                for job, fits in self._candidates(ids):
                    if job.state and is_as_shown(job, states, self._now):
                        self._take(job, fits, (job.state,) if job.state.ended else unfinished)
        if self._action is Action.RETRY:
            self._follow_retries()
        else:
            self._follow_cancellations()

    def _members(self, ids: Iterable[int]) -> Iterator[Member]:
        for batch in self._batches(ids):
            yield from family.members(self._store, batch).values()

    def _candidates(self, ids: Iterable[int]) -> Iterator[tuple[Member, bool]]:
        """Each job, and whether the action applies to it."""
        for batch in self._batches(ids):
            jobs, unfit = list(self._members(batch)), set()
            if self._action is Action.CANCEL:
                unfit = {job.id for job in jobs if job.cancel_requested}
            elif self._action is Action.RETRY:
                pending = [job for job in jobs if job.state is State.PENDING]
                unfit = {job.id for job in pending if job.run_at <= self._now}
                if later := [job.id for job in pending if job.id not in unfit]:
                    unfit |= family.suspended(self._store, later, bool(self._targets.shown))
            for job in jobs:
                yield job, job.state in APPLIES_TO[self._action] and job.id not in unfit

    def _linked(self, links: Iterable[Link]) -> Iterator[tuple[Member, Member]]:
        for batch in self._batches(links):
            near = family.members(self._store, list({each for link in batch for each in link}))
            yield from ((near[each.parent], near[each.child]) for each in batch)

    def _batches(self, items: Iterable[T]) -> Iterator[list[T]]:
        listed = list(items)
        for start in range(0, len(listed), _BATCH):
            self._progress(self.effects.jobs.count)
            yield listed[start : start + _BATCH]

    def _take(self, job: Member, fits: bool, states: tuple[State, ...]) -> None:
        effects, action = self.effects, self._action
        if not (job.state and fits):
            return effects.unfit.add(job.id)
        self._include(job.id, states)
        effects.jobs.add(job.id)
        effects.by_state[job.state] = effects.by_state.get(job.state, 0) + 1
        effects.with_hook += job.has_hook
        effects.with_idempotency_key += job.has_idempotency_key
        if action is Action.RETRY or job.state in APPLIES_TO[Action.CANCEL]:
            effects.with_ordering_key += job.has_ordering_key

    def _include(self, job_id: int, states: tuple[State, ...]) -> None:
        if len(self.jobs) == MOST_JOBS:
            raise InvalidInput(
                f"That is over {MOST_JOBS:,} jobs, the most for one action: narrow the search,"
                f" or use `pumphouse jobs {self._action}`."
            )
        self.jobs[job_id] = states

    def _follow_cancellations(self) -> None:
        """The engine cancels these descendants by itself, so they are only counted."""
        effects, ending, parents = self.effects, set(self.jobs), list(self.jobs)
        released, orphans = set(), set()

        def cancel(job: Member) -> None:
            if job.id not in ending and not job.cancel_requested:
                ending.add(job.id)
                parents.append(job.id)
                effects.relatives.add(job.id)
                effects.with_hook += job.has_hook

        while parents and len(ending) < 2 * MOST_JOBS:
            links = [e for ids in self._batches(parents) for e in family.children(self._store, ids)]
            awaited = [
                e for ids in self._batches(parents) for e in family.awaited(self._store, ids)
            ]
            parents.clear()
            for child in self._members(awaited):
                cancel(child)
            for parent, child in self._linked(e for e in links if e.child not in ending):
                if child.state not in _UNFINISHED:
                    continue
                if parent.state is State.SUCCEEDED or child.after_any_outcome:
                    if parent.state in _UNFINISHED:
                        released.add(child.id)
                    if self._action is Action.DELETE and parent.id in self.jobs:
                        orphans.add(child.id)
                else:
                    cancel(child)
        effects.released.add(*sorted(released - ending))
        effects.orphans.add(*sorted(orphans - ending))

    def _follow_retries(self) -> None:
        """A retried job runs only if its parents can, and its cancelled children stay so."""
        newest = list(self.jobs) if set(self.effects.by_state) != {State.PENDING} else []
        while newest:
            batches, newest = self._batches(newest), []
            for ids in batches:
                for job in self._relatives_to_retry(ids):
                    if job.id not in self.jobs and job.state and self._targets.with_family:
                        self._include(job.id, (job.state,))
                        self.effects.relatives.add(job.id)
                        newest.append(job.id)

    def _relatives_to_retry(self, ids: list[int]) -> Iterator[Member]:
        doomed = set()
        for parent, child in self._linked(family.unmet_parents(self._store, ids)):
            if child.after_any_outcome or parent.id in self.jobs:
                continue
            if parent.state in (State.FAILED, State.CANCELLED) and self._targets.with_family:
                yield parent
            elif parent.state in (State.FAILED, State.CANCELLED, None):
                doomed.add(child.id)
        self.effects.doomed.add(*sorted(doomed))
        children = {link.child for link in family.children(self._store, ids)} - self.jobs.keys()
        for job in self._members(sorted(children)):
            if job.state is State.CANCELLED and not job.after_any_outcome:
                yield job
