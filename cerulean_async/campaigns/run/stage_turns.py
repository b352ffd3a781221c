"""Start each stage when its turn has come, and deal with its end."""

import asyncio
import contextlib
from collections.abc import Mapping
from sqlite3 import Connection

import attrs

from cerulean_async.campaigns import notifications
from cerulean_async.campaigns.config.keys import errors_under
from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.plan import checks, digests, pairing, parameters
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.plan.tasks import expand_stage
from cerulean_async.campaigns.reports import Event
from cerulean_async.campaigns.run import cancelling
from cerulean_async.campaigns.run.context import RunContext
from cerulean_async.campaigns.run.stage_progress import RETRY_HINT, StageProgress
from cerulean_async.campaigns.run.stage_run import StageRun
from cerulean_async.campaigns.state import campaign_tables, status, syncing, task_table
from cerulean_async.concurrency import OwnedTasks
from cerulean_async.errors import CeruleanError


@attrs.define
class StageTurns:
    """Takes a campaign's stages to their ends.

    A stage with `needs` starts as soon as the stages that it needs have started, and then holds each task until that
    task has what it needs. Any other starts when all before it have ended.
    """

    _campaign_name: str
    _plans: Mapping[str, StagePlan]
    _context: RunContext
    _expanded_from: Mapping[str, list[str]]
    """For each stage that was expanded at the start, the signatures of its parameter files at that time."""
    _started: list[StageProgress] = attrs.field(init=False, factory=list)
    _running: dict[asyncio.Task[bool], StageProgress] = attrs.field(init=False, factory=dict)
    _ended: set[str] = attrs.field(init=False, factory=set)
    """The stages that have ended in a way that lets others follow."""
    _errors: list[CeruleanError] = attrs.field(init=False, factory=list)

    async def run(self) -> None:
        waiting = {name: await asyncio.to_thread(self._awaited, self._plans[name]) for name in self._context.stages}
        async with contextlib.aclosing(OwnedTasks()) as background:
            is_late = False
            while True:
                for name, awaited in list(waiting.items()):
                    if awaited <= self._ended and self._needs_have_started(self._plans[name]):
                        del waiting[name]
                        if stage := await self._open(self._plans[name], is_late):
                            self._running[background.start(stage.run(), expected=Exception)] = stage.progress
                if not self._running or not await self._wait_for_an_end():
                    break
                is_late = True
        if self._errors:
            raise self._errors[0]

    def _awaited(self, plan: StagePlan) -> set[str]:
        """Return the stages that must have ended first. This blocks."""
        return {stage.name for stage in plan.upstream} if plan.stage.needs is None else plan.parameter_writers()

    def _needs_have_started(self, plan: StagePlan) -> bool:
        return {need.stage for need in plan.stage.needs or ()} <= {stage.plan.name for stage in self._started}

    async def _open(self, plan: StagePlan, is_late: bool) -> StageRun | None:
        """Get a stage ready to run. If it `is_late`, other stages may have written its files since the start."""
        try:
            if is_late:
                if await self._stop_if_file_is_missing(plan):
                    return None
                await self._plan_again(plan)
            progress = StageProgress(plan, self._context)
            await (stage := StageRun(progress, self._started)).load()
        except Exception as error:
            await self._note_error(plan, error)
            raise
        self._started.append(progress)
        return stage

    async def _stop_if_file_is_missing(self, plan: StagePlan) -> bool:
        """Say so if the stage lacks a file that a failed task may have had to write, and return whether it does.

        If all upstream tasks are done, the missing file is a mistake in the campaign, which planning it again raises.
        """
        missing = await asyncio.to_thread(
            plan.missing_files if plan.stage.needs is None else plan.missing_parameter_files
        )
        database = self._context.session.database
        for stage in plan.upstream if missing else ():
            if (counts := await database.call(status.stage_status, stage.name)).done < counts.total:
                reason = f"{plan.name} needs {missing[0]}, which the stages before it did not write. {RETRY_HINT}"
                await database.call(campaign_tables.set_stopped, reason)
                self._context.session.emit(Event("stopped", f"stopped: {reason}", plan.name))
                await self._notify(plan, f"{self._campaign_name} stopped", reason)
                return True
        return False

    async def _plan_again(self, plan: StagePlan) -> None:
        database = self._context.session.database
        if self._expanded_from.get(plan.name) != await parameter_signatures(plan):
            tasks = await asyncio.to_thread(expand_stage, plan)
            for warning in await database.call(syncing.sync_stage, self._context.stages[plan.name], tasks):
                self._context.session.emit(Event("warning", warning, plan.name))
        if plan.stage.needs is None:
            with errors_under(plan.label):
                await asyncio.to_thread(checks.check_files, plan, at_turn=True)
        await database.call(_check_pairs, plan)
        await self._context.assess(plan.name)

    async def _wait_for_an_end(self) -> bool:
        """Wait until a stage has ended, and report it. Return whether the campaign goes on."""
        await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
        task = next(task for task in self._running if task.done())
        progress = self._running.pop(task)
        plan = progress.plan
        progress.needs.abandon()
        self._context.notify()
        try:
            had_work = task.result()
        except Exception as error:
            await self._note_error(plan, error)
            if not isinstance(error, CeruleanError) or isinstance(error, CampaignStateError):
                raise
            self._errors.append(error)  # It is about this stage's clusters, so the other stages go on.
            return True
        if stopped := progress.stop_reason or progress.unknown_ending:
            await self._context.session.database.call(campaign_tables.set_stopped, stopped)
        else:
            self._ended.add(plan.name)
        if progress.stop_reason:
            await self._stop_campaign(progress, progress.stop_reason)
        if stopped or had_work:
            await self._report_end(progress, stopped)
        return not progress.stop_reason

    async def _stop_campaign(self, cause: StageProgress, reason: str) -> None:
        """Stop the other stages too. Their jobs are not at fault, and go on unless the whole campaign is cancelled."""
        for progress in self._running.values():
            progress.stop(reason)
        if self._running:
            await asyncio.wait(self._running)
        await cancelling.cancel_jobs(self._context.session, None if cause.was_cancelled else cause.plan.name)

    async def _report_end(self, progress: StageProgress, stopped: str | None) -> None:
        plan = progress.plan
        counts = await progress.describe_counts()
        if stopped:
            progress.emit(Event("stopped", f"stopped: {stopped}", plan.name))
            await self._notify(plan, f"{self._campaign_name} stopped", f"{plan.name}: {counts}. Stopped: {stopped}")
        else:
            await progress.report_end()
            await self._notify(plan, f"{self._campaign_name}: {plan.name} ended", f"{plan.name}: {counts}")

    async def _note_error(self, plan: StagePlan, error: Exception) -> None:
        with contextlib.suppress(CampaignStateError):  # The database may be what has failed.
            await self._context.session.database.call(campaign_tables.set_stopped, str(error))
        await self._notify(plan, f"{self._campaign_name} stopped", f"{plan.name}: {error}")

    async def _notify(self, plan: StagePlan, title: str, body: str) -> None:
        for warning in await notifications.send(plan.properties, title, body):
            self._context.session.emit(Event("warning", warning, plan.name))


async def parameter_signatures(plan: StagePlan) -> list[str]:
    paths = parameters.parameter_files(plan.stage, plan.directory)
    return [digests.signature_of(await asyncio.to_thread(digests.stamps, path)) for path in paths]


def _check_pairs(db: Connection, plan: StagePlan) -> None:
    pairing.check_pairs(plan, lambda stage: task_table.params_of(db, stage))
