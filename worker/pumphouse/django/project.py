"""The App of a Django project."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import django
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from pumphouse.app import App, Handler
from pumphouse.client.async_client import AsyncClient
from pumphouse.django import database, internals, isolation
from pumphouse.django.store import DjangoStore
from pumphouse.errors import ConfigurationError
from pumphouse.stores import Location, Store
from pumphouse.util.threads import running_loop


class DjangoApp(App):
    has_test_database = True
    batch_middleware = (isolation.with_own_orm_thread, isolation.as_request)
    call_on_shared_thread = staticmethod(isolation.call_as_request)

    @property
    def url(self) -> Location:
        if database.is_in_memory():
            raise ConfigurationError(
                "A worker cannot reach an in-memory database: give DATABASES a file, or in a test"
                " use pumphouse.testing.Sandbox."
            )
        return database.location()

    @staticmethod
    def load() -> None:
        database.options()
        isolation.check_asgiref()
        internals.guard_atomic_blocks()
        if running_loop():  # Modules may query as they are imported.
            isolation.call_outside_loop(_import_project)
        else:
            _import_project()

    @property
    def queues(self) -> list[str]:
        named = [queue for each in _task_backends() for queue in each.get("QUEUES") or ["default"]]
        return list(dict.fromkeys([*super().queues, *named]))

    def find(self, kind: str) -> Handler[Any, Any] | None:
        """A Django task's kind is its path, and it may be in a module that nothing has imported."""
        module, _, name = kind.rpartition(".")
        # Whoever can enqueue chooses the kind, so only the project's own apps are searched.
        is_own = all(part.isidentifier() and part[:2] != "__" for part in module.split("."))
        if kind not in self.handlers and is_own and apps.get_containing_app_config(module):
            try:
                exists = find_spec(module) is not None
            except ModuleNotFoundError:
                exists = False
            if exists:
                import_module(module)
        if kind not in self.handlers and module in sys.modules and _task_backends():
            from pumphouse.django.backend import register

            # A task that is declared for another backend can come here through `using`.
            register(vars(sys.modules[module]).get(name))
        return self.handlers.get(kind)

    @property
    def async_client(self) -> AsyncClient:
        if self._worker_clients:
            return self._worker_clients[-1]
        location = database.location()
        with self._lock:
            if self._own_client is None or self._own_client.store.location != location:
                self._own_client = AsyncClient(DjangoStore(database.own_store(location)))
                self._own_client.blocking.on_enqueue = self.on_enqueue
            return self._own_client

    def prepare(self, store: Store, concurrency: int) -> None:
        with database.own_store(database.location()) as own:
            if (store.database, store.schema) != (own.database, own.schema) or (
                store.location != own.location and store.identity() != own.identity()
            ):
                raise ConfigurationError(
                    f'The worker was given the schema "{store.schema}" in {store.describe()}, but'
                    f' Django enqueues to "{own.schema}" in {own.describe()}: make them agree.'
                )
        database.prepare_for_worker(store)
        database.fit_pools(concurrency + 32)  # A loop's default executor has at most 32 threads.

    def client_on(self, store: Store) -> AsyncClient:
        return AsyncClient(self.async_client.store)

    def close(self) -> None:
        with self._lock:
            client, self._own_client = self._own_client, None
        if client:
            client.blocking.close()
            client.store.close()


def _import_project() -> None:
    if not apps.ready:
        django.setup()
    with isolation.as_request():
        autodiscover_modules("jobs", "tasks")


def _task_backends() -> list[dict[str, Any]]:
    configured = getattr(settings, "TASKS", {}).values()
    return [each for each in configured if each.get("BACKEND", "").startswith("pumphouse.")]
