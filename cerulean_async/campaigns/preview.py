"""Show what a run would do. It begins as a run does, but on a copy of the database, and contacts no cluster."""

import itertools
from pathlib import Path
from sqlite3 import Connection

from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.plan.job_description import readable_command
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.plan.tasks import expand_campaign
from cerulean_async.campaigns.reports import StagePreview, TaskState
from cerulean_async.campaigns.state import assessing, beginning, database, status, task_table

_COMMANDS_SHOWN = 3


def preview_campaign(
    state_file: Path, plans: list[StagePlan], clusters: dict[str, Cluster], choices: beginning.RunChoices
) -> list[StagePreview]:
    """Check the campaign, and return each stage as the run would find it. This blocks."""
    tasks = expand_campaign(plans)
    with database.private_copy(state_file) as db:
        db.execute("BEGIN")
        warnings = beginning.begin_run(db, state_file, plans, clusters, tasks, choices)
        assessing.assess_campaign(db, state_file)
        maybe_stale = status.maybe_stale(db)
        return [_preview(db, plan, warnings.get(plan.name), plan.name in maybe_stale) for plan in plans]


def _preview(db: Connection, plan: StagePlan, warnings: list[str] | None, maybe_stale: bool) -> StagePreview:
    """`warnings` is `None` for a stage whose parameters are not known yet."""
    counts = status.stage_status(db, plan.name).counts
    due = list(task_table.pending(db, plan.name))
    if warnings is None:  # The database may have its tasks of an earlier run.
        counts.clear()
        due.clear()
    stale = task_table.get_many(db, due) if counts[TaskState.STALE] else []
    first = task_table.get_many(db, itertools.islice(due, _COMMANDS_SHOWN))
    return StagePreview(
        name=plan.name,
        clusters=list(plan.clusters),
        counts=counts,
        commands=[readable_command(plan, task.params) for task in first],
        stale=[task for task in stale if task.state is TaskState.STALE],
        maybe_stale=maybe_stale,
        warnings=plan.warnings() + (warnings or []),
    )
