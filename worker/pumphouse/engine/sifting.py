"""The parts of a filter that are tested after filtering.sql: tags, text and ungrouped failures.

Text is tested in Python, since no two databases agree on case beyond ASCII, and JSON may spell a
character in several ways.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, json

from pumphouse.model import failures
from pumphouse.model.filters import JobFilter
from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_JOBS_A_READ, _BYTES_A_READ = 500, 500_000
_SHORT = 400  # The database itself searches args and errors of up to this many bytes.
_PLAIN = re.compile("[a-z0-9 .,:_-]+")  # No JSON encoder escapes these.
# These say what the work is worth, in the effort of filtering.py.
_TESTED_TAG, _READ_ROW, _BYTES_A_UNIT = 3, 10, 100


def ungrouped(session: Session, count: int) -> list[int]:
    """Some of the failed jobs that have yet to be given a group."""
    return session.column(_sql.ungrouped, count=count)


class Sieve:
    def __init__(self, session: Session, where: JobFilter, table: dict[str, int]) -> None:
        self._session = session
        self._table = table
        self._tags = where.get("tags") or {}
        self._group = where.get("error_group")
        if self._group and not ungrouped(session, 1):
            self._group = None
        self._text = (where.get("text") or "").lower()
        self._brief_text = (where.get("brief_text") or "").lower()
        # Args hold quotes and backslashes escaped, and may lack the space that a page shows.
        escaped = json.encode(self._text).decode()[1:-1]
        self._spellings = {self._text, escaped, self._text.replace('": ', '":')}
        self.reads_text = bool(self._text or self._brief_text)
        self.is_needed = bool(self._tags or self._group or self.reads_text)
        self.values: dict[str, Any] = {}  # These are for `filtering.matches`.
        if parts := _PLAIN.findall(self._text.replace('": ', '"') or self._brief_text):
            name = "like" if self._text else "kind_like"
            self.values = {name: f"%{max(parts, key=len)}%", "short": _SHORT}

    def sift(self, ids: list[int]) -> Iterator[tuple[list[int], int, int]]:
        """For each part of the ids, yields those that match, its last id, and the effort spent."""
        size = _JOBS_A_READ if self.reads_text or self._group else len(ids) or 1
        for start in range(0, len(ids), size):
            some = ids[start : start + size]
            last, work = some[-1], 0
            for name, value in self._tags.items():
                work += len(some) * _TESTED_TAG
                tagged = set(self._session.column(_sql.tagged, ids=some, name=name, value=value))
                some = [each for each in some if each in tagged]
            if self._group:
                rows = self._session.run(_sql.ungrouped_errors, ids=some)
                work += len(some) + len(rows) * _READ_ROW * 3
                group = failures.parse_key(self._group)
                others = {job_id for job_id, error in rows if failures.group_of(error) != group}
                some = [each for each in some if each not in others]
            if not (self.reads_text and some):
                yield some, last, work
                continue
            for part, size_in_bytes in self._by_size(some):
                work += len(part) * _READ_ROW + size_in_bytes // _BYTES_A_UNIT
                yield self._with_text(part), last if part[-1] == some[-1] else part[-1], work
                work = 0

    def _shape(self) -> dict[str, int]:
        return {**self._table, "full" if self._text else "brief": 1}

    def _by_size(self, ids: list[int]) -> Iterator[tuple[list[int], int]]:
        """Splits the ids, since each job may have 4 MiB of args."""
        sizes: dict[int, int] = dict(self._session.run(_sql.sizes, **self._shape(), ids=ids))
        part, total = [], 0
        for job_id in ids:
            part.append(job_id)
            if (total := total + sizes.get(job_id, 0)) >= _BYTES_A_READ or job_id == ids[-1]:
                yield part, total
                part, total = [], 0

    def _with_text(self, ids: list[int]) -> list[int]:
        found = set()
        for job_id, kind, error, args in self._session.run(_sql.texts, **self._shape(), ids=ids):
            if self._brief_text and (
                self._brief_text not in f"{kind}\n{failures.error_type(error)}".lower()
            ):
                continue
            if self._text in f"{kind}\n{error or ''}".lower() or self._is_in(args):
                found.add(job_id)
        return [each for each in ids if each in found]

    def _is_in(self, args: str) -> bool:
        if "\\u" in args or "\\/" in args:
            with suppress(DecodeError, RecursionError):
                args = json.encode(json.decode(args)).decode()
        args = args.lower()
        return any(each in args for each in self._spellings)
