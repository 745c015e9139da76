"""PostgreSQL's macros."""

from string import Template
from typing import NamedTuple

from pumphouse.model import values
from pumphouse.model.options import Option
from pumphouse.stores import macros
from pumphouse.stores.dialect import Dialect
from pumphouse.stores.postgres.planner import for_each_setting

# No hints are sent once the server's notification queue is this full.
MAX_NOTIFY_QUEUE_USAGE = 0.75
# Each queue that is woken by name takes two places in the server's lock table. A transaction with
# work for more queues than this sends one hint for them all.
MAX_QUEUES_WOKEN_BY_NAME = 16


class _Parameter(NamedTuple):
    """How the function `enqueue` takes one type of option."""

    type: str
    checked: str  # This expression gives the stored value, or raises an error.


def _choice(value_type: values.ValueType) -> _Parameter:
    default, other = value_type.choices
    return _Parameter("text", f"{{schema}}.checked_choice($name, '$name', '{default}', '{other}')")


_NAME = _Parameter("text", "{schema}.checked_name($name, '$name', {max.name})")
_DURATION = _Parameter("interval", "{schema}.checked_duration($name, '$name', '1 ms')")
_PARAMETERS = {
    values.NAME: _NAME,
    values.KIND: _NAME,
    values.KEY: _Parameter("text", "{schema}.checked_name($name, '$name', {max.key})"),
    values.INTEGER: _Parameter(
        "integer", "{schema}.checked_integer($name, '$name', -{max.integer})"
    ),
    values.COUNT: _Parameter("integer", "{schema}.checked_integer($name, '$name', 1)"),
    values.DELAY: _Parameter("interval", "{schema}.checked_duration($name, '$name', '0')"),
    values.DURATION: _DURATION,
    values.DEADLINE: _DURATION,
    values.TAGS: _Parameter("jsonb", "{schema}.checked_tags($name)"),
    values.ON_DUPLICATE: _choice(values.ON_DUPLICATE),
    values.ON_PARENT_FAILURE: _choice(values.ON_PARENT_FAILURE),
    values.TIME: _Parameter("timestamptz", "{schema}.checked_time($name, '$name')"),
    values.FLAG: _Parameter("boolean", "$name"),
    # Its members are checked when it is read.
    values.TRACESTATE: _Parameter(
        "text",
        "CASE WHEN traceparent IS NOT NULL AND length($name) <= {max.tracestate} THEN $name END",
    ),
    values.JOB_IDS: _Parameter("bigint[]", "$name"),
}
_FIELD_TYPES = {
    "name": "text",
    "key": "text",
    "text": "text",
    "integer": "integer",
    "bigint": "bigint",
    "flag": "boolean",
}


def _literal(value: object) -> str:
    """Even a number is quoted, so that it takes the type of whatever it is given for."""
    return "NULL" if value in (None, ()) else "'{}'".format(str(value).replace("'", "''"))


def _parameter(option: Option) -> str:
    return f"{option.name} {_PARAMETERS[option.type].type} DEFAULT {_literal(option.default)}"


def _checked(option: Option) -> str:
    if option not in macros.PARAMETERS:
        return "NULL"
    return Template(_PARAMETERS[option.type].checked).substitute(name=option.name)


def _field(option: Option) -> str:
    return f"{option.name} {_FIELD_TYPES[option.type.stored_as]}"


def _column_value(option: Option, record: str) -> str:
    """A producer leaves out an option that has its default, or that its release does not know."""
    value = f"{record}.{option.name}"
    if option.name == "expires_at":
        return f"coalesce({value}, now + {record}.expires)"
    if option.stored_default is not None:
        value = f"coalesce({value}, {_literal(option.stored_default)})"
    return f"{value}::int" if option.type.stored_as == "flag" else value


def _column_values(sources: str) -> str:
    """`sources` names a record, and may go on to name another source for the idempotency key."""
    record, _, key = sources.partition(" ")
    return ", ".join(
        key if key and option.name == "idempotency_key" else _column_value(option, record)
        for option in macros.COLUMN_OPTIONS
    )


_MACROS: dict[str, macros.Macro] = {
    "in": "= ANY (CAST(%s AS bigint[]))",
    "in_query": "= ANY (ARRAY(%s))",
    # Both of the table's indexes have the child, so each row is looked up in the order of its key.
    "dependency_pairs": """ctid = ANY (ARRAY(
        SELECT (
            SELECT ctid FROM {schema}.dependency WHERE parent_id IN (p, p) AND child_id = c
            ORDER BY parent_id LIMIT 1
        ) FROM unnest(CAST(:parents AS bigint[])) p, unnest(CAST(:children AS bigint[])) c
    ))""",
    "dependencies_of": """ctid = ANY (ARRAY(
        SELECT ctid FROM {schema}.dependency WHERE child_id {in %s} ORDER BY child_id, outcome
    ))""",
    # Given a long list for an index's second column, the planner may read all of the first's rows.
    "listed_reviews": """ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM {schema}.review WHERE queue = :queue AND id = listed)
        FROM unnest(CAST(:ids AS bigint[])) listed
    ))""",
    "limit": "LIMIT %s",
    "bytes": "octet_length(%s)",
    "lower": 'lower(%s COLLATE "C")',
    # With an equality the planner would drop the ORDER BY, and could then walk the primary key.
    "tags_of": """(
        SELECT CAST(json_object_agg(name, value) AS text) FROM (
            SELECT name, value FROM {schema}.tag WHERE job_id BETWEEN %s AND %s ORDER BY job_id
        ) tags_of_job
    )""",
    "for lock": "FOR NO KEY UPDATE",
    "for share": "FOR KEY SHARE",
    "unless_present": "ON CONFLICT DO NOTHING",
    "clock": "{schema}.clock()",
    "for skip": "FOR UPDATE SKIP LOCKED",
    "for touch": "FOR NO KEY UPDATE SKIP LOCKED",
    # The rest are for this store's own files.
    "planner_settings": for_each_setting("SET {name} = {value}", "\n"),
    "planner_configs": for_each_setting("set_config('{name}', '{value}', %s)", ",\n"),
    "max.notify_queue_usage": MAX_NOTIFY_QUEUE_USAGE,
    "max.queues_woken_by_name": MAX_QUEUES_WOKEN_BY_NAME,
    "option_fields": ",\n".join(map(_field, macros.SCALAR_OPTIONS)),
    "checked_options": ",\n".join(map(_checked, macros.SCALAR_OPTIONS)),
    "option_values": _column_values,  # These are the values for {options}, from the named record.
    **macros.enqueue_parameters(_parameter),
}


def dialect_for(schema: str) -> Dialect:
    return Dialect(f'"{schema}".', {**_MACROS, "name": schema}, "{}")
