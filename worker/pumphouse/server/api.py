"""Serves the API that openapi.yaml describes. Whoever can reach loopback may use it."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from pumphouse.client.async_client import AsyncClient
from pumphouse.errors import InvalidInput, JobNotFound, LeaseLost, PumphouseError, StoreError
from pumphouse.model import validation
from pumphouse.server.guards import Refusal, refuse_browsers
from pumphouse.server.step_views import StepViews
from pumphouse.server.views import Views
from pumphouse.util import ports

log = logging.getLogger("pumphouse.api")
# Malformed HTTP is answered with a 400 and not logged, since the traceback would quote the request.
log.addFilter(
    lambda line: not (line.exc_info and isinstance(line.exc_info[1], HttpProcessingError))
)

_CLOSING_SECONDS = 1.0
_JOB_PATH = re.compile(r"/jobs/([0-9]{1,19})(/[a-z]+)?(?:/(.+))?", re.DOTALL)
_STATUSES = {InvalidInput: 400, JobNotFound: 404, LeaseLost: 409}

# A view takes the request and the id and name in its path. It returns a response, or its JSON.
_View = Callable[..., Awaitable[object]]


@asynccontextmanager
async def serving(client: AsyncClient, port: int) -> AsyncIterator[None]:
    listeners = ports.on_loopback(port, "the enqueue API")
    server = web.Server(_Api(client).answer, logger=log, access_log=None, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=_CLOSING_SECONDS)
    await runner.setup()
    try:
        for listener in listeners:
            await web.SockSite(runner, listener, backlog=ports.BACKLOG).start()
        log.info("The enqueue API is at http://127.0.0.1:%d.", port)
        yield
    finally:
        await runner.cleanup()


class _Api:
    def __init__(self, client: AsyncClient) -> None:
        views, steps = Views(client), StepViews(client)
        self._routes: dict[str, dict[str, _View]] = {
            "/jobs": {"GET": views.list_jobs, "POST": views.enqueue},
            "/jobs/{id}": {"GET": views.get, "DELETE": views.cancel},
            "/jobs/{id}/parents": {"GET": views.parents},
            "/jobs/{id}/progress": {"PUT": views.report_progress},
            "/jobs/{id}/retry": {"POST": views.retry},
            "/jobs/{id}/steps/{name}": {"GET": steps.read, "PUT": steps.record},
            "/jobs/{id}/sleeps/{name}": {"PUT": steps.sleep},
            "/jobs/{id}/waits/{name}": {"PUT": steps.wait},
            "/jobs/{id}/children/{name}": {"PUT": steps.run_children},
            "/jobs/{id}/signals/{name}": {"POST": steps.signal},
            "/openapi.yaml": {"GET": _describe},
        }

    async def answer(self, request: web.BaseRequest) -> web.Response:
        try:
            refuse_browsers(request)
            found = await self._call_view(request)
            return found if isinstance(found, web.Response) else _json(found)
        except Refusal as refusal:
            return _json({"error": str(refusal)}, refusal.status, refusal.headers)
        except PumphouseError as error:
            for kind, status in _STATUSES.items():
                if isinstance(error, kind):
                    return _json({"error": str(error)}, status)
            refused = type(error) is StoreError  # Other errors are worth trying again later.
            return _json({"error": str(error)}, 500 if refused else 503, {"Retry-After": "1"})

    def _call_view(self, request: web.BaseRequest) -> Awaitable[object]:
        # A path that spells out a route's placeholder must not match that route.
        route, job_id, name = request.path.replace("{", "%7B"), None, None
        if (found := _JOB_PATH.fullmatch(request.path)) and int(found[1]) <= validation.MAX_ID:
            job_id, name = int(found[1]), found[3]
            route = "/jobs/{id}" + (found[2] or "") + ("/{name}" if name else "")
        if not (views := self._routes.get(route)):
            raise Refusal(404, f"There are {', '.join(self._routes)}. An id is as in /jobs/42.")
        if not (view := views.get(request.method)):
            raise Refusal(405, f"Use {' or '.join(views)} here.", Allow=", ".join(views))
        if name:
            return view(request, job_id, validation.name(name, "name", validation.MAX_KEY))
        return view(request) if job_id is None else view(request, job_id)


async def _describe(_: web.BaseRequest) -> web.Response:
    text = files("pumphouse.server").joinpath("openapi.yaml").read_bytes()
    return web.Response(body=text, content_type="application/yaml")


def _json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")
