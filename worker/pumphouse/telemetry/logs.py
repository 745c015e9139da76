"""Log records as JSON in a pod and as text elsewhere, with the ids of their job and trace."""

import json
import logging
import math
import os
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime

from pumphouse.errors import ConfigurationError
from pumphouse.telemetry.current_job import RUN
from pumphouse.util.humanize import plain

_LEVELS = ("debug", "info", "warning", "error")
_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)[^\s/]{1,1000}(?=@)")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "traceparent"}


def configure() -> None:
    """Log to standard error, unless the application has already set logging up."""
    form = _choice("PUMPHOUSE_LOG_FORMAT", ("json", "text"), "json" if _in_pod() else "text")
    level = _choice("PUMPHOUSE_LOG_LEVEL", _LEVELS, "info").upper()
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if form == "json" else TextFormatter())
    # Other libraries stay at INFO, because their debug output shows query parameters and bodies.
    logging.basicConfig(level="INFO" if level == "DEBUG" else level, handlers=[handler])
    for name in ("pumphouse", "pumphouse_operator"):
        logging.getLogger(name).setLevel(level)
    logging.captureWarnings(True)


def _in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ or "PUMPHOUSE_POD_NAME" in os.environ


def is_read_by_a_person() -> bool:
    """Whether the log goes to a terminal. A pod's is collected, even if it has one."""
    with suppress(AttributeError, ValueError):  # Standard error may be missing or closed.
        return not _in_pod() and sys.stderr.isatty()
    return False


def _choice(variable: str, choices: tuple[str, ...], default: str) -> str:
    value = os.environ.get(variable, "").strip().lower() or default
    if value not in choices:
        raise ConfigurationError(f"{variable} {value!r:.40} is unknown: use {', '.join(choices)}.")
    return value


class JsonFormatter(logging.Formatter):
    """Writes a record as one line of ASCII JSON, with those `extra` values that are scalars."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line: dict[str, object] = {
            "time": time,
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _mask_passwords(record.getMessage()),
            **_ids(record),
        }
        if record.exc_info:
            line["exception"] = _mask_passwords(self.formatException(record.exc_info))
        for name, value in vars(record).items():
            if name not in _STANDARD_FIELDS and isinstance(value, str | int | float):
                if isinstance(value, float) and not math.isfinite(value):
                    value = str(value)  # JSON has no NaN or infinity, so parsers would reject it.
                line.setdefault(name, _mask_passwords(value) if isinstance(value, str) else value)
        return json.dumps(line)


class TextFormatter(logging.Formatter):
    """Indents a record's later lines, so that a message cannot pass for another record."""

    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage()
        if record.exc_info:
            text += f"\n{self.formatException(record.exc_info)}"
        first, *rest = _mask_passwords(text).rstrip("\n").split("\n")
        ids = _ids(record)
        where = "".join(f"{key}={ids[key]} " for key in ("job_id", "trace_id") if key in ids)
        time = f"{self.formatTime(record, '%H:%M:%S')}.{int(record.msecs):03}"
        lines = [f"{time} {record.levelname:<7} {where}{first}", *(f"  | {each}" for each in rest)]
        return "\n".join(map(plain, lines))


def _mask_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1***", text)


def _ids(record: logging.LogRecord) -> dict[str, object]:
    ids: dict[str, object] = {}
    if run := RUN.get():
        ids = {"job_id": run.job.id, "job_kind": run.job.kind, "attempt": run.job.attempt}
    elif job_id := getattr(record, "job_id", None):
        ids = {"job_id": job_id}
    traceparent = getattr(record, "traceparent", None)
    if not traceparent and "opentelemetry.trace" in sys.modules:
        from pumphouse.telemetry.trace_context import current_traceparent

        traceparent = current_traceparent()
    # An unsampled trace is never exported, so its id is left out. An odd last digit means sampled.
    if isinstance(traceparent, str) and traceparent.endswith(tuple("13579bdf")):
        ids |= {"trace_id": traceparent[3:35], "span_id": traceparent[36:52]}
    return ids
