"""Lists as PostgreSQL's array literals."""

from collections.abc import Sequence

import msgspec


def integer_array(numbers: Sequence[int | None]) -> bytes:
    return b"{%b}" % msgspec.json.encode(numbers)[1:-1]


def text_array(texts: Sequence[bytes | None]) -> bytes:
    return b"{%b}" % b",".join(
        [
            b"NULL"
            if text is None
            else b'"%b"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
            for text in texts
        ]
    )
