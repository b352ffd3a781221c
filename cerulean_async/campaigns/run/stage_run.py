"""Run one stage over its clusters, from wherever the last run left it."""

import asyncio
import contextlib
from collections.abc import Sequence

from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.policy import Attempt, choose_moves
from cerulean_async.campaigns.reports import Event, Task
from cerulean_async.campaigns.run import admitting, cancelling, cluster_run
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import attempt_table, task_table
from cerulean_async.concurrency import OwnedTasks, clock, wait_for_event
from cerulean_async.errors import CeruleanError, SetupError

_CHECK_INTERVAL = 0.5
_LAST_SUBMIT_TIMEOUT = 60


class StageRun:
    """Starts a `ClusterRun` for each cluster, and does what concerns them all: moving tasks, and dropping a cluster."""

    def __init__(self, progress: StageProgress, started: Sequence[StageProgress]) -> None:
        """`started` holds every stage that this run has started."""
        self.progress = progress
        self._started = started
        self._admitter = admitting.Admitter(progress)
        self._changed = progress.context.subscribe()
        self._attempts: list[Attempt] = []
        self._fetching: list[Task] = []
        self._runs: dict[str, cluster_run.ClusterRun] = {}
        self._error_at_end: CeruleanError | None = None  # The error of a dropped cluster that still holds tasks.

    async def load(self) -> None:
        """Read what is left to do."""
        progress = self.progress
        name = progress.plan.name
        await progress.load()
        self._attempts = _to_resume(await progress.database.call(attempt_table.open_attempts, name))
        self._fetching = await progress.database.call(task_table.fetching, name)
        pending = await progress.database.call(task_table.pending, name)
        progress.cluster_of = {attempt.task: attempt.cluster for attempt in self._attempts}
        progress.cluster_of |= {task.number: task.cluster or "" for task in self._fetching}
        progress.unfinished = {*progress.cluster_of, *pending}
        if progress.stored.is_tracked and (departed := [each.task for each in self._attempts if not each.planned]):
            for old, new in (await progress.database.call(task_table.successors, name, departed)).items():
                if new in pending:
                    progress.successors[old] = new, pending.pop(new)
        progress.hold(pending)
        for attempt in self._attempts:
            if progress.needs.cohort_of(attempt.task).is_ready:
                progress.has_ready_tasks.set()
            if not attempt.started and (attempt.task in progress.needs.stale or attempt.task in progress.successors):
                attempt.moving_to = attempt.cluster  # Its result would be thrown away, so it is withdrawn if it can be.

    async def run(self) -> bool:
        """Return whether there was anything to do. If the stage has stopped, jobs may be left to cancel."""
        progress, attempts = self.progress, self._attempts
        name = progress.plan.name
        if not await self._wait_for_work():
            return False
        # This stage wakes at the last task that it needs, which is before that task's stage has closed its clusters.
        for other in self._started:
            if other.is_complete:
                await other.report_end()
        progress.has_started = True
        progress.emit(Event("stage_started", f"{len(progress.unfinished):,} to do, {len(attempts):,} under way", name))
        if unplanned := sum(not attempt.planned for attempt in attempts):
            message = f"waiting for {unplanned:,} jobs of tasks that have left the campaign; cancelling it ends them"
            progress.emit(Event("warning", message, name))
        # A cluster that has left the stage gets no new tasks, but the tasks that it has are followed to their end.
        for cluster in dict.fromkeys([*progress.plan.clusters, *progress.cluster_of.values()]):
            session = progress.context.session.connect(cluster)
            self._runs[cluster] = cluster_run.ClusterRun(progress, self._started, session)
        progress.backlog.windows = [self._runs[cluster].window for cluster in progress.plan.clusters]
        async with contextlib.aclosing(OwnedTasks()) as background, contextlib.AsyncExitStack() as stack:
            for cluster, run in self._runs.items():
                stack.push_async_callback(run.aclose)
                run.start(
                    [attempt for attempt in attempts if attempt.cluster == cluster],
                    [task for task in self._fetching if task.cluster == cluster],
                )
            await self._supervise(background.start(self._admitter.keep_admitting(), expected=Exception))
            await self._finish_submitting()
        if self._error_at_end and not progress.stop_reason:
            raise self._error_at_end
        return True

    async def _wait_for_work(self) -> bool:
        """Leave the clusters alone until a task is under way or has what it needs. Return False if none ever will."""
        progress = self.progress
        while True:
            await self._admitter.sort_held_tasks()
            self._stop_if_cancelled()
            if progress.stop_reason or not progress.unfinished:
                return False
            if progress.cluster_of or self._admitter.ready:
                return True
            await wait_for_event(self._changed, _CHECK_INTERVAL)

    async def _supervise(self, admitting: asyncio.Task[None]) -> None:
        """Look after the clusters until the stage has ended or stopped."""
        progress = self.progress
        while not progress.stop_reason and (
            progress.unfinished or any(run.monitor.is_busy for run in self._runs.values())
        ):
            await wait_for_event(self._changed, _CHECK_INTERVAL)
            self._stop_if_cancelled()
            for run in list(self._runs.values()):
                if error := run.background.error or run.session.error:
                    await self._drop_cluster(run, error)
            if admitting.done():
                admitting.result()
            await self._admitter.release_after_canaries()
            if not self._admitter.ready:
                self._move_tasks()

    def _stop_if_cancelled(self) -> None:
        if self.progress.context.cancel_requested.is_set():
            self.progress.stop(cancelling.CANCELLED_REASON, was_cancelled=True)

    async def _drop_cluster(self, run: cluster_run.ClusterRun, error: BaseException) -> None:
        """Go on without a cluster whose error is not transient, if the stage can. Its tasks wait for a later run."""
        if not isinstance(error, CeruleanError) or isinstance(error, CampaignStateError):
            raise error
        progress = self.progress
        await run.aclose()
        del self._runs[run.session.name]
        progress.backlog.windows = [window for window in progress.backlog.windows if window is not run.window]
        held = {number for number, cluster in progress.cluster_of.items() if cluster == run.session.name}
        if not progress.backlog.windows or held & progress.canaries.numbers:
            raise error
        if isinstance(error, SetupError) and any(stage.needs is not None for stage in progress.context.stages.values()):
            # It may concern only this stage's uploads or packages, and other stages may be at work there.
            message = f"cannot use {run.session.name}: {error}"
            progress.emit(Event("warning", message, progress.plan.name, run.session.name))
        else:
            await run.session.give_up(error)
        for number in held:
            progress.abandon(number)
        if held:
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
                self.progress.backlog,
                can_withdraw=lambda attempt: self._runs[attempt.cluster].monitor.is_following(attempt),
                now=clock.now(),
                min_wait=2 * self.progress.plan.properties.poll_interval,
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
