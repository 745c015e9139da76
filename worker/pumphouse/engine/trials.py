"""Keeps each revision's trial, and reads how the old pods fare, for `model/trials` to rule on."""

from collections import defaultdict
from collections.abc import Collection

import msgspec

from pumphouse.engine import workers
from pumphouse.engine.transaction import pump_transaction
from pumphouse.model.attempts import FAILURE_NAMES
from pumphouse.model.durations import MICROSECONDS
from pumphouse.model.hints import Hint, Topic
from pumphouse.model.trials import rules
from pumphouse.model.trials.record import News, OldPods, Result, Revision, Ruling, Trial, host_of
from pumphouse.model.workers import PumpState
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.steps import Row

_sql = Statements(__file__)
_decode = msgspec.json.Decoder(Trial).decode

_KEPT_REVISIONS = 10  # A group keeps this many that have passed, and as many that have not.
_SAMPLE = 2_000  # A reading takes about this many successes, and as many other attempts.
_FEWEST_OF_A_QUEUE = 20


@pump_transaction(Mode.WRITE)
def rule(session: Session, revision: Revision, old: OldPods, news: News) -> Ruling:
    """Record a pod's news and the jobs that it may start, so that a crash forgets neither."""
    session.lock(f"trial:{revision.owner}"[:128])
    now, key = session.now / MICROSECONDS, {"owner": revision.owner, "name": revision.name}
    trials = _trials(session, revision.owner)
    if is_new := (trial := trials.get(revision.name)) is None:
        if revision.is_tried:
            trial = rules.begin(old, next(reversed(trials.values()), None), now)
        else:
            trial = rules.waived(now)
        passed = [name for name, each in trials.items() if each.is_trusted]
        others = [name for name in trials if name not in passed]
        # A push overrules the halts, since turning trials on again brings a halted revision back.
        overruled = others[: -_KEPT_REVISIONS + 1] if revision.is_tried else others
        for name in passed[: -_KEPT_REVISIONS + 1] + overruled:
            session.run(_sql.remove, owner=revision.owner, name=name)
    assert trial
    before = _encode(trial)
    # A revision that has a successor is the measure now, or the one that a rollback returns to.
    trial.is_over |= trial.is_trusted and not is_new and revision.name != list(trials)[-1]
    ruling = rules.rule(trial, old, news, now)
    if (text := _encode(trial)) != before or is_new:
        session.run(_sql.add if is_new else _sql.update, trial=text, **key)
    if news.can_claim and ruling.is_compared and not (ruling.is_ready or trial.failing):
        session.hint(Hint(Topic.TRIAL, revision.owner))
    return ruling


@pump_transaction(Mode.READ)
def old_pods(
    session: Session, revision: Revision, queues: tuple[str, ...], once_kinds: Collection[str]
) -> OldPods:
    """This reads only what every release writes, so the old pods need not know of trials."""
    trials = _trials(session, revision.owner)
    trial, trusted = trials.get(revision.name), {n for n, e in trials.items() if e.is_trusted}
    if not revision.is_tried or (trial and trial.is_over):
        return OldPods()
    hosts = {
        worker.host
        for worker in workers.alive.within(session)
        if revision.owner in worker.owners
        and worker.state != PumpState.DRAINING
        and worker.revision in {None, *trusted} - {revision.name}
    }
    if not hosts and (trial or not trials):
        return OldPods()

    def is_old(worker: str | None) -> bool:
        # A trial that begins with no old pod goes by whoever ran these queues before.
        return not hosts or host_of(worker or "") in hosts

    successes, failures = _latest(session, queues)
    own = {
        (sample.job, sample.worker)
        for kind in (trial.kinds.values() if trial else ())
        for sample in kind.failures
    }
    ids = sorted({job for job, _ in own})
    successes += session.run(_sql.successes_of, ids=ids) if ids else []
    failures = [row for row in failures if is_old(row[1])]
    # A second opinion still counts when the pod that gave it has gone.
    retries = session.run(_sql.attempts_of, ids=ids) if ids else []
    failures += _failures(session, [row for row in retries if row[:2] not in own], queues)
    results = defaultdict(set)
    for succeeded, rows in ((True, [r for r in successes if is_old(r[1])]), (False, failures)):
        for job, _, began, ended, kind, _, max_attempts in rows:
            is_only = max_attempts == 1 if max_attempts else kind in once_kinds
            times = (began or ended) / MICROSECONDS, ended / MICROSECONDS
            results[kind].add(Result(job, *times, succeeded, is_only))
    ages: dict[str, float] = {}
    for kind, worker, claimed_at in session.run(_sql.oldest_running, queues=queues):
        if is_old(worker):
            ages[kind] = max(ages.get(kind, 0), (session.now - claimed_at) / MICROSECONDS)
    by_end = {kind: sorted(each, key=lambda one: one.ended) for kind, each in results.items()}
    return OldPods(bool(hosts), by_end, ages)


