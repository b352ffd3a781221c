"""Run one stage over its clusters, from wherever the last run left it."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable

from cerulean_async.campaigns import queries, store
from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.lane import Lane, within
from cerulean_async.campaigns.ledger import Ledger
from cerulean_async.campaigns.reports import Event, Task, TaskState
from cerulean_async.campaigns.retries import Needs
from cerulean_async.campaigns.site import Site
from cerulean_async.campaigns.workspace import Workspace
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.errors import CeruleanError

AlreadyDone = Callable[[Task], Awaitable[bool]]

CANCELLED = "the campaign was cancelled."

_TICK = 0.5
_SCREENED_AT_ONCE = 2000
_PARALLEL_LOOKUPS = 16
_SUBMIT_PATIENCE = 60


def _wanted(attempts: list[store.Attempt]) -> list[store.Attempt]:
    """Leave a cancelled submit in doubt while none of its tasks is planned, as settling it could start them."""
    keys = {attempt.key for attempt in attempts if attempt.planned or attempt.job_id or not attempt.cancelling}
    return [attempt for attempt in attempts if attempt.key in keys]


class StageRun:
    def __init__(
        self, ledger: Ledger, site: Callable[[str], Site], already_done: AlreadyDone | None, cancel: asyncio.Event
    ) -> None:
        self._ledger = ledger
        self._plan = ledger.plan
        self._call = ledger.database.call
        self._site = site
        self._already_done = already_done
        self._cancel = cancel
        self._lanes: dict[str, Lane] = {}
        self._stranded_by: CeruleanError | None = None

    async def run(self) -> bool:
        """Return whether there was anything to do. If the ledger says `stopped`, jobs may be left to cancel."""
        ledger, name = self._ledger, self._plan.name
        await ledger.load()
        attempts = _wanted(await self._call(store.open_attempts, name))
        fetching = await self._call(store.fetching, name)
        pending = await self._call(store.pending, name)
        ledger.holders = {a.task: a.cluster for a in attempts} | {t.number: t.cluster or "" for t in fetching}
        ledger.unfinished = {*ledger.holders, *(number for number, _ in pending)}
        self._heed_cancel()
        if ledger.stopped or not ledger.unfinished:
            return False
        ledger.emit(Event("stage_started", f"{len(ledger.unfinished):,} to do, {len(attempts):,} under way", name))
        if strays := sum(not attempt.planned for attempt in attempts):
            message = f"waiting for {strays:,} jobs of tasks that have left the campaign; cancelling it ends them"
            ledger.emit(Event("warning", message, name))
        names = [*self._plan.clusters, *ledger.holders.values()]
        self._lanes = {cluster: Lane(ledger, self._site(cluster)) for cluster in dict.fromkeys(names)}
        ledger.backlog.windows = [self._lanes[cluster].window for cluster in self._plan.clusters]
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((helpers := OwnedTasks()).aclose)
            for cluster, lane in self._lanes.items():
                stack.push_async_callback(lane.aclose)
                lane.start([a for a in attempts if a.cluster == cluster], [t for t in fetching if t.cluster == cluster])
            await self._supervise(helpers.start(self._screen(pending), expected=Exception))
            await self._finish_submitting()
        if self._stranded_by and not ledger.stopped:
            raise self._stranded_by
        return True

    async def _supervise(self, screening: asyncio.Task[None]) -> None:
        ledger = self._ledger
        changed = ledger.listener()
        while not ledger.stopped and (ledger.unfinished or any(lane.busy for lane in self._lanes.values())):
            await within(_TICK, changed)
            self._heed_cancel()
            for lane in list(self._lanes.values()):
                if error := lane.error or lane.site.error:
                    await self._abandon(lane, error)
            if screening.done():
                screening.result()
                await ledger.pass_canaries()
                self._rebalance()

    def _heed_cancel(self) -> None:
        if self._cancel.is_set():
            self._ledger.stop(CANCELLED)

    async def _abandon(self, lane: Lane, error: BaseException) -> None:
        """Go on without a cluster that time will not mend. Its tasks stay its own, for a later run."""
        if not isinstance(error, CeruleanError) or isinstance(error, CampaignStateError):
            raise error
        ledger = self._ledger
        await lane.aclose()
        del self._lanes[lane.site.name]
        ledger.backlog.windows = [window for window in ledger.backlog.windows if window is not lane.window]
        held = {number for number, holder in ledger.holders.items() if holder == lane.site.name}
        if not ledger.backlog.windows or ledger.waits_for(held):
            raise error
        await lane.site.give_up(error)
        if held:
            ledger.unfinished -= held
            self._stranded_by = error
        ledger.wake()

    async def _finish_submitting(self) -> None:
        """Let submissions on their way arrive, so that their jobs can be cancelled."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SUBMIT_PATIENCE):
                for lane in self._lanes.values():
                    if not lane.site.problem:
                        await lane.submitting.acquire()

    def _rebalance(self) -> None:
        """Move tasks that have long been queued to a cluster that has nothing queued and nothing left to take."""
        backlog, lanes = self._ledger.backlog, self._lanes.values()
        for idle in lanes:
            window = idle.window
            if window.queued or not window.accepting or idle.submitting.locked() or idle.submitter.refusals:
                continue
            on_the_way = any(a.moving_to == window.name for lane in lanes for a in lane.window.queued)
            if on_the_way or backlog.wishes_for(window):
                continue
            for source in sorted(lanes, key=lambda lane: -len(lane.window.queued)):
                if source.site.problem:
                    continue
                patience = 2 * self._plan.properties.poll_interval
                if chosen := source.window.give_up(source.movable(), window, time.monotonic(), patience):
                    for attempt in chosen:
                        source.move(attempt, window.name)
                    break

    async def _screen(self, pending: list[tuple[int, Needs]]) -> None:
        """Skip the tasks that are done already, and admit the others."""
        if self._plan.stage.skip_if_exists or self._already_done:
            for start in range(0, len(pending), _SCREENED_AT_ONCE):
                numbers = [number for number, _ in pending[start : start + _SCREENED_AT_ONCE]]
                tasks = await self._call(queries.tasks_by_number, numbers)
                await self._skip_existing(tasks)
                await self._skip_done([task for task in tasks if task.number in self._ledger.unfinished])
        await self._ledger.admit([task for task in pending if task[0] in self._ledger.unfinished])

    async def _skip_existing(self, tasks: list[Task]) -> None:
        if not (template := self._plan.stage.skip_if_exists):
            return
        for name in self._plan.clusters:
            # What an unsuccessful attempt left behind may be half a result.
            tasks = [task for task in tasks if not task.attempts and task.number in self._ledger.unfinished]
            site = self._site(name)
            if tasks:
                workspace = Workspace(self._plan, site, self._ledger.database)
                found = await site.persist(functools.partial(workspace.existing, template, tasks))
                skipped = (task for task, exists in zip(tasks, found, strict=True) if exists)
                await asyncio.gather(*(self._skip(task, f"its result is on {name}") for task in skipped))

    async def _skip_done(self, tasks: list[Task]) -> None:
        remaining = iter(tasks)

        async def look_up(already_done: AlreadyDone) -> None:
            for task in remaining:
                if await already_done(task):
                    await self._skip(task, "it is done already")

        if self._already_done:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(_PARALLEL_LOOKUPS):
                        group.create_task(look_up(self._already_done))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from errors.exceptions[0].__cause__

    async def _skip(self, task: Task, reason: str) -> None:
        await self._ledger.conclude(task.number, TaskState.SKIPPED, reason=reason)
