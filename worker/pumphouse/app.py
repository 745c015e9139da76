"""An application's handlers, and the typed way to enqueue for each."""

import inspect
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import SimpleNamespace
from typing import (
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    TypeVar,
    Unpack,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)
from weakref import WeakSet

from msgspec import structs

from pumphouse.client.async_client import AsyncClient
from pumphouse.client.client import NO_ARGS, Client
from pumphouse.errors import ConfigurationError, InvalidInput
from pumphouse.job import Job
from pumphouse.model import payloads, schedules, validation, values
from pumphouse.model.declarations import Codebase, Declarations, HandlerSettings
from pumphouse.model.durations import Duration, positive_seconds, seconds
from pumphouse.model.inserts import EnqueueHook, TypedJob
from pumphouse.model.jobs import DEFAULT_QUEUE, HasKind, JobOptions, NewJob
from pumphouse.model.payloads import PayloadType, annotations, decoders, records
from pumphouse.model.retries import DEFAULT_POLICY, Policy
from pumphouse.model.schedules import Schedule, ScheduleOptions
from pumphouse.stores import Location, Password, Store, passwords
from pumphouse.util import frames

A = TypeVar("A")
R = TypeVar("R")

Context = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
Lifespan = Callable[["App"], Context]
Middleware = (
    Callable[[Job[Any], Callable[[], Awaitable[Any]]], Awaitable[Any]]
    | Callable[[Job[Any]], Context]
)


class Batching(NamedTuple):
    max_size: int
    max_wait: float


@dataclass(frozen=True, eq=False)
class Handler(Generic[A, R]):
    """A registered function. Calling it calls the function."""

    app: "App"
    function: Callable[[Job[A]], R]
    kind: str
    defaults: JobOptions
    policy: Policy
    process: bool
    grace: float
    # A child process imports these modules to register the handler again.
    modules: Sequence[str] = field(repr=False)
    # These are the local variables that the function's annotation refers to.
    local_names: dict[str, Any] = field(repr=False)
    batching: Batching | None = None  # With this, the function takes a list of jobs.

    def __call__(self, job: Job[A]) -> R:
        return self.function(job)

    def new(self, args: A = NO_ARGS, **options: Unpack[JobOptions]) -> NewJob:
        """Build a job of this kind, to pass to `enqueue_many`."""
        options = self.defaults | options
        return TypedJob(self.kind, args, args_type=self._args_type_if_known(), **options)

    def enqueue(
        self, args: A = NO_ARGS, *, connection: object = None, **options: Unpack[JobOptions]
    ) -> int:
        options = self.defaults | options
        encoded = self.encode(args)
        return self.app.client.enqueue(self.kind, encoded, connection=connection, **options)

    async def enqueue_async(
        self, args: A = NO_ARGS, *, connection: object = None, **options: Unpack[JobOptions]
    ) -> int:
        options = self.defaults | options
        return await self.app.async_client.enqueue(
            self.kind, self.encode(args), connection=connection, **options
        )

    def encode(self, args: A) -> payloads.Encoded:
        """Raises InvalidInput unless the function would receive these args as they are."""
        return payloads.Encoded(payloads.encode(args, "args", self._args_type_if_known()), args)

    @property
    def settings(self) -> HandlerSettings:
        hook = self.defaults.get("on_failure")
        return HandlerSettings(
            self.defaults["queue"], self.defaults["priority"], str(hook) if hook else None
        )

    @cached_property
    def args_type(self) -> PayloadType:
        """The `T` of the function's `Job[T]`. Raises ConfigurationError if it cannot be used."""
        try:
            annotation = self._job_annotation()
            if self.batching and get_origin(annotation) is not Job and get_args(annotation):
                annotation = annotations.unwrapped(get_args(annotation)[0])
            if get_origin(annotation) is Job:
                return PayloadType(get_args(annotation)[0])
        except decoders.UNUSABLE_ANNOTATION as error:
            raise ConfigurationError(
                f'The annotation of the handler for "{self.kind}" cannot be used: {error}. Import'
                " the type at the top of the module, outside TYPE_CHECKING, or annotate the job as"
                " plain Job."
            ) from None
        is_args = records.is_record(annotation) or decoders.uses_pydantic(annotation)
        if is_args and annotation is not Job:
            name = getattr(annotation, "__name__", annotation)
            raise ConfigurationError(
                f'The handler of "{self.kind}" is given the job, not its args: annotate it as'
                f" Job[{name}], and read job.args."
            )
        return PayloadType(Any)

    def _args_type_if_known(self) -> PayloadType | None:
        """A producer may lack a type that only its workers import, or that is defined later."""
        try:
            return self.args_type
        except ConfigurationError:
            return None

    def _job_annotation(self) -> Any:
        inner = inspect.unwrap(getattr(self.function, "func", self.function))
        scope = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
        [job, *_] = inspect.signature(self.function).parameters.values()
        # Only the job's annotation is resolved, as the return type may be a TYPE_CHECKING import.
        holder = SimpleNamespace(__annotations__={"job": job.annotation})
        scope = {"Job": Job} | scope
        hints = get_type_hints(holder, scope, self.local_names, include_extras=True)
        return annotations.unwrapped(hints["job"])


