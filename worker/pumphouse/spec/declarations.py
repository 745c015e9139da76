"""The schedules and limits that a WorkerGroup declares."""

from typing import Any

import msgspec

from pumphouse.model import schedules
from pumphouse.model.declarations import Declarations
from pumphouse.model.jobs import DEFAULT_QUEUE
from pumphouse.model.queues import Limits
from pumphouse.spec.model import WorkerGroup

_LIMIT_NAMES = [field.name for field in msgspec.structs.fields(Limits)]


def declarations_of(
    group: WorkerGroup, queues_by_kind: dict[str, str] | None = None
) -> Declarations:
    """What the group keeps in the store. An invalid cron, time zone or rate raises InvalidInput.

    A group that lists no queues serves only those of its handlers, which `queues_by_kind` names.
    """
    spec = group.spec
    limits = {}
    for queue in spec.queues:
        if queue.declares_settings:
            changes: Any = {name: getattr(queue, name) for name in _LIMIT_NAMES}
            changes["ordering_on_failure"] = (queue.ordering_on_failure or "").lower() or None
            limits[queue.name] = Limits().changed(changes)
    defined = []
    for each in spec.schedules:
        rules: dict[str, Any] = {"catch_up": each.catch_up.lower(), "overlap": each.overlap.lower()}
        served = spec.queues[0].name if spec.queues else (queues_by_kind or {}).get(each.kind)
        defined.append(
            schedules.define(
                each.name,
                each.cron,
                each.kind,
                every=each.every,
                args=each.args,
                timezone=each.timezone,
                queue=each.queue or served or DEFAULT_QUEUE,
                priority=each.priority,
                max_attempts=each.max_attempts,
                timeout=each.timeout,
                expires=each.expires,
                on_failure=each.on_failure,
                tags=each.tags,
                **rules,
            )
        )
    return Declarations(group.owner, tuple(defined), limits)
