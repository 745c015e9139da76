"""Wraps a handler in its app's middleware."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from pumphouse.errors import ConfigurationError, Suspended
from pumphouse.job import Job, JobTimeout
from pumphouse.runners.failures import encoded_result, stop_error
from pumphouse.telemetry.current_job import RUN

Call = Callable[[Job[Any]], Awaitable[Any]]
Plain = Callable[[Job[Any]], Any]


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def wrap_handler(
    function: Plain,
    middleware: Sequence[Any],
    on_thread: Callable[[Plain, Job[Any]], Any],
    *,
    is_checked: bool = True,
) -> Call:
    """The handler inside its middleware, as one async call.

    Plain context managers are innermost, so that they run on the same thread as the handler.
    If `is_checked`, a layer sees an error for whatever would keep the job from succeeding.
    """
    layers = [(_layer_for(each), each) for each in reversed(middleware)]
    runs_on_loop = is_async(function)
    if is_checked and any(layer is _with_context for layer, _ in layers):
        function = partial(_checked_on_loop if runs_on_loop else _checked, function)
    for layer, each in layers:
        if layer is _with_context:
            function = partial(
                _with_context_on_loop if runs_on_loop else _with_context, each, function
            )
    call: Call = function if runs_on_loop else partial(on_thread, function)
    for layer, each in layers:
        if layer is not _with_context:
            call = partial(layer, each, partial(_checked_on_loop, call) if is_checked else call)
    return call


def _raise_if_stopped(error: Exception | None = None) -> None:
    """A handler that was stopped does not decide its attempt, not even by Fail or Snooze."""
    run = RUN.get()
    if not (run and run.interrupted and run.was_stopped(None)):
        return
    if type(stop := stop_error(run)) is not type(error):
        raise stop from error


def _check(result: Any) -> Any:
    _raise_if_stopped()
    if (run := RUN.get()) and run.journal and run.journal.is_suspended:
        raise Suspended
    if result is not None:
        encoded_result(result)
    return result


def _checked(function: Plain, job: Job[Any]) -> Any:
    try:
        result = function(job)
    except Exception as error:
        _raise_if_stopped(error)
        raise
    return result if inspect.isawaitable(result) else _check(result)


async def _checked_on_loop(call: Call, job: Job[Any]) -> Any:
    try:
        result = await call(job)
    except asyncio.CancelledError as error:
        if (run := RUN.get()) and isinstance(timeout := stop_error(run), JobTimeout):
            run.saw_cancelled = True
            raise timeout.with_traceback(error.__traceback__) from None
        raise
    except Exception as error:
        _raise_if_stopped(error)
        raise
    return _check(result)


def uses_loop(middleware: object) -> bool:
    return _layer_for(middleware) is not _with_context


def _layer_for(middleware: Any) -> Callable[[Any, Any, Job[Any]], Any]:
    try:
        if is_async(middleware):
            inspect.signature(middleware).bind("job", "call_next")
            return _with_call_next
        inspect.signature(middleware).bind("job")
        if not is_bare_generator(middleware):
            inner = inspect.unwrap(getattr(middleware, "func", middleware))
            is_async_context = inspect.isasyncgenfunction(inner) or hasattr(inner, "__aenter__")
            return _with_async_context if is_async_context else _with_context
    except TypeError:
        pass
    raise ConfigurationError(
        f"The middleware {getattr(middleware, '__name__', type(middleware).__name__)} cannot be"
        " used: write `async def name(job, call_next)`, or a @contextmanager that takes the job."
    )


def is_bare_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _with_context(context: Any, function: Plain, job: Job[Any]) -> Any:
    with context(job):
        return function(job)


async def _with_context_on_loop(context: Any, call: Call, job: Job[Any]) -> Any:
    with context(job):
        return await call(job)


async def _with_async_context(context: Any, call: Call, job: Job[Any]) -> Any:
    async with context(job):
        return await call(job)


def _with_call_next(middleware: Any, call: Call, job: Job[Any]) -> Any:
    return middleware(job, partial(call, job))
