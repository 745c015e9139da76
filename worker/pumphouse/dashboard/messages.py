"""A request and its response, as the pages see them. They belong to no web framework."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pumphouse.errors import PumphouseError

Pairs = Sequence[tuple[str, str]]


class User(NamedTuple):
    name: str  # Actions are recorded under this name.
    may_act: bool
    sees_payloads: bool  # These are args, results, progress, and errors, which may quote them.


class Request(NamedTuple):
    method: str
    path: str  # This is the part after the prefix, and starts with a slash.
    query: Pairs
    form: Pairs
    prefix: str  # This is empty, or starts with a slash and does not end with one.
    user: User

    @property
    def given(self) -> dict[str, str]:
        """The last value of each name in the query and the form."""
        return dict([*self.query, *self.form])


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]


class Forbidden(PumphouseError):
    """The user may not do this."""


class NotFound(PumphouseError, LookupError):
    """The dashboard has no such page."""


class Redirect(Exception):
    """A page raises this to send the browser to another path of the dashboard."""

    def __init__(self, path: str) -> None:
        self.path = path
