"""The workload's step for searches and groups of failures, and the bounds that it lowers."""

from pumphouse import NewJob
from pumphouse.engine import candidates, failures, filtering, lookup, paging, search
from pumphouse.model import filters
from pumphouse.model.failures import group_of, key_of
from tests.costs.backlog import new_key
from tests.support.store_access import sql

BOUNDS = [
    (candidates, "_MOST_REVIEWS", 10),
    (candidates, "_WORTH_HALVING", 100),
    (candidates, "_CLOSE_ENOUGH", 20),
    (failures, "_FIRST_COUNT", 10),
    (failures, "_COUNTING_SECONDS", 0),
    (failures, "_EFFORT", 40),
    (failures, "_QUEUES_FROM", 10),
    (filtering, "_FIRST_BUDGET", 10),
    (lookup, "_EFFORT", 20),
    (lookup, "_RECENT_JOBS", 10),
    (paging, "EFFORT", 40),
]


async def search_in_every_way(client, pump):
    key, inspector, group = new_key(), client.inspector, key_of(group_of("broken"))
    jobs = client.enqueue_many(NewJob("kind", tags={"a": key}, **{n: key}) for n in filters.KEYS)
    pump.fail(*await pump.claim())
    jobs.append(client.enqueue("kind", tags={"a": key}, delay=3600))
    sql(client.store, "UPDATE {schema}.history SET error_group = NULL WHERE id = :id", id=jobs[0])
    # These have an index, so they are tried with no bound at all.
    for where in ({"tags": {"a": key}}, *({name: key} for name in (*filters.KEYS, "key"))):
        for oldest_first in (False, True):
            assert search.find(client.store, where, 100, oldest_first)
    search.find(client.store, {"error_group": group}, 1, oldest_first=True)
    for where in (
        *({name: "1h"} for name in filters.TIMES),
        *({name: flag} for name in ("due", "retrying") for flag in (True, False)),
        *({name: "broken"} for name in ("text", "brief_text", "worker")),
        *({"error_group": group}, {"state": "failed", "text": "broken"}, {"text": "é"}),
        *(
            {"ended_until": "1h", "kind": "none"},
            {"due": False, "kind": "none", "queue": "limited"},
        ),
        {"state": "failed", "brief_text": "kind"},
    ):
        inspector.page(where, 2)
    client.enqueue_many([NewJob("kind", tags={"a": key}, delay=3600)] * 40)
    behind_a_backlog = {"worker": "broken", "state": "pending", "after_id": jobs[-1]}
    for oldest_first in (False, True):
        search.find(client.store, behind_a_backlog, 1, oldest_first)
    for text in (key, "none"):
        inspector.lookup(text)
    for where in ({}, {"tags": {"a": key}}):
        inspector.failure_groups(where)
    failures.group_the_rest(client.store, 0)
    client.delete_many(tags={"a": key})
