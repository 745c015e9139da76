"""Every button, pressed in a browser, with the store checked afterwards."""

import re

import pytest
from playwright.sync_api import expect

from pumphouse import NewJob
from pumphouse.client.console import Console
from pumphouse.engine import actions
from pumphouse.model.actions import Origin, Targets
from pumphouse.model.jobs import Action
from tests.support.store_access import sql

pytestmark = pytest.mark.xdist_group("browser")


def press(page, name):
    page.get_by_role("button", name=name, exact=isinstance(name, str)).click()


def stop_refreshing(page):
    page.get_by_role("button", name="Live").click()


def test_a_group_of_failures_is_retried_with_its_count_before_and_its_result_after(scene, visit):
    group, other = scene.failed(300), scene.failed(2, error="TimeoutError: slow")
    page = visit("/failures")
    press(page, "Retry all… of mail: KeyError")
    expect(page.locator("h1")).to_have_text("Retry 300 jobs?")
    assert set(scene.states(*group)) == {"failed"}
    press(page, "Retry 300 jobs")
    expect(page.locator("#result")).to_have_text("Retried 300 jobs.")
    assert scene.states(*group, *other) == ["pending"] * 300 + ["failed"] * 2
    page.get_by_role("link", name="Actions").click()
    expect(page.locator("table")).to_contain_text("Retried 300 jobs.")


def test_ticked_jobs_are_deleted_by_keyboard_unless_they_have_changed(scene, visit):
    ids = scene.failed(4)
    page = visit("/jobs?state=failed")
    for each in ids[:3]:
        page.get_by_label(f"Tick job {each}").press("Space")
    expect(page.locator("#ticked")).to_contain_text("3 ticked")
    scene.client.retry(ids[0])
    expect(page.locator("#held")).to_have_text("Paused while jobs are ticked")
    page.get_by_role("button", name="Delete the ticked jobs").press("Enter")
    page.get_by_role("button", name="Delete 2 jobs").press("Enter")
    expect(page.locator("#result")).to_contain_text("Deleted 2 jobs. Left alone")
    assert [(e.id, e.state) for e in scene.client.jobs()] == [(4, "failed"), (1, "pending")]


def test_all_that_match_go_beyond_the_page(scene, visit):
    ids = scene.client.enqueue_many(NewJob("mail", tags={"to": "ab"[n % 2]}) for n in range(240))
    page = visit("/jobs?tag=to=a")
    expect(page.locator("#matches")).to_have_text("120 jobs")
    press(page, "Cancel all… that match")
    press(page, "Cancel 120 jobs")
    expect(page.locator("#result")).to_have_text("Cancelled 120 jobs.")
    assert scene.states(*ids) == ["cancelled", "pending"] * 120


def test_an_interrupted_action_shows_its_progress_and_can_be_continued(scene, visit):
    ids = scene.client.enqueue_many([NewJob("mail")] * 2_500)
    console, store = Console(scene.client), scene.client.store
    targets = Targets(Action.CANCEL, console.inspector.now(), where=[("kind", "mail")])
    console.propose(Origin(7, "night shift"), targets)
    console.advance(7, 60)
    console.confirm(7, "night shift")
    actions.advance(store, 7, iter([True, False]).__next__)
    page = visit("/actions/7")
    expect(page.locator("#progress")).to_contain_text("1,000 of 2,500 jobs")

    [(body,)] = sql(store, "SELECT body FROM {schema}.action")
    long_ago = re.sub(r'"seen_at":"\d{4}', '"seen_at":"2001', body)
    sql(store, "UPDATE {schema}.action SET body = :body", body=long_ago)
    press(page, "Continue")
    expect(page.locator("#result")).to_have_text("Cancelled 2,500 jobs.")
    assert set(scene.states(*ids)) == {"cancelled"}


def test_a_result_shows_although_the_pointer_rests_on_stop(scene, visit):
    scene.client.enqueue("mail")
    console = Console(scene.client)
    targets = Targets(Action.CANCEL, console.inspector.now(), where=[("kind", "mail")])
    console.propose(Origin(7, "night shift"), targets)
    console.advance(7, 60)
    console.confirm(7, "night shift")
    page = visit("/actions/7")
    page.get_by_role("button", name="Stop").hover()
    console.advance(7, 60)
    expect(page.locator("#result")).to_have_text("Cancelled 1 job.")


def test_a_second_click_does_nothing(scene, visit):
    job = scene.client.enqueue("mail", delay=3600)
    page = visit(f"/jobs/{job}")
    page.get_by_role("button", name="Cancel").dblclick(delay=150)
    expect(page.locator("#outcome")).to_have_text(f"Cancelled job {job}.")
    page = visit("/queues")
    page.get_by_role("button", name="Pause default").dblclick(delay=150)
    expect(page.locator("#outcome")).to_have_text('Paused the queue "default".')
    assert scene.states(job) == ["cancelled"] and scene.client.queues()[0].paused


