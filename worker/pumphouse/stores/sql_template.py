"""Reads SQL files. A file holds statements, each after a line `-- name: some_name`.

A statement is a template, which each database's `Dialect` turns into its own SQL.

Values
    :value              a bound parameter
    {schema}.job        a table of this installation
    {ready}, {flag.more}, {max.name}, ...   a number that Python declares: see macros.py
    {options}           the columns that hold a job's options
    {options j.*}       the same list, with each name in place of the star
    {in :ids}           membership in a list of integers
    {dependencies_of :ids}  the rows of `dependency` for these children, once they are locked
    {dependency_pairs}  the rows of `dependency` for each of :parents with each of :children
    {listed_reviews}    the rows of `review` for :queue with each of :ids
    {among :names}      membership in a short list of strings
    {literal :state}    a number written into the SQL, so that a partial index can match it
    {bytes args}, {lower args}, {start_of error}    a text's size, ASCII lower case, and first part

Shape
    {if :value} ...     the rest of the line, only when the parameter is not None
    {each}              before a SELECT or VALUES that `run_many` may run for all its rows at once
                        or before an UPDATE's WHERE id BETWEEN :id AND :id, where an equality
                        would let the plan walk the primary key
    {limit :n}          after ORDER BY
    {recursive}         after the WITH of a recursive query
    {shared_query name} the text of routines/name.sql in this folder

Locks, where {with ...} follows the table and {for ...} ends the statement
    {with lock}, {for lock}     lock the rows that are read
    {with skip}, {for skip}     lock them, but skip those that are locked already
    {with skip}, {for touch}    the same, for rows that will be updated but not deleted
    {with committed}            do not wait for rows that are not yet committed
    {with dirty_read}           never wait, even if that shows a write before its commit

Plans
    {with seek}         after the table: find the rows through an index, and never by a scan
    {with dirty_seek}   both {with dirty_read} and {with seek}
    {seek job}          before the WHERE of an UPDATE or DELETE of that table: as {with seek}
    {unindexed state}   a numeric column, in a form that no index matches
    {searched_id id}, {searched_text key}, {has_failed}     the forms that indexes.sql indexes
    {in_query SELECT ...}   membership in a query's rows, which are read first and then looked up

Whatever finds jobs by a list of ids must ask for a seek, which {with lock} and {with skip} include.
SQL Server would otherwise scan a small table. A scan waits at each row of a caller's open
transaction, and one that takes no locks can miss a row.

No plan may depend on the statistics, which for a queue are usually wrong. PostgreSQL is left only
index scans and nested loops (see postgres/planner.py), and these rules leave it no further choice:

1. Test the columns of one index. Write any other indexed column as {unindexed column}.
2. ORDER BY names the index: give its columns, up to one that the WHERE does not fix. To sort in
   place of walking an index, order by {unindexed column}.
3. Do not join tables, since either could be read first. Use {in_query} or a subquery for each row.
   Use no EXISTS or IN (SELECT) in a WHERE, which become joins.
4. Read an index's end with ORDER BY and {limit 1}, and never with MIN or MAX.

tests/costs holds every statement to this.
"""

import re
from pathlib import Path

_COMMENT = re.compile(r"(?m)^[ \t]*--.*\n?| +-- .*$")
_VARYING = re.compile(r"\{(?:if|among) :(\w+)\}")
LITERAL = re.compile(r"\{literal :(\w+)\}")


class Statement:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = _COMMENT.sub("", text).strip()
        # The values of these parameters decide what the rendered SQL looks like.
        self.varying = tuple(dict.fromkeys(_VARYING.findall(self.text)))
        self.literals = tuple(dict.fromkeys(LITERAL.findall(self.text)))


class Statements:
    """The statements of the .sql file that stands beside a module, as attributes."""

    def __init__(self, module_file: str | Path) -> None:
        self._path = Path(module_file).with_suffix(".sql")

    def __getattr__(self, name: str) -> Statement:
        for each in read_statements(self._path):
            self.__dict__.setdefault(each.name, each)
            each.name = f"{self._path.stem}.{each.name}"
        statement: Statement = object.__getattribute__(self, name)
        return statement


def read_statements(path: Path) -> list[Statement]:
    parts = re.split(r"(?m)^-- name: (\w+)$", path.read_text(encoding="utf-8"))
    return [Statement(name, text) for name, text in zip(parts[1::2], parts[2::2], strict=True)]
