"""Parses the bodies of requests."""

import codecs
from typing import Any

import msgspec

from pumphouse.errors import InvalidInput
from pumphouse.model import validation, values
from pumphouse.model.jobs import NewJob
from pumphouse.model.options import BY_NAME
from pumphouse.server.guards import Refusal

MAX_JOBS = 10_000

# Values stay undecoded until they are known to be wanted, and args reach the store as written.
_Fields = dict[str, msgspec.Raw]
_decode_one = msgspec.json.Decoder(_Fields).decode
_decode_many = msgspec.json.Decoder(list[msgspec.Raw]).decode


def value_in(body: bytes) -> msgspec.Raw:
    """Any JSON, as it was written. Encoding it for the store checks it."""
    return msgspec.Raw(body.removeprefix(codecs.BOM_UTF8).strip())


def jobs_in(body: bytes) -> NewJob | list[NewJob]:
    body = body.removeprefix(codecs.BOM_UTF8).lstrip()
    if not body.startswith(b"["):
        return _job(body, [])
    try:
        items = _decode_many(body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _malformed(error) from None
    if len(items) > MAX_JOBS:
        raise InvalidInput(f"The list has {len(items):,} jobs: send at most {MAX_JOBS:,} at once.")
    jobs: list[NewJob] = []
    for position, item in enumerate(items):
        try:
            jobs.append(_job(item, jobs))
        except InvalidInput as error:
            raise InvalidInput(f"jobs[{position}]: {error}") from None
    return jobs


def _job(text: bytes | msgspec.Raw, earlier: list[NewJob]) -> NewJob:
    try:
        fields = _decode_one(text)
        options = {name: _option(name, value) for name, value in fields.items() if name != "args"}
    except InvalidInput:
        raise
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _malformed(error) from None
    options = {name: value for name, value in options.items() if value is not None}
    if "kind" not in options:
        raise InvalidInput('A job needs a kind, as in {"kind": "email.send", "args": {}}.')
    if "args" in fields:
        options["args"] = fields["args"]
    if "depends_on" in options:
        options["depends_on"] = [_parent(each, earlier) for each in options["depends_on"]]
    return NewJob(**options)


def _parent(named: object, earlier: list[NewJob]) -> object:
    """An id is left to be checked later. Only earlier jobs can be named, so there is no cycle."""
    if not isinstance(named, dict):
        return named
    if named.keys() != {"index"}:
        raise InvalidInput(
            f"depends_on holds {named!r:.60}: give a job's id, or its place in this list, as in"
            ' {"index": 0}.'
        )
    what = "depends_on index"
    index = validation.integer(values.INTEGER.from_json(named["index"], what), what, least=0)
    if index >= len(earlier):
        raise Refusal(
            409,
            f"jobs[{len(earlier)}]: {what} {index} is not an earlier job of the same list: list"
            " parents before their children, and count from 0.",
        )
    return earlier[index]


def _option(name: str, text: msgspec.Raw) -> Any:
    if name not in NewJob.__struct_fields__:
        known = ", ".join(NewJob.__struct_fields__)
        raise InvalidInput(f"A job has no field {name!r:.60}: it has {known}.")
    value = msgspec.json.decode(text)
    return value if value is None or name == "kind" else BY_NAME[name].type.from_json(value, name)


def _malformed(error: Exception) -> InvalidInput:
    if isinstance(error, RecursionError):
        return InvalidInput("The JSON is nested too deeply: flatten it.")
    return InvalidInput(f"Send a job as a JSON object in UTF-8, or a list of them ({error}).")
