"""Keeps a store's connections clear of the WAL-reset bug, which SQLite's wal.html describes.

A checkpoint reads the size of the write-ahead log. Another connection's commit then starts the log
afresh, and the checkpoint marks the new pages as copied, which they never are. Any open read
transaction rules this out. Either it uses the log, which then cannot be reset, or it uses only the
database file, which a checkpoint then cannot write. So a store holds one during each of its
checkpoints, and from before each reset until every checkpoint that began earlier has ended.
"""

import sqlite3
import struct
import time
import weakref
from contextlib import closing, suppress

from pumphouse.errors import StoreUnavailable

FIXED_IN = "3.51.3, 3.50.7 and 3.44.6"

_WAIT_SECONDS = 30
_CHECKPOINT_PAGES = 1_000  # This is SQLite's own default.
_HEADER = struct.Struct(">8xI4x8s8x")  # This has the page size, and a salt that a reset changes.
_PAGE_HEADER_BYTES, _SALT_OFFSET = 24, 8


def affects(version: tuple[int, ...]) -> bool:
    return not (
        version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)
    )


IS_PRESENT = affects(sqlite3.sqlite_version_info)


class Guard:
    """Entered after `writer` has begun a write transaction, and left after that has ended."""

    def __init__(self, writer: sqlite3.Connection, path: str) -> None:
        self._writer = writer
        self._reader = sqlite3.connect(path, timeout=_WAIT_SECONDS, check_same_thread=False)
        # The log stays in place while `writer` is open. Closing a file drops all of the process's
        # locks on it, but SQLite takes none on this one.
        try:
            self._log = open(f"{path}-wal", "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise StoreUnavailable(f"{path}-wal cannot be read: {error.strerror}.") from None
        # A connection that nobody closes would otherwise warn of an open file.
        weakref.finalize(self, self._log.close).atexit = False

    def close(self) -> None:
        self._log.close()
        self._reader.close()

    def __enter__(self) -> None:
        self._reading = self._begin_reading()
        _, self._salt = self._header()

    def __exit__(self, *exception: object) -> None:
        """This follows a rollback too, since a large transaction may have reset the log by then."""
        with closing(self._reading):
            page_size, salt = self._header()
            if self._salt and salt != self._salt:
                deadline = time.monotonic() + _WAIT_SECONDS
                while not self._checkpoint() and time.monotonic() < deadline:
                    time.sleep(0.001)
        self._log.seek(_CHECKPOINT_PAGES * (_PAGE_HEADER_BYTES + page_size) + _SALT_OFFSET, 1)
        if salt and self._log.read(len(salt)) == salt:  # The log has grown to that many pages.
            # A new read transaction is needed, since a checkpoint stops at the oldest snapshot.
            with suppress(sqlite3.Error), closing(self._begin_reading()):
                self._checkpoint()

    def _begin_reading(self) -> sqlite3.Cursor:
        """A statement whose row is not fetched holds a read transaction until it is closed."""
        return self._reader.execute("PRAGMA schema_version")

    def _header(self) -> tuple[int, bytes]:
        self._log.seek(0)
        header = self._log.read(_HEADER.size)
        return _HEADER.unpack(header) if len(header) == _HEADER.size else (0, b"")

    def _checkpoint(self) -> bool:
        """Returns False while another checkpoint runs. Errors are ignored, as the commit stands."""
        with suppress(sqlite3.Error):
            return not self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()[0][0]
        return True
