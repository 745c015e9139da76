"""Who may see the dashboard, and who may press its buttons."""

import base64
import hmac
from contextlib import suppress

from aiohttp import web

from pumphouse.util.ports import is_loopback


def check(request: web.BaseRequest, token: str | None) -> None:
    """Raises the response for a request that must not be served."""
    host = request.headers.get("Host", "")
    if token is None and not is_loopback(host):
        # A hostile page could make its own name resolve to loopback (DNS rebinding).
        raise web.HTTPForbidden(text="Address the dashboard as localhost, or give it a token.\n")
    if token and not hmac.compare_digest(_offered(request), token.encode()):
        raise web.HTTPUnauthorized(
            text="Give the dashboard's token as the password, with any user name.\n",
            headers={"WWW-Authenticate": 'Basic realm="Pumphouse", charset="UTF-8"'},
        )
    if request.method not in ("GET", "HEAD") and not _is_own_page(request, host):
        raise web.HTTPForbidden(text="Only the dashboard's own pages may change anything.\n")


def _offered(request: web.BaseRequest) -> bytes:
    with suppress(ValueError):
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            return base64.b64decode(encoded).partition(b":")[2]
    return b""


def _is_own_page(request: web.BaseRequest, host: str) -> bool:
    # Sec-Fetch-Site is preferred, since a proxy may rewrite Host. Browsers send it only to loopback
    # and over HTTPS, so Origin is the fallback.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    return request.headers.get("Origin", "").partition("://")[2] == host != ""
