"""The words for actions, filters and other things that the store keeps under a short name."""

from typing import NamedTuple

from pumphouse.model.actions import APPLIES_TO, ActionRecord, Sample, Stage, Targets
from pumphouse.model.jobs import Action, State, WakeSource
from pumphouse.util.humanize import counted

WAKE_WORDS = {
    WakeSource.HINT: ", when the store told it of new work",
    WakeSource.TIMER: ", at its regular poll",
    WakeSource.DUE: ", when the job's time came",
    WakeSource.REFILL: ", when one of its slots came free",
}
ACTION_WORDS = {
    "retry": "Retried",
    "run_now": "Made due now",
    "restart": "Started afresh",
    "signal": "Sent a signal",
    "cancel": "Cancelled",
    "ask_to_stop": "Told to stop",
    "copy": "Copied to",
    "copy_of": "Made as a copy of",
    "run_schedule": "Its schedule was run",
}
SKIP_WORDS = {
    "overlap": "The job of an earlier run had not ended.",
    "missed": "No worker was up to fire it in time.",
}
LIMIT_WORDS = {
    "max_running": "Jobs at once.",
    "max_running_per_key": "Jobs at once for each concurrency key.",
    "rate": "Starts, such as 100/s or 5000/h.",
    "burst": "Starts at once after a lull.",
    "rate_per_key": "Starts for each concurrency key.",
    "ordering_on_failure": "What an ordering key does after a failed job: block or continue.",
    "retain": "How long succeeded and cancelled jobs are kept, such as 7d. A day by default.",
    "retain_failed": "How long failed jobs are kept. For ever by default.",
}
TABS = {
    "All": [],
    "Due": [("state", "pending"), ("due", "true")],
    "Later": [("state", "pending"), ("due", "false")],
    "Retrying": [("retrying", "true")],
    **{
        state.capitalize(): [("state", state.value)]
        for state in (State.RUNNING, State.BLOCKED, State.SUCCEEDED, State.FAILED, State.CANCELLED)
    },
}
FILTER_WORDS = {
    "queue": "Queue",
    "kind": "Kind",
    "tag": "Tag",
    "key": "Key",
    "text": "Text",
    "worker": "Worker",
    "since": "Enqueued since",
    "until": "Enqueued until",
    "ended_since": "Ended since",
    "ended_until": "Ended until",
}


def filter_words(name: str, value: str) -> str:
    return f"{FILTER_WORDS.get(name) or name.replace('_', ' ').capitalize()}: {value}"


def verbs_for(state: State | None) -> list[tuple[Action, str]]:
    """The actions for jobs in a state, or in any state, each with its button's label."""
    return [
        (action, _verb(action, state is State.PENDING)[0])
        for action in (Action.RETRY, Action.CANCEL, Action.DELETE)
        if state is None or state in APPLIES_TO[action]
    ]


def _verb(action: Action, is_pending: bool) -> tuple[str, str, str]:
    if action is Action.RETRY:
        return (
            ("Run now", "Advancing", "Made due") if is_pending else ("Retry", "Retrying", "Retried")
        )
    if action is Action.CANCEL:
        return "Cancel", "Cancelling", "Cancelled"
    return "Delete", "Deleting", "Deleted"


class Effect(NamedTuple):
    title: str
    sentence: str
    jobs: Sample | None = None


class ActionWords(NamedTuple):
    title: str
    result: str = ""  # This is set once the action is over.
    button: str = ""
    effects: tuple[Effect, ...] = ()


def of_action(record: ActionRecord) -> ActionWords:
    if not (targets := record.targets):
        return ActionWords("Done", record.summary)
    is_pending = set(record.effects.by_state) == {State.PENDING}
    verb, doing, done = _verb(targets.action, is_pending)
    jobs = counted(record.total, "job")
    button = f"Run {jobs} now" if verb == "Run now" else f"{verb} {jobs}"
    title = {
        Stage.COUNTING: f"Counting the jobs to {targets.action}",
        Stage.PROPOSED: f"{button}?",
        Stage.RUNNING: f"{doing} {jobs}",
        Stage.DONE: "Done" if record.changed else "Nothing was changed",
        Stage.STOPPED: "Stopped",
    }[record.stage]
    result = _result(record, targets, done) if record.stage >= Stage.DONE else ""
    return ActionWords(title, result, button, tuple(_effects(record, targets.action)))


