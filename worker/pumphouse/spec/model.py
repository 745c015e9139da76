"""The fields of a WorkerGroup. The CRD is generated from these classes, descriptions included."""

from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, inspect

from pumphouse.model.durations import parse_duration
from pumphouse.model.tags import MAX_TAGS

API_VERSION = "pumphouse.dev/v1alpha1"
KIND = "WorkerGroup"

_INT32 = 2**31 - 1


class Seconds(float):
    """A duration in seconds that remembers how it was written."""

    text: str

    def __new__(cls, text: str) -> Self:
        self = super().__new__(cls, parse_duration(text))
        self.text = text
        return self

    def __getnewargs__(self) -> tuple[Any]:
        return (self.text,)


def _doc(description: str, **extra: str) -> Meta:
    return Meta(description=description, extra=extra or None)


def _matching(pattern: str, max_length: int, expected: str) -> Meta:
    """Text that matches a pattern, which must mean the same to Python and to the CRD's RE2."""
    return Meta(
        pattern=rf"\A(?:{pattern})\Z",
        max_length=max_length,
        extra={"pattern": pattern, "expected": expected},
    )


def unwrap(info: inspect.Type) -> tuple[inspect.Type, dict[str, Any]]:
    """A field's type without its None, and the notes that `_doc` and `_matching` attached."""
    notes: dict[str, Any] = {}
    while True:
        if isinstance(info, inspect.Metadata):
            notes |= (info.extra or {}) | (info.extra_json_schema or {})
            info = info.type
        elif isinstance(info, inspect.UnionType):
            info = info.types[0]
        else:
            return info, notes


Name = Annotated[str, Meta(min_length=1, max_length=128)]
Key = Annotated[str, Meta(min_length=1, max_length=255)]
Count = Annotated[int, Meta(ge=1, le=_INT32)]
Replicas = Annotated[int, Meta(ge=0, le=10_000)]
Port = Annotated[int, Meta(ge=1, le=65_535)]
ObjectName = Annotated[
    str,
    _matching("[a-z0-9]([-a-z0-9.]*[a-z0-9])?", 253, "lower-case letters, digits, dots and dashes"),
]
SecretKey = Annotated[str, _matching("[-._a-zA-Z0-9]+", 253, "a Secret's key, such as uri")]
SchemaName = Annotated[
    str, _matching("[a-z_][a-z0-9_]*", 63, "lower-case letters, digits and underscores")
]
Host = Annotated[
    str,
    _matching(
        r"([a-zA-Z0-9][-._a-zA-Z0-9]*|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?",
        260,
        "a host or host:port, such as db-pooler-rw:5432",
    ),
]
SqliteUrl = Annotated[
    str,
    _matching(
        "sqlite:///.+",
        1024,
        "an SQLite URL such as sqlite:////data/jobs.db; a server's URL belongs in a Secret,"
        " named by urlFrom",
    ),
]
Endpoint = Annotated[
    str, _matching(r"https?://[^\s]+", 1024, "an OTLP/HTTP address, such as http://collector:4318")
]


class _Model(msgspec.Struct, rename="camel", frozen=True):
    pass


class UrlSource(_Model, frozen=True):
    name: Annotated[ObjectName, _doc("A Secret in the group's namespace.")]
    key: Annotated[SecretKey, _doc("The key that holds the URL.")] = "uri"


class CaSource(_Model, frozen=True):
    name: Annotated[ObjectName, _doc("A Secret in the group's namespace.")]
    key: Annotated[SecretKey, _doc("The key that holds the PEM certificates.")] = "ca.crt"


class Store(_Model, frozen=True):
    url_from: Annotated[
        UrlSource | None,
        _doc("The Secret that holds the store's URL. Running pods pick up a changed value."),
    ] = None
    url: Annotated[
        SqliteUrl | None,
        _doc("In place of urlFrom: an SQLite file on a volume. The group runs one pod at most."),
    ] = None
    operator_url_from: Annotated[
        UrlSource | None,
        _doc(
            "The Secret with another URL of the same database, for an operator that cannot use the"
            " pods' own, as behind a proxy container. host and listenHost do not apply to it."
        ),
    ] = None
    host: Annotated[
        Host | None, _doc("Replaces the URL's host, for instance with a connection pooler.")
    ] = None
    listen_host: Annotated[
        Host | None,
        _doc("The host for the connection that receives hints, which a pooler would drop."),
    ] = None
    ca_from: Annotated[
        CaSource | None, _doc("The Secret with the CA that signed the server's certificate.")
    ] = None
    schema: Annotated[
        SchemaName | None,
        _doc('Keeps installations apart in one database. Unless set: the URL\'s, or "pumphouse".'),
    ] = None
    migrate: Annotated[bool, _doc("Whether pumps apply pending migrations.")] = True
    observe: Annotated[
        bool,
        _doc("Lets the operator read the store to show the backlog. Autoscaling implies it."),
    ] = False


