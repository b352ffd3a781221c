"""All that the `cerulean campaign` command uses beyond the public API: the database, and some wording."""

from collections.abc import Callable, Mapping
from pathlib import Path
from sqlite3 import Row
from typing import Any, TextIO

from cerulean_async.campaigns import connecting, export
from cerulean_async.campaigns.campaign import Campaign, plan_stages
from cerulean_async.campaigns.config import documents
from cerulean_async.campaigns.export import task_json
from cerulean_async.campaigns.plan.stages import reaches_log_level
from cerulean_async.campaigns.reports import (
    Event,
    StagePreview,
    Status,
    Task,
    Usage,
    describe_counts,
    describe_ending,
    describe_maybe_stale,
    describe_status,
    event_line,
)
from cerulean_async.campaigns.run.cancelling import cancel_campaign
from cerulean_async.campaigns.state import attempt_table, campaign_tables, database, paths, status, task_table
from cerulean_async.campaigns.values import as_text, decode, summary
from cerulean_async.schedulers.scheduler import Scheduler

__all__ = [
    "CampaignFile",
    "StagePreview",
    "Usage",
    "as_text",
    "decode",
    "describe_counts",
    "describe_ending",
    "describe_maybe_stale",
    "describe_status",
    "event_line",
    "summary",
    "task_json",
]


class CampaignFile:
    """A campaign as the command knows it, by the path of its file. Every method but `cancel` blocks.

    Most methods read only the database beside the file, so they work whatever has become of the file itself.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state_file = paths.state_file_for(path)

    def names_clusters(self) -> bool:
        return bool(documents.read_document(self.path).get("clusters"))

    def event_filter(self, campaign: Campaign) -> Callable[[Event], bool]:
        """Return the test of whether an event reaches the campaign's `log_level`."""
        plans = plan_stages(campaign, self.path)
        return lambda event: reaches_log_level(plans, event)

    def status(self) -> Status:
        return status.read_status(self.state_file)

    def is_edited_since_run(self) -> bool:
        return self.path.exists() and self.path.stat().st_mtime_ns > self.state_file.stat().st_mtime_ns

    def task_rows(self) -> list[Row]:
        """Return every task as a row with the fields of `Task`, and its parameters as JSON. Rows cost far less."""
        return status.read_current(self.state_file, task_table.all_rows)

    def write_table(self, stream: TextIO, as_json: bool, totals: bool) -> None:
        export.read_table(self.state_file, as_json, totals)(stream)

    def save_table(self, path: Path, as_json: bool, totals: bool) -> None:
        export.save_table(self.state_file, self.path, path, as_json, totals)

    def save_report(self, path: Path) -> None:
        export.save_report(self.state_file, self.path, path)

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
