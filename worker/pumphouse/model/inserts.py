"""Checks new jobs and puts them in the form that stores insert."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from operator import attrgetter
from typing import Any, Unpack, cast

from msgspec import Struct, defstruct, structs

from pumphouse.errors import InvalidInput
from pumphouse.model import payloads, tags, trace_headers, validation
from pumphouse.model.durations import microseconds
from pumphouse.model.jobs import DEFAULT_QUEUE, JobOptions, NewJob
from pumphouse.model.options import BY_NAME, OPTIONS

MAX_PARENTS = 10_000
MAX_BATCH_BYTES = 256 * 1024 * 1024
# A program uses the same values of these again and again, so the result of checking them is cached.
_REPEATING = {"queue", "priority", "delay", "max_attempts", "timeout", "retry_delay", "on_failure"}
_CHUNK_JOBS, _CHUNK_BYTES = 5_000, 8 * 1024 * 1024

EnqueueHook = Callable[[NewJob], object]


class Options(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """All of a job but its args, as it is stored. Times are in microseconds.

    These are the fields that Python code looks at. `CheckedOptions` adds every other option.
    """

    kind: str
    queue: str
    priority: int
    delay: int
    run_at: int | None = None
    idempotency_key: str | None = None
    coalesce_key: str | None = None
    ordering_key: str | None = None
    concurrency_key: str | None = None
    on_duplicate: str | None = None  # None stands for "keep".
    tags: str | None = None
    expires: int | None = None  # This is a duration, from which the store computes `expires_at`.
    expires_at: int | None = None
    scheduled_for: int | None = None  # Only a schedule sets this.
    tracestate: str | None = None  # `InsertSet.set_trace` sets this for all of its jobs.
    parents: tuple[int, ...] = ()  # Each is an id, or -n for the nth job of this set (from 1).


_SCALAR_OPTIONS = [each for each in OPTIONS if each.name != "depends_on"]
_scalar_values = attrgetter(*(each.name for each in _SCALAR_OPTIONS))
_CHECKS = [(each.name, each.default, each.type.check) for each in _SCALAR_OPTIONS]

CheckedOptions = cast(
    type[Options],
    defstruct(
        "CheckedOptions",
        [
            (each.name, Any, each.default)
            for each in _SCALAR_OPTIONS
            if each.name not in Options.__annotations__
        ],
        bases=(Options,),
    ),
)


class InsertSet(Struct):
    """Jobs to insert together, parents first. Jobs with equal options share them."""

    options: list[Options]
    option_of: list[int]  # This has each job's index into `options`.
    args: list[bytes]
    places: list[int] | None = None  # If the jobs were reordered, this has each one's new index.
    traceparent: str | None = None
    linked: bool = False  # Attempts link to the producer's span, and do not continue its trace.

    @property
    def tracestate(self) -> str | None:
        return self.options[0].tracestate if self.options else None

    def set_trace(self, traceparent: str | None, tracestate: str | None) -> None:
        """A `tracestate` means nothing without a valid `traceparent`, and is dropped with it."""
        self.traceparent = trace_headers.traceparent(traceparent)
        kept = trace_headers.tracestate(tracestate) if self.traceparent else None
        if kept != self.tracestate:
            self.options = [structs.replace(each, tracestate=kept) for each in self.options]

    def ids_for_caller(self, ids: list[int]) -> list[int]:
        return ids if self.places is None else [ids[place] for place in self.places]


class TypedJob(NewJob, kw_only=True):
    """A job from `Handler.new`. Its args are checked against the handler's annotation."""

    args_type: payloads.PayloadType | None


def _encoded_args(job: NewJob) -> bytes:
    return payloads.encode(job.args, "args", job.args_type if type(job) is TypedJob else None)


def _tagged_by(hooks: Sequence[EnqueueHook], job: NewJob) -> NewJob:
    """The hooks get a copy, since the caller may enqueue its job again in another context."""
    args = job.args.value if type(job.args) is payloads.Encoded else job.args
    shown = structs.replace(job, args=args, tags={} if job.tags is None else tags.checked(job.tags))
    for hook in hooks:
        hook(shown)
    return structs.replace(job, tags=shown.tags or None)


def unknown_parent(job_id: int) -> InvalidInput:
    return InvalidInput(f"depends_on names job {job_id}, which does not exist or has been pruned.")


