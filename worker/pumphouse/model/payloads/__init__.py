"""Args, results and error text on their way to and from a store.

A value is encoded, decoded as its reader will decode it, and refused if the two differ.
"""

from typing import Any

import msgspec

from pumphouse.errors import InvalidInput
from pumphouse.model.payloads import round_trip, size
from pumphouse.model.payloads.decoders import UNUSABLE_ANNOTATION, PayloadType
from pumphouse.model.payloads.records import to_json
from pumphouse.model.payloads.size import MAX_BYTES, MAX_DEPTH

__all__ = ["MAX_BYTES", "MAX_DEPTH", "Encoded", "PayloadType", "decode", "encode", "error_text"]

MAX_ERROR_BYTES = 16 * 1024

_decode = msgspec.json.Decoder().decode


class Encoded(msgspec.Struct):
    """JSON that `encode` has made, and that it passes on without a second check."""

    text: bytes
    value: object  # This is what the text was made from.


def encode(value: object, what: str = "args", wanted: PayloadType | None = None) -> bytes:
    """Compact JSON, on one line. A value that would not arrive as it was given is refused.

    `wanted` is the type that the reader decodes it to, if that is known.
    """
    if type(value) is Encoded:
        return value.text
    classes: set[type] = set()
    try:
        if (wanted is None or wanted.annotation is Any) and size.is_small_and_flat(value):
            return to_json(value)
        size.room_after((value,), MAX_BYTES, 0, classes)
        if len(text := to_json(value)) > MAX_BYTES:
            raise size.TooLarge
        if wanted is not None and (classes or wanted.annotation is not Any):
            round_trip.check(value, text, wanted, classes)
        elif classes:
            round_trip.check_without_annotation(value, classes)
        if msgspec.Raw in classes and b"\n" in text:
            return msgspec.json.format(text, indent=-1)
        return text
    except size.TooLarge:
        problem = " are over the limit of 4 MiB: store the data elsewhere and pass a reference"
    except RecursionError:
        problem = f" are nested more than {MAX_DEPTH} levels deep: flatten them"
    except round_trip.Changed as error:
        problem = str(error)
    except (*UNUSABLE_ANNOTATION, ValueError, ArithmeticError, msgspec.MsgspecError) as error:
        problem = f" cannot be stored as JSON: {' '.join(str(error).split()):.200}"
    raise InvalidInput(f"{what}{problem}.")


def decode(text: str | None) -> Any:
    """Stored JSON as Python values. JSON that Python cannot hold, such as 1e999, stays text."""
    try:
        return None if text is None else _decode(text)
    except msgspec.DecodeError:
        return text


def error_text(text: str) -> str:
    """Any text as every store can hold it: valid UTF-8, without NUL, and of bounded size."""
    half = MAX_ERROR_BYTES // 2 - 4
    data = text.replace("\0", "\\0").encode(errors="backslashreplace")
    if len(data) > MAX_ERROR_BYTES:
        data = data[:half] + b"\n[...]\n" + data[-half:]
    return data.decode(errors="ignore")