_Rate = Annotated[
    str, _matching("[0-9.]+ ?/ ?[0-9.]*[a-z]+", 48, "a rate, such as 100/s or 5000/h")
]


class Queue(_Model, frozen=True):
    name: Annotated[Name, _doc("The queue's name.")]
    weight: Annotated[
        int, Meta(ge=1, le=1_000_000), _doc("Its share of the slots when several queues have work.")
    ] = 1
    max_running: Annotated[
        Count | None, _doc("The most jobs of this queue that run at once, over all pumps.")
    ] = None
    max_running_per_key: Annotated[
        Count | None, _doc("The most jobs with the same concurrency key that run at once.")
    ] = None
    rate: Annotated[
        _Rate | None,
        _doc("The most jobs started in a period, over all pumps: 100/s, 5000/h or 10/30s."),
    ] = None
    burst: Annotated[
        Count | None, _doc("How many jobs may start together within the rate. One unless set.")
    ] = None
    rate_per_key: Annotated[
        _Rate | None, _doc("The most jobs with the same concurrency key started in a period.")
    ] = None
    ordering_on_failure: Annotated[
        Literal["Block", "Continue"] | None,
        _doc("Whether a failed job holds up the rest of its ordering key. Block unless set."),
    ] = None
    retain: Annotated[
        Seconds | None, _doc("How long succeeded and cancelled jobs are kept. 1d unless set.")
    ] = None
    retain_failed: Annotated[
        Seconds | None, _doc("How long failed jobs are kept. Until dealt with, unless set.")
    ] = None

    @property
    def declares_settings(self) -> bool:
        """Whether this queue sets a limit or a retention, which are kept in the store."""
        return self != Queue(name=self.name, weight=self.weight)


class Schedule(_Model, frozen=True):
    name: Annotated[Name, _doc("Unique in the store.")]
    kind: Annotated[Name, _doc("The kind of job to enqueue.")]
    cron: Annotated[Key | None, _doc("Five fields, or six with seconds first.")] = None
    every: Annotated[Seconds | None, _doc("An interval, in place of cron.", least="1s")] = None
    timezone: Annotated[Name, _doc("An IANA time zone, such as Europe/Berlin.")] = "UTC"
    args: Annotated[Any, _doc("The job's args: any JSON.")] = msgspec.field(default_factory=dict)
    queue: Annotated[
        Name | None,
        _doc('Unless set: the first of spec.queues, else that of its Python handler or "default".'),
    ] = None
    priority: Annotated[int, Meta(ge=-32_768, le=32_767), _doc("Higher runs first.")] = 0
    max_attempts: Annotated[Count | None, _doc("Attempts before the job fails.")] = None
    timeout: Annotated[Seconds | None, _doc("The longest that an attempt runs.", least="1ms")] = (
        None
    )
    expires: Annotated[
        Seconds | None, _doc("A job that has not started within this is cancelled.", least="1ms")
    ] = None
    on_failure: Annotated[
        Name | None, _doc("The kind of job to enqueue when one ends without success.")
    ] = None
    tags: Annotated[
        dict[str, Key], Meta(max_length=MAX_TAGS), _doc("Labels to find the jobs by.")
    ] = msgspec.field(default_factory=dict)
    catch_up: Annotated[
        Literal["One", "None", "All"], _doc("How many of the ticks missed in an outage are run.")
    ] = "One"
    overlap: Annotated[
        Literal["Allow", "Skip"], _doc("Whether a tick fires while the last one's job is live.")
    ] = "Allow"


class HttpHandler(_Model, frozen=True):
    port: Annotated[Port, _doc("The port on which the application listens.")]
    path: Annotated[
        str,
        _matching(r"/[^\s#]*", 1024, "a path that begins with a slash, such as /jobs"),
        _doc("The path to which jobs are posted."),
    ] = "/"

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}{self.path}"


class PythonHandler(_Model, frozen=True):
    app: Annotated[
        str,
        _matching(r"[^\s:/]+:[^\s:/]+", 512, "MODULE:APP, such as tasks:app"),
        _doc("The pumphouse.App, as MODULE:APP, found from the container's working directory."),
    ]
    max_jobs_per_child: Annotated[
        Count | None,
        _doc("A process=True handler's child process is replaced after this many jobs."),
    ] = None
    max_child_memory: Annotated[
        Annotated[
            str,
            _matching(
                r"[1-9][0-9]{0,5}(\.[0-9]{1,3})?(Mi|Gi|G)B?|[1-9][0-9]{1,5}MB?|[1-9][0-9]{7,14}",
                16,
                "a size, such as 500Mi or 2Gi",
            ),
        ]
        | None,
        _doc("A child process that a job leaves larger than this, such as 500Mi, is replaced."),
    ] = None


