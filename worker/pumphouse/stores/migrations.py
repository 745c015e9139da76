"""Creates and upgrades a store.

Each database's folder holds these, whose files run in order of name:

    migrations/before.sql          if there is one, runs first
    migrations/check_version.sql   stops an upgrade's script that meets another version
    migrations/NNNN/               what version NNNN does to tables, indexes and data
    migrations/NNNN/upgrade_only.sql   what only older releases need, so a new store skips it
    routines/                      the current text of every function, procedure and view
    migrations/after.sql           if there is one, runs last

stores/indexes.sql follows the tables. A store that can build those indexes while it is in use does
so after an upgrade has committed, and the next migration finishes what an interrupted one left.

The routines are installed whenever any version is applied, so changing one after a release needs a
new version too. They are replaced in place, which keeps grants and users' own views.

Older releases go on calling what they know, so a routine is never dropped, and keeps its name only
while it keeps its signature. Otherwise it gets a new suffix, as `claim_v2` did. One whose signature
follows the list of options has the suffix `_v{version}`, which moves on by itself.

A migration sets `installation.version`. It raises `oldest_code` only if older releases cannot go on
using a store that it has upgraded.
"""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from pumphouse.errors import (
    ConfigurationError,
    InvalidInput,
    PumphouseError,
    SchemaMismatch,
    StoreBusy,
)
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.location import DEFAULT_SCHEMA
from pumphouse.stores.sql_template import Statements, read_statements

T = TypeVar("T")

log = logging.getLogger("pumphouse.store")
_sql = Statements(__file__)

_PATIENCE_SECONDS = 120
_INDEXES = Path(__file__).with_name("indexes.sql")
_INDEXED_SINCE = 2  # This version added them.


def statements(store: Store, after: int = 0, reinstall: bool = False) -> list[str]:
    """What takes a store from version `after` to the latest. Version 0 is an empty database."""
    if after >= store.latest_version and not reinstall:
        return []
    folder = store.sql_folder
    tables = sorted(folder.glob("migrations/[0-9]*/*.sql"))
    tables = [path for path in tables if after or path.stem != "upgrade_only"]
    paths = [
        *folder.glob("migrations/before.sql"),
        *(folder.glob("migrations/check_version.sql") if after else ()),
        *(path for path in tables if int(path.parent.name) > after),
        *([_INDEXES] if after < _INDEXED_SINCE and not _defers_indexes(store, after) else ()),
        *sorted(folder.glob("routines/*.sql")),
        *folder.glob("migrations/after.sql"),
    ]
    found = [statement for path in paths for statement in read_statements(path)]
    if after == 0:
        found.append(_sql.refuse_older_code)
    # Only SQL Server's routines use {create}. Babelfish, on which they are tested, lacks OR ALTER.
    dialect = store.dialect.with_macros(
        from_version=after,
        version=store.latest_version,
        create="CREATE OR ALTER" if after else "CREATE",
    )
    return [dialect.expand(statement.text).removesuffix(";") for statement in found]


def _defers_indexes(store: Store, after: int) -> bool:
    return after > 0 and store.on_own_connections().builds_indexes_online


def script(store: Store, after: int = 0) -> str:
    """The same statements as one transaction, in text for the database's own console."""
    if not 0 <= after <= store.latest_version:
        raise InvalidInput(
            f"This release cannot upgrade from version {after}:"
            f" give a version from 0, for a new store, to {store.latest_version}."
        )
    if after == 0:
        _refuse_shared_schema(store, None)
    opening, terminator = store.script_framing
    texts = [*opening, *statements(store, after), "COMMIT"]
    # The script for a store that is up to date finishes the indexes of an interrupted upgrade.
    if _defers_indexes(store, after) and (after < _INDEXED_SINCE or after == store.latest_version):
        texts += store.on_own_connections().index_statements(read_statements(_INDEXES))
    return "\n".join(each + terminator for each in texts)


def migrate(store: Store, waits_for_indexes: bool = True) -> int:
    """Apply what is pending, in one transaction under a lock. Return how many versions that was."""
    applied = _patiently(partial(_apply, store))
    if waits_for_indexes:
        store.after_commit(partial(_finish_indexes, store))
    elif _lacks_indexes(store):
        threading.Thread(target=_try_to_finish_indexes, args=[store], daemon=True).start()
    return applied


def _patiently(work: Callable[[], T]) -> T:
    """Work queues up behind a migration that waits for a lock, so each wait is kept short."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return work()
        except StoreBusy:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _apply(store: Store) -> int:
    if store.is_current():
        return 0
    with store.session(Mode.LONG, bypass_pool=True) as session:
        session.lock("migrate")
        version = store.installed_version(session)
        if version == 0:
            _refuse_shared_schema(store, session)
        if (reinstall := store.was_renamed(session)) and version > store.latest_version:
            raise SchemaMismatch(
                f'The schema "{store.schema}" was renamed: run `{store.migrate_command}`'
                " with the release that last upgraded it."
            )
        for sql in statements(store, version, reinstall):
            session.execute(sql, ())
        return max(0, store.latest_version - version)


def _lacks_indexes(store: Store) -> bool:
    if not store.on_own_connections().builds_indexes_online:
        return False
    with store.session(Mode.READ, bypass_pool=True) as session:
        return store.lacks_indexes(session, [each.name for each in read_statements(_INDEXES)])


def _finish_indexes(store: Store) -> None:
    if _lacks_indexes(store):
        try:
            own = store.on_own_connections()
            _patiently(partial(own.build_indexes, read_statements(_INDEXES)))
        except StoreBusy as error:
            raise StoreBusy(
                "The store is upgraded and works, but a long transaction holds up the indexes that"
                f" make searches quick: run `{store.migrate_command}` again once it has ended."
            ) from error


def _try_to_finish_indexes(store: Store) -> None:
    try:
        _finish_indexes(store)
    except PumphouseError as error:
        log.warning("Searches stay slow until `%s` has run: %s", store.migrate_command, error)


def _refuse_shared_schema(store: Store, session: Session | None) -> None:
    """Refuse an application's own schema, which a URL copied from it, as from Prisma, may name."""
    schema = store.schema
    if schema != store.location.url_schema or schema == DEFAULT_SCHEMA:
        return
    if schema == store.public_schema or (session and store.is_shared_schema(session)):
        raise ConfigurationError(
            f'The URL names the schema "{schema}", where whoever may use your tables could read and'
            f" add jobs. Remove schema={schema} from the URL, so that jobs get their own schema."
            f" If you do want them there, run `pumphouse migrate --schema {schema}` once."
        )