def _result(record: ActionRecord, targets: Targets, done: str) -> str:
    effects = record.effects
    only = f"job {next(iter(targets.shown))}" if len(targets.shown) == 1 else None
    if not record.changed:
        words = ["Nothing was changed."]
    elif targets.action is Action.CANCEL and set(effects.by_state) == {State.RUNNING}:
        words = [f"Told {only or counted(record.changed, 'job')} to stop."]
    elif only and record.total == 1:
        words = [f"{done} {only}."]
    else:
        of_total = f" of {record.total:,}" if record.changed < record.total else ""
        words = [f"{done} {counted(record.changed, 'job')}{of_total}."]
    if only and record.moved_on and not record.changed:
        [shown] = targets.shown.values()
        words.append(f"{only.capitalize()} was {shown} on your screen, and has changed since.")
    elif moved := record.moved_on.count:
        words.append(f"Left alone, having changed meanwhile: {counted(moved, 'job')}.")
    if record.stage is Stage.STOPPED:
        words.append(record.why_stopped)
    elif not record.total and not record.moved_on:
        words.append(_UNFIT[targets.action] if effects.unfit else _NO_MATCH[targets.action])
    return " ".join(words)


_NO_MATCH = {
    Action.RETRY: "No job matches. A filter with no state takes only the failed ones.",
    Action.CANCEL: "No job matches. A filter with no state takes only those that have not ended.",
    Action.DELETE: "No job matches.",
}
_UNFIT = {
    Action.RETRY: "Only a job that failed, was cancelled or is not yet due can be retried. One that"
    " waits for a signal or its children cannot, and a sleep is ended only for jobs that you pick.",
    Action.CANCEL: "A job that succeeded, was cancelled or is being stopped cannot be cancelled.",
    Action.DELETE: "A running job cannot be deleted.",
}


def _effects(record: ActionRecord, action: Action) -> list[Effect]:
    effects, found = record.effects, []

    def add(number: int, title: str, sentence: str, jobs: Sample | None = None) -> None:
        if number:
            found.append(Effect(title, sentence.format(counted(number, "job")), jobs))

    def add_sample(jobs: Sample, title: str, sentence: str) -> None:
        add(jobs.count, title, sentence, jobs)

    if action is Action.RETRY:
        related = "{} that failed or were cancelled, as their parents, children or siblings:"
        add_sample(effects.relatives, "With their relatives", related)
        doomed = (
            "{} will stay blocked or be cancelled again, for a parent that was deleted or is not"
            " retried. A copy has no parents:"
        )
        add_sample(effects.doomed, "Cannot run", doomed)
        ordered = "{} with an ordering key will run before the later jobs of that key."
        add(effects.with_ordering_key, "Order", ordered)
    else:
        add_sample(
            effects.relatives, "Cancels as well", "{} that depend on them, or that they enqueued:"
        )
        add_sample(effects.released, "Lets through", "{} waiting for any outcome of theirs:")
        ordered = "{} with an ordering key will no longer hold back the later jobs of that key."
        add(effects.with_ordering_key, "Order", ordered)
        add(effects.with_hook, "Failure hooks", "One is enqueued for each of {}.")
        stopped = "The handlers of {} are told to stop, and may finish first."
        add(effects.by_state.get(State.RUNNING, 0), "Running", stopped)
    if action is Action.DELETE:
        add(effects.jobs.count, "For good", "The args, results and stories of {} are erased.")
        add(effects.with_idempotency_key, "Keys", "The idempotency keys of {} can be used again.")
        orphans = "{} will go on, but fail if the handler asks for its parents' results:"
        add_sample(effects.orphans, "Loses a parent", orphans)
    add_sample(effects.unfit, "Left out", f"{_UNFIT[action]} That leaves out {{}}:")
    add_sample(record.moved_on, "Left alone", "{} had changed since being shown:")
    return found
