"""Whether jobs are getting done: who serves them, and what is stuck."""

import shlex
from collections.abc import Iterator
from datetime import datetime

from pumphouse.client.client import Client
from pumphouse.doctor.hints import DIRECT_ADDRESS
from pumphouse.model.diagnosis import SAMPLE, LongRun
from pumphouse.model.findings import Finding, note, ok, or_else, problem
from pumphouse.model.queues import QueueRecord
from pumphouse.model.schedules import ScheduleRecord
from pumphouse.model.workers import HintState, PumpState, WorkerRecord
from pumphouse.util.humanize import counted, format_duration

_LEEWAY = 60.0  # A timeout, a lease or a tick may be overdue by this many seconds.
_TIMES_THE_LONGEST = 10
_LONG_WHEN_KNOWN, _LONG_WHEN_UNKNOWN = 300.0, 3_600.0
_SCALE_UP_SECONDS = 300.0
_STARTING_SECONDS = 5.0


def _jobs(count: int) -> str:
    return f"{'at least ' if count >= SAMPLE else ''}{counted(count, 'job')}"


def workers_state(client: Client) -> Iterator[Finding]:
    if not (alive := client.workers()):
        return iter([note("No worker is running.", "Start one with `pumphouse worker`.")])
    running, slots = sum(each.running for each in alive), sum(each.concurrency for each in alive)
    well = f"{counted(len(alive), 'worker')}, with {running:,} of {counted(slots, 'slot')} in use."
    return or_else((finding for each in alive for finding in _worker(each)), well)


def _worker(worker: WorkerRecord) -> Iterator[Finding]:
    name, settled = worker.name, worker.uptime > _STARTING_SECONDS
    if worker.hints is HintState.SILENT:
        yield problem(f"Hints do not arrive at {name}, so it polls.", DIRECT_ADDRESS)
    elif worker.hints is HintState.CONNECTING and settled:
        fix = "It keeps trying. Its log has the reason: check its listen URL or listenHost."
        yield problem(f"The listener of {name} is down, so it polls.", fix)
    if not worker.is_ready and worker.state != PumpState.DRAINING:
        fix = "Its log says more. If it delivers over HTTP, check the application and its port."
        yield (problem if settled else note)(f"{name} is not claiming: {worker.state}.", fix)


def unserved_queues(client: Client) -> Iterator[Finding]:
    served = {name for worker in client.workers() for name in worker.queues}
    records = client.queues(count_limit=SAMPLE)
    findings = (finding for each in records for finding in _queue(each, each.name in served))
    return or_else(findings, "Every queue that has work has a worker.")


def _queue(queue: QueueRecord, served: bool) -> Iterator[Finding]:
    name, word = f'"{queue.name}"', shlex.quote(queue.name)
    start = f"Start a worker with `--queue {word}`, or add the queue to a WorkerGroup."
    if queue.paused:
        fix = f"If that is not meant, run `pumphouse queues resume {word}`."
        yield note(f"{name} is paused, with {_jobs(queue.due)} due.", fix)
    elif queue.due and not served:
        yield problem(
            f"No worker serves {name}, which has {_jobs(queue.due)} due, the oldest for"
            f" {format_duration(queue.oldest_wait)}.",
            f"{start} One that is scaling up from zero mends this by itself.",
        )
    elif (later := queue.scheduled + queue.blocked) and not served:
        yield note(f"No worker serves {name}, which has {_jobs(later)} to run later.", start)
    if queue.failed:
        yield note(
            f"{name} has {_jobs(queue.failed)} that failed for good.",
            f"See them with `pumphouse jobs list --state failed --queue {word}`.",
        )


def unserved_kinds(client: Client) -> Iterator[Finding]:
    alive, findings = client.workers(), []
    for queue in sorted({name for worker in alive for name in worker.queues}):
        serving = [worker for worker in alive if queue in worker.queues]
        known = {kind for worker in serving for kind in worker.kinds or ()}
        # An HTTP application lists no kinds, so only a refused job shows that one is missing.
        over_http = any(worker.kinds is None for worker in serving)
        for kind, count, refused in client.inspector.waiting_kinds(queue):
            if kind not in known and (refused or not over_http):
                which = f"--queue {shlex.quote(queue)} --kind {shlex.quote(kind)}"
                findings.append(
                    problem(
                        f'No worker of "{queue}" has a handler for "{kind}" ({_jobs(count)}).',
                        "Deploy one: the jobs keep their attempts until then. If the name is a"
                        f" mistake, run `pumphouse jobs cancel {which}`.",
                    )
                )
    return or_else(findings, "No job waits for a handler that its queue's workers lack.")


