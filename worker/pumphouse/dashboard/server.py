"""Serves the dashboard with aiohttp, for `pumphouse dashboard`."""

from dataclasses import dataclass
from urllib.parse import parse_qsl

from aiohttp import web

from pumphouse.client.client import Client
from pumphouse.dashboard.auth import SignIn
from pumphouse.dashboard.guards import Refused, check_origin, plain
from pumphouse.dashboard.messages import Pairs, Request, Response, User
from pumphouse.dashboard.site import Site

_MAX_FORM_MIB = 16  # A job's args may have 4 MiB, and URL-encoding can treble that.
_MAX_FIELDS = 10_000


@dataclass(frozen=True)
class Settings:
    sign_in: SignIn
    read_only: bool
    viewers_see_payloads: bool
    operators_see_payloads: bool
    prefix: str
    proxy_strips_prefix: bool


def application(client: Client, settings: Settings) -> web.Application:
    site = Site(client)

    async def respond(incoming: web.Request) -> Response:
        path = _below_prefix(incoming.path, settings)
        # The probe ignores the store, since a pod that is restarted or unready could not say that
        # the store is down.
        if path == "/healthz":
            return plain(200, "ok")
        user = _user(incoming, settings)
        check_origin(incoming.method, incoming.headers)
        form = await _form(incoming) if incoming.method == "POST" and user.may_act else []
        query = list(incoming.query.items())
        request = Request(incoming.method, path, query, form, settings.prefix, user)
        return await client.inspector.on_thread(site.respond, request)

    async def serve(incoming: web.Request) -> web.Response:
        try:
            status, body, headers = await respond(incoming)
        except Refused as refusal:
            status, body, headers = refusal.response
        return web.Response(status=status, body=body, headers=headers)

    async def close(_: web.Application) -> None:
        site.close()

    app = web.Application(client_max_size=_MAX_FORM_MIB << 20)
    app.router.add_route("*", "/{path:.*}", serve)
    app.on_cleanup.append(close)
    return app


def _below_prefix(path: str, settings: Settings) -> str:
    if not settings.proxy_strips_prefix and f"{path}/".startswith(f"{settings.prefix}/"):
        return path.removeprefix(settings.prefix) or "/"
    return path


def _user(incoming: web.Request, settings: Settings) -> User:
    name, is_operator = settings.sign_in(incoming.headers, incoming.remote or "")
    sees = settings.operators_see_payloads if is_operator else settings.viewers_see_payloads
    return User(name, may_act=is_operator and not settings.read_only, sees_payloads=sees)


async def _form(incoming: web.Request) -> Pairs:
    try:
        body = await incoming.read()
        if body and incoming.content_type != "application/x-www-form-urlencoded":
            raise Refused(415, "Send the form as application/x-www-form-urlencoded.")
        return parse_qsl(
            body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS
        )
    except web.HTTPRequestEntityTooLarge:
        raise Refused(413, f"A form may have {_MAX_FORM_MIB} MiB at most.") from None
    except ValueError:
        raise Refused(400, f"A form is UTF-8, and has {_MAX_FIELDS:,} fields at most.") from None
