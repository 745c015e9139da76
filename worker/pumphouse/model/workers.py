"""What each running pump says of itself, for `doctor`, the dashboard and the operator."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct


class PumpState(StrEnum):
    """A pump's state. Health and reports show a member's value, and metrics use its name.

    When several states apply, the pump is in the first of them.
    """

    FAILED = "a part of the pump has failed"
    DRAINING = "draining"
    REPLACING = "restarting, because a handler will not stop"
    OUTDATED = "too old for the store"
    STORE_UNAVAILABLE = "the store is unavailable"
    LEASES_UNAVAILABLE = "leases cannot be renewed"
    STARTING = "starting"
    JOBS_FAILING = "halted, because its revision fails jobs"
    APPLICATION_UNAVAILABLE = "the application is not listening"
    ON_TRIAL = "on trial, as a new revision"
    GIVING_WAY = "on trial, and leaving jobs to the old pods"
    STORING_OUTCOMES = "running, and catching up on outcomes"
    ISOLATING = "running, with a job that is suspected of killing workers"
    RUNNING = "running"

    @property
    def is_ready(self) -> bool:
        return self.startswith(PumpState.RUNNING)

    @property
    def stops_claims(self) -> bool:
        # Claims go on through an outage, since the first one to be answered ends it.
        return self not in (
            *(PumpState.RUNNING, PumpState.ISOLATING, PumpState.STORE_UNAVAILABLE),
            *(PumpState.ON_TRIAL, PumpState.JOBS_FAILING),
        )


class HintState(StrEnum):
    FLOWING = "flowing"
    CONNECTING = "connecting"  # The listener is down, and polling carries the jobs meanwhile.
    SILENT = "silent"  # The listener is up but its probe never came back, as behind a pooler.
    OFF = "off"  # Hints are switched off for the whole store.
    UNSUPPORTED = "unsupported"  # The store has no hints, so the pump always polls.

    @classmethod
    def _missing_(cls, value: object) -> "HintState":
        """A later release may report a state that this one does not know, and so cannot show."""
        return cls.UNSUPPORTED


class WorkerReport(Struct, frozen=True, kw_only=True):
    name: str  # This is host:pid:random, so a restarted worker has a new name.
    host: str
    owners: list[str]
    queues: list[str]
    kinds: list[str] | None  # This is None for an HTTP application, whose kinds are unknown.
    concurrency: int
    running: int
    poll_interval: float
    state: str  # This is a PumpState, or one that only another release knows.
    hints: HintState
    uptime: float
    # A 0.1.0 worker reports none of these.
    lease: float | None = None
    version: str = ""  # This names the application's revision, if known, and this release.
    digests: dict[str, str] = {}  # This maps each owner to the digest that this worker runs.
    revision: str | None = None  # Only a pod whose group holds trials has one.


class WorkerRecord(WorkerReport, frozen=True, kw_only=True):
    seen_at: datetime

    @property
    def is_ready(self) -> bool:
        return self.state.startswith(PumpState.RUNNING)


class Presence(StrEnum):
    UP = "up"
    OVERDUE = "overdue"  # It has missed a report.
    LOST = "lost"  # It stopped reporting without saying that it was leaving.
    LEFT = "left"


class KnownWorker(Struct, frozen=True):
    presence: Presence
    report: WorkerRecord  # This is its last report.

    @property
    def is_up(self) -> bool:
        return self.presence in (Presence.UP, Presence.OVERDUE)
