"""A pump's request for jobs, and the store's answer. Times are the store's microseconds."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from msgspec import Struct, json

from pumphouse.model.durations import microseconds
from pumphouse.model.jobs import WakeSource

Position = tuple[int, int, int]  # Jobs are claimed in order of precedence, run_at and id.

# These are the bits of Claimed.flags.
KEYED: Final = 1  # The job has an ordering or concurrency key, so its end may unblock another.
WATCHED: Final = 2  # A waiter or a child must be told when the job ends.
SUSPECT: Final = 4  # The job's workers keep dying, so it is kept apart from other suspects.
CONTINUES_TRACE: Final = 8  # This is the first attempt of a job enqueued alone and without delay.
OUT_OF_PLACE: Final = 16  # `run_at` is not the job's place, so no claim may resume from it.
UNSERVED: Final = 32  # The last worker to claim the job had no handler for it.

# These are the bits of QueueClaim.flags.
MORE: Final = 1  # Further jobs may be ready now.
LIMITED: Final = 2  # A pause, max_running or the rate cut the claim short.
HAS_MAX_RUNNING: Final = 4  # The queue has a max_running, so a job's end frees a slot for any pump.
REVIEW: Final = 8  # The queue has rows in `review`, so `unblock` has work to do.
COMMITTING: Final = 16  # Look again soon: an enqueue was committing, or the settings were locked.
FAR_BELOW_LIMIT: Final = 32  # Even after this claim, under half of max_running is in use.
PERMIT_DUE: Final = 64  # A key's row in `key_permit` is due, so `unblock` has work to do.
NEEDS_REVIEW: Final = REVIEW | PERMIT_DUE

EXPIRED: Final = "Cancelled, because it expired before it could start."

SUSPECT_AFTER: Final = 2  # A job is a suspect once it has lost this many leases in a row.
RATE_SLACK: Final = 10_000  # A pump may be this late for a permit without lowering the rate.
# A key's permit is checked at the next one's time, or after this long. A claim that comes later
# than that check leaves a review of the key.
FIRST_PERMIT_CHECK: Final = 1_000_000

# A claim promotes a batch of a queue's due jobs, oldest first. Scheduled jobs have no index by
# priority, so if more are due it reads them, and promotes the most urgent too. It takes a fixed
# share of them, which keeps all that reading in proportion to the backlog. Of a backlog that is
# larger than the window, it reads that many of the oldest and a batch of the newest.
PROMOTION_BATCH: Final = 1_000
PROMOTION_SHARE: Final = 16
PROMOTION_WINDOW: Final = 500_000


class QueueRequest(NamedTuple):
    """Claim from `queue` until the whole request has `up_to` jobs.

    The bound counts earlier queues' jobs too, so what one queue leaves unused goes to the next.
    """

    queue: str
    up_to: int
    after: Position | None  # A store may resume after this job, and then promotes no due jobs.


class ClaimRequest(NamedTuple):
    wants: Sequence[QueueRequest]
    token: int
    lease: int
    worker: str
    wake_source: WakeSource
    # The kinds whose handlers allow one attempt. A crash must not undo the claim of such a job.
    once_kinds: tuple[str, ...] = ()


class Extras(Struct, array_like=True, gc=False):
    """What few jobs have, or few handlers read. The fields are columns of `job`."""

    created_at: int
    expires_at: int | None = None
    never_expires: int | None = None
    scheduled_for: int | None = None
    tags: str | None = None
    tracestate: str | None = None  # SQL may have stored this unchecked.
    previous_run: str | None = None  # This is a traceparent, and only a job with steps has it.
    stepped: int | None = None  # This is set if an earlier run has recorded a step or a wait.
    coalesce_key: str | None = None


_decode_extras = json.Decoder(Extras).decode


class Claimed(Struct, order=True, gc=False):
    precedence: int  # This is the priority, negated.
    run_at: int
    id: int
    kind: str
    args: str
    attempt: int
    max_attempts: int | None
    timeout: int | None
    traceparent: str | None
    flags: int
    # This is `Extras` in JSON. It is None for a job that was due when it was created and has no
    # others, so a plain job's row pays one empty column for them all.
    extras_text: str | None = None

    @property
    def extras(self) -> Extras:
        return _decode_extras(self.extras_text) if self.extras_text else Extras(self.run_at)

    @property
    def tracestate(self) -> str | None:
        return self.extras.tracestate if self.extras_text else None

    def expires_at(self, by_default: float | None) -> int | None:
        """When this attempt may no longer start. `by_default` is its handler's `expires`."""
        if self.attempt > 1 or (extras := self.extras).never_expires:
            return None
        # A coalesced job also stands for later calls, whose times the store does not keep.
        if extras.expires_at is None and by_default and extras.coalesce_key is None:
            return extras.created_at + microseconds(by_default)
        return extras.expires_at


class QueueClaim(NamedTuple):
    jobs: list[Claimed]  # They are sorted by position.
    flags: int
    next_due: int | None  # This is when a scheduled job or a permit is next due, if known.
    dead_rows: int = 0  # A claim from the head stepped over about this many.


class Claim(NamedTuple):
    queues: list[QueueClaim]  # There is one for each QueueRequest, in the same order.
    began_at: int
    ended_at: int


def permits(now: int, next_permit: int, interval: int, burst: int) -> tuple[int, int]:
    """How many jobs a rate lets start now, and the time of the first of those permits."""
    earliest = now - (burst - 1) * interval
    first = next_permit if next_permit >= earliest - RATE_SLACK else earliest
    return max(0, (now - first) // interval + 1), first
