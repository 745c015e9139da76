"""Makes a Worker from the command's options, a WorkerGroup and an app, in order of precedence."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pumphouse.app import App
from pumphouse.cli.process import app_loader
from pumphouse.client.async_client import AsyncClient
from pumphouse.model.trials.record import Revision
from pumphouse.pump.worker import Worker
from pumphouse.runners.base import Runner
from pumphouse.stores.location import Location
from pumphouse.stores.registry import store_for

if TYPE_CHECKING:
    from pumphouse.spec import WorkerGroup


@dataclass(frozen=True, kw_only=True)
class Plan:
    app: str | None
    http: str | None
    group: "WorkerGroup | None"
    in_pod: bool
    url: str | None
    schema: str | None
    listen_url: str | None
    settings: dict[str, Any]  # These are keyword arguments for Worker.
    api_port: int | None
    until_empty: bool = False

    @property
    def enqueue_port(self) -> int | None:
        api = self.group.spec.api if self.group else None
        return self.api_port or (api.port if api else None)

    def handlers(self) -> App | Runner:
        """What runs the jobs. For a Python app, this imports it."""
        app, http = self.app, self.http
        if self.group and not (app or http):
            handler = self.group.spec.handler
            app = handler.python.app if handler.python else None
            http = handler.http.url if handler.http else None
        if app:
            return app_loader.load(app)
        from pumphouse.runners.http.runner import HttpRunner

        return HttpRunner(http or "")

    def worker(
        self, handlers: App | Runner, client: AsyncClient, recycle: Callable[[], object]
    ) -> Worker:
        app = handlers if isinstance(handlers, App) else None
        settings = self._declared(app) | self.settings
        return Worker(handlers, client.store, recycle=recycle, **settings)

    def _declared(self, app: App | None) -> dict[str, Any]:
        if self.group is None:
            return {}
        from pumphouse.spec.declarations import (
            declarations_of,  # This import loads YAML, which few workers need.
        )

        spec, handlers = self.group.spec, app.handlers if app else {}
        queues_by_kind = {kind: each.defaults["queue"] for kind, each in handlers.items()}
        python = spec.handler.python
        revision = os.environ.get("PUMPHOUSE_REVISION") if self.in_pod else None
        return {
            "queues": {queue.name: queue.weight for queue in spec.queues} or None,
            "dispatch": spec.dispatch.lower(),
            "concurrency": spec.concurrency,
            "poll_interval": float(spec.poll_interval),
            "lease": float(spec.lease),
            "drain_timeout": float(spec.drain_timeout),
            "max_jobs_per_child": python and python.max_jobs_per_child,
            "max_child_memory": python and python.max_child_memory,
            "migrate": spec.store.migrate,
            "declarations": declarations_of(self.group, queues_by_kind),
            "revision": Revision(self.group.owner, revision, spec.trial) if revision else None,
        }

    def client(self, handlers: App | Runner) -> AsyncClient:
        """The client that owns the store, which the enqueue API goes on using after a drain."""
        app = handlers if isinstance(handlers, App) else None
        declared = self.group.spec.store if self.group else None
        if self.url is not None:
            location = Location(url=self.url)
        elif declared and self.in_pod:
            # The operator scales by the group's store, so a URL in the application is ignored.
            location = Location(
                url_file=os.environ.get("PUMPHOUSE_URL_FILE") or None,
                host=declared.host,
                listen_host=declared.listen_host,
            )
            if app and isinstance(own := app.url, Location):
                location = location.or_password_of(own)
        elif app and app.url:
            if not isinstance(app.url, str | Location):  # The app was given an open store.
                schema = self.schema or (declared and declared.schema) or app.schema
                return AsyncClient(store_for(app.url, schema=schema, listen_url=self.listen_url))
            location = app.url if isinstance(app.url, Location) else Location(url=app.url)
        elif os.environ.get("PUMPHOUSE_URL") or os.environ.get("PUMPHOUSE_URL_FILE"):
            location = Location()
        else:
            location = Location(url=declared.url if declared else None)
        schemas = (self.schema, declared and declared.schema, app and app.schema, location.schema)
        return AsyncClient(
            replace(
                location,
                schema=next((each for each in schemas if isinstance(each, str)), None),
                listen_url=self.listen_url or location.listen_url,
            ),
            password=app.password if app else None,
        )
