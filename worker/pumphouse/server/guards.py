"""What the API asks of every request before a view reads it."""

from aiohttp import web

from pumphouse.util import ports

MAX_BODY_BYTES = 8 * 1024 * 1024

_ONLY_JSON = "Send the body uncompressed, with Content-Type: application/json."


class Refusal(Exception):
    def __init__(self, status: int, message: str, **headers: str) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def refuse_browsers(request: web.BaseRequest) -> None:
    """Any open web page can send requests to loopback, directly or by rebinding its own name."""
    headers = request.headers
    if "Origin" in headers or "Sec-Fetch-Site" in headers:
        raise Refusal(403, "Requests from a browser are refused: call this API from a server.")
    if not ports.is_loopback(headers.get("Host", "localhost")):
        raise Refusal(403, "Address this API as 127.0.0.1 or localhost.")
    # An old browser posts a form without those headers, but always names its type.
    has_type = request.method == "POST" and "Content-Type" in headers
    if has_type and request.content_type != "application/json":
        raise Refusal(415, _ONLY_JSON)


async def body_of(request: web.BaseRequest) -> bytes:
    if request.content_type != "application/json" or "Content-Encoding" in request.headers:
        raise Refusal(415, _ONLY_JSON)
    size, parts = request.content_length or 0, []
    if size <= MAX_BODY_BYTES:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        size = 0
        try:
            while size <= MAX_BODY_BYTES and (part := await request.content.readany()):
                parts.append(part)
                size += len(part)
        except (ConnectionError, web.RequestPayloadError):
            raise Refusal(400, "The body did not arrive whole.") from None
    if size > MAX_BODY_BYTES:
        raise Refusal(413, "The body is over 8 MiB: send less at once.")
    return b"".join(parts)