@pump_transaction(Mode.READ)
def samples_of(session: Session, worker: str) -> set[int]:
    """The jobs that a worker runs as part of a trial, which must not fail them for good."""
    kinds = (k for text in session.column(_sql.every_trial) for k in _decode(text).kinds.values())
    return {each.job for kind in kinds for each in kind.samples if each.worker == worker}


def bystanders(session: Session, lost: dict[int, str]) -> set[int]:
    """Of these jobs, given with their lost workers, those that a trial must not cost an attempt.

    A new pod claims a job before it is told whether to start it, and another job may crash the pod
    meanwhile. Each job that is returned either never started, or had an attempt to spare.
    """
    found = set()
    for trial in map(_decode, session.column(_sql.every_trial) if lost else ()):
        tried = trial.risked.union(
            each.job for kind in trial.kinds.values() for each in kind.samples
        )
        found |= {job for job, worker in lost.items() if worker in trial.workers} - tried
    return found


def _latest(session: Session, queues: tuple[str, ...]) -> tuple[list[Row], list[Row]]:
    """The latest successes and failures. Both cover the same time, or their ratio would be off."""
    attempts = session.run(_sql.latest_attempts, count=_SAMPLE)
    since = dict.fromkeys(queues, attempts[-1][3] if len(attempts) == _SAMPLE else 0)
    count, successes = max(_SAMPLE // len(queues), _FEWEST_OF_A_QUEUE), defaultdict(list)
    wanted = [{"queue": queue, "count": count} for queue in queues]
    for row in session.run_many(_sql.latest_successes, wanted):
        successes[row[5]].append(row)
    for queue, rows in successes.items():
        if len(rows) == count:
            since[queue] = max(since[queue], min(row[3] for row in rows))
    return (
        [row for queue, rows in successes.items() for row in rows if row[3] >= since[queue]],
        [row for row in _failures(session, attempts, queues) if row[3] >= since[row[5]]],
    )


def _failures(session: Session, attempts: list[Row], queues: tuple[str, ...]) -> list[Row]:
    """The failed ones of the attempts, with the columns of a success."""
    if not (failed := [row for row in attempts if row[4] in FAILURE_NAMES]):
        return []
    rows = session.run(_sql.kinds_of, ids=sorted({row[0] for row in failed}))
    jobs = {row[0]: row[1:] for row in rows if row[2] in queues}
    return [(*row[:4], *jobs[row[0]]) for row in failed if row[0] in jobs]


def _trials(session: Session, owner: str) -> dict[str, Trial]:
    """The group's trials by revision, oldest first."""
    found = [(name, _decode(text)) for name, text in session.run(_sql.of_owner, owner=owner)]
    return dict(sorted(found, key=lambda each: each[1].began))


def _encode(trial: Trial) -> str:
    return msgspec.json.encode(trial, order="deterministic").decode()
