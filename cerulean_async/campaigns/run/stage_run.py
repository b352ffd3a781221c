"""Run one stage over its clusters, from wherever the last run left it."""

import asyncio
import contextlib

from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.policy import Attempt, RetryHistory, choose_moves
from cerulean_async.campaigns.reports import AlreadyDone, Event
from cerulean_async.campaigns.run import cancelling, cluster_run, skipping
from cerulean_async.campaigns.run.session import CampaignSession
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import attempt_table, task_table
from cerulean_async.concurrency import OwnedTasks, clock, wait_for_event
from cerulean_async.errors import CeruleanError

_CHECK_INTERVAL = 0.5
_LAST_SUBMIT_TIMEOUT = 60


class StageRun:
    """Starts a `ClusterRun` for each cluster, and does what concerns them all: moving tasks, and dropping a cluster."""

    def __init__(
        self,
        progress: StageProgress,
        session: CampaignSession,
        already_done: AlreadyDone | None,
        cancel_requested: asyncio.Event,
    ) -> None:
        self._progress = progress
        self._session = session
        self._already_done = already_done
        self._cancel_requested = cancel_requested
        self._runs: dict[str, cluster_run.ClusterRun] = {}
        self._error_at_end: CeruleanError | None = None  # The error of a dropped cluster that still holds tasks.

    async def run(self) -> bool:
        """Return whether there was anything to do. If the stage has stopped, jobs may be left to cancel."""
        progress = self._progress
        name = progress.plan.name
        await progress.load()
        attempts = _to_resume(await progress.database.call(attempt_table.open_attempts, name))
        fetching = await progress.database.call(task_table.fetching, name)
        pending = await progress.database.call(task_table.pending, name)
        progress.cluster_of = {attempt.task: attempt.cluster for attempt in attempts}
        progress.cluster_of |= {task.number: task.cluster or "" for task in fetching}
        progress.unfinished = {*progress.cluster_of, *pending}
        self._stop_if_cancelled()
        if progress.stop_reason or not progress.unfinished:
            return False
        progress.emit(Event("stage_started", f"{len(progress.unfinished):,} to do, {len(attempts):,} under way", name))
        if unplanned := sum(not attempt.planned for attempt in attempts):
            message = f"waiting for {unplanned:,} jobs of tasks that have left the campaign; cancelling it ends them"
            progress.emit(Event("warning", message, name))
        # A cluster that has left the stage gets no new tasks, but the tasks that it has are followed to their end.
        clusters = dict.fromkeys([*progress.plan.clusters, *progress.cluster_of.values()])
        self._runs = {cluster: cluster_run.ClusterRun(progress, self._session.connect(cluster)) for cluster in clusters}
        progress.backlog.windows = [self._runs[cluster].window for cluster in progress.plan.clusters]
        async with contextlib.aclosing(OwnedTasks()) as background, contextlib.AsyncExitStack() as stack:
            for cluster, run in self._runs.items():
                stack.push_async_callback(run.background.aclose)
                run.start(
                    [attempt for attempt in attempts if attempt.cluster == cluster],
                    [task for task in fetching if task.cluster == cluster],
                )
            await self._supervise(background.start(self._admit(pending), expected=Exception))
            await self._finish_submitting()
        if self._error_at_end and not progress.stop_reason:
            raise self._error_at_end
        return True

    async def _admit(self, pending: dict[int, RetryHistory]) -> None:
        """Skip the tasks that are done already, and let the others be placed."""
        await skipping.skip_done_tasks(self._progress, self._session, list(pending), self._already_done)
        await self._progress.admit(pending)

    async def _supervise(self, admitting: asyncio.Task[None]) -> None:
        """Look after the clusters until the stage has ended or stopped."""
        progress = self._progress
        changed = progress.subscribe()
        while not progress.stop_reason and (
            progress.unfinished or any(run.monitor.is_busy for run in self._runs.values())
        ):
            await wait_for_event(changed, _CHECK_INTERVAL)
            self._stop_if_cancelled()
            for run in list(self._runs.values()):
                if error := run.background.error or run.session.error:
                    await self._drop_cluster(run, error)
            if admitting.done():
                admitting.result()
                await progress.release_after_canaries()
                self._move_tasks()

    def _stop_if_cancelled(self) -> None:
        if self._cancel_requested.is_set():
            self._progress.stop(cancelling.CANCELLED_REASON, was_cancelled=True)

    async def _drop_cluster(self, run: cluster_run.ClusterRun, error: BaseException) -> None:
        """Go on without a cluster whose error is not transient, if the stage can. Its tasks wait for a later run."""
        if not isinstance(error, CeruleanError) or isinstance(error, CampaignStateError):
            raise error
        progress = self._progress
        await run.background.aclose()
        del self._runs[run.session.name]
        progress.backlog.windows = [window for window in progress.backlog.windows if window is not run.window]
        held = {number for number, cluster in progress.cluster_of.items() if cluster == run.session.name}
        if not progress.backlog.windows or held & progress.canaries.numbers:
            raise error
        await run.session.give_up(error)
        if held:
            progress.unfinished -= held
            self._error_at_end = error
        progress.notify()

    def _move_tasks(self) -> None:
        """Move tasks that have long been queued to the clusters that are idle."""
        for target in self._runs.values():
            if target.submitting.locked() or target.submitter.refusals:
                continue
            for attempt in choose_moves(
                target.window,
                [run.window for run in self._runs.values()],
                self._progress.backlog,
                can_withdraw=lambda attempt: self._runs[attempt.cluster].monitor.is_following(attempt),
                now=clock.now(),
                min_wait=2 * self._progress.plan.properties.poll_interval,
            ):
                self._runs[attempt.cluster].monitor.move(attempt, to=target.window.name)

    async def _finish_submitting(self) -> None:
        """Wait for the submits that are under way, so that their jobs can be cancelled, and let no other begin."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_SUBMIT_TIMEOUT):
                for run in self._runs.values():
                    if not run.session.problem:
                        await run.submitting.acquire()


def _to_resume(attempts: list[Attempt]) -> list[Attempt]:
    """Leave out each cancelled, unsettled submission whose tasks have all left, as settling it could start them."""
    keys = {attempt.key for attempt in attempts if attempt.planned or attempt.job_id or not attempt.cancelling}
    return [attempt for attempt in attempts if attempt.key in keys]
