"""How a dry run looks on a terminal, and as JSON."""

from collections import defaultdict
from typing import Any

from cerulean_async.campaigns import Task
from cerulean_async.campaigns.command_interface import StagePreview, describe_counts, describe_maybe_stale, summary
from cerulean_async.cli.campaign.views import counts_json
from cerulean_async.cli.output import print_json
from cerulean_async.text import printable

_MOST_EXAMPLES = 5


def print_preview(stages: list[StagePreview], as_json: bool) -> None:
    if as_json:
        print_json({"stages": list(map(_preview_json, stages))})
        return
    for stage in stages:
        counts = describe_counts(stage.counts) if stage.counts else "its parameters are yet to be written"
        print(printable(f"{stage.name}, on {', '.join(stage.clusters)}: {counts}"))
        _print_stale(stage.stale)
        for command in stage.commands:
            print("  $ " + "\n    ".join(map(printable, command.split("\n"))))
    if doubt := describe_maybe_stale([stage.name for stage in stages if stage.maybe_stale]):
        print(printable(doubt))
    print("Nothing was submitted. Parameters are shown without the quoting that keeps them data.")


def _print_stale(tasks: list[Task]) -> None:
    by_reason: dict[str | None, list[Task]] = defaultdict(list)
    for task in tasks:
        by_reason[task.reason].append(task)
    for reason, group in by_reason.items():
        print(printable(f"  {len(group):,} stale: {reason}"))
        for task in group[:_MOST_EXAMPLES]:
            print(f"    #{task.number} {summary(task.params)}".rstrip())
        if rest := len(group[_MOST_EXAMPLES:]):
            print(f"    and {rest:,} more, which --json lists")


def _preview_json(stage: StagePreview) -> dict[str, Any]:
    return {
        "name": stage.name,
        "clusters": stage.clusters,
        "total": stage.counts.total(),
        "commands": stage.commands,
        **counts_json(stage.counts),
        "stale_tasks": [{"number": task.number, "params": task.params, "reason": task.reason} for task in stage.stale],
        "maybe_stale": stage.maybe_stale,
    }
