"""Background jobs from the database you already have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pumphouse.app import App as App
    from pumphouse.app import Handler as Handler
    from pumphouse.client.async_client import AsyncClient as AsyncClient
    from pumphouse.client.client import Client as Client
    from pumphouse.errors import ConfigurationError as ConfigurationError
    from pumphouse.errors import InvalidInput as InvalidInput
    from pumphouse.errors import JobNotFound as JobNotFound
    from pumphouse.errors import LeaseLost as LeaseLost
    from pumphouse.errors import OwnershipConflict as OwnershipConflict
    from pumphouse.errors import PumphouseError as PumphouseError
    from pumphouse.errors import ScheduleNotFound as ScheduleNotFound
    from pumphouse.errors import SchemaMismatch as SchemaMismatch
    from pumphouse.errors import StepError as StepError
    from pumphouse.errors import StoreBusy as StoreBusy
    from pumphouse.errors import StoreError as StoreError
    from pumphouse.errors import StoreUnavailable as StoreUnavailable
    from pumphouse.errors import Suspended as Suspended
    from pumphouse.errors import WaitTimeout as WaitTimeout
    from pumphouse.job import Fail as Fail
    from pumphouse.job import Job as Job
    from pumphouse.job import JobTimeout as JobTimeout
    from pumphouse.job import Retry as Retry
    from pumphouse.job import Snooze as Snooze
    from pumphouse.model.jobs import JobRecord as JobRecord
    from pumphouse.model.jobs import NewJob as NewJob
    from pumphouse.model.jobs import State as State
    from pumphouse.model.on_failure import Failure as Failure
    from pumphouse.pump.worker import Worker as Worker
    from pumphouse.stores import open_store as open_store

# Imported on first use, so that the command starts fast and a producer never loads the pump.
_MODULES = {
    "app": "App Handler",
    "client.async_client": "AsyncClient",
    "client.client": "Client",
    "errors": "ConfigurationError InvalidInput JobNotFound LeaseLost OwnershipConflict"
    " PumphouseError ScheduleNotFound SchemaMismatch StepError StoreBusy"
    " StoreError StoreUnavailable Suspended WaitTimeout",
    "job": "Fail Job JobTimeout Retry Snooze",
    "model.on_failure": "Failure",
    "model.jobs": "JobRecord NewJob State",
    "pump.worker": "Worker",
    "stores": "open_store",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'pumphouse' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"pumphouse.{_HOMES[name]}"), name)
        return globals()[name]
