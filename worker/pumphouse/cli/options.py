"""The options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from pumphouse.model.durations import parse_duration

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def option(names: str, metavar: str | None, meaning: str, **settings: Any) -> Decorator:
    """An option with a value. `names` has spaces between its spellings, as in "--file -f"."""
    settings |= {"show_default": bool(settings.get("default")), "show_envvar": "envvar" in settings}
    return click.option(*names.split(), metavar=metavar, help=meaning, **settings)


def flag(name: str, meaning: str, **settings: Any) -> Decorator:
    return click.option(name, is_flag=True, help=meaning, **settings)


def port(name: str, meaning: str, **settings: Any) -> Decorator:
    ports = click.IntRange(1, 65_535)
    ports.name = "port"  # An error would otherwise ask for an "integer range".
    return option(name, "PORT", meaning, type=ports, **settings)


# These options have no `envvar`: Location reads the variables, and --help must show no password.
_url = option("--url", "URL", "The store. By default PUMPHOUSE_URL or PUMPHOUSE_URL_FILE.")
_schema = option("--schema", "NAME", "By default PUMPHOUSE_SCHEMA, or pumphouse.")
listen_url = option("--listen-url", "URL", "A direct URL for hints, when --url names a pooler.")
json = flag("--json", "Print JSON.")
force = flag("--force", "Even if an app or a WorkerGroup declares it.")


def store(command: Command) -> Command:
    return _url(_schema(command))


def duration(text: str | None, option: str) -> float | None:
    """The seconds in an option's value: `duration(lease, "--lease")`."""
    return None if text is None else parse_duration(text, option)
