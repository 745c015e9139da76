"""The statements whose work may grow, each with its reason and its bound."""

from fnmatch import fnmatchcase
from typing import NamedTuple

SMALL, LARGE = 50, 600  # A backlog has this many jobs of each of about fifteen sorts.


class Exemption(NamedTuple):
    reason: str
    most: float  # The bound is this many rows or pages for each of LARGE.
    labels: tuple[str, ...]  # A label is a pattern, which matches any label that starts with it.


ALWAYS = [
    Exemption(
        "It repairs a restore or a wrong clock, by one pass over the unfinished jobs.",
        60,
        ("clock.late_jobs", "ids.reused", "skip_used_ids(): SELECT setval"),
    ),
    Exemption(
        "`pumphouse doctor` looks once at each failed job.",
        4,
        ("diagnosis.blocked_keys", "diagnosis.failed_parents"),
    ),
    Exemption(
        "No index has both state and id, so a listing reads the state or the newer ids, if fewer.",
        5,
        ("candidates.*_in_state", "candidates.next_rows", "filtering.matches"),
    ),
    Exemption(
        "It passes over the index entries of other groups of failures, but not their rows.",
        1,
        ("candidates.failed error_group", "candidates.failed ungrouped"),
    ),
]

# PostgreSQL keeps the index entries of every row version that a held snapshot may still need, and
# a scan has to step over those in its range. These may read more pages, but no more rows.
BESIDE_A_HELD_SNAPSHOT = [
    Exemption(
        "It reads the head of a queue, and only for an idle worker that runs until it is empty.",
        1.5,
        ("emptiness.unfinished",),
    ),
    Exemption(
        "A claim from the head of a queue. A pump rations those once they meet many dead rows.",
        1.5,
        (
            *("claim(): SELECT entries_at_head", "claim(): UPDATE job", "reviews.oldest"),
            *("promote():", "most_urgent():"),
        ),
    ),
    Exemption(
        "It counts for max_running, and a roster then stands in for it in proportion to its cost.",
        0.5,
        ("running_jobs(): *WHERE state = 1 AND queue",),
    ),
    Exemption(
        "It finds the next live job by id or by queue, for a person, in one pass.",
        8,
        ("candidates.end live", "candidates.next_*_queue"),
    ),
    Exemption("It reads a queue's head when a worker stops.", 0.5, ("settle.heads",)),
    Exemption(
        "It reads a queue's running jobs, on a timer or after a fault, and never for each job.",
        0.5,
        (
            *("clock.late_leases", "diagnosis.running", "suspects.held_by", "workers.survey"),
            *("leases.held_by", "leases.leased_under", "leases.lock_expired"),
            "trials.oldest_running",
        ),
    ),
    Exemption(
        "It counts or lists a queue's jobs for a person or the autoscaler, in one pass.",
        1.5,
        ("demand.running", "demand.times", "candidates.", "filtering.", "stats.", "waiting."),
    ),
]

NOT_RUN = {
    "sandbox.": "The Sandbox runs the few jobs of one test.",
    "add_jobs(): *UPDATE*inbox": "It needs a race between two enqueues. It is a look-up by job_id.",
    "claim(): *paused = paused": "It needs a pooler. It is a look-up by the queue's name.",
}


def _matches(label, patterns):
    return any(fnmatchcase(label, f"{pattern}*") for pattern in patterns)


def to_reach(unreached):
    return [label for label in unreached if not _matches(label, NOT_RUN)]


def unused(labels):
    """The exempted labels that no statement has any more."""
    patterns = [pattern for each in ALWAYS + BESIDE_A_HELD_SNAPSHOT for pattern in each.labels]
    return [each for each in patterns if not any(_matches(label, [each]) for label in labels)]


def unexcused(small, large, has_dead_rows=False):
    """Yields the label and unit of each statement whose work grew, and a line about it."""
    for label, work in sorted(large.items()):
        for unit, count in work.items():
            before = small[label][unit] if label in small else 0
            excuses = ALWAYS + BESIDE_A_HELD_SNAPSHOT * (has_dead_rows and unit == "pages")
            bounds = [each.most * LARGE for each in excuses if _matches(label, each.labels)]
            if count > max([2 * before + 25, *bounds]):
                yield (label, unit), f"{label[:150]}: its {unit} grew from {before} to {count}"
                break
