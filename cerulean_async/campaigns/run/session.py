"""What both running and cancelling need: ownership of the database, and a connection to each cluster."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs

from cerulean_async.campaigns.connecting import scheduler_for
from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.model import Cluster
from cerulean_async.campaigns.policy import Attempt, Window
from cerulean_async.campaigns.reports import Event, Status
from cerulean_async.campaigns.state import campaign_tables, status
from cerulean_async.campaigns.state.database import Database
from cerulean_async.concurrency import Attempts, Backoff, Batcher, OwnedTasks
from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    CeruleanError,
    ConnectionLostError,
    LoginError,
    SubmitUnsettledError,
    UnknownJobError,
)
from cerulean_async.jobs import JobInfo, JobStatus, Outcome, QueueInfo
from cerulean_async.log import campaign_log

T = TypeVar("T")

OUTAGE_ERRORS = (*TRANSIENT_ERRORS, SubmitUnsettledError)
CLUSTER_WIDE_ERRORS = (LoginError, CampaignStateError)
SHORTEST_PAUSE = 0.5


class ClusterSession:
    """The connection to one cluster, which all stages share. It waits out outages, and reports each one once.

    A scheduler may give an old job's id to a new job. So the calls about an attempt also compare the job's key.
    """

    def __init__(
        self, name: str, cluster: Cluster, options: Mapping[str, Any], database: Database, emit: Callable[[Event], None]
    ) -> None:
        self.name = name
        self.cluster = cluster
        self.scheduler = scheduler_for(cluster, options)
        self.database = database
        self.emit = emit
        self.state_directory = ""
        """Where the cluster keeps its job records. It is empty until `reach` has succeeded."""
        self.error: CeruleanError | None = None
        """What took the cluster out of this run for good."""
        self.may_have_untracked_jobs = not database.is_new
        self.windows: list[Window] = []
        """Those of the stages that are running here."""
        self._queues: list[QueueInfo] = []
        self._upload_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._longest_pause = options.get("poll_interval", 30)
        self._outages: dict[Attempts, str] = {}  # The latest error of each call that is being repeated.
        self._reported_down = False
        self._reaching = asyncio.Lock()
        self._tasks = OwnedTasks()
        self._endings_by_key = Batcher(self._tasks, self._find_endings_by_key)

    async def aclose(self) -> None:
        await self._tasks.aclose()
        await self.scheduler.aclose()

    @property
    def problem(self) -> str | None:
        """Why the cluster takes no work at present."""
        return str(self.error) if self.error else next(iter(self._outages.values()), None)

    async def reach(self) -> None:
        """Connect, and make sure that this is the cluster on which any open jobs were placed."""
        async with self._reaching:
            if self.state_directory:
                return
            facts = await self.scheduler.describe()
            identity = f"{facts.scheduler} cluster {facts.cluster}, with records in {facts.state_directory}"
            if before := await self.database.call(campaign_tables.set_identity, self.name, self.cluster, identity):
                raise CampaignStateError(
                    f"{self.name} now leads to the {identity}, but has tasks under way on the {before}. "
                    "Restore its settings, give the new cluster another name, or cancel the campaign first."
                )
            self.state_directory = facts.state_directory

    async def ping(self) -> None:
        await self.scheduler.terminal.run("true")

    async def queues(self) -> list[QueueInfo]:
        """Return the queues, for their limits. Some sites keep them from users, and there are then none."""
        if not self._queues:
            try:
                self._queues = await self.scheduler.queues()
            except ConnectionLostError:
                raise
            except CeruleanError as error:
                campaign_log.debug("The limits of the queues on %s are not known: %s", self.name, error)
        return self._queues

    def upload_lock(self, target: str) -> asyncio.Lock:
        """Several stages may upload to the same place, and must not write it at once."""
        return self._upload_locks.setdefault(target, asyncio.Lock())

    async def through_outages(self, call: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Repeat `call` for as long as it fails with an outage. Meanwhile the cluster counts as down."""
        tries = Attempts(Backoff(SHORTEST_PAUSE, self._longest_pause))
        try:
            async for _ in tries:
                try:
                    result = await call(*arguments)
                    break
                except OUTAGE_ERRORS as error:
                    self._outages[tries] = str(error)
                    await self._report_change()
        finally:
            self._outages.pop(tries, None)
        await self._report_change()
        return result

    async def _report_change(self) -> None:
        """Say so if the cluster has gone down or come back."""
        problem = self.problem
        if self.error or self._reported_down == bool(problem):
            return
        self._reported_down = bool(problem)
        await self.database.call(campaign_tables.set_problem, self.name, problem)
        if problem:
            self.emit(Event("cluster_down", f"waiting for {self.name}: {problem}", cluster=self.name))
        else:
            self.emit(Event("cluster_up", f"{self.name} answers again", cluster=self.name))

    async def give_up(self, error: CeruleanError) -> None:
        """Take the cluster out of this run, later stages included."""
        if not self.error:
            self.error = error
            self.emit(Event("cluster_down", f"cannot use {self.name}: {error}", cluster=self.name))
            await self.database.call(campaign_tables.set_problem, self.name, self.problem)

    async def has_job(self, attempt: Attempt) -> bool:
        """Whether the attempt's id still means its job, and not a newer one that must be left alone."""
        try:
            return attempt.job_id is not None and (await self.scheduler.get_info(attempt.job_id)).key == attempt.key
        except UnknownJobError:
            return False

    async def wait(self, attempt: Attempt) -> JobInfo:
        """Wait until the scheduler gives the attempt's job an outcome."""
        assert attempt.job_id is not None
        with contextlib.suppress(UnknownJobError):
            info = await self.scheduler.wait(attempt.job_id)
            if info.key == attempt.key:
                return info
        # The id is unknown, or has been given to a newer job. Ours may still be on record under its key.
        if found := await self._endings_by_key.call(attempt):
            return found
        reason = "the job's record has been removed, so its ending is not known"
        return JobInfo(job_id=attempt.job_id, status=JobStatus.DONE, outcome=Outcome.FAILED, reason=reason)

    async def _find_endings_by_key(self, attempts: list[Attempt]) -> list[JobInfo | None]:
        ended = {(info.key, info.job_id): info for info in await self.scheduler.list_jobs() if info.outcome}
        return [ended.get((attempt.key, attempt.job_id or "")) for attempt in attempts]

    async def forget(self, job_id: str) -> None:
        """Remove a job's record, unless its id has passed to somebody else's. `prune` takes any that stays."""
        with contextlib.suppress(CeruleanError):
            if self.database.campaign_id in ((await self.scheduler.get_info(job_id)).key or ""):
                await self.scheduler.forget(job_id)


