"""The options by which several commands say which jobs they are for."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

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


def _option(kind: Any, *names: str, **settings: Any) -> Any:
    return Annotated[kind | None, typer.Option(*names, **settings)]


_OPTIONS = {
    **{
        name: _option(
            str,
            f"--{name.replace('_', '-')}",
            *["-q"] * (name == "queue"),
            metavar=metavar,
            help=meaning,
        )
        for name, (metavar, meaning) in _TEXTS.items()
    },
    "tag": _option(list[str], "--tag", metavar="NAME=VALUE", help="With this tag. Repeatable."),
    "due": _option(bool, "--due/--later", help="Pending, and due now or later."),
    "retrying": _option(bool, "--retrying", help="That have failed an attempt, but not ended."),
}


def with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of a filter in place of its parameter `where`."""

    def run(**given: Any) -> None:
        pairs = []
        for name in _OPTIONS:
            value = given.pop(name)
            for each in value if isinstance(value, list) else [] if value is None else [value]:
                # An unset shell variable must not widen a filter to every job.
                if each == "":
                    validation.name(each, f"--{name.replace('_', '-')}")
                pairs.append((name, str(each)))
        command(where=filters.from_text(pairs), **given)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *(each for each in inspect.signature(command).parameters.values() if each.name != "where"),
        *(inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in _OPTIONS.items()),
    ]
    run.__doc__ = command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    return run
