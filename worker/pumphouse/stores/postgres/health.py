"""What `pumphouse doctor` checks on PostgreSQL."""

import re
from collections.abc import Iterator
from functools import partial

from psycopg import pq

from pumphouse.errors import StoreError, StoreUnavailable
from pumphouse.model.findings import Check, Finding, Level, note, ok, or_else, problem
from pumphouse.stores import migrations
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.health import CommonChecks
from pumphouse.stores.postgres.dialect import MAX_NOTIFY_QUEUE_USAGE
from pumphouse.stores.sql_template import Statements
from pumphouse.util.humanize import counted, format_duration

_sql = Statements(__file__)

_WORRYING_USAGE = 0.1
_MANY_TRANSACTIONS = 100_000  # This finds an old transaction even if its start time is hidden.
_ENDINGS = {
    "session": "Commit it, or end it with `SELECT pg_terminate_backend({})`.",
    "prepared transaction": "Finish it with `COMMIT PREPARED {0}` or `ROLLBACK PREPARED {0}`.",
    "replication slot": "End the long query on its standby or, if that standby is gone for good,"
    " run `SELECT pg_drop_replication_slot({})`.",
}

_SLOW_DRIVER = note(
    "psycopg is in pure Python, so a worker spends about three times the CPU on each job.",
    'Run `pip install "psycopg[binary]"`, or "psycopg[c]" to keep the libpq of the system.',
)


class PostgresChecks(CommonChecks):
    def permissions_fix(self) -> str:
        with self._store.session(Mode.READ) as session:
            return _grants(session)

    def schema(self) -> Iterator[Finding]:
        try:
            findings = list(super().schema())
            if findings[0].level is Level.OK and (missing := self._missing_indexes()):
                fix = "Finish restoring it: indexes are in a dump's post-data section."
                findings = [problem(f"The indexes {', '.join(missing)} are missing.", fix)]
            yield from findings
        except StoreUnavailable:
            raise
        except StoreError as error:  # A role without rights cannot even read the version.
            yield problem(str(error), self.permissions_fix())

    def _missing_indexes(self) -> list[str]:
        script = "\n".join(migrations.statements(self._store))
        with self._store.session(Mode.READ) as session:
            present = session.column(_sql.indexes)
        return sorted(set(re.findall(r"CREATE (?:UNIQUE )?INDEX (\w+)", script)) - set(present))

    def permissions(self) -> Iterator[Finding]:
        yield self._store.transact(_permissions, Mode.READ)

    def hints(self) -> Finding | None:
        if self._store.transact(_queue_usage, Mode.READ) < MAX_NOTIFY_QUEUE_USAGE:
            return None
        return problem(
            "No hints are sent while the server's notification queue is nearly full.",
            "See the check of the notify queue, below.",
        )

    def others(self, long_transaction: float) -> dict[str, Check]:
        vacuum = partial(_vacuum, long_transaction=long_transaction)
        return {
            "access": lambda: [self._store.transact(_access, Mode.READ)],
            "vacuum": lambda: self._store.transact(vacuum, Mode.READ),
            "notify queue": lambda: [self._store.transact(_notification_queue, Mode.READ)],
            "driver": lambda: [_SLOW_DRIVER] if pq.__impl__ == "python" else [],
        }


def _grants(session: Session) -> str:
    [role], schema = session.column(_sql.role), f'"{session.store.schema}"'
    return (
        f"As the schema's owner, run `GRANT USAGE ON SCHEMA {schema} TO {role};"
        f" GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role};"
        f" GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {schema} TO {role}`."
    )


def _permissions(session: Session) -> Finding:
    [role], [(standby, read_only)] = session.column(_sql.role), session.run(_sql.read_only)
    if standby:
        return problem("This server is a standby, so nothing can be written.", "Use the primary.")
    if read_only:
        return problem(
            f"The transactions of {role} are read-only.",
            "Turn default_transaction_read_only off for this role and database.",
        )
    if missing := session.column(_sql.missing_rights):
        more = f" and {len(missing) - 3} more" if missing[3:] else ""
        return problem(
            f"To run a worker, {role} lacks {', '.join(missing[:3])}{more}.", _grants(session)
        )
    return ok(f"The role {role} has every right that a worker needs.")


def _access(session: Session) -> Finding:
    if not (roles := session.column(_sql.other_roles)):
        return ok("Only the store's owner can read or add jobs.")
    schema = session.store.schema
    if "public" not in roles and schema != "public":
        return ok(f"Besides the owner, these roles can read or add jobs: {', '.join(roles)}.")
    return note(
        f"These roles can read or add jobs: {'all' if 'public' in roles else ', '.join(roles)}.",
        f'If that is not meant, revoke their rights on the tables and functions of "{schema}".',
    )


def _vacuum(session: Session, long_transaction: float) -> Iterator[Finding]:
    findings, well = [], "No old transaction holds vacuum back."
    if not session.column(_sql.autovacuum)[0]:
        findings.append(
            problem(
                "Autovacuum is off, so dead rows pile up and claims get slower.",
                "Run `ALTER SYSTEM SET autovacuum = on` and `SELECT pg_reload_conf()`.",
            )
        )
    [dead] = session.column(_sql.dead_rows)
    for what, name, about, seconds, transactions in session.run(_sql.holders):
        age = (
            counted(transactions, "transaction")
            if seconds is None
            else format_duration(max(seconds, 0))
        )
        if transactions >= _MANY_TRANSACTIONS or (seconds or 0) >= long_transaction:
            findings.append(
                problem(
                    f"The {what} {name} ({about}) has held vacuum back for {age}, which slows"
                    f" claims. The job table has {counted(dead, 'dead row')}.",
                    _ENDINGS[what].format(name),
                )
            )
        elif "oldest" not in well and (seconds is None or seconds >= 1):
            well += f" The oldest is the {what} {name} ({about}), at {age}."
    return or_else(findings, well)


def _queue_usage(session: Session) -> float:
    return float(session.column(_sql.queue_usage)[0])


def _notification_queue(session: Session) -> Finding:
    if (usage := _queue_usage(session)) < _WORRYING_USAGE:
        return ok(f"The server's notification queue is {usage:.0%} full.")
    pids = ", ".join(map(str, session.column(_sql.in_transaction)))
    suspects = f" (the oldest transactions are of the sessions {pids})" if pids else ""
    return problem(
        f"The server's notification queue is {usage:.0%} full."
        f" From {MAX_NOTIFY_QUEUE_USAGE:.0%} no hints are sent, so that enqueues still commit.",
        f"A session that ran LISTEN sits in a transaction or has stopped reading{suspects}. End it"
        " with `SELECT pg_terminate_backend(pid)`. Until then, `pumphouse hints off` leaves the"
        " room to other users of NOTIFY.",
    )
