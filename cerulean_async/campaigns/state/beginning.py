"""Bring the database into line with the campaign as it is now, at the start of a run or of a dry run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection

import attrs

from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.plan.tasks import PlannedTasks
from cerulean_async.campaigns.state import campaign_tables, stage_table, syncing, task_table
from cerulean_async.campaigns.values import summary
from cerulean_async.errors import InvalidInputError


@attrs.frozen
class RunChoices:
    """Which finished tasks the caller wants run again."""

    retry_failed: bool
    rerun: tuple[str, ...]
    rerun_params: Mapping[str, str]


def begin_run(
    db: Connection,
    state_file: Path,
    plans: Sequence[StagePlan],
    clusters: dict[str, Cluster],
    tasks: Mapping[str, PlannedTasks],
    choices: RunChoices,
) -> dict[str, list[str]]:
    """Return the warnings about each stage that has `tasks`."""
    campaign_tables.begin_run(db, clusters, plans[0].directory, state_file)
    stage_table.replace(db, [plan.stage for plan in plans])
    if choices.retry_failed:
        task_table.reset_failed(db, [plan.name for plan in plans])
    stages = stage_table.load(db)
    warnings = {name: syncing.sync_stage(db, stages[name], planned) for name, planned in tasks.items()}
    for name in choices.rerun:
        if not task_table.request_rerun(db, name, choices.rerun_params) and choices.rerun_params:
            raise InvalidInputError("rerun", f"no task of {name} has {summary(choices.rerun_params)}")
    return warnings
