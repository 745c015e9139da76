"""Everything that the store can send is T-SQL, according to Microsoft's own parser."""

import itertools
import re
from pathlib import Path

import pumphouse
from pumphouse.stores import migrations, open_store
from pumphouse.stores.sql_template import read_statements
from pumphouse.stores.sqlserver.dialect import dialect_for, without_plan_hints
from tests.stores.sqlserver.scriptdom import syntax_errors

PACKAGE = Path(pumphouse.__file__).parent
DIALECT = dialect_for("pumphouse")
# A statement has optional lines for each of a pair, and is given exactly one.
ALTERNATIVES = [
    {"full", "brief"},
    {"up", "down"},
    {"id", "ids"},
    {"live", "ended"},
    {"ids", "oldest"},
]


def shapes(statement):
    """The statement with all of its optional lines, and with none."""
    expanded = DIALECT.expand(re.sub(r"\{if (:\w+)\}", r"\1", statement.text))
    names = set(re.findall(r":(\w+)", expanded))
    lists = set(re.findall(r"\{among :(\w+)", statement.text))
    optional = set(re.findall(r"\{if :(\w+)", statement.text))
    pairs = [pair for pair in ALTERNATIVES if pair <= optional]
    for chosen, rest in itertools.product(itertools.product(*pairs), (1, None)):
        values = dict.fromkeys(names, 1) | dict.fromkeys(lists, ("a", "b"))
        values |= dict.fromkeys(optional, rest) | dict.fromkeys(set().union(*pairs))
        values |= {name: ("a", "b") for name in lists if values[name]}
        yield DIALECT.bind(statement, values | dict.fromkeys(chosen, 1))[0].replace("?", "@p")


def scripts():
    for path in sorted(PACKAGE.rglob("*.sql")):
        where = path.relative_to(PACKAGE)
        if {"postgres", "sqlite", "migrations", "routines"} & set(where.parts):
            continue
        for statement in read_statements(path):
            for n, text in enumerate(set(shapes(statement))):
                yield f"{where}: {statement.name} {n}", text
    with open_store("mssql://localhost/unused") as store:
        for version in range(store.latest_version):
            for n, text in enumerate(migrations.statements(store, version)):
                yield f"from version {version}: {n} {text[:50]}", text


def test_every_statement_parses_as_sql_server_2019():
    everything = dict(scripts())
    assert any(name.startswith("engine/") for name in everything)
    for name, text in list(everything.items()):
        if (plain := without_plan_hints(text)) != text:
            assert not re.search(r"FORCESEEK|\bHASH\b", plain)
            assert plain.count("UPDLOCK") == text.count("UPDLOCK")
            everything[f"{name} without plan hints"] = plain
    errors = syntax_errors({**everything, "a mistake": "SELECT 1 FROM job LIMIT 1"})
    assert errors.pop("a mistake")
    assert errors == {}


def test_no_statement_calls_a_function_that_sql_server_2019_lacks():
    # The parser takes any name for a function.
    known = """
        abs cast coalesce concat count dateadd datediff_big datetime2 db_name error_number hashbytes
        isjson isnull left len lower ltrim max min nchar newid nullif nvarchar object_id openjson
        patindex replace replicate round row_number schema_id serverproperty string_agg
        string_split substring sum sysutcdatetime try_cast varchar year
        charindex datalength string_escape
    """
    text = "\n".join(text for _, text in scripts())
    called = {name.lower() for name in re.findall(r"(?<![.\w])(\w+)\(", text)}
    assert called - set(known.split()) == set()


def test_whatever_goes_by_a_list_of_job_ids_is_made_to_seek():
    # A scan would wait at the row of every job that a caller has yet to commit.
    by_ids = re.compile(r"\]\.job\b((?:(?!SELECT|\]\.job\b).)*?)WHERE (?:\w\.)?id IN", re.DOTALL)
    found = [(name, between) for name, text in scripts() for between in by_ids.findall(text)]
    assert found
    assert [name for name, between in found if "FORCESEEK" not in between] == []


def test_reading_one_job_is_made_to_seek_in_the_tables_behind_its_status_too():
    reads = [text for name, text in scripts() if name.startswith("engine/search.sql: live ")]
    assert reads
    assert [text for text in reads if "live_job WITH (FORCESEEK)" not in text] == []


def test_tables_have_the_columns_that_portable_statements_find_in_postgresql():
    def columns(store):
        text = "".join(
            path.read_text() for path in (PACKAGE / "stores" / store).glob("migrations/*/*.sql")
        )
        tables = re.findall(r"CREATE TABLE \{schema\}\.(\w+) \((.*?)\n\)", text, re.DOTALL)
        return {name: re.findall(r"(?m)^    ([a-z_]+) ", body) for name, body in tables}

    ours, theirs = columns("sqlserver"), columns("postgres")
    assert ours["job"]
    del theirs["roster"], theirs["latecomer"]  # Only PostgreSQL's own functions use them.
    assert ours == {name: found for name, found in theirs.items() if "hint" not in name}