def blocked_by_failures(client: Client) -> Iterator[Finding]:
    findings = [
        problem(
            f'The ordering key "{key}" of "{queue}" has {_jobs(count)} behind job {head}, which'
            " failed.",
            f"Run `pumphouse jobs retry {head}`, or go on without it: `pumphouse jobs cancel"
            f" {head}`.",
        )
        for queue, key, head, count in client.inspector.blocked_keys()
    ]
    findings += [
        problem(
            f"Job {parent} failed, and blocks {counted(count, 'job')} depending on it.",
            f"Run `pumphouse jobs retry {parent}`, or cancel them with it: `pumphouse jobs cancel"
            f" {parent}`.",
        )
        for parent, count in client.inspector.failed_parents()
    ]
    return or_else(findings, "No failed job blocks an ordering key or its children.")


def long_runs(client: Client) -> Iterator[Finding]:
    findings = (each for run in client.inspector.long_runs(_LEEWAY) for each in _long_run(run))
    return or_else(findings, "No job has been running suspiciously long.")


def _long_run(run: LongRun) -> Iterator[Finding]:
    job = f'Job {run.id} ("{run.kind}")'
    if run.lease_overdue_by > _LEEWAY:
        yield problem(
            f"{job} lost its worker, {run.worker}, and no other has taken it back.",
            f"Start a worker with `--queue {shlex.quote(run.queue)}`, which will run it again.",
        )
        return
    if run.timeout:
        most, against = run.timeout + _LEEWAY, f"its timeout is {format_duration(run.timeout)}"
    elif run.longest_success is not None:
        most = max(_TIMES_THE_LONGEST * run.longest_success, _LONG_WHEN_KNOWN)
        against = f"its kind lately took {format_duration(run.longest_success)} at most"
    else:
        most, against = _LONG_WHEN_UNKNOWN, "none of its kind has succeeded lately"
    if run.running_for > most:
        yield problem(
            f"{job} has been running for {format_duration(run.running_for)} on {run.worker}, and"
            f" {against}.",
            f"If it hangs, run `pumphouse jobs cancel {run.id}`. Give its handler a timeout,"
            " and process=True if it does not stop when it is told to.",
        )


def schedules_state(client: Client) -> Iterator[Finding]:
    if not (records := client.schedules(recent=False)):
        return iter([ok("There are none.")])
    now = client.inspector.now()
    findings = [finding for each in records for finding in _schedule(now, each)]
    findings += [
        problem(f'"{name}" is planned for later than its next tick.', "See the check of the clock.")
        for name in client.inspector.schedules_planned_too_late()
    ]
    return or_else(findings, f"{counted(len(records), 'schedule')}, on time.")


def declarations_agree(client: Client) -> Iterator[Finding]:
    fix = "Make the two agree. If they are two schedules with one name, rename one."
    findings = (problem(line, fix) for line in client.inspector.declaration_conflicts())
    return or_else(findings, "All that running workers declare is in force.")


def _schedule(now: datetime, schedule: ScheduleRecord) -> Iterator[Finding]:
    name, word = f'"{schedule.name}"', shlex.quote(schedule.name)
    late = (now - schedule.next_runs[0]).total_seconds() if schedule.next_runs else 0
    if schedule.error:
        yield problem(f"{name} cannot fire: {schedule.error}", "Correct it where it is defined.")
    elif schedule.owner_is_absent:
        missed = f" It should have fired {format_duration(late)} ago." if late > _LEEWAY else ""
        yield (problem if late > _SCALE_UP_SECONDS else note)(
            f"{name} belongs to {schedule.owner}, which has no worker to fire it.{missed}",
            "Start one, unless it is a WorkerGroup that scales up for each tick. If that owner is"
            f" gone for good, run `pumphouse schedules delete --force {word}`.",
        )
    elif late > _LEEWAY:
        fix = "Start a worker: any worker fires the schedules that were set by hand."
        yield problem(f"{name} should have fired {format_duration(late)} ago.", fix)


def reused_ids(client: Client) -> Iterator[Finding]:
    if reused := client.inspector.reused_ids(5):
        yield problem(
            f"Some ids, such as {', '.join(map(str, reused))}, belong both to an ended job and to"
            " an unfinished one, as after a restore that lost the id counter.",
            f"Run `{client.store.migrate_command}`, which gives the ended jobs new ids.",
        )
    else:
        yield ok("No two jobs have the same id.")
