"""The dashboard in Chromium: behind nginx, behind PgBouncer, and mounted in Django."""

from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from pumphouse import Client, NewJob
from pumphouse.client.console import Console
from tests.django.driver import Project, database_at
from tests.support.nginx import nginx
from tests.support.pgbouncer import pgbouncer
from tests.support.processes import free_port
from tests.support.waiting import until

SECRET = "a-secret-of-sixteen-or-more"
PRIVATE = "private words"
MANY = 2_500  # An action on this many jobs takes several transactions.


def cancel_one(page, home, client):
    """Presses Cancel on a new job's page, and returns the name that was recorded."""
    job_id = client.enqueue("mail", PRIVATE)
    page.goto(f"{home}/jobs/{job_id}")
    expect(page.get_by_text(PRIVATE)).to_be_visible()
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(page.locator("h1")).to_contain_text("cancelled")
    assert client.get(job_id).state == "cancelled"
    [action] = Console(client).actions_on(job_id)
    return action.actor


def cancel_all(page, home, client):
    """Confirms an action on many jobs, and returns the name that was recorded."""
    ids = client.enqueue_many([NewJob("bulk", queue="bulk")] * MANY)
    page.goto(f"{home}/jobs?state=pending&queue=bulk")
    page.get_by_role("button", name="Cancel all").click()
    page.get_by_role("button", name=f"Cancel {MANY:,}").click()
    until(lambda: not client.inspector.unfinished(ids))
    assert page.url.startswith(f"{home}/actions/")
    [action] = Console(client).actions_on(ids[-1])
    return action.actor


def assert_only_looks(page, home, client):
    page.goto(f"{home}/jobs/{client.enqueue('mail', PRIVATE)}")
    expect(page.locator("h1")).to_contain_text("mail")
    assert PRIVATE not in page.content()
    expect(page.get_by_role("button", name="Cancel", exact=True)).to_have_count(0)
    post = "url => fetch(url, {method: 'POST'}).then(answer => answer.status)"
    assert page.evaluate(post, f"{home}/queues/pause?queue=default") == 403
    assert not any(queue.paused for queue in client.queues())


def assert_every_section_loads(page, home):
    """Follows the navigation. Whatever a page links to or loads must be under `home`."""
    faults = []

    def check(answer):
        if answer.status >= 400 or not answer.url.startswith(home):
            faults.append((answer.status, answer.url))

    page.on("response", check)
    page.goto(home)
    addresses = "each => each.map(node => node.href ?? node.action)"
    sections = page.locator("header nav a").evaluate_all(addresses)
    assert len(sections) >= 5
    for section in sections:
        page.goto(section)
        links = page.locator("a[href], form[action]").evaluate_all(addresses)
        faults += [link for link in links if not link.startswith(home)]
    page.remove_listener("response", check)
    assert not faults


@pytest.mark.parametrize("strips", [False, True])
def test_behind_nginx_with_a_prefix_and_its_sign_in(sqlite_url, serve, browser, strips):
    dashboard = serve(
        *(sqlite_url, "--prefix=/jobs", *(["--proxy-strips-prefix"] if strips else [])),
        *("--user-header=X-User", "--viewer=*", "--operator=otto", "--hide-payloads-from-viewers"),
        env={"PUMPHOUSE_DASHBOARD_PROXY_SECRET": SECRET},
    )
    location = f"""
        location /jobs/ {{
            auth_basic staff; auth_basic_user_file users;
            proxy_set_header X-User $remote_user;
            proxy_set_header X-Pumphouse-Proxy-Secret {SECRET};
            proxy_pass {dashboard}{"/" if strips else ""};
        }}
    """
    users = {"users": "otto:{PLAIN}password\nvera:{PLAIN}password\n"}
    with nginx(location, users) as proxy, Client(sqlite_url) as client, ExitStack() as pages:
        otto, vera = (
            pages.enter_context(
                browser.new_page(
                    http_credentials={"username": name, "password": "password"},
                    extra_http_headers={"X-User": "otto"},  # The proxy must replace this.
                )
            )
            for name in ("otto", "vera")
        )
        home = f"{proxy}/jobs"
        assert cancel_one(otto, home, client) == "otto"
        assert_every_section_loads(otto, home)
        assert_only_looks(vera, home, client)


