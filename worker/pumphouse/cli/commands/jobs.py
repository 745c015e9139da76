"""pumphouse jobs"""

from collections.abc import Callable, Sequence
from datetime import datetime

import click
from msgspec import structs

from pumphouse.cli import options, output, step_table
from pumphouse.cli.filter_options import with_filter
from pumphouse.cli.group import Group
from pumphouse.cli.output import Status, json_text, note, print_table, styled, when
from pumphouse.client import bulk
from pumphouse.client.client import Client
from pumphouse.errors import InvalidInput, JobNotFound
from pumphouse.model import validation
from pumphouse.model.failures import FailureGroup
from pumphouse.model.filters import JobFilter
from pumphouse.model.jobs import Action, Attempt, JobDetails, JobRecord
from pumphouse.model.json_text import parse_args
from pumphouse.util.humanize import counted, error_summary, format_duration, plain

jobs = Group("jobs")

_MOST_LISTED = 100_000
_LONGEST_PAYLOAD = 4_000
_RESTART_RULE = "it is running, has succeeded or has no step to forget"

_limit = options.option("--limit -n", "N", "At most.", default=50)


@jobs.command("list")
@_limit
@options.json
@options.store
@with_filter
def list_jobs(
    where: JobFilter, limit: int, json: bool, url: str | None, schema: str | None
) -> None:
    """List jobs, newest first."""
    validation.integer(limit, "--limit", most=_MOST_LISTED)
    with Client(url, schema=schema) as client:
        found = client.inspector.find(where, limit + 1)
        ids, rows = found[:limit], []
        if json:
            output.print_json_list(client.inspector.raw_jobs(ids))
        else:
            listed = list(client.inspector.summaries(ids))
            waits = client.inspector.waits(listed)
            rows = [_row(job, waits.get(job.id)) for job in listed]
    if rows:
        print_table(["ID>", "STATE", "QUEUE", "KIND", "TRIES>", "CREATED (UTC)", "ERROR"], rows)
    elif not json:
        note("No job matches.")
    if len(found) > limit:
        note(f"There are more: add --before {ids[-1]}, or a higher --limit.")


@jobs.command("failures")
@_limit
@options.flag("--newest", "The most recent first.")
@options.json
@options.store
@with_filter
def list_failures(
    where: JobFilter, limit: int, newest: bool, json: bool, url: str | None, schema: str | None
) -> None:
    """Group failed jobs by kind and error, the largest group first."""
    with Client(url, schema=schema) as client:
        order = "newest" if newest else "count"
        groups, total, _ = client.inspector.failure_groups(where, limit, order, exact=True)
    if json:
        output.print_json_list(groups)
    elif groups:
        headings = ["JOBS>", "GROUP", "KIND", "FIRST (UTC)", "LAST (UTC)", "EXAMPLE>", "ERROR"]
        print_table(headings, [_group_row(each) for each in groups])
        note("To retry a group: pumphouse jobs retry --kind KIND --error-group GROUP")
    else:
        note("No failed job matches.")
    if total > len(groups):
        note(f"There are {total:,} groups: add a higher --limit.")


def _group_row(group: FailureGroup) -> list[object]:
    seen = [f"{each:%b %d %H:%M:%S}" for each in (group.first_seen, group.last_seen)]
    return [f"{group.count:,}", group.key, group.kind, *seen, group.example_id, group.pattern]


def _state(job: JobRecord) -> str:
    return "being cancelled" if job.cancel_requested else job.state


def _row(job: JobRecord, wait: str | None) -> list[object]:
    created = f"{job.created_at:%b %d %H:%M:%S}"
    return [
        job.id,
        wait or _state(job),
        job.queue,
        job.kind,
        job.attempt,
        created,
        error_summary(job.error) or None,
    ]


@jobs.command()
@click.argument("job_id", metavar="ID", type=int)
@options.json
@options.store
def show(job_id: int, json: bool, url: str | None, schema: str | None) -> None:
    """Show a job, its attempts and steps, and why it is not running yet."""
    with Client(url, schema=schema) as client:
        details = client.details(job_id) if json else client.inspector.outline(job_id)
        steps = [] if json else step_table.rows_of(client.inspector, details)
        raw = client.inspector.raw_job(job_id)
    job = structs.replace(details.job, args=raw.args, result=raw.result)
    if json:
        about = {name: value for name, value in structs.asdict(details).items() if name != "job"}
        print(json_text(structs.asdict(job) | about, indent=2))
        return
    state = styled(_state(job), output.COLOURS.get(job.state))
    print(f"Job {job.id} {'has' if job.state in ('succeeded', 'failed') else 'is'}", end=" ")
    print(f"{state}. {plain(details.waiting_for or '')}".rstrip(), end="\n\n")
    facts = {name: value for name, value in _facts(job, details).items() if value}
    for name, value in facts.items():
        print(f"  {name:{max(map(len, facts))}}  {plain(str(value))}")
    if details.attempts:
        print()
        headings = ["TRY>", "OUTCOME", "PICKUP>", "WOKEN BY", "HELD UP BY", "RAN>", "ERROR"]
        print_table(headings, [_attempt_row(each) for each in details.attempts], indent="  ")
    if steps:
        step_table.show(steps, len(details.steps))
    if job.error:
        print("\n  Last error:")
        for line in job.error.strip().splitlines():
            print(f"    {plain(line.expandtabs())}")


