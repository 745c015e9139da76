"""The macros that spell out a job's options in SQL Server's procedures."""

from string import Template
from typing import NamedTuple

from pumphouse.model import values
from pumphouse.model.options import Option
from pumphouse.stores import macros


class _Parameter(NamedTuple):
    """How the procedure `enqueue` takes one type of option."""

    type: str
    check: str = ""  # This statement throws an error if the value is not allowed.
    stored: str = "@$name"


def _refuse(condition: str, rule: str) -> str:
    return f"IF {condition} THROW 50000, '$name must be {rule}.', 1;"


def _duration(shortest: float, in_words: str) -> _Parameter:
    out_of_range = f"@$name NOT BETWEEN {shortest} AND {{max.seconds}}"
    check = _refuse(out_of_range, f"from {in_words} to {{max.years}} years")
    return _Parameter("float", check, "ROUND(@$name * 1000000, 0)")


def _choice(value_type: values.ValueType) -> _Parameter:
    default, other = value_type.choices
    check = _refuse(f"@$name {{exact}} NOT IN (N'{default}', N'{other}')", f"{default} or {other}")
    return _Parameter("nvarchar(max)", check)


# Text has no length here, because a longer value would be cut to fit without an error.
_NAME = _Parameter("nvarchar(max)", "EXEC {schema}.check_name @$name, N'$name', {max.name};")
_PARAMETERS = {
    values.NAME: _NAME,
    values.KIND: _NAME,
    values.KEY: _Parameter(
        "nvarchar(max)", "EXEC {schema}.check_name @$name, N'$name', {max.key};"
    ),
    values.INTEGER: _Parameter("int", _refuse("@$name < -{max.integer}", "-{max.integer} or more")),
    values.COUNT: _Parameter("int", _refuse("@$name < 1", "1 or more")),
    values.DELAY: _duration(0, "0"),
    values.DURATION: _duration(0.001, "a millisecond"),
    values.DEADLINE: _duration(0.001, "a millisecond"),
    values.TAGS: _Parameter(
        "nvarchar(max)", "IF @$name IS NOT NULL EXEC {schema}.check_tags @$name OUTPUT;"
    ),
    values.ON_DUPLICATE: _choice(values.ON_DUPLICATE),
    values.ON_PARENT_FAILURE: _choice(values.ON_PARENT_FAILURE),
    values.TIME: _Parameter(
        "datetimeoffset",
        _refuse("YEAR(@$name) = {max.calendar_year}", "before the year {max.calendar_year}"),
        "DATEDIFF_BIG(microsecond, CAST('19700101' AS datetimeoffset), @$name)",
    ),
    values.FLAG: _Parameter("bit"),
    # Its members are checked when it is read.
    values.TRACESTATE: _Parameter(
        "nvarchar(max)",
        stored="CASE WHEN @traceparent IS NOT NULL AND LEN(@$name) <= {max.tracestate}"
        " THEN @$name END",
    ),
    values.JOB_IDS: _Parameter("nvarchar(max)"),  # `enqueue` checks these itself.
}
# Lengths are in UTF-16 units, of which an emoji takes two.
_TEXT_TYPES = {"name": "nvarchar(256)", "key": "nvarchar(510)", "text": "nvarchar(max)"}
_TYPES = {**_TEXT_TYPES, "integer": "int", "bigint": "bigint", "flag": "smallint"}


def _literal(value: object) -> str:
    if isinstance(value, str):
        return "N'{}'".format(value.replace("'", "''"))
    return "NULL" if value in (None, ()) else str(int(value) if isinstance(value, bool) else value)


def _or_default(value: str, option: Option) -> str:
    if option.stored_default is None:
        return value
    return f"ISNULL({value}, {_literal(option.stored_default)})"


def _is_text(option: Option) -> bool:
    return option.type.stored_as in _TEXT_TYPES


def _parameter(option: Option) -> str:
    return f"@{option.name} {_PARAMETERS[option.type].type} = {_literal(option.default)}"


def _check(option: Option) -> str:
    return Template(_PARAMETERS[option.type].check).substitute(name=option.name)


def _stored_variable(option: Option) -> str:
    value = Template(_PARAMETERS[option.type].stored).substitute(name=option.name)
    if option not in macros.PARAMETERS:
        value = "NULL"
    return f"@stored_{option.name} {_TYPES[option.type.stored_as]} = {_or_default(value, option)}"


def _variable(option: Option) -> str:
    return f"@{option.name} {_TYPES[option.type.stored_as]}"


def _column(option: Option) -> str:
    collation = " {exact}" if _is_text(option) else ""
    return f"{option.name} {_TYPES[option.type.stored_as]}{collation} NULL"


def _json_field(option: Option) -> str:
    """A text is sent as the number of its line: see enqueue.py."""
    return f"{option.name} {'int' if _is_text(option) else _TYPES[option.type.stored_as]}"


def _json_value(option: Option) -> str:
    field = f"j.{option.name}"
    if option.name == "expires_at":
        return f"ISNULL({field}, @now + j.expires)"
    value = f"(SELECT body FROM @line WHERE n = {field})" if _is_text(option) else field
    return _or_default(value, option)  # A producer leaves out what its release does not know.


OPTION_MACROS: dict[str, macros.Macro] = {
    # These are for `enqueue`.
    **macros.enqueue_parameters(_parameter),
    "option_checks": "\n".join(filter(None, map(_check, macros.PARAMETERS))),
    "stored_option_variables": ",\n".join(map(_stored_variable, macros.SCALAR_OPTIONS)),
    # These are for `insert_job` and `add_jobs`, and have the same order as {options}.
    "option_variables": ",\n".join(map(_variable, macros.COLUMN_OPTIONS)),
    "option_columns": ",\n".join(map(_column, macros.COLUMN_OPTIONS)),
    "option_json_fields": ",\n".join(map(_json_field, macros.COLUMN_OPTIONS)),
    "option_json_values": ",\n".join(map(_json_value, macros.COLUMN_OPTIONS)),
}