class App:
    """Handlers and schedules. It connects when it first enqueues, not when it is imported."""

    # A child process looks here for its own copy of its worker's app.
    instances: ClassVar["WeakSet[App]"] = WeakSet()

    def __init__(
        self,
        url: str | Location | Store | None = None,
        *,
        schema: str | None = None,
        password: Password | None = None,
        name: str | None = None,
        lifespan: Lifespan | None = None,
        middleware: Sequence[Middleware] | None = None,
        on_enqueue: Sequence[EnqueueHook] = (),
    ) -> None:
        """`name` owns the app's schedules. It defaults to the module and a hash of them."""
        self._url = url
        self.schema = schema
        if password is not None:
            passwords.check_function(password)
        self.password = password
        caller = frames.caller_frame()
        self.module: str = caller.f_globals.get("__name__", "app")
        self._path = caller.f_code.co_filename
        self.lifespan = lifespan
        self.middleware = list(middleware or ())
        if callable(on_enqueue) or any(
            not callable(each) or inspect.iscoroutinefunction(each) for each in on_enqueue
        ):
            raise ConfigurationError("on_enqueue takes a list of plain functions of a NewJob.")
        self.on_enqueue = list(on_enqueue)
        self.handlers: dict[str, Handler[Any, Any]] = {}
        self._name = name
        self._schedules: dict[str, Schedule] = {}
        self._own_client: AsyncClient | None = None
        self._worker_clients: list[AsyncClient] = []
        self._lock = threading.Lock()
        self.instances.add(self)

    @property
    def url(self) -> str | Location | Store | None:
        return self._url

    def handler(
        self,
        kind: str,
        *,
        queue: str = DEFAULT_QUEUE,
        priority: int = 0,
        max_attempts: int = DEFAULT_POLICY.max_attempts,
        timeout: Duration | None = None,
        retry_delay: Duration = DEFAULT_POLICY.retry_delay,
        retry_factor: float = DEFAULT_POLICY.retry_factor,
        process: bool = False,
        grace: Duration | None = None,
        expires: Duration | None = None,
        on_failure: str | HasKind | None = None,
    ) -> Callable[[Callable[[Job[A]], R]], Handler[A, R]]:
        """Register a function for a kind of job. With `process`, it runs in a child process."""
        if callable(kind):
            raise ConfigurationError('@app.handler needs a kind: write @app.handler("email.send").')
        if not isinstance(retry_factor, int | float) or not 1 <= retry_factor <= 100:
            raise InvalidInput(f"retry_factor {retry_factor!r} is not allowed: give 1 to 100.")
        if grace is not None and not process:
            raise ConfigurationError("grace is the time before a kill, so it needs process=True.")
        to_stop = 5.0 if grace is None else seconds(grace, "grace")
        policy = Policy(
            validation.integer(max_attempts, "max_attempts"),
            None if timeout is None else positive_seconds(timeout, "timeout"),
            positive_seconds(retry_delay, "retry_delay"),
            retry_factor,
            None if expires is None else positive_seconds(expires, "expires"),
        )
        defaults = JobOptions(
            queue=validation.name(queue, "queue"),
            priority=validation.integer(priority, "priority", -validation.MAX_INT),
        )
        if policy.expires:
            defaults["expires"] = policy.expires
        if on_failure is not None:
            defaults["on_failure"] = values.KIND.check(on_failure, "on_failure")

        def register(function: Callable[[Job[A]], R]) -> Handler[A, R]:
            if validation.name(kind, "kind") in self.handlers:
                raise ConfigurationError(f'The kind "{kind}" has a handler already: rename one.')
            # Stacked decorators register one function for several kinds.
            if isinstance(function, Handler):
                function = function.function
            try:
                inspect.signature(function).bind(None)
            except TypeError:
                raise ConfigurationError(
                    f'The handler of "{kind}" must take one argument, the job.'
                ) from None
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise ConfigurationError(f'The handler of "{kind}" must return, not yield.')
            caller = frames.caller_frame()
            modules = frames.modules_being_imported(caller)
            local_names = frames.annotation_locals(function, caller)
            self.handlers[kind] = Handler(
                self, function, kind, defaults, policy, process, to_stop, modules, local_names
            )
            return self.handlers[kind]

        return register

    def batch_handler(
        self, kind: str, *, max_size: int = 100, max_wait: Duration = 0.05, **options: Any
    ) -> Callable[[Callable[[list[Job[A]]], Any]], Handler[A, Any]]:
        """Register a function that takes a list of jobs. The other options are `handler`'s.

        It returns nothing, or a list with a result or an exception for each job.
        """
        if callable(kind):
            raise ConfigurationError('@app.batch_handler needs a kind, as in ("event.store").')
        if options.get("process"):
            raise ConfigurationError("A batch handler cannot have process=True: remove it.")
        size = validation.integer(max_size, "max_size", most=10_000)
        batching = Batching(size, seconds(max_wait, "max_wait"))
        register_as_usual = self.handler(kind, **options)

        def register(function: Any) -> Handler[A, Any]:
            usual: Handler[A, Any] = register_as_usual(function)
            local_names = frames.annotation_locals(usual.function, frames.caller_frame())
            self.handlers[kind] = replace(usual, batching=batching, local_names=local_names)
            return self.handlers[kind]

        return register

    def schedule(
        self,
        name: str,
        cron: Handler[Any, Any] | str | None = None,
        handler: Handler[Any, Any] | str | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> None:
        """Declare a schedule for a handler or a kind. Workers of this app keep it in the store.

        With `every`, leave `cron` out: `app.schedule("poll", poll, every="5m")`.
        """
        if name in self._schedules:
            raise ConfigurationError(f'The schedule "{name}" is declared twice: rename one.')
        expression, handler = schedules.cron_and_kind(cron, handler, options)
        kind = values.KIND.check(handler, "handler")
        if known := self.handlers.get(kind):
            options = cast(ScheduleOptions, {**known.defaults, **options})
        if target := handler if isinstance(handler, Handler) else known:
            options["args"] = target.encode(options.get("args", NO_ARGS))
        self._schedules[name] = schedules.define(name, expression, kind, **options)

    @property
    def queues(self) -> list[str]:
        return list(dict.fromkeys(each.defaults["queue"] for each in self.handlers.values()))

    @property
    def declarations(self) -> Declarations:
        own = tuple(self._schedules.values())
        handlers = {kind: each.settings for kind, each in self.handlers.items()}
        if not self._name:
            module = self.module[: validation.MAX_NAME]
            codebase = Codebase(module, self._path, frozenset(self.handlers))
            return structs.replace(Declarations.of_unnamed_app(codebase, own), handlers=handlers)
        return Declarations(f"app/{self._name}"[: validation.MAX_KEY], own, handlers=handlers)

    @property
    def client(self) -> Client:
        return self.async_client.blocking

    @property
    def async_client(self) -> AsyncClient:
        """The client of the worker or sandbox that hosts the app, or else one on its own URL."""
        if self._worker_clients:
            return self._worker_clients[-1]
        with self._lock:
            if not self._own_client:
                self._own_client = AsyncClient(self.url, schema=self.schema, password=self.password)
                self._own_client.blocking.on_enqueue = self.on_enqueue
            return self._own_client

    # An App for a framework, such as Django, overrides the members below.

    has_test_database = False  # When this is true, a Sandbox uses the app's own store.
    batch_middleware: Sequence[Middleware] = ()  # This wraps a whole batch, and is given its list.

    @staticmethod
    def call_on_shared_thread(function: Callable[..., Any], *args: object) -> Any:
        """Make a call that a job has given to `asyncio.to_thread`."""
        return function(*args)

    @staticmethod
    def load() -> None:
        """Import whatever registers handlers. A worker calls this before it reads them."""

    def find(self, kind: str) -> Handler[Any, Any] | None:
        """Look for a kind that had no handler when the worker started. This runs on a thread."""
        return self.handlers.get(kind)

    def prepare(self, store: Store, concurrency: int) -> None:
        """Get ready for a worker, or refuse its store. This runs on a thread, before any claim."""

    def client_on(self, store: Store) -> AsyncClient:
        """The client for handlers that run on this store. The worker closes it."""
        return AsyncClient(store)

    @contextmanager
    def using(self, client: AsyncClient) -> Iterator[None]:
        """Within the block, the app enqueues through this client."""
        client.blocking.on_enqueue = self.on_enqueue
        self._worker_clients.append(client)
        try:
            yield
        finally:
            self._worker_clients.remove(client)

    def close(self) -> None:
        """Close the app's own connections. It opens new ones if it is used again."""
        with self._lock:
            client, self._own_client = self._own_client, None
        if client:
            client.blocking.close()
