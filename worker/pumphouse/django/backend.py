"""A backend for Django's Tasks API. A task is a job whose kind is the function's dotted path."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from typing import Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from pumphouse.client.client import Client
from pumphouse.django import app, internals
from pumphouse.django.isolation import TransactionCheck, call_outside_loop, on_orm_thread
from pumphouse.django.running import CURRENT_JOB
from pumphouse.django.task_results import PACKAGE, Status, base, enqueued_result, result_of
from pumphouse.errors import ConfigurationError, InvalidInput, JobNotFound, StepError
from pumphouse.job import Fail, Job, Snooze
from pumphouse.model import payloads
from pumphouse.model.jobs import JobOptions
from pumphouse.model.on_failure import Failure
from pumphouse.runners.failures import describe, disarmed, failure, outline
from pumphouse.telemetry.current_job import RUN
from pumphouse.util.threads import running_loop

_backends, _exceptions, _signals = (
    import_module(f"{PACKAGE}.{name}") for name in ("backends.base", "exceptions", "signals")
)
_BaseTaskBackend: Any = _backends.BaseTaskBackend
_normalized = partial(internals.normalize_json, PACKAGE)

# Django's tasks are written for backends that never retry, so retries are off by default.
_DEFAULTS: dict[str, Any] = {
    "max_attempts": 1,
    "timeout": None,
    "retry_delay": None,
    "on_failure": None,
}
_HANDLER_OPTIONS = ("process", "grace")
_PAYLOAD_TYPES = {"args": list, "kwargs": dict, "backend": str}

_tasks: dict[str, Any] = {}
_registering = threading.Lock()
_is_finishing = ContextVar("is_finishing", default=False)


def register(task: Any) -> None:
    """Give a Task a handler. Anything else is ignored."""
    with _registering:
        if isinstance(task, base.Task) and task.module_path not in _tasks:
            run = _run_async if inspect.iscoroutinefunction(task.func) else _run
            _tasks[task.module_path] = task
            # A job that a schedule or the command enqueues has no `max_attempts` of its own.
            options = getattr(task.get_backend(), "job_options", _DEFAULTS)
            app.handler(
                task.module_path,
                queue=task.queue_name,
                max_attempts=options["max_attempts"] or 1,
                on_failure=options["on_failure"],
                **getattr(task.get_backend(), "handler_options", {}),
            )(run)


class Backend(_BaseTaskBackend):  # type: ignore[misc]
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        known = [*_DEFAULTS, *_HANDLER_OPTIONS]
        if unknown := self.options.keys() - known:
            raise ConfigurationError(
                f"The OPTIONS of the task backend {alias!r} have no {min(unknown)!r}:"
                f" they take {', '.join(known)}."
            )
        options: Any = _DEFAULTS | self.options
        self.handler_options = {
            name: options.pop(name) for name in _HANDLER_OPTIONS & options.keys()
        }
        self.job_options: JobOptions = options

    def validate_task(self, task: Any) -> None:
        """Django calls this for each task that is defined, which is how a worker learns of them."""
        super().validate_task(task)
        register(task)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        if _tasks[task.module_path].takes_context != task.takes_context:
            raise InvalidInput(
                f"{task.module_path} is declared as a task both with and without takes_context,"
                " and a worker could not tell which is meant: give each a function of its own."
            )
        payload = {"args": _normalized(args), "kwargs": _normalized(kwargs), "backend": self.alias}
        run_at = task.run_after
        if run_at and timezone.is_naive(run_at):  # It is naive when USE_TZ is off.
            run_at = timezone.make_aware(run_at, timezone.get_default_timezone())
        own = JobOptions(queue=task.queue_name, priority=int(task.priority), run_at=run_at)
        client = app.client
        job_id = client.enqueue(task.module_path, payload, **(self.job_options | own))
        result = enqueued_result(task, job_id, payload, _created_at(client, job_id))
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        if running_loop():  # Django's own backends allow `refresh()` in async code.
            return call_outside_loop(
                partial(self.get_result, result_id), internals.calling_thread()
            )
        try:
            details = app.client.details(int(result_id) if str(result_id).isdecimal() else -1)
        except (InvalidInput, JobNotFound):
            raise _exceptions.TaskResultDoesNotExist(result_id) from None
        job = details.job
        app.find(job.kind)
        if job.kind not in _tasks:
            raise _exceptions.TaskResultDoesNotExist(result_id)
        return result_of(_tasks[job.kind], self.alias, details, _payload(job.args))


def _created_at(client: Client, job_id: int) -> datetime:
    """The job's creation time on the store's clock, so that it matches `get_result`."""
    try:
        return client.get(job_id).created_at
    except JobNotFound:  # The job has already run and been pruned.
        return datetime.now(UTC)


def _payload(args: Any) -> Any:
    """A task that serves as an `on_failure` hook takes the failure as keyword arguments."""
    is_failure = isinstance(args, dict) and args.keys() == Failure.__annotations__.keys()
    return {"kwargs": args} if is_failure else args


def _start(job: Job[Any]) -> Any:
    """Build the TaskResult of a task that is starting, from the claimed job's args."""
    if not isinstance(payload := _payload(job.args), dict) or not all(
        isinstance(value, _PAYLOAD_TYPES.get(name, ())) for name, value in payload.items()
    ):
        raise failure('The args of a Django task must be {"args": [...], "kwargs": {...}}', ".")
    task, details = _tasks[job.kind], app.client.details(job.id)
    backend = payload.get("backend", task.backend)
    return result_of(task, backend, details, payload)


