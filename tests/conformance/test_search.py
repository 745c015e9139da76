"""Finding jobs, and grouping the failed ones."""

import itertools
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import Raw

from pumphouse import Client, InvalidInput, NewJob
from pumphouse.engine import candidates, failures, filtering, paging, search, sifting, workers
from pumphouse.model import filters
from pumphouse.model.attempts import Verdict
from pumphouse.model.failures import group_of, key_of
from pumphouse.model.jobs import State
from pumphouse.model.workers import HintState, WorkerReport
from pumphouse.stores.base import Mode
from tests.support.store_access import ManualPump, sql

MINUTE = 60_000_000
NOT_FOUND = key_of(group_of("LookupError: Order 1 not found"))


@pytest.fixture
def client(url):
    with Client(url) as client:
        yield client


@pytest.fixture
def pump(client):
    with closing(ManualPump(client.store)) as pump:
        yield pump


@pytest.fixture
def low_bounds(monkeypatch):
    """Makes a hundred jobs take each path that millions would."""
    monkeypatch.setattr(filtering, "_FIRST_BUDGET", 3)
    monkeypatch.setattr(paging, "EFFORT", 40)
    monkeypatch.setattr(sifting, "_JOBS_A_READ", 2)
    monkeypatch.setattr(candidates, "_WORTH_HALVING", 8)
    monkeypatch.setattr(candidates, "_CLOSE_ENOUGH", 2)


def fail(pump, errors):
    pump.settle(*(pump.outcome(job, Verdict.FATAL, error=error) for job, error in errors.items()))


def register(client, name, uptime):
    report = WorkerReport(
        name=name,
        host="host",
        owners=[],
        queues=["a", "b"],
        kinds=["rare"],
        concurrency=1,
        running=0,
        poll_interval=1,
        state="running",
        hints=HintState.OFF,
        uptime=uptime,
    )
    workers.check_in(client.store, ("a",), [], report=lambda: report, name=name)


def varied_job(n):
    keys = {name: f"k{n % 2}" for place, name in enumerate(filters.KEYS) if n % 9 == place}
    keys |= dict.fromkeys(keys.keys() & {"idempotency_key", "coalesce_key"}, f"k{n}")
    tags = {"third": str(n % 3)} | ({"customer": "42"} if n % 10 == 7 else {})
    return NewJob(
        "mail.send" if n % 4 else "export",
        {"note": f"Note {n}", "pad": "x" * 500 * (n % 5 == 0)},
        queue="ab"[n % 7 == 0],
        delay=3600 * (n % 11 == 0),
        tags=tags if n % 8 else None,
        **keys,
    )


async def fill(client, pump):
    """Makes jobs in every state, one enqueued each minute, and returns their records."""
    ids = client.enqueue_many(map(varied_job, range(100)))
    started = await pump.claim("a", 55) + await pump.claim("b", 6)
    pump.succeed(*started[0::4])
    fail(pump, {i: f"LookupError: Order {i} not found" if i % 3 else "Busy" for i in started[1::4]})
    pump.err(*started[2::4])
    client.cancel_many(after_id=ids[-6])
    client.enqueue("mail.send", ordering_key="new")  # No pump has reviewed it.
    back = f"({ids[-1] + 2} - id) * CAST({MINUTE} AS bigint)"
    for table in ("job", "history"):
        sql(client.store, f"UPDATE {{schema}}.{table} SET created_at = created_at - {back}")
    sql(client.store, f"UPDATE {{schema}}.history SET finished_at = finished_at - {back} + 1000")
    sql(client.store, "UPDATE {schema}.history SET error_group = NULL WHERE id % 8 < 4")
    sql(client.store, "UPDATE {schema}.history SET worker = 'gone' WHERE id < :id", id=ids[20])
    register(client, "gone", 30 * 60)
    sql(client.store, f"UPDATE {{schema}}.worker SET seen_at = seen_at - {75 * MINUTE}")
    client.store.transact(workers.forget_dead, Mode.WRITE)
    return client.jobs(limit=1000)


