"""The steps of a job, as `pumphouse jobs show` prints them."""

from pumphouse.cli.output import print_table
from pumphouse.client.inspector import Inspector
from pumphouse.model.jobs import JobDetails
from pumphouse.model.step_records import StepRecord
from pumphouse.util.humanize import counted, format_duration

_MOST_STEPS = 50
_MOST_CHILDREN = 5
_LONGEST_RESULT = 200


def rows_of(inspector: Inspector, details: JobDetails) -> list[list[object]]:
    steps = details.steps[-_MOST_STEPS:]
    rows: list[list[object]] = []
    for step, result in zip(steps, inspector.step_results(details.job.id, steps), strict=True):
        began, ended = step.started_at, step.finished_at
        took = format_duration(max(0, (ended - began).total_seconds())) if began and ended else None
        text = result.text if result else _about(step)
        if result and result.size > _LONGEST_RESULT:
            text = f"{result.text[:_LONGEST_RESULT]}… ({counted(result.size, 'byte')})"
        is_given_up = step.state == "waiting" and details.job.state.ended
        state = "unfinished" if is_given_up else step.state.replace("_", " ")
        rows.append([step.name, step.kind, state, f"{began or ended:%b %d %H:%M:%S}", took, text])
    return rows


def _about(step: StepRecord) -> str | None:
    if step.children:
        more = len(step.children) - _MOST_CHILDREN
        ids = ", ".join(map(str, step.children[:_MOST_CHILDREN])) + f" and {more:,} more" * (
            more > 0
        )
        return f"jobs {ids}" + f"; {step.children_left:,} not ended" * bool(step.children_left)
    if step.due_at and step.state == "waiting":
        return f"until {step.due_at:%Y-%m-%d %H:%M:%S}"
    return None


def show(rows: list[list[object]], total: int) -> None:
    print()
    if total > len(rows):
        print(f"  The last {len(rows)} of {total:,} steps. --json lists them all.")
    print_table(["STEP", "KIND", "STATE", "BEGAN (UTC)", "TOOK>", "RESULT"], rows, indent="  ")
