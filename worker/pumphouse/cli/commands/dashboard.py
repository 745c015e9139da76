"""pumphouse dashboard"""

import os
import re
from contextlib import closing
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import TYPE_CHECKING

import click

from pumphouse.cli import options
from pumphouse.cli.options import flag, option
from pumphouse.cli.output import note
from pumphouse.errors import ConfigurationError, StoreError

if TYPE_CHECKING:
    from pumphouse.dashboard.auth import Proxy

# These are not options, since other users of the machine can read a command line.
_TOKEN = "PUMPHOUSE_DASHBOARD_TOKEN"
_PROXY_SECRET = "PUMPHOUSE_DASHBOARD_PROXY_SECRET"
_SHORTEST_SECRET = 16

Names = tuple[str, ...]


@click.command()
@options.port("--port", "Where to listen.", default=9799)
@option(
    "--host",
    "ADDRESS",
    f"* is every interface. Any but loopback needs {_TOKEN} or --user-header.",
    default="localhost",
)
@flag("--read-only", "Let nobody change anything.")
@flag("--hide-payloads", "Show nobody args, results, progress or error messages.")
@flag("--hide-payloads-from-viewers", "Show them only to operators.")
@option("--prefix", "PATH", "The path under which browsers reach it.", default="")
@flag("--proxy-strips-prefix", "Needed if the prefix is also a page, as /jobs is.")
@option("--user-header", "HEADER", "Where a proxy names the user that it has signed in.")
@option("--groups-header", "HEADER", "Where it lists their groups.")
@option("--groups-separator", "TEXT", "What is between the groups.", default=",")
@option("--trusted-proxy", "CIDR", "The proxy's address. Repeatable.", multiple=True)
@option("--viewer", "USER", "Who may look; * is everyone. Repeatable.", multiple=True)
@option("--viewer-group", "GROUP", "A group that may look. Repeatable.", multiple=True)
@option("--operator", "USER", "Who may also act. Repeatable.", multiple=True)
@option("--operator-group", "GROUP", "A group that may act. Repeatable.", multiple=True)
@options.store
def dashboard(
    port: int,
    host: str,
    read_only: bool,
    hide_payloads: bool,
    hide_payloads_from_viewers: bool,
    prefix: str,
    proxy_strips_prefix: bool,
    user_header: str | None,
    groups_header: str | None,
    groups_separator: str,
    trusted_proxy: Names,
    viewer: Names,
    viewer_group: Names,
    operator: Names,
    operator_group: Names,
    url: str | None,
    schema: str | None,
) -> None:
    """Serve a live page of pickup latency, queues, workers, schedules and jobs."""
    from aiohttp import web

    from pumphouse.client.client import Client
    from pumphouse.dashboard import auth, server
    from pumphouse.util import ports

    address = f"[{host}]" if ":" in host else host
    is_local, token = ports.is_loopback(address), _secret(_TOKEN)
    proxy = auth.Proxy(
        [_network(each) for each in trusted_proxy],
        _secret(_PROXY_SECRET),
        user_header or "",
        groups_header,
        groups_separator,
        viewers=auth.Role(viewer, viewer_group),
        operators=auth.Role(operator, operator_group),
    )
    sign_in: auth.SignIn
    if user_header is not None:
        sign_in = _checked(proxy, token)
    elif any((proxy.networks, proxy.secret, groups_header, *proxy.viewers, *proxy.operators)):
        raise ConfigurationError(
            "A proxy or roles were given, but nothing names the user: add --user-header, such as"
            " --user-header X-Forwarded-Email."
        )
    elif hide_payloads_from_viewers:
        raise ConfigurationError("Without --user-header there are no viewers: use --hide-payloads.")
    elif token:
        sign_in = partial(auth.with_token, token)
    elif is_local:
        sign_in = auth.on_loopback
    else:
        raise ConfigurationError(
            f"The dashboard shows and cancels jobs, so beyond loopback it needs a sign-in: set"
            f" {_TOKEN} to {_SHORTEST_SECRET} or more random characters, or use --user-header."
        )
    settings = server.Settings(
        sign_in,
        read_only,
        viewers_see_payloads=not (hide_payloads or hide_payloads_from_viewers),
        operators_see_payloads=not hide_payloads,
        prefix=_prefix(prefix, proxy_strips_prefix),
        proxy_strips_prefix=proxy_strips_prefix,
    )
    with closing(Client(url, schema=schema, max_connections=4)) as client:
        try:
            client.inspector.verify()
        except StoreError as error:
            note(f"{error} The dashboard starts all the same, and tries again for each page.")
        purpose = "the dashboard"
        if is_local:
            sockets = ports.on_loopback(port, purpose)
        elif host == "*":
            sockets = [ports.on_every_interface(port, purpose)]
        else:
            sockets = [ports.on(host, port, purpose)]
        home = f"http://{address}:{port}{settings.prefix}/"
        print(f"The dashboard of {client.inspector.describe()} is at {home}", flush=True)
        app = server.application(client, settings)
        web.run_app(app, sock=sockets, print=None, access_log=None, shutdown_timeout=10)


