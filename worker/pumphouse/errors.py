"""The errors that Pumphouse raises. Each message names the cause and, if it can, the fix."""


class PumphouseError(Exception):
    """The base of every error below."""


class InvalidInput(PumphouseError, ValueError):
    """A value was refused, and nothing was stored."""


class StepError(InvalidInput):
    """A step was misused or went over a limit. No retry could help, so the job fails for good."""


class Suspended(BaseException):
    """Takes a handler out of its run, because it sleeps or waits. Always let it pass."""


class ConfigurationError(PumphouseError, ValueError):
    """A URL, manifest, import path or setting cannot be used."""


class JobNotFound(PumphouseError, LookupError):
    """No retained job has that id."""


class ScheduleNotFound(PumphouseError, LookupError):
    """No schedule has that name."""


class WaitTimeout(PumphouseError, TimeoutError):
    """The time ran out before a job ended, which leaves it unaffected, or a signal came."""


class OwnershipConflict(PumphouseError):
    """A schedule or a queue's limits are declared by someone else."""


class LeaseLost(PumphouseError):
    """The job no longer belongs to this attempt, so its writes must be rolled back."""


class StoreError(PumphouseError):
    """The database refused an operation."""


class StoreUnavailable(StoreError):
    """The database cannot be reached or written just now. A write may or may not have happened."""


class StoreBusy(StoreUnavailable):
    """A lock could not be had in time. Nothing was written."""


class SchemaMismatch(StoreError):
    """The store's tables are missing, or too old or too new for this release."""
