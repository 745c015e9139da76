"""Gives a command a flag for each of a job's options."""

from collections.abc import Iterable
from functools import wraps
from typing import Any

from pumphouse.cli import options
from pumphouse.model import values
from pumphouse.model.options import BY_NAME, Option


def with_job_options(names: Iterable[str]) -> options.Decorator:
    """The flags stand in place of the parameter `job_options`, which gets those that are given."""
    wanted = [BY_NAME[name] for name in names if name in BY_NAME]

    def decorate(command: options.Command) -> options.Command:
        @wraps(command)
        def with_flags(**arguments: Any) -> Any:
            given = [(each, arguments.pop(each.name)) for each in wanted]
            parsed = {
                each.name: _parsed(each, text) for each, text in given if text not in (None, ())
            }
            return command(**arguments, job_options=parsed)

        for each in reversed(wanted):
            _flag(each)(with_flags)
        return with_flags

    return decorate


def _flag_name(option: Option) -> str:
    return "--tag" if option.type is values.TAGS else f"--{option.name.replace('_', '-')}"


def _flag(option: Option) -> options.Decorator:
    text = option.help
    if option.type is values.FLAG:
        return options.flag(_flag_name(option), text, default=None)
    if repeats := option.type in (values.JOB_IDS, values.TAGS):
        text += " Can be repeated."
    elif option.default is not None:
        text += f"  [default: {option.default}]"
    names = f"{option.name} {_flag_name(option)}{' -q' * (option.name == 'queue')}"
    return options.option(names, option.type.placeholder, text, multiple=repeats)


def _parsed(option: Option, given: str | tuple[str, ...] | bool) -> object:
    name = _flag_name(option)
    if isinstance(given, tuple) and option.type is values.JOB_IDS:
        return [each for text in given for each in option.type.from_text(text, name)]
    return option.type.from_text(list(given) if isinstance(given, tuple) else given, name)
