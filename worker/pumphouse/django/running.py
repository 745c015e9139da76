"""Gives a Django task its Pumphouse job, which Django's `TaskContext` has no place for."""

from contextvars import ContextVar
from typing import Any

from pumphouse.errors import PumphouseError
from pumphouse.job import Job

CURRENT_JOB: ContextVar[Job[Any]] = ContextVar("pumphouse_django_job")


def current_job() -> Job[Any]:
    """The job of the task that is running, for its steps and its progress."""
    if (job := CURRENT_JOB.get(None)) is None:
        raise PumphouseError("No task is running here: enqueue it, or use pumphouse.testing.")
    return job
