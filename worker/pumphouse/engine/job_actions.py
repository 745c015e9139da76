"""What has been done to each job by hand. The lines are pruned with their job."""

import os
import secrets
import socket
import sys
from pathlib import Path

from pumphouse.engine.transaction import transaction
from pumphouse.model import validation
from pumphouse.model.actions import JobAction, Origin
from pumphouse.stores.base import Mode, Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_LATEST = 200


def this_program() -> Origin:
    """An id below zero stands for a call that has no row in `action`."""
    program = Path(sys.argv[0]).name if sys.argv else ""
    actor = f"{program if program[:1].isalnum() else 'python'} on {socket.gethostname()}"
    if user := os.environ.get("USER"):
        actor = f"{user}, with {actor}"
    return Origin(-1 - secrets.randbits(62), actor.encode(errors="replace").decode())


def add(
    session: Session, ids: list[int], verb: str, origin: Origin, other_id: int | None = None
) -> None:
    if ids:
        session.run(
            _sql.add, ids=ids, verb=verb, action_id=origin.id, actor=origin.actor, other_id=other_id
        )


@transaction(Mode.READ)
def of_job(session: Session, job_id: int) -> list[JobAction]:
    """The latest lines, oldest first."""
    rows = session.run(_sql.of_job, id=job_id, count=_LATEST)
    return [
        JobAction(validation.moment(at), verb, actor, None if action_id < 0 else action_id, other)
        for at, verb, actor, action_id, other in reversed(rows)
    ]
