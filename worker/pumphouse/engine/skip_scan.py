"""Lists the distinct values of an index's column, with one probe for each.

The statement that these take selects the least value above :after, in one row or none.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from pumphouse.model.validation import MAX_INT
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statement

_REPEATED = """{{each}} WITH RECURSIVE found (item, probes) AS (
    SELECT ({first}\n), 1
    UNION ALL
    SELECT ({later}\n), probes + 1 FROM found WHERE item IS NOT NULL AND probes < :probes
)
SELECT CAST(:place AS bigint), item FROM found WHERE item IS NOT NULL"""


@cache
def _repeated(statement: Statement) -> Statement:
    later = statement.text.replace(":after", "found.item")
    return Statement(statement.name, _REPEATED.format(first=statement.text, later=later))


def values(
    session: Session, statement: Statement, most: int = MAX_INT, after: object = "", **given: Any
) -> list[Any]:
    return [item for _, item in values_of_each(session, statement, [given], most, after)]


def values_of_each(
    session: Session,
    statement: Statement,
    rows: Sequence[Mapping[str, Any]],
    most: int,
    after: object = "",
) -> list[tuple[int, Any]]:
    """Up to `most` values in all, each with the place of the row of parameters that found it."""
    if session.store.recurses_with_limit:
        rows = [{**row, "place": n, "after": after, "probes": most} for n, row in enumerate(rows)]
        return session.run_many(_repeated(statement), rows, most)
    found: list[tuple[int, Any]] = []
    for place, row in enumerate(rows):
        last = [after]
        while len(found) < most and (last := session.column(statement, **row, after=last[0])):
            found.append((place, last[0]))
    return found
