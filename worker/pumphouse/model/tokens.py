"""A lease's token, in the form that an application in another language gets and gives back.

It is the job's id, a hyphen and the lease's number. The jobs of one claim share that number, so
the id ties a token to one job. The hyphen keeps JavaScript from rounding it as a number. Each
store's `complete_job` reads the same form.
"""

import re

from pumphouse.errors import InvalidInput, LeaseLost
from pumphouse.model.validation import MAX_ID

FORMAT = b"%d-%d"
_PATTERN = re.compile(r"([0-9]{1,19})-([0-9]{1,19})")


def lease_number(token: str, job_id: int) -> int:
    """The number that the store keeps for this token, which must be one of this job's."""
    if not (parts := _PATTERN.fullmatch(token)):
        raise InvalidInput(
            f"The token {token!r:.60} is malformed: pass the delivery's ce-token on unchanged."
        )
    if int(parts[1]) != job_id or int(parts[2]) > MAX_ID:
        raise LeaseLost(f"The token is not one of job {job_id}: use the one that came with it.")
    return int(parts[2])
