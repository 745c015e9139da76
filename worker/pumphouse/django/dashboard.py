"""The dashboard, for a project's staff: path("jobs/", include("pumphouse.django.dashboard"))."""

import atexit
from functools import cache
from typing import Any, cast

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.db import transaction
from django.http import HttpRequest, HttpResponse, QueryDict
from django.urls import NoReverseMatch, get_script_prefix, path, reverse
from django.utils.encoding import escape_uri_path
from django.views.decorators.csrf import csrf_exempt

from pumphouse.client.client import Client
from pumphouse.dashboard.guards import Refused, check_origin
from pumphouse.dashboard.messages import Pairs, Request, User
from pumphouse.dashboard.site import Site
from pumphouse.django import app
from pumphouse.errors import ConfigurationError


@cache  # The app makes a new client only if a test runner has renamed the database.
def _site(client: Client) -> Site:
    site = Site(client)
    atexit.register(site.close)
    return site


@csrf_exempt  # check_origin takes its place, and needs neither a token nor a middleware.
def view(
    request: HttpRequest, below: str = "", read_only: bool = False, hide_payloads: bool = False
) -> HttpResponse:
    if not hasattr(request, "user"):
        raise ConfigurationError(
            "The dashboard cannot tell who is signed in: add"
            " django.contrib.auth.middleware.AuthenticationMiddleware to MIDDLEWARE."
        )
    # Under ASGI, request.path lacks FORCE_SCRIPT_NAME if a proxy has stripped it.
    mount = get_script_prefix().rstrip("/") + request.path_info.removesuffix(below)
    prefix, page = escape_uri_path(mount.rstrip("/")), f"/{below.removeprefix('/')}"
    method, account = request.method or "", cast(Any, request.user)
    if not account.is_authenticated:
        query = request.GET.urlencode()
        wanted = f"{escape_uri_path(page)}?{query}".removesuffix("?") if method == "GET" else "/"
        return redirect_to_login(prefix + wanted, _login_url())
    try:
        if not (account.is_active and account.is_staff):
            raise Refused(403, "The dashboard is for staff, and this account is not.")
        check_origin(method, request.headers)
    except Refused as refusal:
        status, body, headers = refusal.response
    else:
        user = User(
            account.get_username(),
            may_act=not read_only and account.has_perm("pumphouse.operate"),
            sees_payloads=not hide_payloads and account.has_perm("pumphouse.view_payloads"),
        )
        status, body, headers = _site(app.client).respond(
            Request(method, page, _pairs(request.GET), _pairs(request.POST), prefix, user)
        )
    return HttpResponse(body, status=status, headers=dict(headers))


def _pairs(given: QueryDict) -> Pairs:
    return [(name, value) for name, values in given.lists() for value in values]


def _login_url() -> str | None:
    """The admin's login if there is one, and otherwise None, which stands for LOGIN_URL."""
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return None


# LoginRequiredMiddleware would send staff to LOGIN_URL, and the view asks for a login itself.
view.login_required = False  # type: ignore[attr-defined]
# An action commits batch by batch, and on SQLite a request's transaction would hold the write lock.
for _alias in settings.DATABASES:
    transaction.non_atomic_requests(_alias)(view)

app_name = "pumphouse"
urlpatterns = [path("", view, name="dashboard"), path("<path:below>", view, name="dashboard")]
