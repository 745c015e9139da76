"""The dashboard's routes. A web server hands in each request once it knows who sent it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from pumphouse.client.client import Client
from pumphouse.client.console import Console
from pumphouse.dashboard import actions, home, job_lists, pages
from pumphouse.dashboard.messages import Forbidden, NotFound, Redirect, Request, Response
from pumphouse.dashboard.rendering import Values, render
from pumphouse.errors import InvalidInput, OwnershipConflict, PumphouseError, StoreUnavailable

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
_PAGES: dict[str, tuple[str, Callable[[Console, Request], Values]]] = {
    "/": ("home", home.page),
    "/queues": ("queues", pages.queue_list),
    "/queues/show": ("queue", pages.queue),
    "/jobs": ("jobs", job_lists.job_list),
    "/jobs/(?P<id>[^/]+)": ("job", pages.job),
    "/jobs/(?P<id>[^/]+)/copy": ("copy", pages.copy_form),
    "/jobs/(?P<id>[^/]+)/restart": ("restart", pages.restart_form),
    "/search": ("search", job_lists.search),
    "/failures": ("failures", job_lists.failures),
    "/workers": ("workers", pages.worker_list),
    "/workers/show": ("worker", pages.worker),
    "/schedules": ("schedules", pages.schedule_list),
    "/schedules/show": ("schedule", pages.schedule),
    "/actions": ("actions", actions.log),
    "/actions/(?P<id>[^/]+)": ("action", actions.page),
}
_BUTTONS: dict[str, Callable[[Console, Request], int]] = {
    "/jobs": actions.change_jobs,
    "/jobs/(?P<id>[^/]+)/copy": actions.copy_job,
    "/jobs/(?P<id>[^/]+)/signal": actions.send_signal,
    "/jobs/(?P<id>[^/]+)/restart": actions.restart_job,
    "/queues/(?P<step>pause|resume)": actions.set_paused,
    "/queues/limits": actions.change_limits,
    "/schedules/run": actions.run_schedule,
    "/actions/(?P<id>[^/]+)/(?P<step>confirm|stop|continue|recount|without-family)": actions.steer,
}
_SECTIONS = _PAGES.keys() - {"/search"}
_STATUSES = {InvalidInput: 400, Forbidden: 403, LookupError: 404, OwnershipConflict: 409}

T = TypeVar("T")


def _route(routes: Mapping[str, T], request: Request) -> tuple[T, Request]:
    """The route for the request, and the request with the parts of its path as values."""
    for pattern, route in routes.items():
        if match := re.fullmatch(pattern, request.path):
            return route, request._replace(form=[*request.form, *match.groupdict().items()])
    raise NotFound("The dashboard has no such page.")


class Site:
    def __init__(self, client: Client) -> None:
        self._console = Console(client)

    def close(self) -> None:
        """Interrupts the actions that are under way. The client stays open."""
        self._console.close()

    def respond(self, request: Request) -> Response:
        try:
            if request.method == "POST":
                raise Redirect(f"/actions/{self._act(request)}")
            if file := _STATIC.get(request.path):
                return _response(200, file.read_bytes(), _TYPES[file.suffix])
            (name, page), request = _route(_PAGES, request)
            values = page(self._console, request)
            return self._html(request, name, values | {"now": self._console.inspector.now()})
        except Redirect as redirect:
            return Response(303, b"", HEADERS | {"Location": request.prefix + redirect.path})
        except PumphouseError as error:
            status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), 503)
            return self._html(request, "error", {"message": str(error), "status": status}, status)

    def _act(self, request: Request) -> int:
        if not request.user.may_act:
            raise Forbidden("You may look at this dashboard, but change nothing.")
        button, request = _route(_BUTTONS, request)
        verdict = "Nothing was changed."
        try:
            self._console.inspector.now()
            verdict = "It may or may not have happened: Actions will list it if it did."
            return button(self._console, request)
        except StoreUnavailable as error:
            raise StoreUnavailable(f"{verdict} {error}") from error

    def _html(self, request: Request, name: str, values: Values, status: int = 200) -> Response:
        common = {
            "root": request.prefix,
            "user": request.user,
            "section": section
            if (section := "/" + request.path.split("/")[1]) in _SECTIONS
            else "",
            "schema": self._console.inspector.schema,
        }
        return _response(status, render(name, common | values), "text/html")


def _response(status: int, body: bytes, media_type: str) -> Response:
    return Response(status, body, HEADERS | {"Content-Type": f"{media_type}; charset=utf-8"})
