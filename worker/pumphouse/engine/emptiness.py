"""Whether a worker that is to run until its queues are empty may stop."""

from collections import Counter
from collections.abc import Collection

from pumphouse.engine import permits, queues
from pumphouse.engine.transaction import pump_transaction
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_SAMPLE = 200


@pump_transaction(Mode.READ)
def is_empty(session: Session, names: list[str], kinds: Collection[str]) -> bool:
    """Whether no job of these queues is running, due, or about to be released by a review.

    What waits in a paused queue does not count. Nor does a job that has been put back for want of a
    handler, unless its kind is one of `kinds`.
    """
    settings = [each for each in queues.all_settings(session) if each.name in names]
    paused = {each.name for each in settings if each.paused}
    for each in settings:
        is_rated = each.limits.rate_per_key and not each.paused
        if is_rated and permits.outlook(session, each.name, _SAMPLE) != (0, None):
            return False
    unserved: Counter[tuple[str, int]] = Counter()
    rows = session.run_many(_sql.unfinished, [{"queue": name, "count": _SAMPLE} for name in names])
    for queue, state, kind, is_unserved in rows:
        if queue not in paused or state == StoredState.RUNNING:
            if not is_unserved or kind in kinds:
                return False
            unserved[queue, state] += 1
    return _SAMPLE not in unserved.values()  # A full sample may hide a job that counts.
