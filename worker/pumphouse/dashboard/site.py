"""The dashboard's routes. A web server hands in each request once it knows who sent it."""

import re
from collections.abc import Callable
from pathlib import Path

from pumphouse.client.client import Client
from pumphouse.dashboard import home, pages
from pumphouse.dashboard.messages import Redirect, Request, Response
from pumphouse.dashboard.rendering import Values, render
from pumphouse.errors import InvalidInput, JobNotFound, PumphouseError, StoreUnavailable

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATIC = {f"/static/{each.name}": each for each in Path(__file__).with_name("static").iterdir()}
_PAGES: dict[str, tuple[str, Callable[[Client, pages.Given], Values]]] = {
    "/": ("home", home.page),
    "/queues": ("queues", pages.queue_list),
    "/workers": ("workers", pages.worker_list),
    "/schedules": ("schedules", pages.schedule_list),
    "/jobs": ("jobs", pages.job_list),
    "/jobs/(?P<id>[^/]+)": ("job", pages.job),
}


class Site:
    def __init__(self, client: Client) -> None:
        self._client = client

    def close(self) -> None:
        """The client stays open."""

    def respond(self, request: Request) -> Response:
        try:
            if request.method == "POST":
                return self._act(request)
            if file := _STATIC.get(request.path):
                return _response(200, file.read_bytes(), _TYPES[file.suffix])
            return self._show(request)
        except Redirect as redirect:
            return Response(303, b"", HEADERS | {"Location": request.prefix + redirect.path})
        except PumphouseError as error:
            status = {InvalidInput: 400, JobNotFound: 404}.get(type(error), 503)
            return self._error(request, status, str(error))

    def _show(self, request: Request) -> Response:
        for pattern, (name, page) in _PAGES.items():
            if match := re.fullmatch(pattern, request.path):
                given = request.given | match.groupdict()
                if name == "jobs" and given.get("id"):
                    raise Redirect(f"/jobs/{pages.job_id(given['id'])}")
                values = page(self._client, given) | {"now": self._client.inspector.now()}
                return self._html(request, name, values)
        return self._error(request, 404, "The dashboard has no such page.")

    def _act(self, request: Request) -> Response:
        if not request.user.may_act:
            return self._error(request, 403, "You may look at this dashboard, but change nothing.")
        client, verdict = self._client, "Nothing was changed."
        try:
            client.inspector.now()
            verdict = "It may or may not have happened, so look before you try again."
            match request.path.split("/")[1:]:
                case ["jobs", text, "retry" | "cancel" as verb]:
                    getattr(client, verb)(job_id := pages.job_id(text))
                    raise Redirect(f"/jobs/{job_id}")
                case ["queues", "pause" | "resume" as verb]:
                    getattr(client, verb)(request.given.get("queue", ""))
                    raise Redirect("/queues")
        except StoreUnavailable as error:
            raise StoreUnavailable(f"{verdict} {error}") from error
        return self._error(request, 404, "The dashboard has no such action.")

    def _error(self, request: Request, status: int, message: str) -> Response:
        return self._html(request, "error", {"message": message, "status": status}, status)

    def _html(self, request: Request, name: str, values: Values, status: int = 200) -> Response:
        common = {
            "root": request.prefix,
            "user": request.user,
            "section": "/" + request.path.split("/")[1],
            "schema": self._client.inspector.schema,
        }
        return _response(status, render(name, common | values), "text/html")


def _response(status: int, body: bytes, media_type: str) -> Response:
    return Response(status, body, HEADERS | {"Content-Type": f"{media_type}; charset=utf-8"})
