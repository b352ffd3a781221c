"""One cluster for the length of a run: its connection, and whether it answers."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from cerulean_async.campaigns import store
from cerulean_async.campaigns.database import Database
from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.reports import Event
from cerulean_async.concurrency.retry import Backoff
from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    CeruleanError,
    InvalidInputError,
    LoginError,
    SubmitUnsettledError,
    UnknownJobError,
)
from cerulean_async.jobs.info import JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.scheduler import Scheduler, backend_of
from cerulean_async.schedulers.urls import connect, read_settings

T = TypeVar("T")

PASSING_ERRORS = (*TRANSIENT_ERRORS, SubmitUnsettledError)
_IDS_SHOWN = 10
_LOGIN_OPTIONS = ("prompt", "passphrase", "password", "client_keys", "known_hosts")


def may_concern_one_job(error: BaseException) -> bool:
    """Whether the rest of a cluster's work can go on after a call about one job has raised this."""
    return isinstance(error, CeruleanError) and not isinstance(error, LoginError | CampaignStateError)


def scheduler_for(cluster: Cluster, options: Mapping[str, Any]) -> Scheduler:
    """This does no I/O."""
    own = {key: value for key in store.CONNECTION_KEYS if (value := getattr(cluster, key))}
    if "+ssh://" not in cluster.url.lower():  # One campaign's options serve all its clusters.
        options = {key: value for key, value in options.items() if key not in _LOGIN_OPTIONS}
    try:
        return connect(**{**options, **own, **read_settings(cluster.url, cluster.settings)})
    except InvalidInputError as error:
        if error.field not in cluster.settings:
            raise
        raise InvalidInputError(f"settings.{error.field}", error.problem) from None


