"""Run a campaign: check all of it, then take its stages in order."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from cerulean_async.campaigns import notifications
from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.model import Cluster, is_given
from cerulean_async.campaigns.plan import parameters, transfers
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.plan.tasks import PlannedTasks, expand_campaign, expand_stage
from cerulean_async.campaigns.reports import AlreadyDone, Event, Status, describe_counts
from cerulean_async.campaigns.run import cancelling, stage_run
from cerulean_async.campaigns.run.session import CampaignSession, open_session
from cerulean_async.campaigns.run.stage_progress import RETRY_HINT, StageProgress
from cerulean_async.campaigns.state import attempt_table, campaign_tables, paths, status, task_table
from cerulean_async.concurrency import OwnedTasks


@attrs.define
class CampaignRun:
    """One run of a campaign, which goes on from wherever the last one left it."""

    name: str
    """What notifications call the campaign."""
    plans: list[StagePlan]
    clusters: dict[str, Cluster]
    state_file: Path
    emit: Callable[[Event], None]
    already_done: AlreadyDone | None
    connect_options: Mapping[str, Any]
    _cancel_requested: asyncio.Event = attrs.field(init=False, factory=asyncio.Event)
    _expanded_from: dict[str, list[str]] = attrs.field(init=False, factory=dict)
    """For each stage that was expanded at the start, the signatures of its parameter files at that time."""

    async def run(self, retry_failed: bool) -> Status:
        signatures = {plan.name: await _parameter_signatures(plan) for plan in self.plans}
        tasks = await asyncio.to_thread(expand_campaign, self.plans)
        self._expanded_from = {name: signatures[name] for name in tasks}
        options = dict(self.connect_options)
        if any(is_given(plan.properties, "poll_interval") for plan in self.plans):  # If not, a saved one holds.
            options.setdefault("poll_interval", min(plan.properties.poll_interval for plan in self.plans))
        async with (
            open_session(self.state_file, options, self.emit) as session,
            contextlib.aclosing(OwnedTasks()) as background,
        ):
            await self._begin(session, tasks, retry_failed)
            background.start(self._watch_for_cancel())
            for plan in self.plans:
                if await self._stop_if_input_is_missing(session, plan) or not await self._run_stage(session, plan):
                    break
            return await session.status()

    async def _begin(self, session: CampaignSession, tasks: dict[str, PlannedTasks], retry_failed: bool) -> None:
        """Warn of likely mistakes, and bring the database into line with the plans. This empties `tasks`."""
        session.clusters |= self.clusters
        await session.database.call(campaign_tables.begin_run, [plan.stage for plan in self.plans], self.clusters)
        if retry_failed:
            await session.database.call(task_table.reset_failed, [plan.name for plan in self.plans])
        for plan in self.plans:
            for warning in [*await notifications.check(plan.properties), *await asyncio.to_thread(plan.warnings)]:
                self.emit(Event("warning", warning, plan.name))
        for name in await session.database.call(attempt_table.removed_stages_with_jobs):
            message = f"{name} has left the campaign with jobs under way; cancelling the campaign ends them"
            self.emit(Event("warning", message))
        for name in list(tasks):  # There may be a million tasks, which need not stay in memory.
            await session.database.call(task_table.sync_stage, name, tasks.pop(name))

    async def _watch_for_cancel(self) -> None:
        while not await asyncio.to_thread(paths.cancel_request(self.state_file).exists):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        self._cancel_requested.set()

    async def _stop_if_input_is_missing(self, session: CampaignSession, plan: StagePlan) -> bool:
        """Stop if the stage lacks an input that a failed task may have had to write, and return whether it did.

        If all earlier tasks are done, the missing input is a mistake in the campaign, which expanding the stage raises.
        """
        if not (missing := await asyncio.to_thread(plan.missing_inputs)):
            return False
        earlier = (await session.status()).stages[: self.plans.index(plan)]
        if all(stage.done == stage.total for stage in earlier):
            return False
        reason = f"{plan.name} needs {missing[0]}, which the stages before it did not write. {RETRY_HINT}"
        await session.database.call(campaign_tables.set_stopped, reason)
        self.emit(Event("stopped", f"stopped: {reason}", plan.name))
        await self._notify(plan, f"{self.name} stopped", reason)
        return True

    async def _run_stage(self, session: CampaignSession, plan: StagePlan) -> bool:
        """Run one stage and report its end. Return whether the campaign goes on."""
        progress = StageProgress(plan, session.database, self.emit)
        try:
            # An earlier stage may have written the parameter files since the start.
            if self._expanded_from.get(plan.name) != await _parameter_signatures(plan):
                await session.database.call(
                    task_table.sync_stage, plan.name, await asyncio.to_thread(expand_stage, plan)
                )
            had_work = await stage_run.StageRun(progress, session, self.already_done, self._cancel_requested).run()
        except Exception as error:
            with contextlib.suppress(CampaignStateError):  # The database may be what has failed.
                await session.database.call(campaign_tables.set_stopped, str(error))
            await self._notify(plan, f"{self.name} stopped", f"{plan.name}: {error}")
            raise
        if stopped := progress.stop_reason or progress.unknown_ending:
            await session.database.call(campaign_tables.set_stopped, stopped)
        if progress.stop_reason:
            await cancelling.cancel_jobs(session, None if progress.was_cancelled else plan.name)
        counts = describe_counts((await session.database.call(status.stage_status, plan.name)).counts)
        if stopped:
            self.emit(Event("stopped", f"stopped: {stopped}", plan.name))
            await self._notify(plan, f"{self.name} stopped", f"{plan.name}: {counts}. Stopped: {stopped}")
        elif had_work:
            self.emit(Event("stage_ended", counts, plan.name))
            await self._notify(plan, f"{self.name}: {plan.name} ended", f"{plan.name}: {counts}")
        return not stopped

    async def _notify(self, plan: StagePlan, title: str, body: str) -> None:
        for warning in await notifications.send(plan.properties, title, body):
            self.emit(Event("warning", warning, plan.name))


async def _parameter_signatures(plan: StagePlan) -> list[str]:
    return [
        await asyncio.to_thread(transfers.signature, path)
        for path in parameters.parameter_files(plan.stage, plan.directory)
    ]
