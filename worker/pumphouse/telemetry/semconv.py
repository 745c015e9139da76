"""The attributes of spans and metrics. Those under `messaging.` are OpenTelemetry's conventions."""

SCOPE = "pumphouse"

QUEUE = "messaging.destination.name"
JOB_ID = "messaging.message.id"
BATCH_SIZE = "messaging.batch.message_count"
ERROR_TYPE = "error.type"

KIND = "pumphouse.job.kind"
ATTEMPT = "pumphouse.job.attempt"
STEP = "pumphouse.step.name"
WAKE_SOURCE = "pumphouse.wake_source"
WAIT_CAUSE = "pumphouse.wait_cause"
OUTCOME = "pumphouse.outcome"
REASON = "pumphouse.reason"
STATE = "pumphouse.state"
HINT_STATE = "pumphouse.hints.state"
FREE_SLOTS = "pumphouse.slots.free"
WORKER = "pumphouse.worker"

SYSTEM = {"messaging.system": "pumphouse"}


def operation(name: str, kind: str) -> dict[str, str]:
    return {**SYSTEM, "messaging.operation.name": name, "messaging.operation.type": kind}


SEND = operation("send", "send")
CLAIM = operation("claim", "receive")
PROCESS = operation("process", "process")


def error_type(error: BaseException) -> str:
    """The value of `error.type`. The error's message is never used, since it may quote args."""
    kind = type(error)
    if kind.__module__.partition(".")[0] == "pumphouse":
        # Users' alerts match this value, so it must not change when a class moves.
        return f"pumphouse.{kind.__name__.lstrip('_')}"
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
