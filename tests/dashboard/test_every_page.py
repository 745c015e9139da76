"""What must hold on every page, checked on a store in which every page has something to show."""

import html
import json
import re
from collections import deque
from contextlib import closing
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest

from pumphouse import NewJob
from pumphouse.dashboard.messages import Request, User
from pumphouse.dashboard.site import Site
from pumphouse.engine import paging, workers
from pumphouse.model.attempts import Verdict
from tests.support import toolchain
from tests.support.store_access import sql

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = '"><img src=x onerror=alert(1)>&amp;{{7*7}}' + "x" * 50
SECRET = "4111-secret"
OPERATOR = User(MARKUP, may_act=True, sees_payloads=True)


def get(site, address, user=OPERATOR, prefix=""):
    parts = urlsplit(address.removeprefix(prefix))
    return site.respond(Request("GET", parts.path, parse_qsl(parts.query), [], prefix, user))


def post(site, path, user=OPERATOR, **form):
    return site.respond(Request("POST", path, [], list(form.items()), "", user))


@pytest.fixture
def site(scene):
    with closing(Site(scene.client)) as made:
        yield made


@pytest.fixture
def addresses(scene, site):
    """Every name in this store is long, and looks like markup."""
    client, name, args = scene.client, MARKUP, {MARKUP: SECRET}
    options = {"queue": name, "tags": {"tag": name}, "concurrency_key": name}
    error = f"ValueError: {SECRET} {name} {{n}}"
    failed = scene.failed(300, name, error, args, **options)
    done, held, lost, retrying = client.enqueue_many([NewJob(name, args, **options)] * 4)
    scene.claim(name)
    scene.pump.succeed(done, result=args)
    scene.end({retrying: error}, Verdict.ERROR)
    sql(client.store, "UPDATE {schema}.job SET progress = :shown", shown=f'"{SECRET}"')
    scene.worker(f"lost {name}", held, lost, queue=name, silent_for=60)
    scene.pump.crash(lost, queue=name)
    for each in ("up", "left"):
        scene.worker(f"{each} {name}", queue=name)
    workers.leave(client.store, f"left {name}")
    child = client.enqueue(name, args, depends_on=[*failed[:6], done], **options)
    client.enqueue(name, args, depends_on=[child], **options)
    client.set_limits(name, rate="5/s", max_running=3)
    client.set_schedule(name, "0 3 * * *", name, args=args, queue=name)
    waits = client.enqueue(name, args, queue="steps")
    results = {f"{n} {name}": json.dumps([SECRET, name * 50][: n % 2 + 1]) for n in range(50)}
    scene.suspend(waits, name, results | {"short": f'"{SECRET}"'}, "steps", [NewJob(name)] * 12)
    actions = [
        post(site, f"/jobs/{waits}/signal", name=f"early {name}", value=json.dumps(args)),
        post(site, "/schedules/run", name=name),
        post(site, "/jobs", verb="retry", job=f"{failed[-1]}:failed"),
        post(site, "/jobs", verb="delete", job=f"{failed[0]}:failed"),
        post(site, "/jobs", verb="cancel", where=urlencode({"text": SECRET})),
    ]
    named = {"queues": name, "workers": f"lost {name}", "schedules": name}
    return [
        *("/", "/queues", "/jobs", "/failures", "/workers", "/schedules", "/actions"),
        *(f"/{section}/show?{urlencode({'name': each})}" for section, each in named.items()),
        *(f"/{each}?{urlencode({key: name})}" for each, key in [("jobs", "kind"), ("search", "q")]),
        *(f"/jobs/{each}" for each in (failed[-1], done, held, child, f"{done}/copy", "none")),
        *(f"/jobs/{waits}", f"/jobs/{waits}/restart"),
        *(each.headers["Location"] for each in actions),
    ]


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_every_page_fits_keeps_text_as_text_and_passes_axe(addresses, visit, page, width, scheme):
    axe = (toolchain.npm_package("axe-core", "4.14.1") / "axe.min.js").read_text()
    page.add_init_script(axe)
    page.set_viewport_size({"width": width, "height": 800})
    cut_off = """elements => elements.filter(each => each.checkVisibility() && (
        each.getBoundingClientRect().right > innerWidth
        || each.matches('section, td') && each.scrollWidth > each.clientWidth + 1
    )).map(each => each.outerHTML.slice(0, 80))"""
    violations = """async only => (await axe.run(only ? {runOnly: only} : {})).violations
        .map(each => [each.id, each.nodes[0].html, each.nodes[0].failureSummary])"""
    faults = {}
    for address in addresses:
        page.emulate_media(color_scheme=scheme)
        visit(address)
        page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        assert page.locator("main img").count() == 0, address
        found = page.locator("body *:not(svg *, .unseen)").evaluate_all(cut_off)
        found += page.evaluate(violations)
        faults |= {address: found} if found else {}
    assert faults == {}


