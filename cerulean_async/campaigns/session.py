"""Ownership of a campaign, with connections to its clusters; and cancelling, which needs no more than that."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from cerulean_async.campaigns import queries, store
from cerulean_async.campaigns.database import Database, cancel_request, is_disk_trouble, is_owned
from cerulean_async.campaigns.errors import CampaignBusyError, CampaignStateError
from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.reports import Event, Status, TaskState, task_event
from cerulean_async.campaigns.retries import RETRIED
from cerulean_async.campaigns.site import Site, scheduler_for
from cerulean_async.campaigns.stage_run import CANCELLED
from cerulean_async.campaigns.store import Attempt
from cerulean_async.errors import CeruleanError, DeadlineError
from cerulean_async.jobs.info import Outcome

_CANCEL_DEADLINE = 180

_log = logging.getLogger(__package__)


class Session:
    def __init__(self, database: Database, options: Mapping[str, Any], emit: Callable[[Event], None]) -> None:
        self.database = database
        self.clusters: dict[str, Cluster] = {}
        self._options = options
        self._emit = emit
        self._sites: dict[str, Site] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(
        cls, path: Path, options: Mapping[str, Any], emit: Callable[[Event], None], *, in_memory: bool = False
    ) -> AsyncIterator["Session"]:
        async with Database.owned(path, in_memory=in_memory) as database:
            session = cls(database, options, emit)
            # A cluster that has left the campaign is still reached, for the jobs that it has.
            session.clusters = await database.call(queries.clusters)
            try:
                yield session
            finally:
                await asyncio.gather(*(site.scheduler.aclose() for site in session._sites.values()))

    def site(self, name: str) -> Site:
        if name not in self._sites:
            cluster = self.clusters[name]
            scheduler = scheduler_for(cluster, self._options)
            longest_pause = self._options.get("poll_interval", 30)
            self._sites[name] = Site(name, cluster, scheduler, self.database, self._emit, longest_pause)
        return self._sites[name]

    async def status(self) -> Status:
        return await self.database.call(queries.status, owned=False)

    async def cancel(self, stage: str | None = None) -> list[CeruleanError]:
        """End the jobs of one stage or all, and return why any cluster could not be made to."""
        attempts = await self.database.call(store.open_attempts, stage)
        for attempt in attempts:
            attempt.cancelling = True
        await self.database.call(store.note_intent, attempts)
        names = list(dict.fromkeys(attempt.cluster for attempt in attempts))
        errors = await asyncio.gather(
            *(self._cancel_on(name, [a for a in attempts if a.cluster == name]) for name in names)
        )
        return [error for error in errors if error]

    async def _cancel_on(self, name: str, attempts: list[Attempt]) -> CeruleanError | None:
        site = self.site(name)
        failures: list[CeruleanError] = []

        async def alone(step: Awaitable[None]) -> None:
            """One job's failure must not keep the others from being cancelled."""
            try:
                await step
            except CeruleanError as error:
                failures.append(error)

        try:
            async with asyncio.timeout(_CANCEL_DEADLINE):
                await site.reach()
                steps = [self._cancel_unsettled(site, s) for s in await self.database.call(store.unsettled, attempts)]
                steps += [self._cancel_job(site, attempt) for attempt in attempts if attempt.job_id]
                async with asyncio.TaskGroup() as group:
                    for step in steps:
                        group.create_task(alone(step))
        except CeruleanError as error:
            failures.append(error)
        except TimeoutError:
            problem = f"the jobs on {name} have not ended within {_CANCEL_DEADLINE} s of being cancelled"
            failures.append(DeadlineError(problem))
        if not failures:
            return None
        self._emit(Event("warning", f"jobs may be left on {name}; cancel again later: {failures[0]}", cluster=name))
        return failures[0]

    async def _cancel_unsettled(self, site: Site, submission: store.Submission) -> None:
        """Cancel what a crash left in doubt, without submitting it. The next run settles it under the same key."""
        jobs = [info.job_id for info in await site.scheduler.list_jobs() if info.key == submission.key]
        await asyncio.gather(*map(site.scheduler.cancel, jobs))
        for attempt in submission.attempts:
            await self.database.call(store.conclude, attempt.task, TaskState.CANCELLED)

    async def _cancel_job(self, site: Site, attempt: Attempt) -> None:
        if await site.has(attempt):
            await site.scheduler.cancel(attempt.job_id or "")
        info = await site.wait(attempt)
        if info.outcome is Outcome.SUCCEEDED:
            downloads = await self.database.call(store.has_downloads, attempt.task)
            state = TaskState.FETCHING if downloads else TaskState.SUCCEEDED
        elif info.outcome is Outcome.CANCELLED or info.outcome in RETRIED:
            state = TaskState.CANCELLED
        else:
            state = TaskState.FAILED
        task = await self.database.call(store.end, attempt, info, state, info.reason, None)
        if state is not TaskState.FETCHING:
            self._emit(task_event(state.lower(), task, f"{state.lower()} on {site.name}"))


async def cancel_campaign(path: Path, options: Mapping[str, Any]) -> Status:
    """End every job of the campaign. A process that is running it is asked to do so first."""
    await asyncio.to_thread(queries.read_status, path)
    try:
        await _ask_owner_to_cancel(path)
        return await _cancel(path, options, in_memory=False)
    except CampaignStateError as error:
        if not is_disk_trouble(error):
            raise
        _log.warning("The jobs are being cancelled, but only the next run can note it: %s", error)
    return await _cancel(path, options, in_memory=True)


async def _ask_owner_to_cancel(path: Path) -> None:
    request = cancel_request(path)
    try:
        async with asyncio.timeout(2 * _CANCEL_DEADLINE):
            await asyncio.to_thread(request.touch)
            while await asyncio.to_thread(is_owned, path):
                await asyncio.to_thread(request.touch)  # A run that has only just begun removes it.
                await asyncio.sleep(0.25)
    except TimeoutError:
        raise CampaignBusyError(
            "the process that runs the campaign does not answer; end it, and cancel again"
        ) from None
    except OSError as error:
        raise CampaignStateError(f"cannot create {request}: {error.strerror}") from error


async def _cancel(path: Path, options: Mapping[str, Any], *, in_memory: bool) -> Status:
    async with Session.opened(path, options, lambda _: None, in_memory=in_memory) as session:
        await session.database.call(store.set_stopped, CANCELLED)
        if errors := await session.cancel():
            raise errors[0]
        return await session.status()
