"""The macros that mean the same on every database. sql_template.py says how to use them."""

from collections.abc import Callable, Iterable
from datetime import MAXYEAR
from functools import partial
from pathlib import Path

from pumphouse.model import (
    claims,
    durations,
    inserts,
    payloads,
    states,
    step_records,
    tags,
    trace_headers,
    validation,
    values,
)
from pumphouse.model.options import BY_NAME, OPTIONS, Option
from pumphouse.model.states import StoredState
from pumphouse.model.step_records import NEVER, StepKind
from pumphouse.stores.sql_template import read_statements

Macro = str | int | float | Callable[[str], str]
"""A text with %s for the macro's argument, a number, or a function of the argument."""

# The SQL treats `tracestate` as an option, so that it reaches functions whose signatures are fixed.
_FIRST_RELEASE = list(BY_NAME).index("after_any_outcome") + 1
_TRACESTATE = Option("tracestate", values.TRACESTATE, "The state of the job's trace.")
# A parameter has one type, so in SQL `expires` is a duration and `expires_at` is a time.
_EXPIRES_AT = Option(
    "expires_at", values.TIME, "The time at which it expires.", kept_on_retry=False
)
_SCHEDULED_FOR = Option("scheduled_for", values.TIME, "The tick of a schedule's job.")
_FIRST_OPTIONS = OPTIONS[:_FIRST_RELEASE]
_LATER_OPTIONS = (_TRACESTATE, _EXPIRES_AT, *OPTIONS[_FIRST_RELEASE:])
PARAMETERS = (*_FIRST_OPTIONS, *_LATER_OPTIONS)  # These are the options of the public `enqueue`.
SQL_OPTIONS = (*PARAMETERS, _SCHEDULED_FOR)
COLUMN_OPTIONS = [option for option in SQL_OPTIONS if option.has_column]
_EXTRAS = claims.Extras.__struct_fields__
SCALAR_OPTIONS = [option for option in SQL_OPTIONS if option.name != "depends_on"]


def _for_each(options: Iterable[Option], pattern: str) -> str:
    """A list that repeats the pattern for each option, with the option's name for each star."""
    return ", ".join((pattern or "*").replace("*", option.name) for option in options)


def enqueue_parameters(declare: Callable[[Option], str]) -> dict[str, Macro]:
    """The two parts of the public `enqueue`'s options, each parameter preceded by a comma.

    Callers may pass arguments by position, so options that came after the first release must
    follow `traceparent`.
    """
    return {
        "first_option_parameters": "".join(f",\n{declare(each)}" for each in _FIRST_OPTIONS),
        "later_option_parameters": "".join(f",\n{declare(each)}" for each in _LATER_OPTIONS),
    }


def _shared_query(name: str) -> str:
    [query] = read_statements(Path(__file__).with_name("routines") / f"{name}.sql")
    return query.text


# Numbers become literals and not parameters, so that a planner can match partial indexes.
COMMON_MACROS: dict[str, Macro] = {
    **{state.name.lower(): state.value for state in StoredState},
    "watched.by_waiter": states.BY_WAITER,
    "watched.by_child": states.BY_CHILD,
    "watched.by_key": states.BY_KEY,
    "watched.by_parent": states.BY_PARENT,
    **{f"step.{kind.name.lower()}": kind.value for kind in StepKind},
    "old_claim_pause": 250_000,  # A claim of release 0.1.0 puts off a job with steps for this long.
    "never": NEVER,
    "has_steps": "(SELECT 1 FROM {schema}.step s WHERE s.job_id = %s"
    " ORDER BY s.job_id, s.kind {limit 1})",
    "is_suspended": "suspended_by IS NOT NULL AND state + 0 = {scheduled} AND run_at + 0 > %s",
    "dependency.new": states.DEPENDENCY_NEW,
    "dependency.watching": states.DEPENDENCY_WATCHING,
    "recursive": "RECURSIVE",
    "flag.keyed": claims.KEYED,
    "flag.watched": claims.WATCHED,
    "flag.suspect": claims.SUSPECT,
    "flag.continues_trace": claims.CONTINUES_TRACE,
    "flag.out_of_place": claims.OUT_OF_PLACE,
    "flag.unserved": claims.UNSERVED,
    "flag.more": claims.MORE,
    "flag.limited": claims.LIMITED,
    "flag.has_max_running": claims.HAS_MAX_RUNNING,
    "flag.review": claims.REVIEW,
    "flag.committing": claims.COMMITTING,
    "flag.far_below_limit": claims.FAR_BELOW_LIMIT,
    "flag.permit_due": claims.PERMIT_DUE,
    "first_permit_check": claims.FIRST_PERMIT_CHECK,
    "suspect_after": claims.SUSPECT_AFTER,
    "promotion_batch": claims.PROMOTION_BATCH,
    "promotion_share": claims.PROMOTION_SHARE,
    "promotion_window": claims.PROMOTION_WINDOW,
    "rate_slack": claims.RATE_SLACK,
    "max.name": validation.MAX_NAME,
    "max.key": validation.MAX_KEY,
    "max.integer": validation.MAX_INT,
    "max.seconds": durations.MAX_SECONDS,
    "max.years": durations.MAX_SECONDS // (365 * 86_400),
    "max.calendar_year": MAXYEAR,
    "max.args_bytes": payloads.MAX_BYTES,
    "max.args_mib": payloads.MAX_BYTES // 2**20,
    "max.args_depth": payloads.MAX_DEPTH,
    "max.steps": step_records.MAX_STEPS,
    "max.steps_bytes": step_records.MAX_TOTAL_BYTES,
    "too_many_signals": step_records.TOO_MANY_SIGNALS,
    "max.tracestate": trace_headers.MAX_TRACESTATE_GIVEN,
    "max.tags": tags.MAX_TAGS,
    "max.parents": inserts.MAX_PARENTS,
    "max.parents_in_words": f"{inserts.MAX_PARENTS:,}",
    "options": partial(_for_each, COLUMN_OPTIONS),
    "options_kept_on_retry": partial(_for_each, [o for o in COLUMN_OPTIONS if o.kept_on_retry]),
    # The fields of `claims.Extras`, and whether a job has any that its claim must return.
    "extras": lambda pattern: ", ".join((pattern or "*").replace("*", name) for name in _EXTRAS),
    "has_extras": " OR ".join(("run_at <> created_at", *(f"{c} IS NOT NULL" for c in _EXTRAS[1:]))),
    "may_expire": "expires_at IS NOT NULL AND attempt = 0 AND never_expires IS NULL",
    "is_unexpired": "(expires_at IS NULL OR expires_at > %s OR attempt > 0 OR never_expires = 1)",
    "shared_query": _shared_query,
    "unindexed": "%s + 0",
    "in_query": "IN (%s)",
    "each": "",
    "dependencies_of": "child_id {in %s}",
    "dependency_pairs": "parent_id {in :parents} AND child_id {in :children}",
    "listed_reviews": "queue = :queue AND id {in :ids}",
    # A database that needs a hint or a lock clause for one of these defines it in its own dialect.
    **dict.fromkeys(("with lock", "with skip", "for lock", "for skip", "for touch"), ""),
    **dict.fromkeys(("for share", "unless_present"), ""),
    **dict.fromkeys(("with committed", "with dirty_read"), ""),
    **dict.fromkeys(("with seek", "with dirty_seek", "seek"), ""),
}