def _call(result: Any) -> Callable[[], Any]:
    """Announce the task's start, and return the call to make."""
    _signals.task_started.send(Backend, task_result=result)
    context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
    return partial(result.task.func, *context, *result.args, **result.kwargs)


def _storable(value: object) -> Any:
    """Refuse a result here, so that `task_finished` never reports a success that is not stored."""
    try:
        payloads.encode(value := _normalized(value), "results")
    except InvalidInput as error:
        raise failure("The task's result was refused", f": {error}") from None
    return value


def _is_suspended() -> bool:
    return bool((run := RUN.get()) and run.journal and run.journal.is_suspended)


def _finish(job: Job[Any], result: Any, value: object, error: BaseException | None) -> None:
    if _is_suspended():
        return
    if error is None:
        internals.update(result, status=Status.SUCCESSFUL, return_value=value)
    elif isinstance(error, Fail | StepError) or not (
        isinstance(error, Snooze) or job.attempt < job.max_attempts
    ):
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        result.errors.append(base.TaskError(exception_class_path=path, traceback=describe(error)))
        internals.update(result, status=Status.FAILED)
    else:
        return  # The job will run again, so it has not finished.
    internals.update(result, finished_at=timezone.now())
    token = _is_finishing.set(True)
    try:
        # A receiver's error must not fail a task whose work is done.
        _signals.task_finished.send_robust(Backend, task_result=result)
    finally:
        _is_finishing.reset(token)


def _without_error_messages(record: logging.LogRecord) -> bool:
    """Django logs the error of a task and of a receiver, whose message may quote the args."""
    if _is_finishing.get():
        record.exc_info = None
        if isinstance(record.args, tuple):
            record.args = tuple(
                outline(each) if isinstance(each, BaseException) else each for each in record.args
            )
    return True


for _name in (PACKAGE, "django.dispatch"):
    logging.getLogger(_name).addFilter(_without_error_messages)


def _run(job: Job[Any]) -> Any:
    CURRENT_JOB.set(job)
    result = _start(job)
    try:
        with TransactionCheck():
            value = _storable(_call(result)())
    except BaseException as error:
        if _is_suspended() or (isinstance(error, asyncio.CancelledError) and job.cancelled):
            raise  # The worker decides what becomes of the job.
        _finish(job, result, None, error)
        if isinstance(error, Exception | SystemExit):
            raise
        raise disarmed(error) from None
    # A task that swallows its JobTimeout is still recorded as stopped.
    if not ((run := RUN.get()) and run.saw_cancelled):
        _finish(job, result, value, None)
    return value


async def _run_async(job: Job[Any]) -> Any:
    CURRENT_JOB.set(job)
    result = await sync_to_async(_start)(job)
    try:
        async with on_orm_thread(TransactionCheck()):
            value = _storable(await (await sync_to_async(_call)(result))())
    except BaseException as error:
        if _is_suspended() or (isinstance(error, asyncio.CancelledError) and job.cancelled):
            raise  # The worker decides what becomes of the job.
        await sync_to_async(_finish)(job, result, None, error)
        if isinstance(error, Exception | SystemExit):
            raise
        raise disarmed(error) from None
    # A task that swallows its cancellation is still recorded as stopped.
    if not ((task := asyncio.current_task()) and task.cancelling() and job.cancelled):
        await sync_to_async(_finish)(job, result, value, None)
    return value
