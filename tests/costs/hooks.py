"""The workload's step for `on_failure` and `on_parent_failure`."""

from pumphouse import NewJob
from pumphouse.engine import handlers
from pumphouse.model.declarations import HandlerSettings
from tests.costs.backlog import new_key


async def fire_hooks(client, pump):
    kind = new_key()
    for hook in (None, "hook"):
        handlers.declare(client.store, {kind: HandlerSettings("default", 0, hook)}, "by hand")
    first = NewJob("kind", on_failure="hook", tags={"name": new_key()})
    ids = client.enqueue_many([first, NewJob("kind", depends_on=[first])])
    pump.fail(*await pump.claim())
    client.retry(ids[0])
    pump.fail(*await pump.claim())
    ids.append(client.enqueue(kind, depends_on=ids[1:]))
    ids.append(client.enqueue("kind", depends_on=ids[:1], on_parent_failure="cancel"))
    pump.succeed(*await pump.claim())
    assert [client.get(each).state for each in ids] == ["failed", *["cancelled"] * 3]
