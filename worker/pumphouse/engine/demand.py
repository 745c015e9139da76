"""How much work a set of queues has, for the autoscaler. Every count in it is bounded."""

from pumphouse.engine import (
    declarations,
    expiry,
    failed_parents,
    figures,
    installation,
    permits,
    queues,
    stats,
    workers,
)
from pumphouse.errors import StoreError, StoreUnavailable
from pumphouse.model.durations import MICROSECONDS, parse_rate
from pumphouse.model.states import StoredState
from pumphouse.model.stats import COUNT_LIMIT, BusyHost, Demand, StoreTooNew
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_RECENT = 100
_BLOCKED = [StoredState.BLOCKED, "blocked"]  # These are the stored state and the one users see.


def demand(store: Store, names: tuple[str, ...], owner: str, horizon: float = 0) -> Demand:
    """Read the backlog. Under a rate, only jobs that may start within `horizon` seconds count.

    The operator and the groups' images are upgraded at different times, so this reads a store of
    any version. It even tries one that this release's workers must refuse, since it only reads.
    """
    with store.session(Mode.READ, timeout=5) as session:
        version, _ = store.versions(session)
        if not version:
            raise store.not_migrated()
        try:
            return _demand(session, names, owner, horizon, version)
        except (StoreError, ValueError) as error:
            if version <= store.latest_version or isinstance(error, StoreUnavailable):
                raise
            raise StoreTooNew(
                f"The store is at version {version}, whose backlog this release, of version"
                f" {store.latest_version}, cannot read: upgrade the operator. {error}"
            ) from None


def _demand(
    session: Session, names: tuple[str, ...], owner: str, horizon: float, version: int
) -> Demand:
    due, is_capped, oldest_wait = 0, False, 0.0
    alive = workers.alive.within(session)
    # An app that last ran in this group needs a pod for its schedules, unless it runs elsewhere.
    hosted = set(session.column(_sql.hosted_owners, owner=owner) if version > 1 else ())
    owners = {owner} | (hosted - {name for worker in alive for name in worker.owners})
    # In a store of version 1 any worker fires any schedule, so every owner's overdue tick counts.
    since = session.now if version > 1 else 0
    times: list[int | None] = session.column(
        _sql.next_tick,
        queues=names,
        owners=tuple(owners),
        since=since,
        has_next_tick_at=version > 1 or None,
    )
    if version > 1:  # It takes a worker to cancel an expired job, even in a paused queue.
        times.append(expiry.next_in(session, names, COUNT_LIMIT))
    successes = []
    for name in names:
        unreviewed = stats.unreviewed(session, name, COUNT_LIMIT)
        settings = queues.settings(session, name, is_version_one=version == 1)
        queue = stats.record(session, name, COUNT_LIMIT, unreviewed, settings)
        successes += session.run(_sql.recent_successes, queue=name, count=_RECENT)
        [(expired, lease_ends, next_due, next_permit)] = session.run(_sql.times, queue=name)
        blocked = {job for job, *state, _ in unreviewed if state == _BLOCKED}
        if version > 1 and failed_parents.may_be_cancelled(session, sorted(blocked)):
            times.append(session.now)  # This takes a worker too, and a hook may be waiting for it.
        if queue.paused:
            continue
        later = [run_at for run_at in stats.passable_run_times(unreviewed) if run_at > session.now]
        # A job that waits for its key's slot may get one as soon as a pump reviews it.
        capped = {
            job
            for job, *state, _ in unreviewed
            if state == [StoredState.AWAITING_KEY_SLOT, "blocked"]
        }
        startable = queue.due + expired + len(capped)
        if queue.limits.rate_per_key:  # Only a job whose permit has come needs a pod.
            permitted, next_key_permit = permits.outlook(session, name, COUNT_LIMIT)
            startable += permitted
            times.append(next_key_permit)
        if not startable and len(unreviewed) == COUNT_LIMIT:
            startable = 1  # The reviews that were not read may release a job.
        allowed = startable
        if most := queue.limits.max_running:
            allowed = min(allowed, max(0, most - queue.running + expired))
        if queue.limits.rate and startable:
            interval = parse_rate(queue.limits.rate).interval
            ahead = session.now + round(horizon * MICROSECONDS)
            earliest = session.now - ((queue.limits.burst or 1) - 1) * interval
            allowed = min(allowed, max(0, (ahead - max(next_permit, earliest)) // interval + 1))
            times.append(next_permit if next_permit > session.now else None)
        due += allowed
        is_capped |= allowed >= COUNT_LIMIT
        oldest_wait = max(oldest_wait, queue.oldest_wait if allowed else 0)
        times += (lease_ends, next_due, *later)

    hosts: dict[str, BusyHost] = {}
    total_age = 0.0
    for worker, count, claimed_first, ages in session.run(_sql.running, queues=names):
        before = hosts.get(host := worker.partition(":")[0], BusyHost(0, 0))
        age = (session.now - claimed_first) / MICROSECONDS
        hosts[host] = BusyHost(before.running + count, max(before.oldest_age, age))
        total_age += float(ages) / MICROSECONDS
    running = sum(host.running for host in hosts.values())
    next_time = min((each for each in times if each is not None), default=None)
    latest = sorted(successes, reverse=True)[:_RECENT]
    run_time = figures.mean_run_time(session, names) if version > 1 else None
    if run_time is None and latest:  # The workers of release 0.1.0 report no figures.
        run_time = sum(end - start for end, start in latest) / len(latest) / MICROSECONDS
    return Demand(
        due=due,
        due_is_capped=is_capped,
        running=running,
        hosts=hosts,
        mean_running_age=total_age / running if running else 0,
        oldest_wait=oldest_wait,
        next_due_in=None if next_time is None else (next_time - session.now) / MICROSECONDS,
        mean_run_time=run_time,
        since_last_success=(session.now - latest[0][0]) / MICROSECONDS if latest else None,
        hints=frozenset(w.hints for w in alive if set(w.queues) & set(names)),
        hints_are_on=installation.hints_are_on.within(session),
        digest=declarations.digest_of(session, owner),
    )