def _facts(job: JobRecord, details: JobDetails) -> dict[str, object]:
    most = f" of {job.max_attempts}" if job.max_attempts else ""
    return {
        "Kind": job.kind,
        "Queue": job.queue,
        "Args": _payload(job.args),
        "Result": _payload(job.result),
        "Progress": _payload(job.progress),
        "Priority": job.priority,
        "Attempts": f"{job.attempt}{most}",
        "Timeout": job.timeout and format_duration(job.timeout),
        "Created": when(job.created_at),
        "Due": job.run_at and when(job.run_at),
        "Started": when(job.started_at),
        "Finished": when(job.finished_at),
        "Worker": job.worker,
        "Tags": ", ".join(f"{name}={value}" for name, value in job.tags.items()),
        "Idempotency key": job.idempotency_key,
        "Coalesce key": job.coalesce_key,
        "Ordering key": job.ordering_key,
        "Concurrency key": job.concurrency_key,
        "Depends on": _some(details.parents),
        "Needed by": _some(details.children),
        "Trace": job.traceparent and job.traceparent.split("-")[1],
    }


def _payload(value: object) -> str | None:
    if value is None or len(text := json_text(value)) <= _LONGEST_PAYLOAD:
        return None if value is None else text
    return f"{text[:_LONGEST_PAYLOAD]}… (--json shows it all)"


def _some(ids: list[int]) -> str:
    return ", ".join(map(str, ids[:20])) + (" and more" if ids[20:] else "")


def _attempt_row(attempt: Attempt) -> list[object]:
    def between(start: datetime | None, end: datetime | None) -> str | None:
        return format_duration(max(0, (end - start).total_seconds())) if start and end else None

    cause = None if attempt.wait_cause in (None, "none") else attempt.wait_cause
    return [
        attempt.number,
        attempt.outcome,
        between(attempt.due_at, attempt.started_at),
        attempt.wake_source,
        cause and cause.replace("_", " "),
        between(attempt.started_at, attempt.finished_at),
        attempt.error and error_summary(attempt.error),
    ]


@jobs.command()
@click.argument("job_id", metavar="ID", type=int)
@click.argument("name")
@click.argument("value_json", default="null")
@options.store
def signal(job_id: int, name: str, value_json: str, url: str | None, schema: str | None) -> int:
    """Send a job a signal, which is kept until the job waits for it."""
    with Client(url, schema=schema) as client:
        if client.signal(job_id, name, parse_args(value_json, "VALUE_JSON")):
            print(f'Sent job {job_id} the signal "{plain(name)}".')
            return 0
    note(
        f'Nothing was changed: job {job_id} has had the signal "{name}", or no longer waits for it.'
    )
    return Status.FAILED


def _add_command(
    action: Action, many: Callable[..., int], doing: str, done: str, rule: str, summary: str
) -> None:
    @jobs.command(action.value, help=f"{summary}\n\nGive either ids or a filter.")
    @click.argument("ids", metavar="[ID]...", type=int, nargs=-1)
    @options.store
    @with_filter
    def command(
        where: JobFilter,
        ids: Sequence[int],
        url: str | None,
        schema: str | None,
        from_start: bool = False,
    ) -> int:
        if from_start and where:
            raise InvalidInput("--from-start repeats work that is done, so it takes ids only.")
        if bool(ids) == bool(where):
            raise InvalidInput(
                f"Say which jobs to {action}: give either ids, or filters such as --state"
                " or --queue."
            )
        with Client(url, schema=schema) as client, output.progress(doing) as advance:
            if ids:
                changed, status = _change_each(
                    client, action, from_start, _RESTART_RULE if from_start else rule, ids, advance
                )
            else:
                changed, status = many(client, progress=advance, **where), 0
        if changed or not status:
            print(f"{done} {counted(changed, 'job')}.")
        return status

    if action is Action.RETRY:
        options.flag("--from-start", "Forget the jobs' steps and signals.")(command)


def _change_each(
    client: Client,
    action: Action,
    from_start: bool,
    rule: str,
    ids: Sequence[int],
    advance: Callable[[int], None],
) -> tuple[int, int]:
    """Returns how many jobs were changed, and the exit status."""
    changed, status = 0, 0
    for job_id, outcome in bulk.change_each(client, action, ids, from_start):
        if isinstance(outcome, JobNotFound):
            note(str(outcome))
            status = Status.NOT_FOUND
        elif outcome:
            advance(changed := changed + 1)
        else:
            state = next((job.state for job in client.inspector.summaries([job_id])), "deleted")
            note(f'Job {job_id} is in the state "{state}": {rule}.')
            status = max(status, Status.FAILED)
    return changed, status


_add_command(
    Action.RETRY,
    Client.retry_many,
    "Retrying",
    "Retried",
    "only a failed, cancelled, delayed or sleeping job can be retried",
    "Run failed or cancelled jobs again, or delayed ones now. Filters without --state take"
    " the failed ones.",
)
_add_command(
    Action.CANCEL,
    Client.cancel_many,
    "Cancelling",
    "Cancelled",
    "there is nothing left to cancel",
    "Cancel jobs, and tell running ones to stop. Filters without --state take those that have"
    " not ended.",
)
_add_command(
    Action.DELETE,
    Client.delete_many,
    "Deleting",
    "Deleted",
    "cancel it first",
    "Remove jobs for good. Running jobs are left alone.",
)
