"""All that the `cerulean campaign` command uses beyond the public API: a dry run, the database, and some wording."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from sqlite3 import Row
from typing import Any

import attrs

from cerulean_async.campaigns import connecting
from cerulean_async.campaigns.campaign import Campaign, plan_stages
from cerulean_async.campaigns.config import documents
from cerulean_async.campaigns.export import write_csv, write_json
from cerulean_async.campaigns.plan.job_description import readable_command
from cerulean_async.campaigns.plan.stages import StagePlan, reaches_log_level
from cerulean_async.campaigns.plan.tasks import PlannedTasks, expand_campaign
from cerulean_async.campaigns.reports import (
    Event,
    Status,
    Task,
    TaskState,
    describe_counts,
    describe_ending,
    event_line,
)
from cerulean_async.campaigns.run.cancelling import cancel_campaign
from cerulean_async.campaigns.state import attempt_table, campaign_tables, database, paths, status, task_table
from cerulean_async.campaigns.values import as_text, decode, summary
from cerulean_async.schedulers.scheduler import Scheduler

__all__ = [
    "CampaignFile",
    "StagePreview",
    "as_text",
    "decode",
    "describe_counts",
    "describe_ending",
    "event_line",
    "summary",
    "write_csv",
    "write_json",
]

_COMMANDS_SHOWN = 3


@attrs.frozen
class StagePreview:
    """What a dry run shows of one stage."""

    name: str
    clusters: list[str]
    counts: Counter[TaskState]
    """Empty for a stage whose inputs an earlier one is yet to write."""
    commands: list[str]
    """The commands of the first few tasks that would be submitted."""
    warnings: list[str]


class CampaignFile:
    """A campaign as the command knows it, by the path of its file. Every method but `cancel` blocks.

    Most methods read only the database beside the file, so they work whatever has become of the file itself.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state_file = paths.state_file_for(path)

    def names_clusters(self) -> bool:
        return bool(documents.read_document(self.path).get("clusters"))

    def dry_run(self, campaign: Campaign) -> list[StagePreview]:
        """Check the campaign that was loaded from this file, and return what a run would do. It writes nothing."""
        plans = plan_stages(campaign, self.path)
        planned = expand_campaign(plans)
        return [self._preview(plan, planned.get(plan.name, {})) for plan in plans]

    def _preview(self, plan: StagePlan, tasks: PlannedTasks) -> StagePreview:
        has_run = self.state_file.exists() and self.state_file.stat().st_size > 0
        known = database.read(self.state_file, task_table.states_at_next_run, plan.name) if has_run else {}
        states = [known.get(identity, TaskState.PENDING) for identity in tasks]
        due = (text for text, state in zip(tasks.values(), states, strict=True) if state is TaskState.PENDING)
        commands = [readable_command(plan, decode(text)) for text in itertools.islice(due, _COMMANDS_SHOWN)]
        return StagePreview(plan.name, list(plan.clusters), Counter(states), commands, plan.warnings())

    def event_filter(self, campaign: Campaign) -> Callable[[Event], bool]:
        """Return the test of whether an event reaches the campaign's `log_level`."""
        plans = plan_stages(campaign, self.path)
        return lambda event: reaches_log_level(plans, event)

    def status(self) -> Status:
        return status.read_status(self.state_file)

    def task_rows(self) -> list[Row]:
        """Return every task as a row with the fields of `Task`, and its parameters as JSON. Rows cost far less."""
        return database.read(self.state_file, task_table.all_rows)

    def to_task(self, row: Row) -> Task:
        return task_table.to_task(row)

    def attempt_row(self, task: int, attempt: int) -> Row | None:
        """Return a row of the `attempts` table."""
        return database.read(self.state_file, attempt_table.row, task, attempt)

    def latest_place(self) -> str | None:
        """Return the saved name, or else the URL, of the cluster that got the latest job."""
        return database.read(self.state_file, campaign_tables.latest_place)

    def connect(self, cluster: str, options: Mapping[str, Any]) -> Scheduler:
        """Return a scheduler for the named cluster, with the settings by which it was last reached."""
        return connecting.scheduler_for(database.read(self.state_file, campaign_tables.load_clusters)[cluster], options)

    async def cancel(self, options: Mapping[str, Any]) -> Status:
        return await cancel_campaign(self.state_file, options)
