"""Who is using `pumphouse dashboard`: a local user, a token's holder, or a proxy's user."""

import base64
import getpass
import hmac
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import NamedTuple

from multidict import CIMultiDictProxy

from pumphouse.dashboard.guards import Refused
from pumphouse.util.ports import is_loopback

SECRET_HEADER = "X-Pumphouse-Proxy-Secret"
EVERYONE = "*"

_LONGEST_NAME = 200

Headers = CIMultiDictProxy[str]


class Identity(NamedTuple):
    name: str
    is_operator: bool


# This takes a request's headers and the address of its peer. It raises Refused for a stranger.
SignIn = Callable[[Headers, str], Identity]


def on_loopback(headers: Headers, peer: str) -> Identity:
    if not is_loopback(headers.get("Host", "")):
        # A hostile page could make its own name resolve to loopback (DNS rebinding).
        raise Refused(403, "Address the dashboard as localhost, or give it a token.")
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return Identity(f"{getpass.getuser()} (local)", is_operator=True)
    return Identity("local", is_operator=True)


def with_token(token: str, headers: Headers, peer: str) -> Identity:
    name, password = _basic_login(headers)
    if not _matches(password, token):
        raise Refused(
            401,
            "Give your name as the user name, and the dashboard's token as the password.",
            {"WWW-Authenticate": 'Basic realm="Pumphouse", charset="UTF-8"'},
        )
    # Nothing vouches for the name, so the record says how its owner got in.
    return Identity(f"{name} (token)" if _is_name(name) else "token", is_operator=True)


class Role(NamedTuple):
    users: Sequence[str]
    groups: Sequence[str]

    def admits(self, user: str, groups: set[str]) -> bool:
        return user in self.users or EVERYONE in self.users or not groups.isdisjoint(self.groups)


@dataclass(frozen=True)
class Proxy:
    """Believes the headers of a request that has the proxy's address, its secret, or both."""

    networks: Sequence[IPv4Network | IPv6Network]
    secret: str
    user_header: str
    groups_header: str | None
    groups_separator: str
    viewers: Role
    operators: Role

    def __call__(self, headers: Headers, peer: str) -> Identity:
        if not self._sent(headers, peer):
            raise Refused(403, f"This request, from {peer}, did not come from the trusted proxy.")
        # A second value means that the proxy has passed on one that the browser sent.
        names = headers.getall(self.user_header, [])
        if len(names) != 1 or not _is_name(name := names[0]):
            raise Refused(
                403,
                f"The proxy must send one {self.user_header} header, with a name of 1 to"
                f" {_LONGEST_NAME} characters.",
            )
        lines = headers.getall(self.groups_header, []) if self.groups_header else []
        groups = {each.strip() for line in lines for each in line.split(self.groups_separator)}
        is_operator = self.operators.admits(name, groups)
        if not (is_operator or self.viewers.admits(name, groups)):
            raise Refused(403, f"{name} is neither a viewer nor an operator of this dashboard.")
        return Identity(name, is_operator)

    def _sent(self, headers: Headers, peer: str) -> bool:
        proofs = []
        if self.networks:
            address = ip_address(peer)
            address = getattr(address, "ipv4_mapped", None) or address
            proofs.append(any(address in network for network in self.networks))
        if self.secret:  # Some proxies can send a fixed password more easily than a header.
            offered = headers.get(SECRET_HEADER) or _basic_login(headers)[1]
            proofs.append(_matches(offered, self.secret))
        return bool(proofs) and all(proofs)


def _basic_login(headers: Mapping[str, str]) -> tuple[str, str]:
    scheme, _, encoded = headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            name, _, password = base64.b64decode(encoded).decode().partition(":")
            return name, password
    return "", ""


def _matches(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode())


def _is_name(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_NAME and text.isprintable()
