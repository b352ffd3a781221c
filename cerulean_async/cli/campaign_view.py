"""How a campaign looks on a terminal, and as JSON."""

from collections import Counter
from typing import Any

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cerulean_async.campaigns import Status, TaskState
from cerulean_async.text import printable

_COLUMNS = {
    "running": ((TaskState.RUNNING, TaskState.FETCHING), "cyan"),
    "queued": ((TaskState.QUEUED,), "yellow"),
    "to do": ((TaskState.PENDING, TaskState.CANCELLED), ""),
    "failed": ((TaskState.FAILED,), "bold red"),
}
_MOST_FAILURES = 10
_MOST_EXAMPLES = 3


def plain(text: str, style: str = "") -> Text:
    """Text that neither rich nor the terminal takes for instructions."""
    return Text(printable(text), style)


def progress(status: Status, *, bars: bool = True, brief: bool = False) -> RenderableType:
    """`brief` leaves out the clusters of stages that are done, so that a live table fits the screen."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("stage", no_wrap=True, overflow="ellipsis", max_width=20)
    if bars:
        table.add_column(max_width=20)
    for title in ("done", *_COLUMNS):
        table.add_column(title, justify="right", no_wrap=True)
    for stage in status.stages:
        bar = ProgressBar(max(stage.total, 1), stage.done, complete_style="green", finished_style="green")
        table.add_row(
            plain(stage.name, "bold"), *[bar] * bars, f"{stage.done:,}/{stage.total:,}", *_cells(stage.counts)
        )
        for name, counts in () if brief and stage.done == stage.total else stage.clusters.items():
            note = plain("unreachable" if name in status.cluster_problems else "", "red")
            table.add_row(plain(f"  {name}"), *[note] * bars, f"{counts[TaskState.SUCCEEDED]:,}", *_cells(counts))
    problems = [plain(f"{name}: {problem}", "yellow") for name, problem in status.cluster_problems.items()]
    return Group(table, *problems)


def _cells(counts: Counter[TaskState]) -> list[Text]:
    totals = ((sum(counts[state] for state in states), style) for states, style in _COLUMNS.values())
    return [Text(f"{total:,}", style) if total else Text("-", "dim") for total, style in totals]


def failures(status: Status) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("failed", justify="right", style="bold red", no_wrap=True)
    table.add_column("stage", no_wrap=True, max_width=20)
    table.add_column("reason", overflow="fold")
    table.add_column("tasks", no_wrap=True)
    for failure in status.failures[:_MOST_FAILURES]:
        examples = " ".join(map(str, failure.tasks[:_MOST_EXAMPLES])) + " ..." * (len(failure.tasks) > _MOST_EXAMPLES)
        table.add_row(f"{len(failure.tasks):,}", plain(failure.stage), plain(failure.reason), examples)
    if rest := status.failures[_MOST_FAILURES:]:
        table.add_row(f"{sum(len(failure.tasks) for failure in rest):,}", "", f"{len(rest):,} other reasons", "")
    return table


def verdict(status: Status) -> Text:
    counts = sum((stage.counts for stage in status.stages), Counter[TaskState]())
    failed = counts[TaskState.FAILED]
    away = counts[TaskState.QUEUED] + counts[TaskState.RUNNING] + counts[TaskState.FETCHING]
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
    return plain(f"Detached, with {away:,} under way when last seen. `campaign run` resumes.", "yellow")


def report(status: Status, *, bars: bool) -> RenderableType:
    return Group("", progress(status, bars=bars), *(["", failures(status)] if status.failures else []), "")


def counts_json(counts: Counter[TaskState]) -> dict[str, int]:
    return {state.lower(): counts[state] for state in TaskState}


def status_json(status: Status) -> dict[str, Any]:
    return {
        "succeeded": status.succeeded,
        "owner": status.owner,
        "stopped": status.stopped,
        "stages": [
            {
                "name": stage.name,
                "total": stage.total,
                **counts_json(stage.counts),
                "clusters": {name: counts_json(counts) for name, counts in stage.clusters.items()},
            }
            for stage in status.stages
        ],
        "failures": [{"stage": f.stage, "reason": f.reason, "tasks": f.tasks} for f in status.failures],
        "cluster_problems": status.cluster_problems,
    }
