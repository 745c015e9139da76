"""A job as a TaskResult of Django's Tasks API."""

import dataclasses
import re
from datetime import datetime
from importlib import import_module
from typing import Any

import django
from django.conf import settings
from django.utils import timezone

from pumphouse.django import internals
from pumphouse.model.jobs import Attempt, JobDetails, State

_IS_BACKPORT = django.VERSION < (6,) or "django_tasks" in settings.INSTALLED_APPS
PACKAGE = "django_tasks" if _IS_BACKPORT else "django.tasks"
base = import_module(f"{PACKAGE}.base")
Status = base.TaskResultStatus

_STATUSES = {
    State.BLOCKED: Status.READY,
    State.PENDING: Status.READY,
    State.RUNNING: Status.RUNNING,
    State.SUCCEEDED: Status.SUCCESSFUL,
    State.FAILED: Status.FAILED,
    State.CANCELLED: Status.FAILED,
}


def enqueued_result(task: Any, job_id: int, payload: Any, created_at: datetime) -> Any:
    unknown = dict.fromkeys(("started_at", "last_attempted_at", "finished_at"))
    known = {"task": task, "id": str(job_id), "enqueued_at": _local(created_at)}
    return base.TaskResult(
        status=Status.READY, errors=[], worker_ids=[], **payload, **known, **unknown
    )


def result_of(declared: Any, backend: str, details: JobDetails, payload: Any) -> Any:
    job, runs = details.job, details.attempts
    # Django counts attempts by their workers, and these runs spend none.
    attempts = [
        each for each in runs if each.outcome not in ("snoozed", "suspended", "handed_back")
    ]
    payload = payload if isinstance(payload, dict) else {}
    starts = [_local(each.started_at or each.claimed_at) for each in attempts]
    due = runs[0].due_at if runs else job.run_at or job.created_at
    # `using` is avoided, since it would refuse a job whose queue has since left the settings.
    task = object.__new__(type(declared))
    fields = {each.name: getattr(declared, each.name) for each in dataclasses.fields(declared)}
    fields |= {"backend": backend, "queue_name": job.queue, "priority": job.priority}
    internals.update(task, **fields | {"run_after": _local(due) if due > job.created_at else None})
    result = base.TaskResult(
        task=task,
        id=str(job.id),
        status=_STATUSES[job.state],
        args=payload.get("args", []),  # A schedule or another language may leave these out.
        kwargs=payload.get("kwargs", {}),
        backend=payload.get("backend", backend),
        enqueued_at=_local(job.created_at),
        started_at=starts[0] if starts else None,
        last_attempted_at=starts[-1] if starts else None,
        finished_at=job.finished_at and _local(job.finished_at),
        errors=[_stored_error(each) for each in attempts if each.error],
        worker_ids=[each.worker for each in attempts],
    )
    internals.update(result, return_value=job.result)
    return result


def _local(moment: datetime) -> datetime:
    """Without USE_TZ, Django's times are naive, in TIME_ZONE whichever zone is active."""
    return (
        moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())
    )


def _stored_error(attempt: Attempt) -> Any:
    """A stored traceback begins with the error's class, as Python prints it."""
    text = attempt.error or ""
    if match := re.match(r"([\w.<>]+)(:.*)?\n\n", text):
        path = match[1] if "." in match[1] else f"builtins.{match[1]}"
    else:
        path = "builtins.TimeoutError" if attempt.outcome == "timeout" else "pumphouse.Fail"
    return base.TaskError(exception_class_path=path, traceback=text)
