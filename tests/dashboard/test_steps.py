"""A job's steps on its page, and the buttons that signal it and start it afresh."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from pumphouse.dashboard.messages import User
from pumphouse.dashboard.site import Site
from pumphouse.engine import steps
from pumphouse.model.step_records import NewStep
from tests.dashboard.scene import Scene
from tests.dashboard.test_every_page import get, post

pytestmark = pytest.mark.xdist_group("browser")

ADA = User("ada", may_act=True, sees_payloads=True)


@pytest.fixture
def anywhere(url):
    with closing(Scene(url)) as scene, closing(Site(scene.client)) as site:
        yield scene, site


def text(site, address):
    return get(site, address).body.decode()


def names(scene, job_id):
    return [step.name for step in scene.client.details(job_id).steps]


def test_a_job_is_signalled_and_started_afresh_in_a_browser(scene, visit):
    job_id = scene.waiting("approval", {"charge": '{"sum": 1.10}'})
    page = visit(f"/jobs/{job_id}")
    expect(page.locator("#steps")).to_contain_text('{"sum": 1.10}')
    expect(page.locator("#why")).to_have_text('It waits for the signal "approval".')
    page.get_by_label("Its value").fill('{"by": "finance"}')
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#outcome")).to_have_text(f'Sent job {job_id} the signal "approval".')
    expect(page.locator("#timeline")).to_contain_text("Sent a signal by")
    assert scene.client.details(job_id).steps[1].result == {"by": "finance"}

    visit(f"/jobs/{job_id}").get_by_role("link", name="Start afresh").click()
    assert names(scene, job_id) == ["charge", "approval"]
    page.get_by_role("button", name="Start afresh").click()
    expect(page.locator("#result")).to_have_text(f"Started job {job_id} afresh.")
    assert names(scene, job_id) == []


def test_each_action_is_for_what_was_shown_and_harmless_when_repeated(anywhere):
    scene, site = anywhere
    job_id = scene.waiting("approval", {"charge": "1"})
    path, shown = f"/jobs/{job_id}", {"shown_at": scene.client.inspector.now().isoformat()}
    assert post(site, f"{path}/restart", ADA, state="failed", **shown).status == 400
    assert post(site, f"{path}/signal", ADA, name="approval", value="{", **shown).status == 400
    first = post(site, f"{path}/restart", ADA, state="pending", **shown)
    scene.suspend(job_id, "approval", {"again": "2"})

    assert post(site, f"{path}/restart", ADA, state="pending", **shown) == first
    assert post(site, f"{path}/restart", state="pending", **shown).status == 400
    assert post(site, f"{path}/signal", ADA, name="approval", **shown).status == 400
    assert names(scene, job_id) == ["again", "approval"] and scene.claim() == []

    sent, late = (post(site, f"{path}/signal", ADA, name="approval", value=v) for v in "12")
    assert "Sent job" in text(site, sent.headers["Location"])
    assert "Nothing was changed" in text(site, late.headers["Location"])
    assert [(each.verb, each.actor) for each in site._console.actions_on(job_id)] == [
        *(("restart", "ada"), ("signal", "ada"))
    ]
    viewer = User("viewer", may_act=False, sees_payloads=True)
    assert post(site, f"{path}/signal", viewer, name="other").status == 403
    assert get(site, f"{path}/restart", viewer).status == 403


def test_a_list_says_that_a_job_waits_and_gives_no_time_that_never_comes(anywhere):
    scene, site = anywhere
    job_id = scene.waiting("approval", {})
    for page in (text(site, "/jobs"), text(site, f"/jobs/{job_id}")):
        assert "awaits a signal" in page and "Jan 9000" not in page and "9000-01" not in page
    assert "Run now" not in text(site, f"/jobs/{job_id}")
    scene.client.signal(job_id, "approval")
    assert "awaits" not in text(site, "/jobs")


def test_the_page_of_the_largest_job_is_small(anywhere):
    scene, site = anywhere
    job_id = scene.client.enqueue("large")
    scene.claim()
    results = ["1"] * 9_998 + [f'"{"é" * (2**21 - 1)}"'] * 2
    lease = job_id, scene.pump.tokens[job_id]
    records = [NewStep(*lease, f"part {n:04}", each, 0) for n, each in enumerate(results)]
    assert steps.record_many(scene.client.store, records) == []

    latest, first = text(site, f"/jobs/{job_id}"), text(site, f"/jobs/{job_id}?steps=1")

    assert len(latest) < 40_000 and "9,951 to 10,000 of 10,000" in latest
    assert "part 9999" in latest and "4.0 MiB in all" in latest
    assert "part 0000" in first and "part 0050" not in first
