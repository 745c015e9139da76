"""A job's options, each declared once.

The checks, the HTTP body, the command's flags and the column lists of the SQL all come from
`OPTIONS`. A new option needs its line here, its field in `NewJob` and `JobOptions`, which are
written out for type checkers, and its column in a migration.
"""

from typing import NamedTuple

from pumphouse.model import values
from pumphouse.model.jobs import DEFAULT_QUEUE
from pumphouse.model.values import ValueType


class Option(NamedTuple):
    name: str
    type: ValueType
    help: str
    default: object = None
    has_column: bool = True  # Whether `job` and `history` keep it, as it is, under its name.
    kept_on_retry: bool = True  # Whether a job that is retried by hand still has it.

    @property
    def stored_default(self) -> object:
        return None if self.default is None else self.type.check(self.default, self.name)


OPTIONS = (
    Option("queue", values.NAME, "The job's queue.", DEFAULT_QUEUE),
    # The priority is stored negated, as `precedence`.
    Option("priority", values.INTEGER, "Higher runs first within the queue.", 0, has_column=False),
    # The column `run_at` is computed from whichever of these two is given.
    Option("delay", values.DELAY, "Run after this long, such as 90s.", kept_on_retry=False),
    Option("run_at", values.TIME, "Run at, such as 2030-01-31T09:00Z.", has_column=False),
    Option("max_attempts", values.COUNT, "By default the handler's number, or 10."),
    Option("timeout", values.DURATION, "How long one attempt may run."),
    Option("retry_delay", values.DURATION, "The wait before a first retry."),
    Option("idempotency_key", values.KEY, "A repeat gives the first job's id, and adds none."),
    # By the time of a retry, a newer job may have taken the key.
    Option(
        "coalesce_key",
        values.KEY,
        "Merge with such a job that has not started.",
        kept_on_retry=False,
    ),
    Option("ordering_key", values.KEY, "Jobs that share it run one at a time, in order."),
    Option(
        "concurrency_key", values.KEY, "Jobs that share it count towards the queue's cap for a key."
    ),
    Option("depends_on", values.JOB_IDS, "Jobs that must succeed first.", (), has_column=False),
    Option("after_any_outcome", values.FLAG, "Run once those have ended in any way.", False),
    Option("on_parent_failure", values.ON_PARENT_FAILURE, "Whether to wait if one of those fails."),
    Option(
        "on_duplicate",
        values.ON_DUPLICATE,
        "Whether a job with the coalesce key takes the new args and run time.",
        "keep",
        has_column=False,
    ),
    Option("on_failure", values.KIND, "A job to enqueue if this one ends without success."),
    # The column is `expires_at`.
    Option("expires", values.DEADLINE, "Cancel it unless it starts by then.", has_column=False),
    Option("tags", values.TAGS, "A label to find it by."),
)
BY_NAME = {option.name: option for option in OPTIONS}
