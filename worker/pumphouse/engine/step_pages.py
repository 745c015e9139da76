"""What lists and pages show of steps. Neither reads more of a result than it shows."""

from collections.abc import Iterable
from typing import NamedTuple

from pumphouse.engine.transaction import transaction
from pumphouse.model.step_records import StepKind, StepRecord
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_WHOLE_BYTES = 4_000
_WAITS = {
    StepKind.SLEEP: "sleeping",
    StepKind.SIGNAL: "awaits a signal",
    StepKind.CHILDREN: "awaits children",
}


class Excerpt(NamedTuple):
    """A step's result as it is stored, or the start of a long one."""

    text: str
    size: int  # The whole result has this many bytes.

    @property
    def is_whole(self) -> bool:
        return self.size <= _WHOLE_BYTES


@transaction(Mode.READ)
def waits(session: Session, ids: list[int]) -> dict[int, str]:
    """For each of the jobs that is suspended, a few words for what it waits for."""
    return {job_id: _WAITS[kind] for job_id, kind in session.run(_sql.awaited, ids=ids) if kind}


@transaction(Mode.READ)
def excerpts(session: Session, job_id: int, steps: Iterable[StepRecord]) -> list[Excerpt | None]:
    def of(step: StepRecord) -> Excerpt | None:
        key = {"id": job_id, "kind": StepKind[step.kind.upper()], "name": step.name}
        rows = session.run(_sql.excerpt, **key, most=_WHOLE_BYTES)
        return next((Excerpt(text[:_WHOLE_BYTES], size) for size, text in rows), None)

    return list(map(of, steps))
