"""What a run would do, worked out without a cluster and without writing anything."""

import itertools
from collections import Counter
from pathlib import Path

import attrs

from cerulean_async.campaigns import database, queries
from cerulean_async.campaigns.descriptions import readable_command
from cerulean_async.campaigns.planning import StagePlan
from cerulean_async.campaigns.reports import TaskState
from cerulean_async.campaigns.runner import checked_tasks
from cerulean_async.campaigns.values import decode

_EXAMPLES = 3


@attrs.frozen
class StagePreview:
    name: str
    clusters: list[str]
    counts: Counter[TaskState]
    """Empty for a stage whose inputs an earlier one is yet to write."""
    commands: list[str]
    """Those of the first few tasks that would be submitted."""
    warnings: list[str]


def preview(plans: list[StagePlan], state_file: Path) -> list[StagePreview]:
    """This blocks."""
    planned = checked_tasks(plans)
    previews = []
    for plan in plans:
        tasks = planned.get(plan.name, {})
        has_run = state_file.exists() and state_file.stat().st_size
        known = database.read(state_file, queries.states, plan.name) if has_run else {}
        states = [known.get(identity, TaskState.PENDING) for identity in tasks]
        due = (text for text, state in zip(tasks.values(), states, strict=True) if state is TaskState.PENDING)
        commands = [readable_command(plan, decode(text)) for text in itertools.islice(due, _EXAMPLES)]
        previews.append(StagePreview(plan.name, list(plan.clusters), Counter(states), commands, plan.warnings()))
    return previews
