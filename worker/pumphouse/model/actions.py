"""What people do to jobs, queues and schedules from the dashboard, as it is recorded."""

from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct, field

from pumphouse.model.jobs import Action, State

MOST_JOBS = 1_000_000
CONFIRM_WITHIN = 3_600  # These are seconds from the count.
CONTINUE_WITHIN = 86_400
INTERRUPTED_AFTER = 30  # An action that is under way reports far more often than this.
KEPT_DAYS = 90

# A pending job is retried only if it is not yet due, and that makes it due now.
APPLIES_TO = {
    Action.CANCEL: (State.BLOCKED, State.PENDING, State.RUNNING, State.FAILED),
    Action.RETRY: (State.PENDING, State.FAILED, State.CANCELLED),
    Action.DELETE: tuple(state for state in State if state is not State.RUNNING),
}


class Stage(IntEnum):
    """Stores keep these numbers. An action is on the record from RUNNING on."""

    COUNTING = 0
    PROPOSED = 1
    RUNNING = 2
    DONE = 3
    STOPPED = 4


class Origin(NamedTuple):
    """Who asks for an action. A request that is sent twice has the same `id` both times."""

    id: int
    actor: str


class Targets(Struct, frozen=True):
    """The jobs that an action is for: either those in `shown`, or all that match `where`."""

    action: Action
    shown_at: datetime  # A job that ended later than this is not the one that was on screen.
    shown: dict[int, State] = {}
    where: list[tuple[str, str]] = []  # This is a JobFilter as text.
    with_family: bool = True  # A retry also takes the relatives that were cancelled with them.


class Sample(Struct):
    """A number of jobs, with the ids of the first few."""

    count: int = 0
    ids: list[int] = []

    def add(self, *ids: int) -> None:
        self.count += len(ids)
        self.ids += ids[: 20 - len(self.ids)]

    def __bool__(self) -> bool:
        return self.count > 0


class Effects(Struct):
    """What an action on jobs will do, as counted before it is confirmed."""

    jobs: Sample = field(default_factory=Sample)
    by_state: dict[State, int] = {}
    unfit: Sample = field(default_factory=Sample)  # The action does not apply to their state.
    relatives: Sample = field(default_factory=Sample)  # They are cancelled, or retried, as well.
    released: Sample = field(default_factory=Sample)  # They wait for any outcome, so may start.
    doomed: Sample = field(default_factory=Sample)  # A parent stays failed, cancelled or deleted.
    orphans: Sample = field(
        default_factory=Sample
    )  # They go on, but a parent of theirs is deleted.
    with_ordering_key: int = 0
    with_idempotency_key: int = 0
    with_hook: int = 0


class ActionRecord(Struct, kw_only=True):
    id: int
    actor: str
    stage: Stage
    made_at: datetime
    seen_at: datetime  # This is when it last made progress.
    # An action that takes one step has these.
    summary: str = ""
    queue: str | None = None
    job_id: int | None = None  # It enqueued this job.
    target_id: int | None = None  # It changed this job.
    # An action on jobs has these.
    targets: Targets | None = None
    effects: Effects = field(default_factory=Effects)
    counted_at: datetime | None = None
    confirmed_at: datetime | None = None
    total: int = 0  # This includes the relatives of a retry.
    changed: int = 0
    moved_on: Sample = field(default_factory=Sample)  # These had left the state that was shown.
    passed: int = 0  # This many of `total` have been changed or left alone.
    why_stopped: str = ""

    @property
    def is_under_way(self) -> bool:
        return self.stage in (Stage.COUNTING, Stage.RUNNING)


class JobAction(NamedTuple):
    """A line in one job's story."""

    at: datetime
    verb: str  # The dashboard's ACTION_WORDS lists these.
    actor: str
    action_id: int | None  # This is None if a program or the command did it.
    other_job_id: int | None
