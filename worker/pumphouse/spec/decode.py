"""Turns plain data into a WorkerGroup, or into one line that says what is wrong with it."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import inspect

from pumphouse.errors import ConfigurationError, InvalidInput
from pumphouse.model import tags, validation
from pumphouse.model.durations import parse_rate
from pumphouse.spec.field_errors import Field, closest_name, invalid_value, unknown_field
from pumphouse.spec.model import Seconds, Spec, WorkerGroup, unwrap

_GROUP_TYPE = inspect.type_info(WorkerGroup)
_IGNORED_KEYS = ("apiVersion", "kind", "status")
# A ValidationError has no attribute for its path. Its text ends in, say, " - at `$.spec.lease`".
_ERROR_PATH = re.compile(r"`\$\.([\w.\[\]]+)`\Z")


def from_manifest(manifest: Any, *, strict: bool = True) -> WorkerGroup:
    """Decode a manifest. Unless strict, fields that this release does not know are ignored."""
    if not isinstance(manifest, Mapping):
        raise ConfigurationError("A WorkerGroup must be a mapping with metadata and spec.")
    data = {key: value for key, value in manifest.items() if key not in _IGNORED_KEYS}
    if isinstance(metadata := data.get("metadata"), Mapping):
        # Other keys belong to Kubernetes. A near miss is kept so that it can be refused, because
        # a misspelt namespace would otherwise be read as "default".
        own_keys = [key for key in metadata if closest_name(key, ("name", "namespace"))]
        data["metadata"] = {key: metadata[key] for key in own_keys}
    try:
        group = _convert(data, strict)
        _check_rules(group.spec)
    except InvalidInput as error:
        raise ConfigurationError(str(error)) from None
    return group


def _convert(data: dict[str, Any], strict: bool) -> WorkerGroup:
    fields: dict[str, Field] = {}
    normalized = _normalize(Field("", data, *unwrap(_GROUP_TYPE)), strict, fields)
    try:
        group = msgspec.convert(normalized, WorkerGroup, dec_hook=lambda _, v: Seconds(str(v)))
    except msgspec.ValidationError as error:
        path = _ERROR_PATH.search(str(error))
        raise invalid_value(fields[path[1] if path else ""]) from None
    except UnicodeEncodeError as error:  # msgspec raises this for a lone surrogate, with no path.
        culprit = next(field for field in fields.values() if field.value == error.object)
        raise invalid_value(culprit) from None
    for field in fields.values():
        _check_beyond_type(field)
    return group


def _normalize(field: Field, strict: bool, fields: dict[str, Field]) -> Any:
    """Apply the conventions of Kubernetes that msgspec lacks, and add each field to `fields`.

    A null is the same as an absent field, 5.0 is a whole number, and it is the caller, not the
    class, that says whether an unknown field is an error.
    """
    fields[field.path] = field
    match field.type, field.value:
        case inspect.StructType(fields=members), Mapping() as mapping:
            types = {member.encode_name: member.type for member in members}
            if strict and (unknown := [key for key in mapping if key not in types]):
                raise unknown_field(field, unknown[0], types)
            return {
                key: _normalize(Field(field.path_of(key), value, *unwrap(info)), strict, fields)
                for key, info in types.items()
                if (value := mapping.get(key)) is not None
            }
        case inspect.VarTupleType(item_type=info), items:
            if not isinstance(items, list):  # msgspec would take a set, whose order is arbitrary.
                raise invalid_value(field)
            return [
                _normalize(Field(f"{field.path}[{index}]", item, *unwrap(info)), strict, fields)
                for index, item in enumerate(items)
            ]
        case inspect.DictType(value_type=inspect.StrType()), given:
            return tags.checked(given, field.path)
        case inspect.IntType(), float(number) if number.is_integer():
            return int(number)
    return field.value


def _check_beyond_type(field: Field) -> None:
    """Refuse text that no store can hold, and a duration that is below its field's minimum."""
    if isinstance(field.type, inspect.StrType):
        validation.name(field.value, field.path, len(field.value))
    elif (least := field.notes.get("least")) and Seconds(field.value) < Seconds(least):
        raise invalid_value(field)


def _check_rules(spec: Spec) -> None:
    """Apply the rules that span fields. The CRD repeats those that CEL can express."""
    if (spec.handler.http is None) == (spec.handler.python is None):
        raise InvalidInput("spec.handler needs exactly one of http and python.")
    if spec.store.url and spec.store.url_from:
        raise InvalidInput("spec.store needs exactly one of urlFrom and url.")
    if spec.api and spec.handler.http and spec.api.port == spec.handler.http.port:
        raise InvalidInput("spec.api.port must differ from spec.handler.http.port.")
    if spec.autoscaling and spec.autoscaling.min_replicas > spec.autoscaling.max_replicas:
        raise InvalidInput("spec.autoscaling.minReplicas must not exceed maxReplicas.")
    if spec.observed and not spec.queue_names:
        raise InvalidInput("spec.queues must be listed for autoscaling or store.observe.")
    for path, items in (("spec.queues", spec.queues), ("spec.schedules", spec.schedules)):
        for name, count in Counter(item.name for item in items).items():
            if count > 1:
                raise InvalidInput(f"{path} lists {name!r} more than once.")
    for index, schedule in enumerate(spec.schedules):
        if (schedule.cron is None) == (schedule.every is None):
            raise InvalidInput(f"spec.schedules[{index}] needs exactly one of cron and every.")
    for index, queue in enumerate(spec.queues):
        if queue.burst and not queue.rate:
            raise InvalidInput(f"spec.queues[{index}].burst needs a rate.")
        try:
            if queue.rate:
                parse_rate(queue.rate)
        except InvalidInput as error:
            raise InvalidInput(f"spec.queues[{index}].{error}") from None
