"""No statement does more work on a large store than on a small one, whatever the statistics say."""

import json
import re
from collections import defaultdict
from contextlib import ExitStack, closing

import psycopg
import pytest

from pumphouse import Client
from tests.costs import exemptions, statements, workload
from tests.costs.backlog import add_backlog
from tests.costs.exemptions import LARGE, SMALL
from tests.support.postgres import Postgres
from tests.support.store_access import ManualPump
from tests.support.waiting import until

_EXPLAIN = {
    "shared_preload_libraries": "auto_explain",
    "auto_explain.log_analyze": "on",
    "auto_explain.log_buffers": "on",
    "auto_explain.log_timing": "off",
    "auto_explain.log_nested_statements": "on",
    "auto_explain.log_format": "json",
    "autovacuum": "off",
}
_RELATIONS = "FROM pg_class WHERE relnamespace = 'pumphouse'::regnamespace"
_FIRST_COLUMNS = f"""
    SELECT relname, substring(pg_get_indexdef(oid, 1, true), '[a-z_]+')
    {_RELATIONS} AND relkind = 'i'
"""


def _nodes(plan):
    yield plan
    for child in plan.get("Plans", ()):
        yield from _nodes(child)


def _work_of(plan):
    """The rows that a plan read from tables, and the most pages that any one of its scans read."""
    rows = pages = 0
    for node in _nodes(plan):
        if "Relation Name" in node and "Scan" in node["Node Type"]:
            found = node["Actual Rows"] + node.get("Rows Removed by Filter", 0)
            rows += round(found * node["Actual Loops"])
            pages = max(pages, node["Shared Hit Blocks"] + node["Shared Read Blocks"])
    return {"rows": rows, "pages": pages}


def _outline(plan):
    return ", ".join(node.get("Index Name", node["Node Type"]) for node in _nodes(plan))


class Measured:
    """A store on a server that logs every plan, with the work that it did."""

    def __init__(self, server, client, pump):
        self.server, self.client, self.pump = server, client, pump
        self.routines = statements.Routines()
        self.outlines = {}
        self.first_columns = dict(server.execute(_FIRST_COLUMNS))
        self.walks = set()

    def _log_plans_slower_than(self, milliseconds):
        self.server.execute(f"ALTER SYSTEM SET auto_explain.log_min_duration = {milliseconds}")
        self.server.execute("SELECT pg_reload_conf()")
        setting = "SELECT current_setting('auto_explain.log_min_duration')"
        until(lambda: self.server.execute(setting) == [(str(milliseconds),)])

    def _remove_dead_rows(self):
        """Vacuums, and then puts back the sizes that the planner believed before."""
        with psycopg.connect(self.server.url(), autocommit=True) as connection:
            connection.execute(f"CREATE TEMPORARY TABLE before AS SELECT * {_RELATIONS}")
            connection.execute("VACUUM (TRUNCATE off)")
            connection.execute("""
                UPDATE pg_class c
                SET reltuples = b.reltuples, relpages = b.relpages, relallvisible = b.relallvisible
                FROM before b WHERE b.oid = c.oid
            """)

    def _log_length(self):
        marker = f"the log has {len(self.server.log)} characters"
        self.server.execute(f"DO $$ BEGIN RAISE LOG '{marker}'; END $$")
        until(lambda: marker in self.server.log)
        return len(self.server.log)

    def _note_walks(self, label, plan):
        """A scan that tests only an index's later columns reads all of it, whatever matches."""
        for node in _nodes(plan):
            if (column := self.first_columns.get(node.get("Index Name"))) and not re.search(
                rf"\b{column}\b", node.get("Index Cond", column)
            ):
                self.walks.add(f"{label[:150]} walks {node['Index Name']}")

    async def work(self):
        """Returns the most work that each statement did in one run."""
        self._remove_dead_rows()
        self._log_plans_slower_than(0)
        start = self._log_length()
        await workload.run(self.client, self.pump)
        end = self._log_length()
        self._log_plans_slower_than(-1)
        most = defaultdict(lambda: {"rows": 0, "pages": 0})
        for text in re.findall(r"(?ms)plan:\n\t(\{$.*?^\t\})", self.server.log[start:end]):
            query, plan = map(json.loads(text).get, ("Query Text", "Plan"))
            if label := statements.label_in(query) or self.routines.label(query):
                self._note_walks(label, plan)
                for unit, count in _work_of(plan).items():
                    if count >= most[label][unit]:
                        most[label][unit], self.outlines[label, unit] = count, _outline(plan)
        return most


@pytest.fixture
async def measured(monkeypatch):
    statements.tag_statements(monkeypatch)
    workload.lower_bounds(monkeypatch)
    with Postgres(_EXPLAIN) as server, Client(server.url()) as client:
        client.migrate()
        # With few entries to a page, a walk along an index shows even in a small table.
        for (index,) in server.execute(f"SELECT oid::regclass {_RELATIONS} AND relkind = 'i'"):
            server.execute(f"ALTER INDEX {index} SET (fillfactor = 10)")
        with closing(ManualPump(client.store)) as pump:
            yield Measured(server, client, pump)


@pytest.mark.parametrize(
    "state",
    [
        "never analysed",
        "analysed while empty",
        "analysed while full",
        "analysed while full and since emptied",
        "beside a held snapshot",
    ],
)
async def test_no_statement_does_more_work_on_a_larger_store(measured, state):
    server, client, pump = measured.server, measured.client, measured.pump
    with ExitStack() as stack:
        if state == "analysed while empty":
            server.execute("VACUUM ANALYZE")
        elif state == "analysed while full and since emptied":
            await add_backlog(client, pump, SMALL)
            server.execute("ANALYZE")
            for (table,) in server.execute(f"SELECT oid::regclass {_RELATIONS} AND relkind = 'r'"):
                if not table.endswith(("installation", "roll_up")):
                    server.execute(f"DELETE FROM {table}")
            server.execute("VACUUM (TRUNCATE off)")
        elif state == "beside a held snapshot":
            holder = stack.enter_context(psycopg.connect(server.url()))
            holder.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        # The connections stay open, so the plans that they made for the small store are reused.
        found = []
        for count in (SMALL, LARGE - SMALL):
            await add_backlog(client, pump, count)
            if state == "analysed while full":
                server.execute("ANALYZE")
            found.append(await measured.work())

    grown = exemptions.unexcused(*found, has_dead_rows=state == "beside a held snapshot")
    problems = [f"{line} by {measured.outlines[key]}" for key, line in grown]
    problems += sorted(measured.walks)
    unreached = measured.routines.unreached() + statements.not_among(
        found[0] | found[1], "engine/*.sql", "stores/postgres/*.sql"
    )
    problems += [f"workload.py does not reach {each}" for each in exemptions.to_reach(unreached)]
    problems += [f"No statement is exempted by {each}" for each in exemptions.unused(found[1])]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)
