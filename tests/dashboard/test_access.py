"""Who `pumphouse dashboard` lets in, and under which paths."""

import httpx
import pytest

from pumphouse import Client
from tests.support.proxy import Proxy
from tests.support.waiting import until

SECRET = "a-secret-of-sixteen-or-more"
WITH_SECRET = {"PUMPHOUSE_DASHBOARD_PROXY_SECRET": SECRET}
PROOF = {"X-Pumphouse-Proxy-Secret": SECRET}
OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}
BY_PROXY = ("--user-header", "X-User", "--viewer", "vera", "--operator", "otto")
PAUSE = "/queues/pause?queue=q"


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


def is_paused(url):
    with Client(url) as client:
        return any(queue.paused for queue in client.queues())


def test_a_proxys_users_get_the_role_of_their_name_or_group(sqlite_url, serve, http):
    groups = ("--groups-header=X-Groups", "--viewer-group=staff", "--operator-group=oncall")
    address = serve(sqlite_url, *BY_PROXY, *groups, env=WITH_SECRET)

    def statuses(*headers):
        sent = [*headers, *PROOF.items(), *OWN_PAGE.items()]
        looked, acted = http.get(address, headers=sent), http.post(address + PAUSE, headers=sent)
        return looked.status_code, acted.status_code

    ada = ("X-User", "ada")
    for stranger in [
        [],
        [("X-Groups", "oncall")],
        [ada],
        [ada, ("X-Groups", "oncall-trainees")],
        [ada, ("X-User", "otto")],
        [("X-User", "a" * 201), ("X-Groups", "oncall")],
        [("X-User", b"\xff"), ("X-Groups", "oncall")],
    ]:
        assert statuses(*stranger) == (403, 403)
    assert statuses(("X-User", "vera")) == statuses(ada, ("X-Groups", "staff")) == (200, 403)
    assert not is_paused(sqlite_url)
    assert statuses(("X-User", "otto")) == statuses(ada, ("X-Groups", "a, oncall")) == (200, 303)
    assert is_paused(sqlite_url)


def test_the_header_counts_only_with_every_proof_that_was_asked_for(sqlite_url, serve, http):
    otto = {"X-User": "otto"}
    address = serve(sqlite_url, *BY_PROXY, "--trusted-proxy=127.0.0.1", env=WITH_SECRET)
    assert http.get(address, headers=otto | PROOF).status_code == 200
    assert http.get(address, headers=otto, auth=("otto", SECRET)).status_code == 200
    assert http.get(address, headers=otto).status_code == 403
    assert http.get(address, headers=otto, auth=("otto", "wrong")).status_code == 403
    with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2")) as elsewhere:
        refused = elsewhere.get(address, headers=otto | PROOF | {"X-Forwarded-For": "127.0.0.1"})
    assert refused.status_code == 403 and "127.0.0.2" in refused.text
    assert http.get(f"{address}/healthz").text == "ok\n"


def test_read_only_lets_nobody_act(sqlite_url, serve, http):
    address = serve(sqlite_url, "--read-only")
    assert http.get(address).status_code == 200
    assert http.post(address + PAUSE, headers=OWN_PAGE).status_code == 403
    assert not is_paused(sqlite_url)


def test_only_a_sound_form_from_its_own_page_is_taken(sqlite_url, serve, http):
    action = serve(sqlite_url) + PAUSE
    form = OWN_PAGE | {"Content-Type": "application/x-www-form-urlencoded"}
    for status, request in [
        (403, {"headers": {"Sec-Fetch-Site": "same-site"}}),
        (403, {"headers": {"Origin": "null"}}),
        (413, {"headers": form, "content": b"a" * (17 << 20)}),
        (400, {"headers": form, "content": b"a=&" * 10_001}),
        (400, {"headers": form, "content": b"a=%ff"}),
        (415, {"headers": OWN_PAGE, "json": {}}),
    ]:
        assert http.post(action, **request).status_code == status
    assert http.delete(action, headers=OWN_PAGE).status_code == 405
    assert not is_paused(sqlite_url)
    rewritten = {"Origin": "http://jobs.example", "X-Forwarded-Host": "jobs.example"}
    assert http.post(action, headers=rewritten, data={"a": "{" * (4 << 20)}).status_code == 303


@pytest.mark.parametrize(
    ("options", "homes", "job_lists"),
    [
        (["--prefix=ops/ph/"], ["/ops/ph", "/ops/ph/", "/"], ["/ops/ph/jobs", "/jobs"]),
        (["--prefix=/jobs"], ["/jobs", "/jobs/"], ["/jobs/jobs"]),
        (["--prefix=/jobs", "--proxy-strips-prefix"], ["/"], ["/jobs"]),
    ],
)
def test_pages_are_found_under_a_prefix(sqlite_url, serve, http, options, homes, job_lists):
    address, prefix = serve(sqlite_url, *options), options[0].partition("=")[2].strip("/")
    for path in homes + job_lists:
        page = http.get(address + path)
        assert page.status_code == 200 and f'href="/{prefix}/static/' in page.text
        assert ("<title>Jobs" in page.text) == (path in job_lists)


def test_it_starts_while_the_store_is_down_and_recovers(migrated_postgres_url, serve, http):
    with Proxy(migrated_postgres_url) as network:
        network.refuse()
        address = serve(network.url)
        assert http.get(f"{address}/healthz").status_code == 200
        assert http.get(address).status_code == 503
        network.heal()
        until(lambda: http.get(address).is_success)


def test_it_starts_before_the_store_is_migrated(postgres_url, serve, http):
    address = serve(postgres_url)
    assert "pumphouse migrate" in http.get(address).text
    with Client(postgres_url) as client:
        client.migrate()
    assert http.get(address).is_success


TRUSTED = (*BY_PROXY, "--trusted-proxy=127.0.0.1")


@pytest.mark.parametrize(
    ("options", "variables", "advice"),
    [
        (BY_PROXY, {}, "must prove itself"),
        (BY_PROXY, {"PUMPHOUSE_DASHBOARD_PROXY_SECRET": "short"}, "16 or more"),
        (TRUSTED, {"PUMPHOUSE_DASHBOARD_PROXY_SECRET": ""}, "is empty"),
        (TRUSTED, {"PUMPHOUSE_DASHBOARD_TOKEN": SECRET}, "choose one"),
        ([*BY_PROXY, "--trusted-proxy=::/0"], {}, "trust everyone"),
        ([*BY_PROXY, "--trusted-proxy=proxy.example"], {}, "not an address"),
        (["--user-header=X-User"], WITH_SECRET, "Nobody has a role"),
        (["--user-header=X-User:", "--viewer=*"], WITH_SECRET, "not a header's name"),
        ([*TRUSTED, "--operator-group=oncall"], {}, "need each other"),
        ([*TRUSTED, "--groups-header=X-Groups"], {}, "need each other"),
        ([*TRUSTED, "--groups-header=X-Groups", "--operator-group="], {}, "is empty"),
        (["--operator=otto"], {}, "add --user-header"),
        ([], WITH_SECRET, "add --user-header"),
        (["--hide-payloads-from-viewers"], {}, "no viewers"),
        (["--host=*", "--read-only"], {}, "needs a sign-in"),
        (["--prefix=/a/../b"], {}, "not a plain path"),
        (["--proxy-strips-prefix"], {}, "give --prefix"),
    ],
)
def test_an_unsafe_or_half_given_set_up_is_refused(
    command, sqlite_url, monkeypatch, options, variables, advice
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    command("dashboard", "--url", sqlite_url, *options).assert_refused(advice)
