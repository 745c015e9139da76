"""The options by which several commands say which jobs they are for."""

from functools import wraps
from typing import Any

from pumphouse.cli.options import Command, flag, option
from pumphouse.model import filters, validation
from pumphouse.model.jobs import State

_WHEN = "A time, or a duration ago such as 2h."
_TEXTS = {
    "state": ("STATE", ", ".join(State)),
    "queue": ("NAME", "Of this queue."),
    "kind": ("KIND", "Of this kind."),
    "key": ("KEY", "With this as any of its four keys."),
    **{name: ("KEY", f"With this {name.replace('_', ' ')}.") for name in filters.KEYS},
    "worker": ("NAME", "That this worker runs, or ran last."),
    "since": ("WHEN", f"Enqueued since. {_WHEN}"),
    "until": ("WHEN", "Enqueued before."),
    "ended_since": ("WHEN", "Ended since."),
    "ended_until": ("WHEN", "Ended before."),
    "text": ("TEXT", "With this in its kind, args or error."),
    "error_group": ("KEY", "Of this group in `jobs failures`."),
    "after": ("ID", "With a higher id."),
    "before": ("ID", "With a lower id."),
}


_OPTIONS = {
    **{
        name: option(f"--{name.replace('_', '-')}{' -q' * (name == 'queue')}", metavar, meaning)
        for name, (metavar, meaning) in _TEXTS.items()
    },
    "tag": option("--tag", "NAME=VALUE", "With this tag. Repeatable.", multiple=True),
    "due": flag("--due/--later", "Pending, and due now or later.", default=None),
    "retrying": flag("--retrying", "That have failed an attempt, but not ended.", default=None),
}


def with_filter(command: Command) -> Command:
    """Gives a command the options of a filter in place of its parameter `where`."""

    @wraps(command)
    def run(**given: Any) -> Any:
        pairs = []
        for name in _OPTIONS:
            value = given.pop(name)
            for each in value if isinstance(value, tuple) else [] if value is None else [value]:
                # An unset shell variable must not widen a filter to every job.
                if each == "":
                    validation.name(each, f"--{name.replace('_', '-')}")
                pairs.append((name, str(each)))
        return command(where=filters.from_text(pairs), **given)

    for add in reversed(_OPTIONS.values()):
        add(run)
    return run