def crawl(site, addresses, user, prefix=""):
    """The text of each page that can be reached by links, a few of each sort."""
    waiting, texts, sorts = deque(prefix + each for each in addresses), {}, []
    while waiting:
        address = waiting.popleft()
        sort = re.sub(r"\d+|=[^&]*", "", address)
        if address not in texts and sorts.count(sort) < 8:
            sorts.append(sort)
            response = get(site, address, user, prefix)
            assert response.status == 200 or address.removeprefix(prefix) in addresses, address
            texts[address] = response.body.decode()
            links = re.findall(r'(?:href|src|action)="([^"#][^"]*)"', texts[address])
            assert all(each.startswith(f"{prefix}/") for each in links), address
            waiting += map(html.unescape, re.findall(r'href="([^"#][^"]*)"', texts[address]))
    return texts


def test_every_link_works_under_a_prefix(site, addresses):
    texts = crawl(site, addresses, OPERATOR, "/ops/jobs")
    assert len(texts) > 2 * len(addresses) and any(SECRET in each for each in texts.values())


@pytest.mark.parametrize("may_act", [False, True])
def test_hidden_payloads_show_on_no_page_and_answer_no_search(site, addresses, may_act):
    user = User("viewer", may_act, sees_payloads=False)
    texts = crawl(site, addresses, user)
    assert [address for address, text in texts.items() if SECRET in text] == []
    assert any('method="post"' in text for text in texts.values()) == may_act
    for address in ("/search?q=4111", "/jobs?text=4111", "/jobs?brief_text=4111"):
        assert "No job matches" in get(site, address, user).body.decode()
    assert "ValueError" in texts["/failures"]
    assert post(site, "/jobs/1/copy", user, args="{}", queue="q", priority="0").status == 403


def test_the_sections_of_a_search_share_one_bound(scene, site, monkeypatch):
    monkeypatch.setattr(paging, "EFFORT", 100)
    scene.client.enqueue_many([NewJob("mail.a"), NewJob("mail.b"), *[NewJob("other")] * 78])
    text = get(site, "/search?q=mail").body.decode()
    for kind in ("mail.a", "mail.b"):  # They and the search for text have 33 jobs each.
        assert f'"/jobs?kind={kind}&amp;before_id=48">Search further back' in text


def test_queues_are_listed_a_page_at_a_time(scene, site):
    scene.client.enqueue_many(NewJob("mail", queue=f"q{n}") for n in range(10, 62))
    first, second = (get(site, each).body.decode() for each in ("/queues", "/queues?after=q59"))
    assert "after=q59" in first and "q60" not in first
    assert set(re.findall(r"name=(q\d+)", second)) == {"q60", "q61"} and "after=" not in second


def test_bad_input_is_never_a_server_error(scene, site):
    scene.failed(1)
    times = ("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "999999999d")
    pages = ["/?from=", "/?window=", "/search?q=", "/workers?start=", "/actions?before="]
    pages += [f"/{each}?after=" for each in ("queues", "schedules", "jobs")]
    pages += [f"/{each}/show?name=" for each in ("queues", "schedules", "workers")]
    pages += [f"/{e}?{n}=" for e in ("jobs", "failures") for n in ("tag", "text", "ended_since")]
    forms = {
        "/jobs": {"verb": "cancel", "where": "since=1h", "shown_at": ""},
        "/jobs/1/copy": {"args": "{}", "queue": "q", "priority": "0"},
        "/queues/limits": {"queue": "q", "max_running": "3", "rate": "", "retain": ""},
    }
    for bad in ("\0", "a=\0", "²", "-1", "9" * 19, "9" * 5_000, "[" * 5_000, "1e400", *times):
        for address in (*pages, "/jobs/", "/actions/"):
            assert get(site, address + quote(bad)).status < 500, (address, bad)
        for path, form in forms.items():
            for name in form:
                assert post(site, path, **form | {name: bad}).status < 500, (path, name, bad)
