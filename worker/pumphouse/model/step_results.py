"""Turns a step's result into JSON and back, by its function's return annotation."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from pumphouse.errors import InvalidInput, StepError
from pumphouse.model import payloads
from pumphouse.model.payloads import PayloadType
from pumphouse.model.payloads.decoders import UNUSABLE_ANNOTATION

_type_of = lru_cache(maxsize=1024, typed=True)(PayloadType)


def result_type(name: str, function: Callable[..., object]) -> PayloadType:
    if not callable(function):
        raise StepError(
            f'The step "{name}" was given a {type(function).__name__}: give the function itself,'
            " and then its arguments."
        )
    try:
        annotation = _annotation(function)
        try:
            return _type_of(annotation)
        except TypeError:  # It may only be unhashable.
            return PayloadType(annotation)
    except UNUSABLE_ANNOTATION as error:
        raise StepError(
            f'The step "{name}" has a return annotation that cannot be used: {error}. Give a type'
            " that JSON can hold, and define it at the top of its module."
        ) from None


def _annotation(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, type):
        return function
    if not inspect.isroutine(function):
        function = type(function).__call__
    annotation = getattr(function, "__annotations__", {}).get("return", Any)
    if isinstance(annotation, type):
        return annotation
    # Only this annotation is resolved, since those of the parameters may be for type checkers.
    names = getattr(inspect.unwrap(function), "__globals__", {})
    only = SimpleNamespace(__annotations__={"return": annotation})
    annotation = get_type_hints(only, names, include_extras=True)["return"]
    is_awaited = get_origin(annotation) in (Awaitable, Coroutine)
    return get_args(annotation)[-1] if is_awaited else annotation


def encoded(name: str, value: object, wanted: PayloadType) -> str:
    try:
        return payloads.encode(value, "results", wanted).decode()
    except InvalidInput as error:
        raise StepError(f'The result of the step "{name}" was refused: {error}') from None


def decoded(name: str, text: str, wanted: PayloadType) -> Any:
    try:
        return wanted.decode(text)
    except (ValueError, msgspec.DecodeError) as error:
        raise StepError(
            f'The recorded result of the step "{name}" does not fit its annotation: {error}. Make'
            " the annotation take it, or rename the step so that it runs again."
        ) from None
