"""The figures of one step as a store keeps them. They can be merged in any order.

Times and durations are in microseconds. The structs are stored as JSON arrays, so a new field goes
at the end, with a default. None is changed once it has been made, so they may share their parts.
"""

from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple

from msgspec import Struct, field

from pumphouse.model.attempts import FAILURE_NAMES
from pumphouse.model.histogram import Histogram

ALL = ""  # This stands for every queue, every kind or every cause.
OTHER = "_OTHER"  # This stands for the kinds that are not counted by name.
MOST_KINDS = 500
MOST_WORST = 5
MOST_RANKED = 20


class WorstWait(Struct, array_like=True, order=True, gc=False):
    rank: int  # This is the whole wait in the list for ALL, and otherwise the cause's part of it.
    job_id: int
    started_at: int
    wait: int
    cause: str
    lost_to_cause: int
    queue: str
    kind: str


class WorkerEvents(NamedTuple):
    first_at: int
    worker: str
    version: str
    number: int = 1


class Counts(Struct, array_like=True, omit_defaults=True, gc=False):
    """What every reader needs of a step."""

    outcomes: dict[str, int] = {}
    waits: Histogram = field(default_factory=Histogram)
    run_times: Histogram = field(default_factory=Histogram)
    lost: dict[str, tuple[int, int]] = {}  # This maps a cause to its time and its number of waits.
    worst_job_id: int | None = None
    events: dict[str, WorkerEvents] = {}  # Only the tally of every queue and kind has these.

    @property
    def failed(self) -> int:
        return sum([self.outcomes.get(name, 0) for name in FAILURE_NAMES])

    @classmethod
    def merged(cls, parts: Sequence["Counts"]) -> "Counts":
        if len(parts) < 2:
            return parts[0] if parts else cls()
        waits = Histogram.merged([each.waits for each in parts])
        total = cls({}, waits, Histogram.merged([each.run_times for each in parts]))
        outcomes, lost = total.outcomes, total.lost
        for each in parts:
            for name, count in each.outcomes.items():
                outcomes[name] = outcomes.get(name, 0) + count
            for cause, (time, count) in each.lost.items():
                before = lost.get(cause, (0, 0))
                lost[cause] = (before[0] + time, before[1] + count)
            if each.waits.count and each.waits.longest == waits.longest:
                total.worst_job_id = each.worst_job_id
            for name, events in each.events.items():
                if earlier := total.events.get(name):
                    events = min(earlier, events)._replace(number=earlier.number + events.number)
                total.events[name] = events
        return total


Ranking = dict[str, tuple[int, int]]
"""Maps each of the worst queues or kinds to its longest wait and its number of failures."""


class Extremes(Struct, array_like=True, omit_defaults=True, gc=False):
    """The worst of a step. The worst of a span is among those of its steps."""

    waits: dict[str, list[WorstWait]] = {}  # This is keyed by cause, or ALL.
    queues: Ranking = {}
    kinds: Ranking = {}

    @classmethod
    def merged(cls, parts: Sequence["Extremes"]) -> "Extremes":
        if len(parts) < 2:
            return parts[0] if parts else cls()
        total = cls()
        for each in parts:
            for cause, waits in each.waits.items():
                own = total.waits.get(cause, [])
                if len(own) < MOST_WORST or waits[0] > own[-1]:
                    total.waits[cause] = sorted(own + waits, reverse=True)[:MOST_WORST]
            _add_ranking(total.queues, each.queues)
            _add_ranking(total.kinds, each.kinds)
        return total

    def trimmed(self) -> "Extremes":
        return Extremes(self.waits, _trimmed(self.queues), _trimmed(self.kinds))


def _trimmed(ranking: Ranking) -> Ranking:
    """One more than is ever shown is kept, so that a reader can tell that there are more."""
    if len(ranking) <= MOST_RANKED:
        return ranking
    return {name: ranking[name] for name in worst_of(ranking, MOST_RANKED + 1)}


def _add_ranking(ranking: Ranking, other: Ranking) -> None:
    for name, entry in other.items():
        if before := ranking.get(name):
            entry = (max(before[0], entry[0]), before[1] + entry[1])
        ranking[name] = entry


def worst_of(ranking: Ranking, count: int) -> list[str]:
    """The `count` names with the longest waits, and then up to as many with the most failures."""
    slow = nlargest(count, ranking, key=ranking.__getitem__)
    failing = nlargest(count, ranking, key=lambda name: ranking[name][1])
    return list(dict.fromkeys(slow + [name for name in failing if ranking[name][1]]))


class Tally(Struct, array_like=True, gc=False):
    counts: Counts = field(default_factory=Counts)
    extremes: Extremes = field(default_factory=Extremes)

    @classmethod
    def merged(cls, parts: Sequence["Tally"]) -> "Tally":
        counts = Counts.merged([each.counts for each in parts])
        return cls(counts, Extremes.merged([each.extremes for each in parts]))


class Entry(NamedTuple):
    """What happened in one second, to the jobs of one kind in one queue."""

    second: int
    queue: str
    kind: str
    tally: Tally


class Report(Struct, array_like=True):
    """What a worker has counted since its last report."""

    entries: list[Entry]
    # This has the fleet, name and version of a worker that has just come.
    arrival: tuple[str, str, str] | None = None
    length: int = 1  # Each entry holds this many seconds, and stands at the first of them.


class RollUpState(Struct):
    """What the store remembers from one merge of reports to the next. Its times are in seconds."""

    rolled_until: dict[int, int] = {}  # This maps a step's length to where such steps end.
    # This maps each kind that is counted by name to when that began, and to when it was last seen.
    kinds: dict[str, tuple[int, int]] = {}
    crowded_until: int = 0  # Before this time, a second may hold the counts of a longer step.
    other_until: int = 0  # No kind has been counted as OTHER since this time.
    versions: dict[str, str] = {}  # This maps each fleet to the version of its newest worker.
    merges: int = 0  # This count makes the state differ after every merge.

    def name_for(self, kind: str, second: int) -> str:
        """The name under which to count a kind. Producers choose kinds, so they need a bound."""
        if kind in self.kinds or len(self.kinds) < MOST_KINDS:
            since, seen_at = self.kinds.get(kind, (self.other_until, second))
            self.kinds[kind] = (since, max(seen_at, second))
            return kind
        self.other_until = max(self.other_until, second + 1)
        return OTHER

    def forget_kinds_unseen_since(self, second: int) -> None:
        self.kinds = {kind: times for kind, times in self.kinds.items() if times[1] >= second}

    def is_new_version(self, fleet: str, version: str) -> bool:
        """Note that a worker has come, and say whether its fleet's last one had another version."""
        is_new = self.versions.pop(fleet, version) != version
        self.versions = {**dict(list(self.versions.items())[-MOST_KINDS:]), fleet: version}
        return is_new


def spread(queue: str, kind: str, tally: Tally) -> Mapping[tuple[str, str], Tally]:
    """What a tally adds to those of its queue, of its kind, of both, and of everything."""
    if queue == ALL:
        return {(ALL, ALL): tally}
    counts, waits = tally.counts, tally.extremes.waits
    rank = (counts.waits.longest, counts.failed)
    return {
        (queue, kind): tally,
        (queue, ALL): Tally(counts, Extremes(waits, {}, {kind: rank})),
        (ALL, kind): Tally(counts, Extremes(waits, {queue: rank}, {})),
        (ALL, ALL): Tally(counts, Extremes(waits, {queue: rank}, {kind: rank})),
    }