def options_of(job: NewJob) -> Options:
    """The job's checked options, without its parents, which `_arranged` resolves."""
    if job.delay and job.run_at is not None:
        raise InvalidInput("delay and run_at are both given: give one of them.")
    checked: dict[str, Any] = {"queue": DEFAULT_QUEUE, "priority": 0, "delay": 0}
    kind = validation.name(job.kind, "kind")
    for (name, default, check), value in zip(_CHECKS, _scalar_values(job), strict=True):
        if value is not default:
            checked[name] = check(value, name)
    if isinstance(expires := checked.pop("expires", None), datetime):
        checked["expires_at"] = validation.instant(expires, "expires")
    elif expires:
        checked["expires"] = microseconds(expires)
    if job.on_duplicate == "replace" and not job.coalesce_key:
        raise InvalidInput(
            'on_duplicate "replace" needs a coalesce_key, to name the job to replace.'
        )
    if job.after_any_outcome and job.on_parent_failure:
        raise InvalidInput(
            "after_any_outcome and on_parent_failure are both given: give one of them."
        )
    return CheckedOptions(kind, **checked)


# Jobs with the same signature share their options, apart from an idempotency key.
_UNSHARED = ("args", "depends_on", "idempotency_key", "run_at", "expires", "tags")
_signature = attrgetter(*(name for name in NewJob.__struct_fields__ if name not in _UNSHARED))
_checked_key = BY_NAME["idempotency_key"].type.check


def _full_signature(job: NewJob) -> object:
    # Two different times compare equal in the hour that a daylight-saving change repeats.
    if job.run_at is not None or isinstance(job.expires, datetime):
        return object()
    if isinstance(job.tags, dict):
        return _signature(job), job.expires, tuple(job.tags.items())
    return (_signature(job), job.expires) if job.tags is None else object()


def of_jobs(
    jobs: Iterable[NewJob],
    traceparent: str | None,
    tracestate: str | None = None,
    hooks: Sequence[EnqueueHook] = (),
) -> InsertSet:
    insert_set = prepare(jobs if isinstance(jobs, list) else list(jobs), hooks)
    insert_set.set_trace(traceparent, tracestate)
    insert_set.linked = len(insert_set.args) > 1
    return insert_set


def of_one(
    kind: str,
    args: Any,
    traceparent: str | None,
    tracestate: str | None,
    options: JobOptions,
    hooks: Sequence[EnqueueHook] = (),
) -> InsertSet:
    """As `of_jobs`, but options that a program repeats are checked only the first time."""
    if not hooks and _REPEATING.issuperset(options):
        try:
            checked = _checked(kind, **cast("dict[str, Any]", options))
        except TypeError:  # A value is unhashable, and `of_jobs` will say which.
            pass
        else:
            insert_set = InsertSet([checked], [0], [payloads.encode(args)])
            if traceparent:
                insert_set.set_trace(traceparent, tracestate)
            return insert_set
    if unknown := options.keys() - BY_NAME.keys():
        known = ", ".join(BY_NAME)
        raise InvalidInput(f"enqueue has no option {min(unknown)!r}: it has {known}.")
    return of_jobs([NewJob(kind, args, **options)], traceparent, tracestate, hooks)


@lru_cache(maxsize=256, typed=True)
def _checked(kind: str, **options: Unpack[JobOptions]) -> Options:
    return options_of(NewJob(kind, **options))


def prepare(jobs: Sequence[NewJob], hooks: Sequence[EnqueueHook] = ()) -> InsertSet:
    if len(jobs) == 1 and isinstance(job := jobs[0], NewJob) and not job.depends_on:
        job = _tagged_by(hooks, job) if hooks else job
        return InsertSet([options_of(job)], [0], [_encoded_args(job)])
    insert_set, size = InsertSet([], [], []), 0
    for _ in _added_to(insert_set, jobs, hooks):
        size += len(insert_set.args[-1])
        if size > MAX_BATCH_BYTES:
            raise InvalidInput("The jobs' args come to over 256 MiB: use enqueue_stream.")
    return _arranged(insert_set, jobs)


def prepare_chunks(
    jobs: Iterable[NewJob], hooks: Sequence[EnqueueHook] = ()
) -> Iterator[InsertSet]:
    """Sets of bounded size, from any number of jobs."""
    source, done = iter(jobs), 0
    while True:
        insert_set, chunk, size = InsertSet([], [], []), [], 0
        for job in _added_to(insert_set, source, hooks, done):
            chunk.append(job)
            size += len(insert_set.args[-1])
            if len(chunk) == _CHUNK_JOBS or size > _CHUNK_BYTES:
                break
        if not chunk:
            return
        yield _arranged(insert_set, chunk)
        done += len(chunk)