def _checked(proxy: "Proxy", token: str) -> "Proxy":
    """Refuses a sign-in by proxy that is unsafe, or that would admit nobody."""
    groups = [*proxy.viewers.groups, *proxy.operators.groups]
    names = [*proxy.viewers.users, *proxy.operators.users, *groups]
    for header in (proxy.user_header, proxy.groups_header):
        if header is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", header):
            raise ConfigurationError(
                f"{header!r:.80} is not a header's name: write it like X-Forwarded-Email."
            )
    if _PROXY_SECRET in os.environ and not proxy.secret:
        raise ConfigurationError(f"{_PROXY_SECRET} is empty: give it a value, or unset it.")
    if not (proxy.networks or proxy.secret):
        raise ConfigurationError(
            f"Anyone can send {proxy.user_header}, so the proxy must prove itself: set"
            f" {_PROXY_SECRET}, give its address with --trusted-proxy, or do both."
        )
    if token:
        raise ConfigurationError(f"{_TOKEN} and --user-header are two ways to sign in: choose one.")
    if not names:
        raise ConfigurationError(
            "Nobody has a role: give --viewer, --viewer-group, --operator or --operator-group."
            " With --viewer '*', everyone whom the proxy signs in may look."
        )
    # An empty group, as an unset shell variable gives, would match a user who has no groups.
    if not all(names) or not proxy.groups_separator:
        raise ConfigurationError("A user, a group or --groups-separator is empty: give its value.")
    if bool(groups) != bool(proxy.groups_header):
        raise ConfigurationError(
            "--groups-header and a role for a group need each other: give both, as in"
            " --groups-header X-Forwarded-Groups --operator-group oncall."
        )
    return proxy


def _secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if 0 < len(value) < _SHORTEST_SECRET:
        raise ConfigurationError(
            f"{variable} is too short: set it to {_SHORTEST_SECRET} or more random characters."
        )
    return value


def _network(text: str) -> IPv4Network | IPv6Network:
    try:
        network = ip_network(text)
    except ValueError:
        raise ConfigurationError(
            f"--trusted-proxy {text!r:.80} is not an address or a network: write it like 10.0.0.7"
            " or 10.0.0.0/28."
        ) from None
    if not network.prefixlen:
        raise ConfigurationError(
            f"--trusted-proxy {text} would trust everyone: give the proxy's own address, or set"
            f" {_PROXY_SECRET} in its place."
        )
    return network


def _prefix(text: str, is_stripped: bool) -> str:
    prefix = f"/{text.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*", prefix):
        raise ConfigurationError(
            f"--prefix {text!r:.80} is not a plain path: write it like /ops/pumphouse."
        )
    if is_stripped and not prefix:
        raise ConfigurationError("--proxy-strips-prefix needs the prefix: give --prefix too.")
    return prefix
