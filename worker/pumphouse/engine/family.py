"""Reads the dependencies around jobs: to draw them, and to tell what an action will reach."""

from collections import Counter
from collections.abc import Iterable, Iterator

from pumphouse.engine import children as step_children
from pumphouse.engine import dependencies
from pumphouse.engine.transaction import transaction
from pumphouse.model.actions import MOST_JOBS
from pumphouse.model.family import Family, Generation, Link, Member
from pumphouse.model.jobs import State
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_MOST_CHILDREN = 1_000
_IDS_A_READ = 5_000
_GENERATIONS = 3
_LISTED = 50
# Those that hold a child up come first.
_URGENCY = (State.FAILED, State.CANCELLED, None, State.BLOCKED, State.RUNNING, State.PENDING)


@transaction(Mode.READ)
def members(session: Session, ids: list[int]) -> dict[int, Member]:
    found: dict[int, Member] = {}
    for start in range(0, len(ids), _IDS_A_READ):
        some = ids[start : start + _IDS_A_READ]
        for statement in (_sql.live, _sql.ended):
            for job_id, state, *rest in session.run(statement, ids=some) if some else ():
                found[job_id] = Member(job_id, State(state), *rest)
            some = [each for each in some if each not in found]
    return {each: found.get(each) or Member(each, None) for each in ids}


@transaction(Mode.READ)
def children(session: Session, ids: list[int], count: int = MOST_JOBS) -> list[Link]:
    return [
        Link(parent, child) for parent, child, _ in dependencies.children_of(session, ids, count)
    ]


awaited = transaction(Mode.READ)(step_children.cancelled_with)


@transaction(Mode.READ)
def suspended(session: Session, ids: list[int], but_sleepers: bool) -> set[int]:
    return set(session.column(_sql.suspended, ids=ids, but_sleepers=but_sleepers or None))


@transaction(Mode.READ)
def unmet_parents(session: Session, ids: list[int]) -> list[Link]:
    """The links to parents that are not known to have succeeded."""
    if dependencies.has_too_many(session, ids):
        halves = ids[: len(ids) // 2], ids[len(ids) // 2 :]
        return [link for half in halves for link in unmet_parents.within(session, half)]
    return list(map(Link._make, session.run(_sql.parents, ids=ids, unmet=1)))


@transaction(Mode.READ)
def around(session: Session, job_id: int) -> Family:
    links: set[Link] = set()

    def generations(upwards: bool) -> Iterator[Generation]:
        ids, seen = [job_id], {job_id}
        for _ in range(_GENERATIONS):
            if upwards:
                found = list(map(Link._make, session.run(_sql.parents, ids=ids)))
            else:
                found = children.within(session, ids, _MOST_CHILDREN)
            links.update(found)
            if not (new := {each.parent if upwards else each.child for each in found} - seen):
                return
            is_cut_short = not upwards and len(found) == _MOST_CHILDREN
            yield (last := _generation(members.within(session, list(new)).values(), is_cut_short))
            ids = [each.id for each in last.drawn]
            seen.update(new)
            if len(new) > _MOST_CHILDREN:  # A page has no time for a second generation like this.
                return

    return Family(list(generations(True)), list(generations(False)), links)


def _generation(found: Iterable[Member], is_cut_short: bool) -> Generation:
    rank = {state: n for n, state in enumerate(_URGENCY)}
    ordered = sorted(found, key=lambda each: (rank.get(each.state, len(rank)), each.id))
    return Generation(ordered[:_LISTED], Counter(each.state for each in ordered), is_cut_short)
