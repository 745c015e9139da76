"""Finds the command that was asked for, imports only its module, and turns errors into lines."""

import errno
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import click

from pumphouse.cli.group import Group
from pumphouse.cli.output import Status, note
from pumphouse.errors import (
    ConfigurationError,
    InvalidInput,
    JobNotFound,
    PumphouseError,
    ScheduleNotFound,
    StoreUnavailable,
    WaitTimeout,
)

# Each name is a module in `commands`, which holds a command of that name. It may return a Status.
COMMANDS = {
    "demo": "See pickup latency, with hints and without, in a few seconds.",
    "migrate": "Create or upgrade the store's tables.",
    "worker": "Run jobs.",
    "enqueue": "Add a job, or one for each line of a file.",
    "jobs": "List, show, retry, cancel or delete jobs.",
    "queues": "List, pause, resume or limit queues.",
    "stats": "Show starts, failures and waits over a span of time.",
    "schedules": "List, set, run or delete schedules.",
    "hints": "Switch wake-up hints on or off.",
    "doctor": "Check the installation, and say how to fix what is wrong.",
    "dashboard": "Serve a live page of queues, workers and jobs.",
    "api": "Serve the HTTP enqueue API on loopback.",
    "drain": "Tell this pod's worker to finish its jobs and stop.",
    "operator": "Run the Kubernetes operator.",
}

_STATUSES = {
    InvalidInput: Status.BAD_INPUT,
    ConfigurationError: Status.BAD_INPUT,
    StoreUnavailable: Status.UNAVAILABLE,
    JobNotFound: Status.NOT_FOUND,
    ScheduleNotFound: Status.NOT_FOUND,
    WaitTimeout: Status.TIMED_OUT,
}


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        # Click's own main() would print a line at Ctrl-C, and exit with 1 at a closed pipe.
        with _root.make_context("pumphouse", list(arguments)) as context:
            status = _root.invoke(context)
        sys.stdout.flush()
        return int(status or 0)
    except click.exceptions.Exit as ended:
        return ended.exit_code
    except PumphouseError as error:
        note(str(error))
        known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return next(known, Status.FAILED)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "pumphouse"
        message = error.format_message()
        note(f"{message}{'' if message.endswith(('.', '?', ')')) else '.'} See `{path} --help`.")
        return Status.BAD_INPUT
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return Status.PIPE_CLOSED
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        _drop_output()
        note("The disk is full, so the output is cut short. Any change was made all the same.")
        return Status.FAILED


def _drop_output() -> None:
    """Point stdout at /dev/null, so that Python's flush at exit does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Root(Group):
    """It holds placeholders, which are enough for --help, and imports the command that runs."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        command = getattr(import_module(f"pumphouse.cli.commands.{name}"), args[0])
        command.help = command.help or COMMANDS[args[0]]
        return name, command, rest


@click.group(
    cls=_Root,
    commands=[click.Command(name, help=summary) for name, summary in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="pumphouse", message="%(prog)s %(version)s")
def _root() -> None:
    """Background jobs from the database you already have."""
