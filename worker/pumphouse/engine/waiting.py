"""Which queues have jobs waiting, and why. Each statement reads all the queues at once."""

import math
from collections import defaultdict
from collections.abc import Collection

from pumphouse.engine import installation, queues, stats, workers
from pumphouse.engine.transaction import pump_transaction, transaction
from pumphouse.model import validation
from pumphouse.model.durations import MICROSECONDS, microseconds
from pumphouse.model.holdups import (
    Activity,
    Holdup,
    Server,
    Situation,
    WaitingQueue,
    holdup,
    key_rate,
)
from pumphouse.model.jobs import Cause
from pumphouse.model.queues import QueueRecord, QueueSettings
from pumphouse.model.states import StoredState
from pumphouse.model.waits import Phase, Segment
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_JOBS_COUNTED = 40_000  # The queues share this many, so that many deep ones cost no more than few.
_LEAST_COUNT_LIMIT = 20
_BLOCKED = Holdup(Cause.BLOCKED, "It waits behind a key or a parent.")
_PHASES = {
    Cause.POOL_FULL: Phase.SLOT,
    Cause.LIMITED: Phase.LIMIT,
    Cause.UNAVAILABLE: Phase.UNAVAILABLE,
}


def no_handler(kind: str) -> Holdup:
    reason = f'The last worker to claim it had no handler for the kind "{kind}".'
    return Holdup(Cause.NO_WORKER, reason)


def situations(session: Session, names: Collection[str], without: str = "") -> dict[str, Situation]:
    """What bears on the due jobs of each queue, as if there were no worker named `without`."""

    def ago(moment: int | None) -> float:
        return math.inf if moment is None else (session.now - moment) / MICROSECONDS

    by_queue: dict[str, Activity] = defaultdict(Activity)
    by_worker: dict[str, Activity] = defaultdict(Activity)
    servers: dict[str, list[Server]] = {name: [] for name in names}
    served: set[str] = set()
    for worker in workers.alive.within(session):
        if worker.name != without and (shared := servers.keys() & worker.queues):
            unseen = (validation.moment(session.now) - worker.seen_at).total_seconds()
            server = Server(worker, by_worker[worker.name], unseen, unseen > workers.SILENT_SECONDS)
            served.update(worker.queues)
            for name in shared:
                servers[name].append(server)
    if served:
        latest = session.run_many(_sql.last_success, [{"queue": name} for name in served])
        for queue, name, running, claimed_at, finished_at in session.run(_sql.running) + latest:
            for activity in by_queue[queue], by_worker[name]:
                activity.add(running, ago(claimed_at), ago(finished_at))
    settings = {each.name: each for each in queues.all_settings(session)}
    permits_in = {name: -ago(at) for name, at in session.run(_sql.permits)}
    hints_are_on = installation.hints_are_on.within(session)
    return {
        name: Situation(
            settings.get(name) or QueueSettings(name=name),
            by_queue[name],
            permits_in.get(name),
            servers[name],
            hints_are_on,
        )
        for name in names
    }


@transaction(Mode.READ)
def waiting_queues(session: Session, count_limit: int = 10_000) -> list[WaitingQueue]:
    """The longest wait comes first, and the queues whose jobs are all blocked come last."""
    states = [state for state in StoredState if state.is_waiting]
    present = {state: set(stats.queue_names_in(session, state)) for state in states}
    if not (names := sorted(set[str]().union(*present.values()))):
        return []
    count_limit = min(count_limit, max(_JOBS_COUNTED // len(names), _LEAST_COUNT_LIMIT))
    records = stats.records.within(session, count_limit, names, present)
    records = [each for each in records if each.due or each.blocked or each.unserved]
    rows = [{"queue": each.name, "count": count_limit} for each in records if each.unserved]
    unserved = {queue: rest for queue, *rest in session.run_many(_sql.oldest_unserved, rows)}
    rows = [{"queue": each.name} for each in records if each.blocked and not each.due]
    blocked_since = {
        queue: min(filter(None, times), default=session.now)
        for queue, *times in session.run_many(_sql.oldest_blocked, rows)
    }
    around = situations(session, [each.name for each in records if each.due])

    def explained(queue: QueueRecord) -> WaitingQueue:
        name, due, since = queue.name, queue.due, session.now - microseconds(queue.oldest_wait)
        found = holdup(around[name], queue.oldest_wait) if due else None
        if name in unserved and (found is None or found.cause is Cause.NONE):
            kind, since = unserved[name]
            due, found = max(due, queue.unserved), no_handler(kind)
        elif found is None:
            since, rate = blocked_since.get(name, session.now), queue.limits.rate_per_key
            found = key_rate(None, rate) if rate else _BLOCKED
        waited = (session.now - since) / MICROSECONDS
        return WaitingQueue(
            name, due, queue.blocked, waited, validation.moment(since), *found, count_limit
        )

    waiting = [each for each in map(explained, records) if each.due or each.oldest_wait > 0]
    return sorted(waiting, key=lambda each: (not each.due, -each.oldest_wait))


@pump_transaction(Mode.READ)
def before_joining(session: Session, names: Collection[str], worker: str) -> dict[str, Segment]:
    """Why the queues' other workers have left jobs for this new one, and for how long at most."""
    found = {}
    for name, situation in situations(session, names, without=worker).items():
        if (servers := situation.servers) and (
            phase := _PHASES.get(holdup(situation, math.inf).cause)
        ):
            # As in a pump's own history, a full pool outranks a limit.
            phase = phase if any(each.has_room for each in servers) else Phase.SLOT
            found[name] = Segment(phase, max(each.worker.uptime + each.unseen for each in servers))
    return found
