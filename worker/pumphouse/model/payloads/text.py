"""Args as people type them."""

import msgspec

from pumphouse.errors import InvalidInput


def parse_args(text: str, what: str = "ARGS_JSON") -> msgspec.Raw:
    """The JSON stays text, so that every number is stored with the digits that it was given."""
    try:
        return msgspec.Raw(checked_json(text))
    except InvalidInput as error:
        raise InvalidInput(f"{what}: {error}") from None
