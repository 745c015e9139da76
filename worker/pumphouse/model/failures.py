"""Groups failed jobs by what went wrong, whichever order, address or file it went wrong for."""

import re
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

from pumphouse.errors import InvalidInput

LONGEST_LINE = 300

# Stores keep each failure's group, so a change here splits groups between releases.
_VARYING = re.compile(
    r"""
      (?<!\w) b? (?: '(?:[^'\\]|\\.)*(?:'|\\?$) | "(?:[^"\\]|\\.)*(?:"|\\?$) | `[^`]*` | “[^”]*” )
    | \b [a-z][a-z0-9+]{1,15} :// [^\s'"<>)]+           # a URL
    | (?<![\w.+-]) [\w.+-]+ @ [\w-]+ (?:\.[\w-]+)+      # an email address
    | (?<![\w:]) [0-9a-f]{0,4} (?: :[0-9a-f]{0,4} ){2,7} (?<!:) (?![\w:.])  # an IPv6 address
    | (?<![\w.]) -? (?:\w+-){0,8} [^\W\d]* \d \w* (?: [-.,:/+] \w* \d \w* | -\w+ )*  # has a digit
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TYPE = re.compile(r"(?:[^\W\d][\w.<>]*(?:: |$))?")
# The text of `Fail` comes first with no class, so a word counts only if it is named like one.
_CLASS = re.compile(r"[\w.]*(?:Error|Exception|Timeout|DoesNotExist|NotFound)(?=: |$)")
_LIST = re.compile(r"\*(?:, ?\*)+")


class FailureGroup(Struct, frozen=True, kw_only=True):
    """The failed jobs of one kind whose errors differ only in their values."""

    key: str  # This is the `error_group` of a filter.
    kind: str
    pattern: str  # This is the error's first line, with a star for each value.
    count: int
    is_exact: bool  # If `count` is not exact, there are at least so many.
    first_seen: datetime
    last_seen: datetime
    queues: list[str]  # These are the queues of its latest failures.
    example_id: int  # This is one of its latest failures.
    example_error: str  # This is the first line of that job's error.


class FailureGroups(NamedTuple):
    groups: list[FailureGroup]
    total: int  # This many groups were found, of which `groups` has the first.
    # If only the jobs from this id up were grouped, it is the `before_id` with which to go on.
    searched_down_to: int | None


def first_line(error: str | None) -> str:
    return (error or "")[:LONGEST_LINE].strip().partition("\n")[0]


def error_type(error: str | None) -> str:
    """The class that the error opens with, for someone who may not read its message."""
    return found[0] if (found := _CLASS.match(first_line(error))) else ""


def pattern_of(error: str | None) -> str:
    """The first line, with ids, numbers, addresses and quoted values masked. Its type is kept."""
    line = first_line(error)
    kept = found.end() if (found := _TYPE.match(line)) else 0
    return line[:kept] + _LIST.sub("*", _VARYING.sub("*", line[kept:]))


@lru_cache(maxsize=256)
def _group_of_line(line: str) -> int:
    digest = blake2b(pattern_of(line).encode(errors="replace"), digest_size=7)
    return int.from_bytes(digest.digest())


def group_of(error: str | None) -> int:
    """The number under which a store keeps the error's group."""
    return _group_of_line(first_line(error))


def key_of(group: int) -> str:
    return f"{group:014x}"


def parse_key(key: object, what: str = "error_group") -> int:
    if not isinstance(key, str) or not re.fullmatch("[0-9a-f]{14}", key):
        raise InvalidInput(
            f"{what} {key!r:.60} is not the key of a group: take one from"
            " `pumphouse jobs failures`."
        )
    return int(key, 16)