class Handler(_Model, frozen=True):
    http: Annotated[
        HttpHandler | None, _doc("A sidecar posts each job to the application as a CloudEvent.")
    ] = None
    python: Annotated[
        PythonHandler | None,
        _doc("The first container runs `pumphouse worker` from its own image."),
    ] = None


class Api(_Model, frozen=True):
    port: Annotated[Port, _doc("The port, which listens on loopback only.")]


class Autoscaling(_Model, frozen=True):
    max_replicas: Annotated[int, Meta(ge=1, le=10_000), _doc("The most pods.")]
    min_replicas: Annotated[Replicas, _doc("The fewest pods. At 0, work wakes the group.")] = 0
    target_wait: Annotated[
        Seconds, _doc("Pods are added so that a backlog starts within this time.", least="1ms")
    ] = Seconds("10s")
    scale_down_delay: Annotated[
        Seconds, _doc("How long a pod must have been surplus before it is removed.")
    ] = Seconds("5m")


class Telemetry(_Model, frozen=True):
    otlp_endpoint: Annotated[
        Endpoint | None, _doc("Where pumps send spans and metrics. The chart can set a default.")
    ] = None


class Spec(_Model, frozen=True):
    handler: Annotated[Handler, _doc("How jobs are run: either http or python.")]
    store: Annotated[Store, _doc("The database that holds the jobs.")] = Store()
    queues: Annotated[
        tuple[Queue, ...],
        Meta(max_length=256),
        _doc('The queues served. Unless set: those of a Python app\'s handlers, or "default".'),
    ] = ()
    dispatch: Annotated[
        Literal["Weighted", "Strict"],
        _doc("Whether queues share the slots by weight or are served in the order listed."),
    ] = "Weighted"
    poll_interval: Annotated[
        Seconds, _doc("The longest that a job waits when no hint arrives.", least="1ms")
    ] = Seconds("1s")
    concurrency: Annotated[int, Meta(ge=1, le=10_000), _doc("Jobs that a pod runs at once.")] = 20
    lease: Annotated[
        Seconds, _doc("How soon the jobs of a pod that has died are run again.", least="1s")
    ] = Seconds("30s")
    drain_timeout: Annotated[
        Seconds, _doc("How long a stopping pod lets jobs finish before it hands them back.")
    ] = Seconds("10m")
    schedules: Annotated[
        tuple[Schedule, ...],
        Meta(max_length=256),
        _doc("Jobs enqueued by the clock. One that is removed here is removed from the store."),
    ] = ()
    api: Annotated[Api | None, _doc("Serves the enqueue API to the pod's other containers.")] = None
    replicas: Annotated[Replicas, _doc("The number of pods, unless autoscaling is set.")] = 1
    autoscaling: Annotated[
        Autoscaling | None, _doc("Lets the operator set the number of pods from the backlog.")
    ] = None
    suspend: Annotated[
        bool, _doc("Drains the group to no pods, whatever replicas and autoscaling say.")
    ] = False
    trial: Annotated[
        bool,
        _doc("Whether a new revision must prove itself on jobs. Turn it off to push one through."),
    ] = True
    disruption_budget: Annotated[
        bool, _doc("Whether several pods get a PodDisruptionBudget. Turn it off to bring your own.")
    ] = True
    telemetry: Annotated[Telemetry, _doc("OpenTelemetry export.")] = Telemetry()
    template: Annotated[
        dict[str, Any],
        _doc(
            "An ordinary pod template. With an http handler, a container named pumphouse is"
            " merged into the sidecar, to set its image, resources or environment."
        ),
    ] = msgspec.field(default_factory=dict)

    @property
    def queue_names(self) -> tuple[str, ...]:
        """The queues served, or none if they are those of a Python app's handlers."""
        names = tuple(queue.name for queue in self.queues)
        return names or (("default",) if self.handler.http else ())

    @property
    def observed(self) -> bool:
        """Whether the operator reads the backlog from the store."""
        return self.store.observe or self.autoscaling is not None


class Metadata(_Model, frozen=True):
    name: ObjectName
    namespace: ObjectName = "default"


class WorkerGroup(_Model, frozen=True):
    metadata: Metadata
    spec: Spec

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def owner(self) -> str:
        """The owner, in the store, of the schedules and limits that this group declares."""
        return f"workergroup/{self.namespace}/{self.name}"