def expectations(now):
    """Filters, each with what it should mean."""
    hour_ago, lately = now - timedelta(hours=1), now - timedelta(minutes=50.5)
    return [
        *(({"state": state}, lambda j, state=state: j.state == state) for state in State),
        ({"queue": "b"}, lambda j: j.queue == "b"),
        ({"kind": "export"}, lambda j: j.kind == "export"),
        ({"tags": {"customer": "42"}}, lambda j: j.tags.get("customer") == "42"),
        ({"tags": {"third": "1", "customer": "42"}}, lambda j: j.tags.items() >= _BOTH),
        ({"idempotency_key": "k9"}, lambda j: j.idempotency_key == "k9"),
        ({"coalesce_key": "k10"}, lambda j: j.coalesce_key == "k10"),
        ({"ordering_key": "k0"}, lambda j: j.ordering_key == "k0"),
        ({"concurrency_key": "k1"}, lambda j: j.concurrency_key == "k1"),
        ({"key": "k0"}, lambda j: "k0" in [getattr(j, name) for name in filters.KEYS]),
        ({"key": "k55"}, lambda j: j.coalesce_key == "k55"),
        ({"worker": "gone"}, lambda j: j.worker == "gone"),
        ({"worker": "by hand"}, lambda j: j.worker == "by hand"),
        ({"since": "50.5m"}, lambda j: j.created_at >= lately),
        ({"until": hour_ago}, lambda j: j.created_at < hour_ago),
        ({"ended_since": hour_ago}, lambda j: j.finished_at and j.finished_at >= hour_ago),
        ({"ended_until": 3030}, lambda j: j.finished_at and j.finished_at < lately),
        ({"due": True}, lambda j: j.state == "pending" and j.run_at <= now),
        ({"due": False}, lambda j: j.state == "pending" and j.run_at > now),
        ({"retrying": True}, lambda j: j.error and not j.state.ended),
        ({"retrying": False}, lambda j: not j.error or j.state.ended),
        ({"text": "NOTE 5"}, lambda j: j.args and j.args["note"].startswith("Note 5")),
        ({"brief_text": "lookuperr"}, lambda j: "LookupError" in (j.error or "")),
        ({"error_group": NOT_FOUND}, lambda j: j.state == "failed" and "Order" in j.error),
    ]


_BOTH = {("third", "1"), ("customer", "42")}


def paged(client, where):
    pages = [client.inspector.page(where, 4)]
    while before := pages[-1].next_before:
        pages.append(client.inspector.page(where | {"before_id": before}, 4))
    return [job.id for page in pages for job in page.jobs]


async def test_every_way_of_searching_finds_just_the_jobs_that_match(client, pump, low_bounds):
    jobs = await fill(client, pump)
    sql(client.store, "UPDATE {schema}.job SET run_at = run_at + 600000000 WHERE error IS NOT NULL")
    jobs, everything = client.jobs(limit=1000), [job.id for job in jobs]
    cases = expectations(client.inspector.now())
    for where, holds in cases:
        wanted = [job.id for job in jobs if holds(job)]
        assert wanted, where
        where = filters.from_text(filters.to_text(where))
        assert [job.id for job in client.jobs(limit=3, **where)] == wanted[:3], where
        assert paged(client, where) == wanted, where
        assert search.find(client.store, where, 5, oldest_first=True) == wanted[::-1][:5], where
        assert search.find(client.store, where, 1000, within=everything) == wanted, where
        assert client.inspector.find(where, 1000) == wanted, where
        number, is_exact = client.inspector.count(where, 10)
        assert number == len(wanted) if is_exact else number <= len(wanted), where
    for (one, first), (other, second) in list(itertools.combinations(cases, 2))[::4]:
        if not one.keys() & other.keys():
            wanted = [job.id for job in jobs if first(job) and second(job)]
            assert paged(client, one | other) == wanted, one | other


async def test_actions_take_the_new_filters(client, pump):
    tenants = [NewJob("a", concurrency_key=f"t{n}", tags={"n": str(n)}) for n in range(3)]
    first, second, third = client.enqueue_many(tenants)
    assert client.cancel_many(concurrency_key="t0") == 1
    fail(
        pump, dict(zip(await pump.claim(), ["LookupError: Order 7 not found", "Busy"], strict=True))
    )
    assert client.retry_many(error_group=NOT_FOUND) == 1
    assert client.delete_many(tags={"n": "2"}) == 1
    assert {job.id: job.state for job in client.jobs()} == {first: "cancelled", second: "pending"}
    assert client.jobs(after_id=third - 1) == []
    with pytest.raises(InvalidInput, match="would delete every job"):
        client.delete_many(tags={})


def test_text_is_plain_text_however_the_json_spells_it(client):
    texts = [r'"Z\u00dcRICH"', '"zürich"', '"100%"', '"a_b"', '"axb"', '"[x]"', r'"a\/b"']
    texts += [r'"say \"hi\""', r'"\u003cb\u003e"', r'"\ud83d\ude00"', f'"{"x" * 999}Needle"']
    ids = client.enqueue_many(NewJob("k", Raw(text)) for text in texts)
    for text, places in {
        "Zürich": [1, 0],
        "ü": [1, 0],
        "%": [2],
        "a_b": [3],
        "[x]": [5],
        "a/b": [6],
        'say "hi"': [7],
        "<b>": [8],
        "😀": [9],
        "needle": [10],
    }.items():
        assert [job.id for job in client.jobs(text=text)] == [ids[n] for n in places], text
        assert client.jobs(brief_text=text) == []


