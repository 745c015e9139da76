"""Turns an `InsertSet` into the arguments of `add_job` or `add_jobs`, and reads the answer."""

from functools import lru_cache
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from pumphouse.model.inserts import CheckedOptions, InsertSet, Options, unknown_parent
from pumphouse.stores.postgres.connection import Values, as_text, integer_array

_PLAIN_OPTIONS = ("kind", "queue", "priority", "delay", "max_attempts", "timeout", "retry_delay")
_other_options = attrgetter(*(set(CheckedOptions.__struct_fields__) - set(_PLAIN_OPTIONS)))
_key = attrgetter("idempotency_key")
_OTHER_DEFAULTS = _other_options(CheckedOptions("", "", 0, 0))


def add_job_values(insert_set: InsertSet) -> Values | None:
    """None unless the set is one job, with only the options that `add_job` takes."""
    if len(insert_set.args) > 1 or _other_options(insert_set.options[0]) != _OTHER_DEFAULTS:
        return None
    trace = insert_set.traceparent.encode() if insert_set.traceparent else None
    linked = b"1" if insert_set.linked else b"0"
    return (insert_set.args[0], trace, linked, *_plain_values(insert_set.options[0]))


@lru_cache(maxsize=256)
def _plain_values(options: Options) -> Values:
    """The arguments of `add_job` that follow the args and the trace."""
    kind, queue, priority, *rest = (getattr(options, name) for name in _PLAIN_OPTIONS)
    return as_text((kind, queue, -priority, *rest))


def _encoded_options(insert_set: InsertSet) -> tuple[bytes, bytes]:
    """The options, and which are each job's. Idempotency keys go apart if they can."""
    options, indexes, keys = insert_set.options, insert_set.option_of, ""
    if len(indexes) > 1 and any(map(_key, options)) and not any(map(_has_relations, options)):
        shared: dict[Options, int] = {}
        places = [shared.setdefault(replace(e, idempotency_key=None), len(shared)) for e in options]
        keys = "".join([f"\n{options[index].idempotency_key or ''}" for index in indexes])
        options, indexes = list(shared), [places[index] for index in indexes]
    return msgspec.json.encode(options), integer_array(indexes) + keys.encode()


def _has_relations(options: Options) -> bool:
    return bool(options.parents or options.coalesce_key)


def add_jobs_values(insert_set: InsertSet) -> Values:
    return (
        *_encoded_options(insert_set),
        b"\n".join(insert_set.args),
        insert_set.traceparent.encode() if insert_set.traceparent else None,
        b"t" if insert_set.linked else b"f",
    )


def ids_in(answer: str | bytes) -> list[int]:
    ids: list[int] | int = msgspec.json.decode(answer)
    if isinstance(ids, int):
        raise unknown_parent(ids)
    return ids