def test_a_second_tap_misses_the_button_that_took_the_place_of_the_first(scene, serve, browser):
    scene.client.enqueue("mail")
    with browser.new_context(has_touch=True, viewport={"width": 360, "height": 700}) as context:
        page, posts = context.new_page(), []
        page.clock.install()
        page.goto(f"{serve(scene.url)}/queues")
        page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
        page.on("request", lambda request: request.method == "POST" and posts.append(request))
        box = page.get_by_role("button", name="Pause default").bounding_box()
        page.touchscreen.tap(box["x"] + box["width"] - 9, box["y"] + 9)
        resume = page.get_by_role("button", name="Resume default")
        expect(resume).to_be_disabled()
        resume.tap(force=True)
        page.clock.run_for(1_000)
        expect(resume).to_be_enabled()
    assert len(posts) == 1 and scene.client.queues()[0].paused


def test_a_stale_page_does_not_revive_a_job_that_was_cancelled(scene, visit):
    job = scene.client.enqueue("mail", delay=3600)
    stop_refreshing(page := visit(f"/jobs/{job}"))
    scene.client.cancel(job)
    press(page, "Run now")
    expect(page.locator("#outcome")).to_contain_text("was pending on your screen, and has changed")
    expect(page.locator("h1")).to_contain_text("cancelled")
    assert scene.states(job) == ["cancelled"]


def test_cancelling_a_parent_names_its_family_and_a_retry_brings_that_back(scene, visit):
    [parent] = scene.failed(1)
    child = scene.client.enqueue("child", depends_on=[parent])
    last = scene.client.enqueue("last", depends_on=[child])
    press(page := visit(f"/jobs/{parent}"), "Cancel")
    expect(page.locator("#effects")).to_contain_text(f"they enqueued: #{child}, #{last}")
    assert scene.states(parent, child, last) == ["failed", "blocked", "blocked"]
    press(page, "Cancel 1 job")
    expect(page.locator("#result")).to_have_text(f"Cancelled job {parent}.")
    assert scene.states(parent, child, last) == ["cancelled"] * 3

    press(page := visit(f"/jobs/{child}"), "Retry")
    press(page, "Retry 3 jobs")
    expect(page.locator("#result")).to_have_text("Retried 3 jobs.")
    assert scene.states(parent, child, last) == ["pending", "blocked", "blocked"]


def test_limits_are_changed_from_the_values_that_were_shown(scene, visit):
    scene.client.set_limits("mail", max_running=3, rate="5/s")
    page = visit("/queues/show?name=mail")
    page.locator("[name=max_running]").fill("many")
    press(page, "Change the limits")
    expect(page.locator("#outcome")).to_contain_text("'many' is not a whole number")
    page.locator("[name=max_running]").fill("8")
    page.locator("[name=rate]").fill("")
    scene.client.set_limits("mail", retain="7d")
    press(page, "Change the limits")
    expect(page.locator("#result")).to_contain_text(
        "max_running from 3 to 8, rate from 5/s to none"
    )
    assert scene.client.queues()[0].limits.given() == {"max_running": 8, "retain": 7 * 86_400}


def test_a_schedule_is_run_now_and_says_by_whom(scene, visit):
    scene.client.set_schedule("nightly", "0 3 * * *", "report", timezone="Asia/Tokyo")
    page = visit("/schedules")
    expect(page.locator("table")).to_contain_text("03:00:00 JST")
    page.get_by_role("link", name="nightly").click()
    page.get_by_role("button", name="Run now").dblclick()
    expect(page.locator("#result")).to_have_text('Ran the schedule "nightly".')
    [job] = scene.client.jobs()
    scene.end(dict.fromkeys(scene.claim(), "ValueError"))
    scene.client.delete(job.id)
    page = visit("/schedules/show?name=nightly")
    expect(page.locator("#ticks")).to_contain_text(re.compile("failed.*no longer.*Run by", re.S))


def test_a_copy_has_the_edited_args_and_the_original_says_so(scene, visit):
    [job] = scene.failed(1, args={"n": 2**70 + 1}, tags={"a": "b"}, idempotency_key="once")
    page = visit(f"/jobs/{job}")
    page.get_by_role("link", name="Copy…").click()
    args = page.get_by_label("Args, as JSON")
    edited = args.input_value().replace("}", ', "to": "é"}')
    args.fill(edited[:-1])
    press(page, "Enqueue the copy")
    expect(page.locator("#outcome")).to_contain_text("it is not JSON")
    args.fill(edited)
    press(page, "Enqueue the copy")
    expect(page.locator("#result")).to_have_text(f"Enqueued a copy of job {job}.")
    copy, _ = scene.client.jobs()
    assert (copy.args, copy.tags, copy.state) == (
        {"n": 2**70 + 1, "to": "é"},
        {"a": "b"},
        "pending",
    )
    expect(visit(f"/jobs/{job}").locator("#timeline")).to_contain_text(f"Copied to #{copy.id} by")
