"""How a campaign's usage looks on a terminal: in total, and task by task."""

from collections.abc import Iterable

from rich.table import Table

from cerulean_async.campaigns import Status, Task
from cerulean_async.campaigns.command_interface import Usage, describe_ending, summary
from cerulean_async.cli.job_format import duration
from cerulean_async.jobs import JobUsage
from cerulean_async.text import printable


def usage_table(status: Status) -> Table:
    """Return what the jobs of each stage and cluster have used. Clusters are named if there is more than one."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("used", no_wrap=True, overflow="ellipsis", max_width=20)
    for title in ("jobs", "wall time", "CPU time", "CPUs held", "peak memory"):
        table.add_column(title, justify="right", no_wrap=True)
    parts = [(stage.name, stage.usage, stage.cluster_usage) for stage in status.stages if stage.usage.jobs]
    if [usage for _, usage, _ in parts] != [status.usage]:
        parts.append(("total", status.usage, status.cluster_usage))
    for name, usage, by_cluster in parts:
        table.add_row(printable(name), *_usage_cells(usage))
        for cluster, own in by_cluster.items() if len(status.cluster_usage) > 1 else ():
            table.add_row(printable(f"  {cluster}"), *_usage_cells(own))
    if unmeasured := status.usage.unmeasured:
        table.caption = f"The usage of {unmeasured:,} of these jobs is not known in full."
        table.caption_justify = "left"
    return table


def print_tasks(tasks: Iterable[Task]) -> None:
    """Print a line for each task. There may be a million, so the columns have fixed widths."""
    line = "{:>7}  {:9}  {:>9}  {:>9}  {:>8}  {}"
    print(line.format("task", "state", "wall time", "CPU time", "memory", "stage, parameters and reason"))
    for task in tasks:
        used = task.usage or JobUsage()
        figures = _time(used.wall_time), _time(used.cpu_time), _memory(used.peak_memory)
        reason = describe_ending(task.outcome, task.exit_code, task.reason) if task.state == "FAILED" else task.reason
        subject = f"{task.stage} {summary(task.params)}".rstrip() + (f": {reason}" if reason else "")
        print(line.format(task.number, task.state.lower(), *figures, printable(subject)))


def _usage_cells(usage: Usage) -> list[str]:
    times = usage.wall_time, usage.cpu_time, usage.reserved_cpu_time
    return [f"{usage.jobs:,}", *map(_time, times), _memory(usage.peak_memory)]


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else duration(round(seconds))


def _memory(megabytes: int | None) -> str:
    return "-" if megabytes is None else f"{megabytes}M"
