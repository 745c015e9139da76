"""How portable SQL becomes T-SQL."""

import re
from collections.abc import Iterable

from pumphouse.stores.dialect import Dialect
from pumphouse.stores.sqlserver.option_macros import OPTION_MACROS

# The default collation would treat "a" and "A" as equal.
_EXACT = "COLLATE Latin1_General_100_BIN2"

_MACROS = {
    "in": "IN (SELECT CAST(value AS bigint) FROM OPENJSON(%s))",
    "limit": "OFFSET 0 ROWS FETCH NEXT %s ROWS ONLY",
    "recursive": "",
    "bytes": "DATALENGTH(%s)",
    "start_of": "%s",  # SUBSTRING could cut an emoji in two.
    # An index cannot be on an expression here.
    **dict.fromkeys(("searched_id", "searched_text", "index_on"), "%s"),
    "has_failed": "state = {failed}",
    # The database's own collation could be one in which "I" is not the capital of "i".
    "lower": f"LOWER(%s {_EXACT})",
    "tags_of": """(
        SELECT N'{' + STRING_AGG(CAST(CONCAT(
            N'"', STRING_ESCAPE(t.name, 'json'), N'":"', STRING_ESCAPE(t.value, 'json'), N'"'
        ) AS nvarchar(max)), N',') + N'}' COLLATE DATABASE_DEFAULT
        FROM {schema}.tag t {with dirty_seek} WHERE t.job_id = %s
    )""",
    # These hints mean the same with READ_COMMITTED_SNAPSHOT on and off.
    "with lock": "WITH (UPDLOCK, ROWLOCK, FORCESEEK)",
    "with skip": "WITH (UPDLOCK, ROWLOCK, FORCESEEK, READPAST)",
    "with committed": "WITH (READCOMMITTEDLOCK, READPAST)",
    "with dirty_read": "WITH (NOLOCK)",
    "with seek": "WITH (FORCESEEK)",
    "with dirty_seek": "WITH (NOLOCK, FORCESEEK)",
    # The target of an UPDATE or DELETE takes this hint only in a FROM clause of its own.
    "seek": "FROM {schema}.%s WITH (FORCESEEK)",
    # The rest are for this store's own files.
    "clock": "DATEDIFF_BIG(microsecond, CAST('19700101' AS datetime2), SYSUTCDATETIME())",
    "exact": _EXACT,
    # Sizes are in UTF-16 units, of which an emoji takes two.
    "name_type": f"nvarchar(256) {_EXACT}",
    "key_type": f"nvarchar(510) {_EXACT}",
    "row_locks": "WITH (ALLOW_PAGE_LOCKS = OFF)",
    # A write to a table with a filtered index fails unless the last four are set like this.
    "session_settings": "SET NOCOUNT ON; SET ANSI_PADDING, ANSI_WARNINGS,"
    " CONCAT_NULL_YIELDS_NULL ON; SET NUMERIC_ROUNDABORT OFF;",
    "lines": "SELECT CAST(LEFT(value, 9) AS int),"
    " SUBSTRING(CAST(value AS nvarchar(max)), 10, 1073741823)"
    f" FROM STRING_SPLIT(@lines {_EXACT}, NCHAR(10))",
}


def dialect_for(schema: str) -> Dialect:
    return Dialect(f"[{schema}].", {**_MACROS, **OPTION_MACROS, "name": schema})


def without_plan_hints(sql: str) -> str:
    """The same statement, with its plan left to the optimizer. It keeps its lock hints."""
    return re.sub(r"WITH \(FORCESEEK\)|, FORCESEEK| HASH(?= JOIN)", "", sql)


def numbered_lines(texts: Iterable[tuple[int, str]]) -> str:
    """Many texts as one parameter, which {lines} turns back into rows of a number and a text.

    Names, keys and compact JSON hold no line break, so nothing needs escaping.
    """
    return "\n".join(f"{number:09}{text}" for number, text in texts)
