"""How a campaign's status and a dry run look on a terminal, and as JSON."""

from collections import Counter
from typing import Any

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cerulean_async.campaigns import Status, TaskState
from cerulean_async.campaigns.command_interface import StagePreview, describe_counts
from cerulean_async.cli.output import console, print_json
from cerulean_async.text import printable

# For each column of counts, the states that it adds up and its style.
_COLUMNS = {
    "running": ((TaskState.RUNNING, TaskState.FETCHING), "cyan"),
    "queued": ((TaskState.QUEUED,), "yellow"),
    "to do": ((TaskState.PENDING, TaskState.CANCELLED), ""),
    "failed": ((TaskState.FAILED,), "bold red"),
}
_MOST_FAILURES = 10
_MOST_EXAMPLES = 3


def print_status(status: Status, as_json: bool) -> None:
    if as_json:
        print_json(_status_json(status))
    else:
        screen = console()
        failures = ["", _failure_table(status)] if status.failures else []
        screen.print(Group("", progress_table(status, bars=screen.is_terminal), *failures, ""))
        screen.print(_last_line(status), soft_wrap=not screen.is_terminal)


def print_preview(stages: list[StagePreview], as_json: bool) -> None:
    if as_json:
        rows = [
            {"name": stage.name, "clusters": stage.clusters, "total": stage.counts.total(), "commands": stage.commands}
            | _counts_json(stage.counts)
            for stage in stages
        ]
        print_json({"stages": rows})
        return
    for stage in stages:
        counts = describe_counts(stage.counts) if stage.counts else "its inputs are yet to be written"
        print(printable(f"{stage.name}, on {', '.join(stage.clusters)}: {counts}"))
        for command in stage.commands:
            print("  $ " + "\n    ".join(map(printable, command.split("\n"))))
    print("Nothing was submitted. Parameters are shown without the quoting that keeps them data.")


def plain(text: str, style: str = "") -> Text:
    """Return text that neither rich nor the terminal takes for instructions."""
    return Text(printable(text), style)


def progress_table(status: Status, *, bars: bool = True, brief: bool = False) -> RenderableType:
    """Return the counts of each stage and cluster.

    `brief` leaves out the clusters of stages that are done, so that a live table fits the screen.
    """
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("stage", no_wrap=True, overflow="ellipsis", max_width=20)
    if bars:
        table.add_column(max_width=20)
    for title in ("done", *_COLUMNS):
        table.add_column(title, justify="right", no_wrap=True)

    def add_row(name: Text, bar: RenderableType, done: str, counts: Counter[TaskState]) -> None:
        first_cells = [name, bar] if bars else [name]
        table.add_row(*first_cells, done, *_count_cells(counts))

    for stage in status.stages:
        bar = ProgressBar(max(stage.total, 1), stage.done, complete_style="green", finished_style="green")
        add_row(plain(stage.name, "bold"), bar, f"{stage.done:,}/{stage.total:,}", stage.counts)
        if not (brief and stage.done == stage.total):
            for name, counts in stage.clusters.items():
                note = plain("unreachable" if name in status.cluster_problems else "", "red")
                add_row(plain(f"  {name}"), note, f"{counts[TaskState.SUCCEEDED]:,}", counts)
    problems = [plain(f"{name}: {problem}", "yellow") for name, problem in status.cluster_problems.items()]
    return Group(table, *problems)


def _count_cells(counts: Counter[TaskState]) -> list[Text]:
    totals = ((sum(counts[state] for state in states), style) for states, style in _COLUMNS.values())
    return [Text(f"{total:,}", style) if total else Text("-", "dim") for total, style in totals]


def _failure_table(status: Status) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("failed", justify="right", style="bold red", no_wrap=True)
    table.add_column("stage", no_wrap=True, max_width=20)
    table.add_column("reason", overflow="fold")
    table.add_column("tasks", no_wrap=True)
    for failure in status.failures[:_MOST_FAILURES]:
        examples = " ".join(map(str, failure.tasks[:_MOST_EXAMPLES]))
        if len(failure.tasks) > _MOST_EXAMPLES:
            examples += " ..."
        table.add_row(f"{len(failure.tasks):,}", plain(failure.stage), plain(failure.reason), examples)
    if rest := status.failures[_MOST_FAILURES:]:
        table.add_row(f"{sum(len(failure.tasks) for failure in rest):,}", "", f"{len(rest):,} other reasons", "")
    return table


def _last_line(status: Status) -> Text:
    """Say how the campaign stands as a whole, and what to do next."""
    counts = sum((stage.counts for stage in status.stages), Counter[TaskState]())
    failed = counts[TaskState.FAILED]
    under_way = counts[TaskState.QUEUED] + counts[TaskState.RUNNING] + counts[TaskState.FETCHING]
    if status.owner:
        return plain(f"Being run by {status.owner}.")
    if status.succeeded:
        skipped = f" ({counts[TaskState.SKIPPED]:,} skipped)" if counts[TaskState.SKIPPED] else ""
        return plain(f"Every task is done{skipped}.", "green")
    if status.stopped:
        return plain(f"Stopped: {status.stopped}", "red")
    if failed and failed + sum(stage.done for stage in status.stages) == counts.total():
        return plain(
            f"{failed:,} of {counts.total():,} tasks failed. See `campaign logs`, then `campaign retry`.", "red"
        )
    return plain(f"Detached, with {under_way:,} under way when last seen. `campaign run` resumes.", "yellow")


def _counts_json(counts: Counter[TaskState]) -> dict[str, int]:
    return {state.lower(): counts[state] for state in TaskState}


def _status_json(status: Status) -> dict[str, Any]:
    return {
        "succeeded": status.succeeded,
        "owner": status.owner,
        "stopped": status.stopped,
        "stages": [
            {
                "name": stage.name,
                "total": stage.total,
                **_counts_json(stage.counts),
                "clusters": {name: _counts_json(counts) for name, counts in stage.clusters.items()},
            }
            for stage in status.stages
        ],
        "failures": [{"stage": group.stage, "reason": group.reason, "tasks": group.tasks} for group in status.failures],
        "cluster_problems": status.cluster_problems,
    }
