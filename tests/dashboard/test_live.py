"""A live page keeps the reader's place, and says how old it is."""

import re

import pytest
from playwright.sync_api import expect

from pumphouse import Client, NewJob
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("browser")


def refresh(page):
    """Has the page fetch itself, as it does when its tab comes back into view."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def selected(page):
    return page.evaluate("getSelection().toString()")


def test_a_refresh_keeps_scroll_focus_selection_and_open_details(sqlite_url, serve, page, run_all):
    with Client(sqlite_url) as client:
        [job_id] = run_all(sqlite_url, [NewJob("bad", {f"key{n}": n for n in range(200)})])
        page.set_viewport_size({"width": 1280, "height": 400})
        page.goto(f"{serve(sqlite_url)}/jobs/{job_id}")
        page.locator("summary").press("Enter")
        page.locator("details pre").select_text()
        page.locator("#args").evaluate("args => args.scrollTop = 300")
        page.locator("#args").evaluate("args => args.focus({preventScroll: true})")
        page.evaluate("scrollTo(0, 150)")
        top = page.locator("summary").bounding_box()["y"]

        client.retry(job_id)
        expect(page.locator("h1")).to_contain_text("pending")

    assert "ValueError" in selected(page)
    assert page.locator("#args").evaluate("args => args.scrollTop") == 300
    assert page.locator("summary").bounding_box()["y"] == pytest.approx(top, abs=1)
    expect(page.locator("#args")).to_be_focused()
    expect(page.locator("details pre")).to_be_visible()
    expect(page.locator("#live")).to_have_text("Live")


def test_a_page_says_that_it_has_paused_when_the_selected_text_would_change(
    sqlite_url, serve, page
):
    with Client(sqlite_url) as client:
        job_id = client.enqueue("report")
        page.goto(f"{serve(sqlite_url)}/jobs/{job_id}")
        page.locator("h1").select_text()
        client.cancel(job_id)
    refresh(page)
    expect(page.locator("#held")).to_have_text("Paused for your selection")
    expect(page.locator("#live")).to_have_text("Paused")
    assert "pending" in selected(page)
    page.evaluate("getSelection().empty()")
    refresh(page)
    expect(page.locator("h1")).to_contain_text("cancelled")
    expect(page.locator("#live")).to_have_text("Live")


def test_no_button_is_swapped_under_the_pointer(sqlite_url, serve, page):
    with Client(sqlite_url) as client:
        client.enqueue("report", queue="mail")
        page.goto(f"{serve(sqlite_url)}/queues")
        page.get_by_role("button", name="Pause mail").hover()
        client.enqueue("report", queue="archive")
        expect(page.locator("#held")).to_have_text("Paused for your pointer")
        page.mouse.down()
        page.mouse.up()
        expect(page.get_by_role("button", name="Resume mail")).to_be_visible()
        assert [each.name for each in client.queues() if each.paused] == ["mail"]


def test_what_is_being_typed_survives_a_refresh(sqlite_url, serve, page):
    page.goto(f"{serve(sqlite_url)}/jobs")
    page.get_by_label("Filter by").select_option("kind")
    page.get_by_label("Value").fill("rep")
    with Client(sqlite_url) as client:
        client.enqueue("report")
    refresh(page)
    expect(page.locator("table")).to_contain_text("report")
    page.keyboard.type("ort")
    expect(page.get_by_label("Value")).to_have_value("report")
    expect(page.get_by_label("Filter by")).to_have_value("kind")


def test_live_stays_off_across_navigation_and_the_page_shows_its_age(sqlite_url, serve, page):
    page.clock.install()
    page.goto(serve(sqlite_url))
    page.get_by_role("button", name="Live").click()
    page.get_by_role("link", name="Jobs", exact=True).click()
    page.wait_for_url("**/jobs")
    expect(page.locator("#live")).to_have_text("Paused")
    with Client(sqlite_url) as client:
        client.enqueue("report")
    page.clock.fast_forward("10:00")
    expect(page.locator("#age")).to_have_text("10 min old")
    expect(page.locator("main")).to_contain_text("No job matches")
    page.get_by_role("button", name="Live").click()
    expect(page.locator("table")).to_contain_text("report")
    expect(page.locator("#age")).to_have_text(re.compile(r"^\d+ s old"))


def test_a_page_says_that_the_store_is_down_and_recovers_fully(own_postgres, serve, page):
    with Client(own_postgres.url()) as client:
        client.migrate()
        client.enqueue_many([NewJob("report", queue=f"q{n:02}") for n in range(50)])
    page.goto(f"{serve(own_postgres.url())}/queues")
    last = page.get_by_role("button", name="Pause q49")
    last.focus()
    own_postgres.stop()
    expect(page.locator("#stale")).to_contain_text(re.compile(r"\d+ s out of date. PostgreSQL"))
    expect(page.locator("#stale")).to_be_in_viewport()
    expect(page.locator("#age")).to_be_in_viewport()

    last.press("Enter")
    expect(page.locator("#outcome")).to_contain_text("Pause q49: Nothing was changed.")
    expect(last).to_be_in_viewport()

    page.reload()
    expect(page.locator("h1")).to_have_text("The store cannot be read")
    own_postgres.start()
    expect(page.locator("h1")).to_have_text("Queues")
    expect(page).to_have_title("Queues · Pumphouse")
    expect(page.locator("#live")).to_have_text("Live")
    expect(page.locator("#stale")).to_be_hidden()
    last.press("Enter")
    expect(page.get_by_role("button", name="Resume q49")).to_be_in_viewport()


def test_a_page_whose_request_hangs_does_not_pass_for_live(sqlite_url, serve, page):
    page.clock.install()
    page.goto(address := f"{serve(sqlite_url)}/queues")
    unanswered = []
    page.route(address, lambda route: unanswered.append(route))
    until(lambda: refresh(page) or unanswered)
    page.clock.fast_forward(12_000)
    expect(page.locator("#stale")).to_contain_text("slow to answer")


def test_going_back_does_not_tick_the_job_that_has_taken_a_ticked_row(scene, visit):
    [ticked] = scene.failed(1)
    page = visit("/jobs?state=failed")
    page.get_by_label(f"Tick job {ticked}").check()
    page.get_by_role("link", name=f"#{ticked}").click()
    expect(page.locator("#facts")).to_be_visible()
    [newer] = scene.failed(1)
    page.go_back()
    expect(page.get_by_label(f"Tick job {newer}")).not_to_be_checked()


def test_a_tap_does_not_tick_the_job_that_has_just_moved_under_the_finger(scene, serve, browser):
    [aimed_at] = scene.failed(1)
    with browser.new_context(has_touch=True, viewport={"width": 360, "height": 700}) as context:
        page = context.new_page()
        page.clock.install()
        page.goto(f"{serve(scene.url)}/jobs?state=failed")
        page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
        place = page.get_by_label(f"Tick job {aimed_at}").bounding_box()
        [newer] = scene.failed(1)
        refresh(page)
        expect(box := page.get_by_label(f"Tick job {newer}")).to_be_visible()
        page.touchscreen.tap(place["x"] + 5, place["y"] + 5)
        expect(page.locator(":checked[name=job]")).to_have_count(0)
        page.clock.run_for(1_000)
        page.touchscreen.tap(place["x"] + 5, place["y"] + 5)
        expect(box).to_be_checked()


def test_a_busy_list_keeps_the_job_that_has_the_focus(scene, visit):
    first = scene.client.enqueue("mail")
    page = visit("/jobs")
    (box := page.get_by_label(f"Tick job {first}", exact=True)).focus()
    scene.client.enqueue_many([NewJob("mail")] * 50)
    refresh(page)
    expect(page.locator("#held")).to_have_text("Paused for your focus")
    expect(box).to_be_focused()
    box.blur()
    expect(page.locator("#matches")).to_have_text("51 jobs")
