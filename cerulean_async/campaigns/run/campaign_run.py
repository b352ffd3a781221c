"""Run a campaign: check all of it, find out what is left to do, and have its stages do that."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from cerulean_async.campaigns import notifications
from cerulean_async.campaigns.model import Cluster, is_given
from cerulean_async.campaigns.plan.digests import ContentDigests
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.plan.tasks import expand_campaign
from cerulean_async.campaigns.reports import AlreadyDone, Event, Status, TaskState, describe_maybe_stale
from cerulean_async.campaigns.run.context import RunContext
from cerulean_async.campaigns.run.session import CampaignSession, open_session
from cerulean_async.campaigns.run.stage_turns import StageTurns, parameter_signatures
from cerulean_async.campaigns.state import attempt_table, beginning, campaign_tables, paths, stage_table, status
from cerulean_async.concurrency import OwnedTasks


@attrs.define
class CampaignRun:
    """One run of a campaign, which goes on from wherever the last one left it."""

    name: str
    """What notifications call the campaign."""
    plans: list[StagePlan]
    clusters: dict[str, Cluster]
    state_file: Path
    connect_options: Mapping[str, Any]
    already_done: AlreadyDone | None
    emit: Callable[[Event], None]
    wait_for_reader: Callable[[], Awaitable[None]]

    async def run(self, choices: beginning.RunChoices) -> Status:
        signatures = {plan.name: await parameter_signatures(plan) for plan in self.plans}
        tasks = await asyncio.to_thread(expand_campaign, self.plans)
        signatures = {name: signatures[name] for name in tasks}
        options = dict(self.connect_options)
        if any(is_given(plan.properties, "poll_interval") for plan in self.plans):  # If not, a saved one holds.
            options.setdefault("poll_interval", min(plan.properties.poll_interval for plan in self.plans))
        async with (
            open_session(self.state_file, options, self.emit) as session,
            contextlib.aclosing(OwnedTasks()) as background,
        ):
            session.clusters |= self.clusters
            warnings = await session.database.call(
                beginning.begin_run, self.state_file, self.plans, self.clusters, tasks, choices
            )
            tasks.clear()  # There may be a million, which need not stay in memory.
            await self._warn(session, warnings)
            context = await self._new_context(session)
            background.start(self._watch_for_cancel(context))
            await self._assess(context, "will run again")
            await StageTurns(self.name, {plan.name: plan for plan in self.plans}, context, signatures).run()
            return await self._finish(context)

    async def _warn(self, session: CampaignSession, about_tasks: dict[str, list[str]]) -> None:
        for plan in self.plans:
            warnings = [*await notifications.check(plan.properties), *await asyncio.to_thread(plan.warnings)]
            for warning in warnings + about_tasks.get(plan.name, []):
                self.emit(Event("warning", warning, plan.name))
        for name in await session.database.call(attempt_table.removed_stages_with_jobs):
            message = f"{name} has left the campaign with jobs under way; cancelling the campaign ends them"
            self.emit(Event("warning", message))

    async def _new_context(self, session: CampaignSession) -> RunContext:
        stages = await session.database.call(stage_table.load)
        digests = ContentDigests(await session.database.call(campaign_tables.load_digests))
        return RunContext(session, self.plans[0].directory, stages, digests, self.already_done, self.wait_for_reader)

    async def _watch_for_cancel(self, context: RunContext) -> None:
        while not await asyncio.to_thread(paths.cancel_request(self.state_file).exists):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        context.cancel_requested.set()

    async def _assess(self, context: RunContext, consequence: str) -> None:
        """Assess every stage, and say which tasks are stale."""
        for name in context.stages:
            await context.assess(name)
            if context.needs[name].stale:
                for group in await context.session.database.call(status.waiting_groups, name):
                    if group.state is TaskState.STALE:
                        self.emit(Event("stale", f"{group.count:,} stale, {consequence}: {group.reason}", name))

    async def _finish(self, context: RunContext) -> Status:
        """Return the final status. Inputs may have been edited during the run, so the stages are assessed again."""
        await self._assess(context, "left for the next run")
        result = await context.session.status()
        if result.maybe_stale:
            self.emit(Event("warning", describe_maybe_stale(result.maybe_stale)))
        return result
