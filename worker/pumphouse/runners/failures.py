"""The errors that end an attempt, and what is stored and logged about them."""

import asyncio
import traceback
from types import FrameType, TracebackType
from typing import TypeVar, cast

from pumphouse.errors import InvalidInput
from pumphouse.job import Ended, Fail, JobTimeout, Retry, Snooze
from pumphouse.model import payloads
from pumphouse.model.attempts import Run, Verdict

E = TypeVar("E", bound=Exception)

_SHOWN_WITH_MORE = (BaseExceptionGroup, SyntaxError, NameError, AttributeError, ImportError)
_MOST_STACKS = 200
_stacks: dict[object, str] = {}


class UnknownKind(Ended):
    """Nothing here handles the job's kind, so the job is left for another worker."""

    verdict = Verdict.UNSERVED


class NotDelivered(Ended):
    """The job's handler or application never saw it."""

    verdict = Verdict.HANDED_BACK


class Expired(Exception):
    """A gate raises this for a job that expired while it waited there."""


class ProcessEnded(Ended):
    """The child ended without a reply, which counts as an ordinary failed attempt."""


def stop_error(run: Run) -> BaseException:
    """What tells a handler or its middleware that the run was interrupted."""
    if run.interrupted and run.interrupted.verdict is Verdict.TIMEOUT:
        return JobTimeout(run.interrupted.error)
    return asyncio.CancelledError()


def encoded_result(result: object) -> bytes:
    try:
        return payloads.encode(result, "results")
    except InvalidInput as error:
        # The job fails for good, because a retry would only repeat work that is done.
        raise failure("The handler's result was refused", f": {error}") from None


def failure(summary: str, detail: str) -> Fail:
    """A Fail that Pumphouse raises. `detail` may quote the args, so it is stored but not logged."""
    error = Fail(summary + detail)
    error.loggable = summary
    return error


def froze_worker(timeout: float, max_attempts: int) -> str:
    """The error of a job that froze its worker. It is final, as a retry would freeze another."""
    advice = (
        " The handler froze its worker, so the job is not retried. Give the handler process=True,"
        " so that a timeout ends it."
    )
    return f"Timed out after {timeout:g} s.{advice if max_attempts > 1 else ''}"


def namesake(base: type[E], module: str, qualname: str) -> type[E]:
    """A subclass of `base` that tracebacks, spans and metrics report under another class's name."""
    names = {"__module__": module, "__qualname__": qualname}
    return cast(type[E], type(qualname.rpartition(".")[2], (base,), names))


def disarmed(error: BaseException) -> Exception:
    """An ordinary exception that looks like `error`, for one that would stop an event loop."""
    kind = namesake(Exception, type(error).__module__, type(error).__qualname__)
    return kind(*error.args).with_traceback(error.__traceback__)


def _is_pumphouse_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("pumphouse.")


def stack_of(error: BaseException) -> str:
    """The application's frames in the error's traceback, without the error's message."""
    places = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_qualname}'
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _is_pumphouse_frame(frame)
    ]
    return "\n".join(places[-50:])


def outline(error: BaseException) -> str:
    """What to log for an attempt that raised. The app's message may quote args, so is left out."""
    if isinstance(error, Ended) and (error.loggable or not isinstance(error, Fail)):
        return error.loggable or str(error).partition("\n")[0]
    return f"{type(error).__name__}\n{stack_of(error)}".rstrip()


def _is_simple(error: BaseException) -> bool:
    """Whether Python would show nothing of the error but its stack, its type and its message."""
    return not (
        isinstance(error, _SHOWN_WITH_MORE)
        or error.__cause__ is not None
        or (error.__context__ is not None and not error.__suppress_context__)
        or hasattr(error, "__notes__")
    )


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "<exception str() failed>"


def _type_name(kind: type) -> str:
    is_bare = kind.__module__ in ("__main__", "builtins")
    return kind.__qualname__ if is_bare else f"{kind.__module__}.{kind.__qualname__}"


def _formatted_stack(first: TracebackType | None) -> str:
    """Formatting a stack takes several times as long as running a job, and failures repeat."""
    places, entry = [], first
    while entry:
        code = entry.tb_frame.f_code
        places.append((code.co_filename, code.co_qualname, entry.tb_lineno, entry.tb_lasti))
        entry = entry.tb_next
    if (text := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) == _MOST_STACKS:
            _stacks.clear()
        lines = traceback.format_tb(first)
        text = _stacks[key] = "".join(lines and ["Traceback (most recent call last):\n", *lines])
    return text


def describe(error: BaseException) -> str | None:
    """What to store for an attempt that raised. This never fails, whatever the error holds."""
    try:
        if isinstance(error, Snooze | NotDelivered):
            return None
        if isinstance(error, Retry) and error.__cause__:
            error = error.__cause__
        if isinstance(error, Ended) and error.__cause__ is None:
            return payloads.error_text(str(error) or type(error).__name__)
        # Pumphouse's frames above the handler are skipped: they are no help, and slow to format.
        first = error.__traceback__
        while first and first.tb_next and _is_pumphouse_frame(first.tb_frame):
            first = first.tb_next
        if _is_simple(error):
            kind, message = _type_name(type(error)), _message(error)
            last = f"{kind}: {message}\n" if message else f"{kind}\n"
            summary = last.strip().partition("\n")[0][:300]
            return payloads.error_text(f"{summary}\n\n{_formatted_stack(first)}{last}")
        details = traceback.TracebackException(type(error), error, first, compact=True)
        # The summary comes first, since lists and logs show only one line.
        summary = next(details.format_exception_only()).strip().partition("\n")[0][:300]
        return payloads.error_text(f"{summary}\n\n{''.join(details.format())}")
    except BaseException:
        return payloads.error_text(f"{type(error).__name__}, which could not be described")
