"""What the application's response means for its job."""

import codecs
import logging
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

import msgspec

from pumphouse.errors import InvalidInput
from pumphouse.job import Ended, Snooze, Waiting
from pumphouse.model import payloads
from pumphouse.model.attempts import Verdict
from pumphouse.runners.failures import UnknownKind, failure
from pumphouse.runners.http.connection import Response

log = logging.getLogger("pumphouse.http")

_MIN_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 7 * 86_400
_MAX_ERROR_BYTES = 4096
_MEANT_AS_JSON = (b"{", b"[", b'"', b"\x1f\x8b")  # The last is gzip, which was not asked for.


class _ResultRefused(Ended):
    """The application has done the work, but its answer cannot be stored."""

    verdict = Verdict.SUCCEEDED


def result_of(body: bytearray, job_id: int) -> bytes | None:
    """The body of a 2xx response as a result. One that is not meant as JSON is ignored."""
    text = body.removeprefix(codecs.BOM_UTF8).strip()
    try:
        return payloads.encode(msgspec.Raw(text), "results")
    except InvalidInput as error:
        if len(body) <= payloads.MAX_BYTES and not text.startswith(_MEANT_AS_JSON):
            return None
        log.warning("The answer to job %d cannot be stored, so its result is lost.", job_id)
        raise _ResultRefused(f"The result was lost: {error}") from None


def error_for(response: Response) -> Ended:
    """The error that ends the attempt, for a status of 300 or more."""
    status, asked = response.status, _retry_after_seconds(response.retry_after)
    delay = 0 if asked is None else min(max(asked, _MIN_DELAY_SECONDS), _MAX_DELAY_SECONDS)
    if status == 425:
        return Waiting()
    if status in (429, 503) and delay:
        return Snooze(delay)
    note = ", and redirects are not followed" if status < 400 else ""
    # Only the first line is logged. The body goes below it, because it may repeat the job's args.
    body = response.body[:_MAX_ERROR_BYTES].decode(errors="replace")
    summary, detail = f"The application answered {status}{note}.", f"\n{body}".rstrip()
    if status == 501:
        return UnknownKind(summary + detail)
    error = failure(summary, detail) if status == 422 else Ended(summary + detail)
    error.label, error.delay = f"HTTP {status}", delay
    return error


def _retry_after_seconds(retry_after: bytes | None) -> float | None:
    text = (retry_after or b"").decode("latin-1").strip()
    with suppress(ValueError, OverflowError):
        if text.replace(".", "", 1).isdecimal():
            return float(text)
        if date := parsedate_tz(text):
            return mktime_tz(date) - time.time()
    return None