class Site:
    def __init__(
        self,
        name: str,
        cluster: Cluster,
        scheduler: Scheduler,
        database: Database,
        emit: Callable[[Event], None],
        longest_pause: float,
    ) -> None:
        self.name = name
        self.cluster = cluster
        self.scheduler = scheduler
        self.state_directory = ""
        self.error: CeruleanError | None = None
        """What took the cluster out of this run for good."""
        self._database = database
        self._emit = emit
        self._longest_pause = longest_pause
        self._troubles: dict[object, str] = {}  # One for each call that is being repeated.
        self._reported_down = False
        self._listing = asyncio.Lock()  # Jobs that go missing together share one listing.
        self._listed: list[JobInfo] = []
        self._listed_at = 0.0
        self._reaching = asyncio.Lock()
        self._may_have_strays = not database.is_new

    async def reach(self) -> None:
        """Connect, and make sure that this is the cluster on which any open jobs were placed."""
        async with self._reaching:
            if self.state_directory:
                return
            facts = await self.scheduler.describe()
            identity = f"{facts.scheduler} cluster {facts.cluster}, with records in {facts.state_directory}"
            if before := await self._database.call(store.identify, self.name, self.cluster, identity):
                raise CampaignStateError(
                    f"{self.name} now leads to the {identity}, but has tasks under way on the {before}. "
                    "Restore its settings, give the new cluster another name, or cancel the campaign first."
                )
            self.state_directory = facts.state_directory

    @property
    def problem(self) -> str | None:
        return str(self.error) if self.error else next(iter(self._troubles.values()), None)

    async def persist(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeat `call` for as long as it fails in a way that time can mend."""
        pauses = Backoff(0.5, self._longest_pause)
        try:
            while True:
                try:
                    result = await call()
                    break
                except PASSING_ERRORS as error:
                    self._troubles[pauses] = str(error)
                    await self._report()
                    await asyncio.sleep(pauses.next())
        finally:
            self._troubles.pop(pauses, None)
        await self._report()
        return result

    async def ping(self) -> None:
        await self.scheduler.terminal.run("true")

    async def _report(self) -> None:
        if self.error or self._reported_down == bool(problem := self.problem):
            return
        self._reported_down = bool(problem)
        await self._database.call(store.set_problem, self.name, problem)
        if problem:
            self._emit(Event("cluster_down", f"waiting for {self.name}: {problem}", cluster=self.name))
        else:
            self._emit(Event("cluster_up", f"{self.name} answers again", cluster=self.name))

    async def give_up(self, error: CeruleanError) -> None:
        if not self.error:
            self.error = error
            self._emit(Event("cluster_down", f"cannot use {self.name}: {error}", cluster=self.name))
            await self._database.call(store.set_problem, self.name, self.problem)

    async def ending(self, attempt: store.Attempt) -> JobInfo:
        """Wait until the attempt's job has ended, and is not going to run beside a later attempt."""
        info = await self.wait(attempt)
        if info.outcome is not Outcome.LOST:
            return info
        attempt.cancelling = True
        await self._database.call(store.note_intent, [attempt])
        if await self.persist(functools.partial(self._end_lost_job, attempt)):
            # The signal takes time to end a job, and the listings may not show when it has.
            await asyncio.sleep(backend_of(self.scheduler).settings.grace_period)
        last = await self.wait(attempt)
        return info if last.outcome is Outcome.CANCELLED else last

    async def _end_lost_job(self, attempt: store.Attempt) -> bool:
        """Withdraw and cancel a lost job, which may be alive all the same. Return whether it may have been running."""
        if not attempt.job_id or not await self.has(attempt):
            return False
        never_started = await self.scheduler.withdraw(attempt.job_id)
        await self.scheduler.cancel(attempt.job_id)
        return not never_started

    async def wait(self, attempt: store.Attempt) -> JobInfo:
        """Wait until the scheduler gives the attempt's job an outcome."""
        assert attempt.job_id is not None
        try:
            info = await self.scheduler.wait(attempt.job_id)
            if info.key == attempt.key:
                return info
        except UnknownJobError:
            pass
        # The id is unknown, or has been given to a newer job. Ours may still be on record under its key.
        asked = time.monotonic()
        async with self._listing:
            if self._listed_at < asked:
                self._listed_at, self._listed = time.monotonic(), await self.scheduler.list_jobs()
        for info in self._listed:
            if (info.key, info.job_id) == (attempt.key, attempt.job_id) and info.outcome:
                return info
        reason = "the job's record has been removed, so its ending is not known"
        return JobInfo(job_id=attempt.job_id, status=JobStatus.DONE, outcome=Outcome.FAILED, reason=reason)

    async def wait_for_strays(self) -> None:
        """Wait for this campaign's jobs that the database does not follow, as after it was restored from a backup.

        Which tasks they run is not known, so any task that was started here meanwhile might run twice at once.
        """
        if not self._may_have_strays:
            return
        prefix = store.key_prefix(self._database.label)
        ours = [job for job in await self.scheduler.list_jobs() if (job.key or "").startswith(prefix)]
        if strays := await self._database.call(store.strays, [job for job in ours if not job.outcome]):
            ids = ", ".join(job.job_id for job in strays[:_IDS_SHOWN]) + (", ..." if strays[_IDS_SHOWN:] else "")
            message = f"waiting for {len(strays):,} jobs on {self.name} that the database has lost track of: {ids}"
            self._emit(Event("warning", message, cluster=self.name))
        for job in strays:
            with contextlib.suppress(UnknownJobError):
                await self.scheduler.wait(job.job_id)
        self._may_have_strays = False

    async def forget(self, job_id: str) -> None:
        """Remove a job's record, unless its id has passed to somebody else's. `prune` takes any that stays."""
        with contextlib.suppress(CeruleanError):
            if self._database.campaign_id in ((await self.scheduler.get_info(job_id)).key or ""):
                await self.scheduler.forget(job_id)

    async def has(self, attempt: store.Attempt) -> bool:
        """Whether the attempt's id still means its job, and not a newer one that must be left alone."""
        try:
            return attempt.job_id is not None and (await self.scheduler.get_info(attempt.job_id)).key == attempt.key
        except UnknownJobError:
            return False