def test_behind_pgbouncer_with_a_token(migrated_postgres_url, serve, browser):
    login = {"username": "ada", "password": SECRET}
    with (
        pgbouncer(migrated_postgres_url) as pooled,
        Client(migrated_postgres_url) as client,
        browser.new_page(http_credentials=login) as page,
    ):
        home = serve(pooled, env={"PUMPHOUSE_DASHBOARD_TOKEN": SECRET})
        assert cancel_one(page, home, client) == cancel_all(page, home, client) == "ada (token)"
        assert_every_section_loads(page, home)


CONTRIB = ("admin", "auth", "contenttypes", "messages", "sessions")
STAFF_SITE = {
    "ROOT_URLCONF": "shop.staff_urls",
    "INSTALLED_APPS": [*(f"django.contrib.{name}" for name in CONTRIB), "pumphouse.django"],
    "MIDDLEWARE": [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    "TEMPLATES": [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    "SILENCED_SYSTEM_CHECKS": ["admin.E402", "admin.E404", "admin.W411"],
    "PASSWORD_HASHERS": ["django.contrib.auth.hashers.MD5PasswordHasher"],
    "STATIC_URL": "static/",
    "PUMPHOUSE": {"SCHEMA": "jobs"},
}
SET_UP = """
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
call_command("migrate")
call_command("makemigrations", check=True)
call_command("dumpdata", "pumphouse", all=True)
for name in "otto", "vera":
    User.objects.create_user(name, password="password", is_staff=True)
ours = Permission.objects.filter(content_type__app_label="pumphouse")
User.objects.get(username="otto").user_permissions.set(ours)
"""
DISMISS = """
from django.contrib.auth.models import User
User.objects.update(is_staff=False)
"""
SERVERS = {
    "wsgi": ["gunicorn", "django.core.wsgi:get_wsgi_application()", "--bind=127.0.0.1:{}"],
    "asgi": ["uvicorn", "django.core.asgi:get_asgi_application", "--factory", "--port={}"],
}


def sign_in(page, home, name):
    page.context.clear_cookies()
    page.goto(f"{home}/jobs?state=failed")
    assert urlsplit(page.url).path.endswith("/admin/login/")
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill("password")
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(f"{home}/jobs?state=failed")


@pytest.mark.parametrize(
    ("empty_url", "server"), [("sqlite", "wsgi"), ("postgres", "asgi")], indirect=["empty_url"]
)
def test_mounted_in_django(processes, empty_url, page, server):
    database = database_at(empty_url, ATOMIC_REQUESTS=True)
    project = Project(processes, database, **STAFF_SITE, FORCE_SCRIPT_NAME="/shop")
    project.manage("shell", "-c", SET_UP)
    port, env = free_port(), project.env | {"DJANGO_SETTINGS_MODULE": "settings"}
    process = processes.python("-m", *(word.format(port) for word in SERVERS[server]), env=env)

    def answers():
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://127.0.0.1:{port}/jobs/", timeout=60).status_code == 302

    process.wait_until(answers)
    # Django wants the script name stripped from a WSGI path, and left in an ASGI one.
    upstream = f"http://127.0.0.1:{port}{'/' if server == 'wsgi' else ''}"
    location = f"location /shop/ {{ proxy_set_header Host $http_host; proxy_pass {upstream}; }}"
    with nginx(location) as proxy, Client(empty_url, schema="jobs") as client:
        home = f"{proxy}/shop/jobs"
        sign_in(page, home, "otto")
        assert cancel_one(page, home, client) == cancel_all(page, home, client) == "otto"
        assert_every_section_loads(page, f"{home}/")
        pause, foreign = f"{home}/queues/pause?queue=default", {"Origin": "http://other.example"}
        assert page.request.post(pause, headers=foreign).status == 403
        assert_only_looks(page, f"{proxy}/shop/wall", client)

        sign_in(page, home, "vera")
        assert_only_looks(page, home, client)
        project.manage("shell", "-c", DISMISS)
        assert page.goto(f"{home}/").status == 403
    assert "Traceback" not in process.output