def test_a_member_is_found_as_a_page_shows_it(client):
    ids = client.enqueue_many(NewJob("k", Raw(text)) for text in ('{"n":42}', '{"n": 42}', "42"))
    assert [job.id for job in client.jobs(text='"n": 42')] == [ids[1], ids[0]]


async def test_how_far_a_brief_search_gets_tells_nothing_of_args_or_messages(
    client, pump, low_bounds
):
    *_, last = client.enqueue_many([NewJob("k")] * 30 + [NewJob("k", "in args")] * 3)
    await pump.claim(count=33)
    pump.settle(pump.outcome(last, Verdict.ERROR, error="ValueError: in a message"))
    texts = ("in args", "in a message", "nowhere")
    [floor] = {client.inspector.page({"brief_text": each}, 5).searched_down_to for each in texts}
    assert floor


def test_a_text_search_stops_at_its_bytes_and_says_how_far_it_got(client):
    ids = client.enqueue_many(
        NewJob("k", word + "x" * 1_000_000) for word in ["needle", *"abcdefg"]
    )
    page = client.inspector.page({"text": "needle"}, 50)
    assert (page.jobs, page.searched_down_to) == ([], page.next_before)
    assert page.searched_down_to in ids[1:]
    assert page.searched_back_to == client.get(page.searched_down_to).created_at
    assert client.inspector.count({"text": "needle"}) == (0, False)
    assert paged(client, {"text": "needle"}) == ids[:1]


def test_the_search_box_tells_what_a_text_names(client):
    first = client.enqueue("mail.send", queue="mail")
    client.enqueue("export", ordering_key=str(first), tags={"customer": "c:7"})
    register(client, "host:12:ab", 1)

    def named(text):
        return [(label, where) for label, where, _ in client.inspector.lookup(text)]

    assert client.inspector.lookup(f" {first} ") == [
        ("id", {"after_id": first - 1, "before_id": first + 1}, (1, True)),
        ("key", {"key": str(first)}, (1, True)),
    ]
    for text in ("customer=c:7", "customer: c:7", "c:7"):
        assert named(text) == [("tag", {"tags": {"customer": "c:7"}})]
    assert named("mail") == [("kind", {"kind": "mail.send"}), ("queue", {"queue": "mail"})]
    sql(client.store, "UPDATE {schema}.job SET worker = 'host:12:ab', state = {running}")
    assert named("host") == [("worker", {"worker": "host:12:ab"})]
    for text in ("", "nothing", "\0", "9" * 19, "x" * 999, "=", "a=\ud800"):
        assert named(text) == []


@pytest.fixture
async def failed(client, pump):
    """Six orders that were not found in two queues, the same of another kind, and a timeout."""
    jobs = [NewJob("ship", queue="ab"[n % 2]) for n in range(6)]
    ids = client.enqueue_many([*jobs, NewJob("bill", queue="a"), NewJob("ship", queue="a")])
    await pump.claim("a"), await pump.claim("b")
    for job in ids[:7]:
        fail(pump, {job: f"LookupError: Order {job} not found\n\nTraceback {job}"})
    fail(pump, {ids[7]: "Timed out after 5 s."})
    return ids


def outline(found):
    return [(group.kind, group.pattern, group.count) for group in found.groups]


GROUPS = [
    ("ship", "LookupError: Order * not found", 6),
    ("ship", "Timed out after * s.", 1),
    ("bill", "LookupError: Order * not found", 1),
]


@pytest.mark.parametrize("recurses", [True, False])
async def test_failures_are_grouped_by_kind_and_error(client, failed, monkeypatch, recurses):
    monkeypatch.setattr(
        type(client.store), "recurses_with_limit", recurses and client.store.recurses_with_limit
    )
    groups = client.inspector.failure_groups
    assert sql(client.store, "SELECT id FROM {schema}.history WHERE error_group IS NULL") == []
    found = groups()
    assert outline(found) == GROUPS
    assert (found.total, found.searched_down_to) == (3, None)
    first, last = client.get(failed[0]), client.get(failed[5])
    top = found.groups[0]
    assert (top.first_seen, top.last_seen) == (first.finished_at, last.finished_at)
    assert (top.queues, top.is_exact, top.example_id) == (["a", "b"], True, last.id)
    assert top.example_error == f"LookupError: Order {last.id} not found"
    assert client.inspector.find({"kind": "ship", "error_group": top.key}, 50) == failed[5::-1]

    assert outline(groups(order="newest", limit=1)) == GROUPS[1:2]
    assert outline(groups({"kind": "bill"})) == GROUPS[2:]
    assert outline(groups({"ended_since": last.finished_at}))[2][2] == 1
    assert outline(groups({"queue": "b"})) == [(*GROUPS[0][:2], 3)]
    assert outline(groups({"state": "pending"})) == []


