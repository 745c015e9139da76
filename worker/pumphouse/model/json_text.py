"""Args as people type them."""

import msgspec

from pumphouse.errors import InvalidInput
from pumphouse.model import payloads


def parse_args(text: str, what: str = "ARGS_JSON") -> msgspec.Raw:
    """The JSON stays text, so that every number is stored with the digits that it was given."""
    try:
        return msgspec.Raw(checked_json(text))
    except InvalidInput as error:
        raise InvalidInput(f"{what}: {error}") from None


def checked_json(text: str, advice: str = """write it like '{"to": "a@example.com"}'""") -> bytes:
    try:
        return payloads.encode(msgspec.Raw(msgspec.json.format(text.encode(), indent=-1)))
    except UnicodeError:
        raise InvalidInput("it is not UTF-8 text: save it as UTF-8.") from None
    except RecursionError:
        raise InvalidInput(f"it is nested over {payloads.MAX_DEPTH} levels: flatten it.") from None
    except msgspec.DecodeError as error:
        reason = str(error).removeprefix("JSON is malformed: ").lower()
        raise InvalidInput(f"it is not JSON, {reason}: {advice}.") from None
