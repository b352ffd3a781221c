"""How a campaign's status looks on a terminal, and as JSON."""

from collections import Counter
from typing import Any

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cerulean_async.campaigns import Status, TaskState
from cerulean_async.campaigns.command_interface import describe_status
from cerulean_async.cli.campaign.usage_views import usage_table
from cerulean_async.cli.output import console, print_json
from cerulean_async.text import printable

# For each column of counts, the states that it adds up and its style.
_COLUMNS = {
    "running": ((TaskState.RUNNING, TaskState.FETCHING), "cyan"),
    "queued": ((TaskState.QUEUED,), "yellow"),
    "to do": ((TaskState.PENDING, TaskState.CANCELLED), ""),
    "stale": ((TaskState.STALE,), "magenta"),
    "blocked": ((TaskState.BLOCKED,), "red"),
    "failed": ((TaskState.FAILED,), "bold red"),
}
_SHOWN_IF_ANY = {"stale": TaskState.STALE, "blocked": TaskState.BLOCKED}
_EDITED = "The last run left nothing to do, but the file was edited since. `campaign run --dry-run` shows what follows."
_MOST_REASONS = 10
_MOST_EXAMPLES = 3


def print_status(status: Status, as_json: bool, *, is_edited: bool = False) -> None:
    """`is_edited` says that the file has changed since the last run, so that the status may not be the file's."""
    if as_json:
        print_json(status_json(status))
        return
    screen = console()
    sections = [progress_table(status, bars=screen.is_terminal)]
    if status.usage.jobs:
        sections.append(usage_table(status))
    if status.waiting:
        sections.append(_waiting_table(status))
    if status.failures:
        sections.append(_failure_table(status))
    for section in sections:
        screen.print(Group("", section))
    screen.print()
    last_line = plain(describe_status(status), _style_of(status))
    if is_edited and status.succeeded and not status.maybe_stale:
        last_line = plain(_EDITED, "yellow")
    screen.print(last_line, soft_wrap=not screen.is_terminal)


def plain(text: str, style: str = "") -> Text:
    """Return text that neither rich nor the terminal takes for instructions."""
    return Text(printable(text), style)


def progress_table(status: Status, *, bars: bool = True, brief: bool = False) -> RenderableType:
    """Return the counts of each stage and cluster.

    `brief` leaves out the clusters of stages that are done, so that a live table fits the screen, and adds
    the schedulers' reasons for what is queued.
    """
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("stage", no_wrap=True, overflow="ellipsis", max_width=20)
    if bars:
        table.add_column(max_width=20)
    unused = [title for title, state in _SHOWN_IF_ANY.items() if not any(s.counts[state] for s in status.stages)]
    columns = [title for title in _COLUMNS if title not in unused]
    for title in ("done", *columns):
        table.add_column(title, justify="right", no_wrap=True)

    def add_row(name: Text, bar: RenderableType, done: str, counts: Counter[TaskState]) -> None:
        first_cells = [name, bar] if bars else [name]
        table.add_row(*first_cells, done, *(_count_cell(counts, title) for title in columns))

    for stage in status.stages:
        bar = ProgressBar(max(stage.total, 1), stage.done, complete_style="green", finished_style="green")
        add_row(plain(stage.name, "bold"), bar, f"{stage.done:,}/{stage.total:,}", stage.counts)
        if not (brief and stage.done == stage.total):
            for name, counts in stage.clusters.items():
                note = plain("unreachable" if name in status.cluster_problems else "", "red")
                add_row(plain(f"  {name}"), note, f"{counts[TaskState.SUCCEEDED]:,}", counts)
    problems = [plain(f"{name}: {problem}", "yellow") for name, problem in status.cluster_problems.items()]
    queued = [group for group in status.waiting if brief and group.cluster][:_MOST_EXAMPLES]
    reasons = [
        plain(f"{each.count:,} of {each.stage} queued on {each.cluster}: {each.reason}", "dim") for each in queued
    ]
    return Group(table, *problems, *reasons)


def _count_cell(counts: Counter[TaskState], column: str) -> Text:
    states, style = _COLUMNS[column]
    return Text(f"{total:,}", style) if (total := sum(counts[state] for state in states)) else Text("-", "dim")


def _failure_table(status: Status) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("failed", justify="right", style="bold red", no_wrap=True)
    table.add_column("stage", no_wrap=True, max_width=20)
    table.add_column("reason", overflow="fold")
    table.add_column("tasks", no_wrap=True)
    for failure in status.failures[:_MOST_REASONS]:
        examples = " ".join(map(str, failure.tasks[:_MOST_EXAMPLES]))
        if len(failure.tasks) > _MOST_EXAMPLES:
            examples += " ..."
        table.add_row(f"{len(failure.tasks):,}", plain(failure.stage), plain(failure.reason), examples)
    if rest := status.failures[_MOST_REASONS:]:
        table.add_row(f"{sum(len(failure.tasks) for failure in rest):,}", "", f"{len(rest):,} other reasons", "")
    return table


def _waiting_table(status: Status) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("waiting", justify="right", style="yellow", no_wrap=True)
    table.add_column("stage", no_wrap=True, max_width=20)
    table.add_column("reason", overflow="fold")
    shown = sorted(status.waiting, key=lambda group: group.state is not TaskState.QUEUED)
    for group in shown[:_MOST_REASONS]:
        state = f"queued on {group.cluster}" if group.cluster else group.state.lower()
        table.add_row(f"{group.count:,}", plain(group.stage), plain(f"{state}: {group.reason}"))
    if rest := shown[_MOST_REASONS:]:
        table.add_row(f"{sum(group.count for group in rest):,}", "", f"{len(rest):,} other reasons")
    return table


def _style_of(status: Status) -> str:
    if status.owner:
        return ""
    if status.succeeded:
        return "yellow" if status.maybe_stale else "green"
    return "red" if status.stopped or status.failures else "yellow"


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
                "usage": stage.usage,
                "cluster_usage": stage.cluster_usage,
            }
            for stage in status.stages
        ],
        "failures": [{"stage": group.stage, "reason": group.reason, "tasks": group.tasks} for group in status.failures],
        "cluster_problems": status.cluster_problems,
        "waiting": status.waiting,
        "maybe_stale": status.maybe_stale,
        "usage": status.usage,
        "cluster_usage": status.cluster_usage,
    }
