"""What every server checks before it hands a request to the site."""

from collections.abc import Mapping

from pumphouse.dashboard.messages import Response
from pumphouse.dashboard.site import HEADERS


def plain(status: int, text: str, headers: Mapping[str, str] | None = None) -> Response:
    content_type = {"Content-Type": "text/plain; charset=utf-8"}
    return Response(status, f"{text}\n".encode(), {**HEADERS, **content_type, **(headers or {})})


class Refused(Exception):
    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        self.response = plain(status, reason, headers)


def check_origin(method: str, headers: Mapping[str, str]) -> None:
    """Lets anything read, and only the dashboard's own pages post."""
    if method in ("GET", "HEAD"):
        return
    if method != "POST":
        raise Refused(405, "The dashboard takes GET and POST.", {"Allow": "GET, HEAD, POST"})
    # Sec-Fetch-Site is preferred, since a proxy may rewrite Host. Browsers send it only to loopback
    # and over HTTPS, so Origin is the fallback. Another site's page can set none of these headers.
    if site := headers.get("Sec-Fetch-Site"):
        is_own = site == "same-origin"
    else:
        origin = headers.get("Origin", "").partition("://")[2]
        is_own = bool(origin) and origin in (headers.get("Host"), headers.get("X-Forwarded-Host"))
    if not is_own:
        raise Refused(
            403,
            "Only the dashboard's own pages may change anything. Without HTTPS, a proxy must pass"
            " on the browser's Host header, with its port.",
        )
