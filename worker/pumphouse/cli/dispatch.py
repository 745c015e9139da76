"""Finds the command that was asked for, imports only its module, and turns errors into lines."""

import errno
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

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

# Each name is a module in `commands`, which holds a function or a Typer of that name.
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
_GROUPS = ("jobs", "queues", "schedules", "hints")

# Older releases of Typer have no TyperException, and export only subclasses of their usage error.
_UsageError: Any = getattr(typer, "TyperException", typer.BadParameter.__base__)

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
        if not arguments or (len(arguments) == 1 and arguments[0] in _GROUPS):
            arguments = [*arguments, "--help"]
        command = typer.main.get_command(_application(arguments[0]))
        status = command.main(arguments, "pumphouse", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except PumphouseError as error:
        note(str(error))
        known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return next(known, Status.FAILED)
    except _UsageError as error:
        context = getattr(error, "ctx", None)
        path = context.command_path if context else "pumphouse"
        message = error.format_message()
        note(f"{message}{'' if message.endswith(('.', '?', ')')) else '.'} See `{path} --help`.")
        return Status.BAD_INPUT
    except (KeyboardInterrupt, typer.Abort):
        return Status.INTERRUPTED
    except (BrokenPipeError, SystemExit) as error:
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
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


def _application(wanted: str) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    if wanted not in COMMANDS:  # Placeholders are enough for --help and for a usage error.
        for name, summary in COMMANDS.items():
            app.command(name, help=summary)(lambda: None)
        return app
    command = getattr(import_module(f"pumphouse.cli.commands.{wanted}"), wanted)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=wanted, help=COMMANDS[wanted])
    else:
        app.command(wanted)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"pumphouse {version('pumphouse')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Background jobs from the database you already have."""