def _added_to(
    insert_set: InsertSet, jobs: Iterable[NewJob], hooks: Sequence[EnqueueHook], first: int = 0
) -> Iterator[NewJob]:
    known: dict[object, int] = {}
    options = insert_set.options
    for position, given in enumerate(jobs, first):
        try:
            if not isinstance(given, NewJob):
                raise InvalidInput(f"a {type(given).__name__} is not a NewJob.")
            job = _tagged_by(hooks, given) if hooks else given
            is_plain = job.run_at is None and job.expires is None and job.tags is None
            signature = _signature(job) if is_plain else _full_signature(job)
            try:
                index = known.get(signature)
            except TypeError:  # The option is unhashable, and options_of will say which.
                index = None
            if index is None:
                options.append(options_of(job))
                index = known[signature] = len(options) - 1
            elif (key := job.idempotency_key) != (alike := options[index]).idempotency_key:
                key = None if key is None else _checked_key(key, "idempotency_key")
                options.append(structs.replace(alike, idempotency_key=key))
                index = known[signature] = len(options) - 1
            insert_set.args.append(_encoded_args(job))
        except InvalidInput as error:
            raise InvalidInput(f"jobs[{position}]: {error}") from None
        insert_set.option_of.append(index)
        yield given


def _arranged(insert_set: InsertSet, jobs: Sequence[NewJob]) -> InsertSet:
    """Resolve parents, put them before their children, and drop repeats of an idempotency key."""
    if not any(job.depends_on or job.idempotency_key for job in jobs):
        return insert_set
    options = [insert_set.options[index] for index in insert_set.option_of]
    has_repeats = len({each.idempotency_key for each in options}) < len(options)
    if not has_repeats and not any(job.depends_on for job in jobs):
        return insert_set
    firsts: dict[object, int] = {}
    original = [
        firsts.setdefault((each.kind, each.idempotency_key), n) if each.idempotency_key else n
        for n, each in enumerate(options)
    ]
    positions = {id(job): original[n] for n, job in enumerate(jobs)}
    parents = {n: _parents_of(job, positions) for n, job in enumerate(jobs) if original[n] == n}
    order = _parents_first(parents, options)
    place = {n: index for index, n in enumerate(order)}
    for n, (stored, in_set) in parents.items():
        if stored or in_set:
            # A job with parents is never coalesced, since the other job could run before them.
            references = (*stored, *(-place[position] - 1 for position in in_set))
            options[n] = structs.replace(options[n], parents=references, coalesce_key=None)
    return InsertSet(
        [options[n] for n in order],
        list(range(len(order))),
        [insert_set.args[n] for n in order],
        [place[n] for n in original],
    )


def _parents_of(job: NewJob, positions: dict[int, int]) -> tuple[set[int], set[int]]:
    """The ids of stored parents, and the positions of those in the same call."""
    named = job.depends_on or ()
    if not isinstance(named, list | tuple | set | frozenset | range):
        raise InvalidInput(f"depends_on {named!r:.60} is not a list: give a list of job ids.")
    if len(named) > MAX_PARENTS:
        raise InvalidInput(f"depends_on names {len(named):,} jobs: the limit is {MAX_PARENTS:,}.")
    stored, in_set = set(), set()
    for parent in named:
        if not isinstance(parent, NewJob):
            stored.add(validation.integer(parent, "depends_on id", 1, validation.MAX_ID))
        elif id(parent) in positions:
            in_set.add(positions[id(parent)])
        else:
            raise InvalidInput(
                f"depends_on names a NewJob of kind {parent.kind!r} that is not in this call:"
                " include it, or give its id."
            )
    return stored, in_set


def _parents_first(
    parents: dict[int, tuple[set[int], set[int]]], options: list[Options]
) -> list[int]:
    if all(position < n for n, (_, in_set) in parents.items() for position in in_set):
        return list(parents)
    sorter: TopologicalSorter[int] = TopologicalSorter()
    last_of_key: dict[tuple[str, str], int] = {}
    for n, (_, in_set) in parents.items():
        sorter.add(n, *in_set)
        if key := options[n].ordering_key:  # It also waits for the previous job of its key.
            if (before := last_of_key.get((options[n].queue, key))) is not None:
                sorter.add(n, before)
            last_of_key[options[n].queue, key] = n
    try:
        return list(sorter.static_order())
    except CycleError as error:
        cycle = " -> ".join(f"jobs[{n}]" for n in error.args[1][:10])
        raise InvalidInput(
            f"These jobs wait for each other, through depends_on or an ordering_key: {cycle}."
        ) from None