async def test_failures_that_an_older_release_stored_are_grouped_too(client, failed, monkeypatch):
    before = client.inspector.failure_groups()
    sql(client.store, "UPDATE {schema}.history SET error_group = NULL WHERE id > :id", id=failed[2])
    assert client.inspector.failure_groups() == before
    monkeypatch.setattr(failures, "_MOST_UNGROUPED", 2)
    assert client.inspector.failure_groups().searched_down_to == failed[-2]
    assert client.inspector.failure_groups(exact=True) == before
    monkeypatch.setattr(failures, "_BATCH", 2)
    failures.group_the_rest(client.store, 60)
    assert client.inspector.failure_groups() == before


async def test_a_count_that_was_cut_short_says_so(client, failed, monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_COUNT", 9)
    monkeypatch.setattr(failures, "_COUNTING_SECONDS", 0)
    groups = client.inspector.failure_groups
    assert [(each.count, each.is_exact) for each in groups().groups[:2]] == [(3, False), (1, True)]
    assert outline(groups(exact=True)) == GROUPS
    monkeypatch.setattr(failures, "_MOST_GROUPS", 2)
    monkeypatch.setattr(failures, "_MOST_READ", 5)
    found = groups()
    assert found.searched_down_to == failed[3]
    assert not any(each.is_exact for each in found.groups)
    assert outline(groups({"before_id": failed[3]})) == [(*GROUPS[0][:2], 3)]


def test_a_batch_has_the_time_of_its_ids_however_long_it_takes(client):
    client.enqueue_many(NewJob("a", coalesce_key=str(n)) for n in range(50))
    assert len({job.created_at for job in client.jobs()}) == 1


def test_a_time_long_ago_or_far_ahead_is_only_a_wide_filter(client):
    job = client.enqueue("a")
    wide = {"since": datetime.min.replace(tzinfo=UTC), "until": datetime(9000, 1, 1, tzinfo=UTC)}
    assert client.inspector.find(wide, 5) == client.inspector.find({"since": "36500d"}, 5) == [job]


async def test_a_backlog_does_not_hide_the_jobs_that_have_run(client, pump, low_bounds):
    done, retrying, running, unserved = ids = client.enqueue_many([NewJob("a")] * 4)
    assert sorted(await pump.claim()) == ids
    pump.succeed(done)
    pump.settle(
        pump.outcome(retrying, Verdict.ERROR, error="ValueError: again"),
        pump.outcome(unserved, Verdict.UNSERVED),
    )
    worker = {"worker": client.get(done).worker}
    assert [job.id for job in client.jobs(**worker)] == [running, retrying, done]
    client.enqueue_many([NewJob("a")] * 200)
    for where, found in ((worker, [running, retrying, done]), ({"retrying": True}, [retrying])):
        page = client.inspector.page(where, 10)
        assert ([job.id for job in page.jobs], page.next_before) == (found, None)
        assert search.find(client.store, where, 10, oldest_first=True) == found[::-1]


async def test_a_search_for_a_worker_does_not_walk_the_jobs_from_before_it(
    client, pump, low_bounds, monkeypatch
):
    ids = client.enqueue_many([NewJob("a", queue="a")] * 90)
    pump.succeed(*await pump.claim("a"))
    update = "UPDATE {schema}.history SET %s WHERE id {in :ids}"
    sql(client.store, update % "created_at = 1", ids=ids[:70])
    sql(client.store, update % "finished_at = 1", ids=ids[1:70])
    sql(client.store, update % "worker = 'slow'", ids=[ids[0], ids[80]])
    register(client, "slow", 60)
    monkeypatch.setattr(filtering, "_LARGEST_BUDGET", 5)
    reached, go_past = [], candidates.Candidates.go_past
    monkeypatch.setattr(
        candidates.Candidates, "go_past", lambda *given: (reached.append(given[1]), go_past(*given))
    )
    assert [job.id for job in client.jobs(worker="slow")] == [ids[80], ids[0]]
    assert min(reached) > ids[60]
