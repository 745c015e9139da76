"""Logs failed attempts. In a flood of like failures, only the first of each second get a line.

A line costs more than a job does, and the store keeps every failure whether it is logged or not.
"""

import asyncio
import contextvars
import logging
from collections import Counter

from pumphouse.model.attempts import Outcome, Run
from pumphouse.runners.failures import outline
from pumphouse.telemetry import logs

log = logging.getLogger("pumphouse.jobs")

LINES_A_SECOND = 100
_MOST_UNSERVED_KINDS = 100


class FailureLog:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # A summary belongs to no job.
        # An error's message may quote the args, so it is kept out of a log that is collected.
        self._shows_errors = logs.is_read_by_a_person()
        self._counts: Counter[tuple[str, str]] = Counter()  # The key is a kind and how it failed.
        self._unserved: set[str] = set()

    def add_unserved(self, run: Run) -> None:
        """Such a job is offered again and again, so only the first of its kind gets a line."""
        job = run.job
        if job.kind not in self._unserved and len(self._unserved) < _MOST_UNSERVED_KINDS:
            self._unserved.add(job.kind)
            log.warning(
                'Job %d is left for another worker: there is no handler here for the kind "%s".'
                " This is logged once for each kind.",
                *(job.id, job.kind),
                extra={"job_id": job.id, "traceparent": run.traceparent},
            )

    def add(self, run: Run, outcome: Outcome, error: BaseException | None) -> None:
        if not self._counts:
            self._loop.call_later(1, self.flush, context=self._context)
        job = run.job
        key = job.kind, outcome.verdict.value if error is None else type(error).__name__
        self._counts[key] += 1
        if self._counts[key] <= LINES_A_SECOND:
            told = outcome.error if error is None or self._shows_errors else outline(error)
            log.warning(
                "Job %d (%s) failed on attempt %d: %s\n`pumphouse jobs show %d` has the details.",
                *(job.id, job.kind, job.attempt, told and told.rstrip(), job.id),
                extra={"job_id": job.id, "traceparent": run.traceparent},
            )

    def flush(self) -> None:
        for (kind, how), count in self._counts.items():
            if (unlogged := count - LINES_A_SECOND) > 0:
                log.warning("%d more attempts at %s failed in that second: %s", unlogged, kind, how)
        self._counts.clear()
