from contextlib import closing

from pumphouse import NewJob
from pumphouse.stores.sqlite import claim
from tests.support.store_access import ManualPump, sql


async def test_a_claim_passes_over_many_expired_jobs_without_the_write_lock(
    sqlite_url, client_of, monkeypatch
):
    monkeypatch.setattr(claim, "_MOST_PASSED_OVER", 3)
    client, find = client_of(sqlite_url), claim._first_unexpired
    client.enqueue_many([NewJob("kind", expires="1h")] * 5)
    sql(client.store, "UPDATE {schema}.job SET expires_at = 1")
    gone, fresh, _ = client.enqueue_many([NewJob("kind")] * 3)

    def find_beside_a_writer(session, request):
        found = find(session, request)
        client.cancel(gone)
        return found

    monkeypatch.setattr(claim, "_first_unexpired", find_beside_a_writer)
    with closing(ManualPump(client.store)) as pump:
        assert await pump.claim(count=2) == [fresh]
