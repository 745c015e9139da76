"""A throw-away PostgreSQL server with default settings, on a free loopback port."""

import os
import pwd
import re
import secrets
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import BenchError
from .clock import wait_until
from .process import Command, Process, run

_ENV = {"LC_ALL": "C"}  # Nothing is inherited, so no PG* variable can redirect a connection.


@dataclass
class Database:
    """One database, and the harness's own connection to it."""

    dsn: str
    psql: Process

    def value(self, query: str) -> str:
        """The result of a query that returns one row of one column."""
        self.psql.write(f"{query};")
        return self.psql.read(120)

    def execute(self, statement: str) -> None:
        self.value(f"{statement}; SELECT 1")


@dataclass
class Server:
    binaries: Path
    url: str
    process: Process

    @contextmanager
    def connect(self, name: str = "postgres") -> Iterator[Database]:
        dsn = f"{self.url}/{name}?sslmode=disable"
        command: Command = [self.binaries / "psql", "-XAtqw", "-vON_ERROR_STOP=1", "-d", dsn]
        with Process(command, env=_ENV) as psql:
            yield Database(dsn, psql)

    @contextmanager
    def fresh_database(self, name: str = "bench") -> Iterator[Database]:
        """Replace the previous measurement's database with an empty one."""
        with self.connect() as admin:
            admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
            admin.execute(f"CREATE DATABASE {name}")
            admin.execute("CHECKPOINT")
        with self.connect(name) as database:
            yield database

    def version(self) -> str:
        with self.connect() as admin:
            return admin.value("SHOW server_version").split()[0]

    def count_transactions(self, seconds: float) -> int:
        """Count those of connections with log_statement on, by their ids in the log.

        pg_stat_database would not do: it can lag by as long as the measurement lasts.
        """
        offset = len(self.process.stderr())
        time.sleep(seconds)
        log = self.process.stderr(offset)
        return len(set(re.findall(rb"^(\d+/\d+) LOG:  (?:statement|execute)", log, re.MULTILINE)))


def _binaries() -> Path:
    if chosen := os.environ.get("BENCH_PG_BIN"):
        return Path(chosen)
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    raise BenchError("PostgreSQL was not found: set BENCH_PG_BIN to the folder holding initdb")


def _owner(directory: Path) -> dict[str, Any]:
    """PostgreSQL refuses to run as root, so root hands the directory to the postgres user."""
    if os.geteuid() != 0:
        return {}
    user = pwd.getpwnam("postgres")
    os.chown(directory, user.pw_uid, user.pw_gid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def start_server(
    cache: Path, max_connections: int = 100, keep: Path | None = None
) -> Iterator[Server]:
    """With `keep`, the server's files are in that folder, and are there for the next run."""
    binaries = _binaries()
    folder = nullcontext(keep) if keep else tempfile.TemporaryDirectory("", "postgres-", cache)
    with folder as name:
        (home := Path(name).resolve()).mkdir(exist_ok=True)
        options = {"cwd": home, "env": _ENV, **_owner(home)}
        if not (home / "data").exists():
            (home / "password").write_text(secrets.token_hex(16))
            (home / "password").chmod(0o644)
            # md5, because a SCRAM handshake would add driver-dependent time to every reconnection.
            initdb = ["-Ddata", "-Ubench", "-EUTF8", "--auth=md5", "--pwfile=password"]
            run([binaries / "initdb", *initdb], **options)
        password, port = (home / "password").read_text(), _free_port()
        settings = ["-Ddata", "-h127.0.0.1", f"-p{port}", "-k", "", "--log_line_prefix=%v "]
        settings.append(f"-N{max_connections}")
        command: Command = [binaries / "postgres", *settings]
        stop_signal = signal.SIGINT if keep else signal.SIGQUIT
        with Process(command, stop_signal=stop_signal, **options) as process:
            wait_until(lambda: b"ready to accept" in process.stderr() or not process.alive, 30)
            if b"ready to accept" not in process.stderr():
                raise process.failure("did not start")
            yield Server(binaries, f"postgresql://bench:{password}@127.0.0.1:{port}", process)