@attrs.define
class CampaignSession:
    """A campaign for as long as this process owns it. It connects to each cluster when that is first needed."""

    database: Database
    clusters: dict[str, Cluster]
    connect_options: Mapping[str, Any]
    emit: Callable[[Event], None]
    _connected: dict[str, ClusterSession] = attrs.field(init=False, factory=dict)

    def connect(self, name: str) -> ClusterSession:
        if name not in self._connected:
            cluster = self.clusters[name]
            self._connected[name] = ClusterSession(name, cluster, self.connect_options, self.database, self.emit)
        return self._connected[name]

    async def status(self) -> Status:
        """Return the status as it will be when this session has ended."""
        return await self.database.call(status.campaign_status, is_owned=False)

    async def aclose(self) -> None:
        await asyncio.gather(*(cluster.aclose() for cluster in self._connected.values()))


@contextlib.asynccontextmanager
async def open_session(
    state_file: Path, connect_options: Mapping[str, Any], emit: Callable[[Event], None], *, in_memory: bool = False
) -> AsyncIterator[CampaignSession]:
    async with contextlib.aclosing(Database(state_file)) as database:
        await database.open(in_memory=in_memory)
        # A cluster that has left the campaign is still reached, for the jobs that it has.
        clusters = await database.call(campaign_tables.load_clusters)
        async with contextlib.aclosing(CampaignSession(database, clusters, connect_options, emit)) as session:
            yield session
