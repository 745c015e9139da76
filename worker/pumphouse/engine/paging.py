"""Pages and counts of jobs. Each reads a bounded number of rows, however many are retained."""

from pumphouse.engine import candidates, filtering, search
from pumphouse.engine.transaction import transaction
from pumphouse.model import validation
from pumphouse.model.filters import Count, JobFilter, Page
from pumphouse.model.jobs import State
from pumphouse.stores.base import Mode, Session

EFFORT = 50_000  # A page may walk this many live jobs, and as many ended ones.


@transaction(Mode.READ, timeout=10)
def page(session: Session, where: JobFilter, count: int, sharers: int = 1) -> Page:
    """Matching jobs, newest first, as far as a bounded search gets."""
    ids, floor = filtering.newest(session, where, count + 1, EFFORT // sharers)
    jobs = list(search.get_many.within(session, ids[:count], with_payloads=False).values())
    if len(ids) > count:
        return Page(jobs, ids[count - 1], None)
    reached = validation.optional_moment(floor and candidates.enqueued_at(session, floor))
    return Page(jobs, floor, floor, reached)


@transaction(Mode.READ, timeout=10)
def count(session: Session, where: JobFilter, limit: int, effort: int | None = None) -> Count:
    tables = filtering.by_table(session, where, tuple(State))
    found = {job_id for table in tables for job_id in table.find(limit + 1, effort or EFFORT)}
    is_exact = len(found) <= limit and all(table.stopped_at is None for table in tables)
    return Count(min(len(found), limit), is_exact)
