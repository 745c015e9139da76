"""Gives a command a flag for each of a job's options."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Annotated, Any

import typer

from pumphouse.model import values
from pumphouse.model.options import BY_NAME, Option

Command = Callable[..., None]

_SHORT_FLAGS = {"queue": "-q"}


def with_job_options(names: Iterable[str]) -> Callable[[Command], Command]:
    """The flags stand in place of the parameter `job_options`, which gets those that are given."""
    options = [BY_NAME[name] for name in names if name in BY_NAME]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**arguments: Any) -> None:
            given = {each: arguments.pop(each.name) for each in options}
            parsed = {
                each.name: _parsed(each, text) for each, text in given.items() if text is not None
            }
            command(**arguments, job_options=parsed)

        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            parameters += map(_flag, options) if parameter.name == "job_options" else [parameter]
        # Typer reads a command's flags from these two attributes.
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate


def _flag_name(option: Option) -> str:
    return "--tag" if option.type is values.TAGS else f"--{option.name.replace('_', '-')}"


def _flag(option: Option) -> inspect.Parameter:
    names = filter(None, (_flag_name(option), _SHORT_FLAGS.get(option.name)))
    kind: Any = str
    text = option.help
    if option.type is values.FLAG:
        kind = bool
    elif option.type in (values.JOB_IDS, values.TAGS):
        kind, text = list[str], f"{text} Can be repeated."
    elif option.default is not None:
        text = f"{text}  [default: {option.default}]"
    flag = typer.Option(*names, metavar=option.type.placeholder or None, help=text)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, flag],
    )


def _parsed(option: Option, given: str | list[str] | bool) -> object:
    if isinstance(given, list) and option.type is values.JOB_IDS:
        return [each for text in given for each in option.type.from_text(text, _flag_name(option))]
    return option.type.from_text(given, _flag_name(option))
