"""A job's tags: their limits, and the JSON text in which stores keep them."""

from collections.abc import Iterable, Mapping

from msgspec import json

from pumphouse.errors import InvalidInput
from pumphouse.model import validation

MAX_TAGS = 10

_decode = json.Decoder(dict[str, str]).decode


def checked(tags: object, what: str = "tags") -> dict[str, str]:
    if not isinstance(tags, Mapping):
        raise InvalidInput(
            f'{what} {tags!r:.60} is not a mapping: give one such as {{"customer": "42"}}.'
        )
    if len(tags) > MAX_TAGS:
        raise InvalidInput(f"{what} has {len(tags):,} entries: the limit is {MAX_TAGS}.")
    plain = {}
    for given, value in tags.items():
        if "=" in (name := validation.name(given, f"{what}: a name")):
            raise InvalidInput(f'{what}: the name {name!r:.60} has an "=": remove it.')
        if not isinstance(value, str):
            raise InvalidInput(f"{what}.{name} is {value!r:.60}: give a string, in quotes.")
        plain[name] = validation.name(value, f"{what}.{name}", validation.MAX_KEY)
    return plain


def encode(tags: object, what: str = "tags") -> str | None:
    return json.encode(plain).decode() if (plain := checked(tags, what)) else None


def decode(text: str | None) -> dict[str, str]:
    return _decode(text) if text else {}


def parse(texts: Iterable[str], what: str = "--tag") -> dict[str, str]:
    """Tags that are each written as name=value."""
    tags: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise InvalidInput(f"{what} {text!r:.60} is not a tag: write it like customer=42.")
        if tags.setdefault(name, value) != value:
            raise InvalidInput(f"{what} gives {name!r:.60} two values: a tag has one.")
    return checked(tags, what)
