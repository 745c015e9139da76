"""Finding a job in a browser, and understanding what happened to it."""

import re

import pytest
from playwright.sync_api import expect

from pumphouse import NewJob
from pumphouse.engine import workers
from pumphouse.model.attempts import Verdict

pytestmark = pytest.mark.xdist_group("browser")


def listed(region):
    return [int(each[1:]) for each in region.locator("table.jobs a.id").all_inner_texts()]


def test_the_search_box_finds_an_id_a_key_a_tag_a_kind_and_text(scene, visit):
    [failed] = scene.failed(1, error="Refused: the Mailbox is full")
    keyed = scene.client.enqueue("export", idempotency_key="1")
    tagged = scene.client.enqueue("invoice.render", {"to": "Zoë"}, tags={"customer": "42"})
    page = visit("/")
    for text, wanted in {
        "1": {"With this id": [failed], "With the key 1": [keyed]},
        "customer=42": {"With the tag customer=42": [tagged]},
        "invoice": {"With the kind invoice.render": [tagged]},
        "zoë": {"With this text": [tagged]},
        "mailbox is": {"With this text": [failed]},
    }.items():
        page.keyboard.press("/")
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("h1 q")).to_have_text(text)
        for title, ids in wanted.items():
            assert listed(page.locator("section", has_text=title)) == ids, text


def test_filters_are_added_and_removed_and_each_view_has_its_address(scene, visit):
    due, later = (scene.client.enqueue("mail", delay=n, tags={"a": "1"}) for n in (0, 3600))
    other = scene.client.enqueue("export")
    page = visit("/queues")
    page.locator("[data-label=Later] a").click()
    page.wait_for_url("**/jobs?*")
    assert listed(page) == [later]
    page.get_by_role("link", name="Due", exact=True).click()
    page.get_by_label("Filter by").select_option("Tag")
    page.get_by_label("Value").fill("a=1")
    page.get_by_role("button", name="Add filter").click()
    page.wait_for_url("**/jobs?state=pending&due=true&queue=default&tag=a%3D1")
    assert listed(page) == [due]
    page.get_by_role("link", name="Tag: a=1").click()
    expect(page.locator("#matches")).to_have_text("2 jobs")
    assert listed(page) == [other, due]


def test_failures_are_grouped_and_each_group_leads_to_its_jobs(scene, visit):
    scene.failed(300)
    slow = scene.failed(2, error="TimeoutError: no answer in {n} s")
    page = visit("/failures")
    assert page.locator(".failure > b").all_inner_texts() == ["2", "300"]
    expect(page.locator(".failure").first).to_contain_text(f"For example #{slow[-1]}")
    page.get_by_role("link", name="2", exact=True).click()
    page.wait_for_url("**/jobs?*")
    assert listed(page) == slow[::-1]


def test_a_story_has_each_run_and_each_action_in_order(scene, visit):
    job = scene.client.enqueue("mail", max_attempts=2, retry_delay=3600)
    scene.end(dict.fromkeys(scene.claim(), "First"), Verdict.ERROR)
    scene.client.retry(job)
    scene.end(dict.fromkeys(scene.claim(), "Second"), Verdict.ERROR)
    page = visit(f"/jobs/{job}")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("h1")).to_contain_text("pending")
    scene.claim()
    scene.client.cancel(job)
    story = (
        "Enqueued.*Run 1.*at its regular poll.*First.*Made due now by.*Run 2.*Second.*Retried by"
        ".*Run 3 attempt 1.*Told to stop by"
    )
    expect(page.locator("#timeline")).to_contain_text(re.compile(story, re.S))


def test_the_parent_that_holds_a_child_up_comes_first(scene, visit):
    parents = scene.client.enqueue_many([NewJob("part")] * 100)
    child = scene.client.enqueue("sum", depends_on=parents)
    scene.claim()
    scene.pump.fail(culprit := parents.pop(70))
    scene.pump.succeed(*parents)
    page = visit(f"/jobs/{child}")
    expect(page.get_by_label("Parents").locator("li").first).to_contain_text(f"#{culprit}")
    expect(page.locator("#parents summary")).to_contain_text("1 failed, 99 succeeded")
    expect(page.locator("#parents tr").first).to_contain_text(f"#{culprit}")
    assert page.locator("#family path.failed").count() == 1


def test_a_killed_worker_is_overdue_and_then_lost_and_one_that_stopped_has_left(
    scene, visit, worker_processes
):
    client = scene.client
    job = client.enqueue("hold")
    killed = worker_processes.start_ready(client, scene.url)
    worker_processes.wait_for_starts(1)
    name = client.get(job).worker
    killed.kill()
    killed.wait()

    scene.age_workers(16)
    page = visit("/workers")
    expect(page.locator("#up")).to_contain_text(re.compile("overdue"))
    scene.age_workers(20)
    expect(page.locator("#lost")).to_contain_text(name)
    expect(visit("/").locator("h1")).to_contain_text("1 worker was lost in the last 10 minutes")
    visit("/workers").get_by_role("link", name=name).click()
    expect(page.locator("#holds")).to_contain_text("worker lost")
    assert listed(page.locator("#holds")) == [job]

    scene.pump.crash(job)
    scene.age_workers(3600)
    scene.pump.prune()
    expect(page.locator("#taken-back")).to_contain_text(f"#{job}")
    scene.worker("tidy")
    workers.leave(client.store, "tidy")
    page = visit("/workers")
    assert page.locator("#lost td.id").all_inner_texts() == [name]
    assert page.locator("#left td.id").all_inner_texts() == ["tidy"]
