"""Serves the dashboard with aiohttp, for `pumphouse dashboard`."""

from aiohttp import web

from pumphouse.client.async_client import AsyncClient
from pumphouse.dashboard import auth
from pumphouse.dashboard.messages import Request, User
from pumphouse.dashboard.site import Site


def application(client: AsyncClient, token: str | None) -> web.Application:
    site = Site(client.blocking)

    async def serve(incoming: web.Request) -> web.Response:
        auth.check(incoming, token)
        form = [(name, str(value)) for name, value in (await incoming.post()).items()]
        user = User("local", may_act=True, sees_payloads=True)
        query = list(incoming.query.items())
        request = Request(incoming.method, incoming.path, query, form, "", user)
        status, body, headers = await client.inspector.on_thread(site.respond, request)
        return web.Response(status=status, body=body, headers=headers)

    app = web.Application()
    app.router.add_get("/{path:.*}", serve)
    app.router.add_post("/{path:.*}", serve)
    return app
