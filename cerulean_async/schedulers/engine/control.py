"""Holding, releasing and signalling jobs."""

import asyncio
import collections
import contextlib
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from cerulean_async.concurrency import Batcher
from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    CeruleanError,
    JobStateError,
    RecordError,
    SetupError,
    UnknownJobError,
)
from cerulean_async.jobs import JobStatus
from cerulean_async.schedulers.dialects import JobId, Phase, Reply
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import SchedulerQueue
from cerulean_async.schedulers.engine.record import Changes, Record, RecordStore, TaskEntry
from cerulean_async.schedulers.engine.status import JobRef, Observation, StatusReader, refs_of
from cerulean_async.terminals import quote

_WAKING_SIGNAL = "URG"  # It does no harm to a process that gets it by the way.


class _Signal(NamedTuple):
    """A signal for one job."""

    job: JobId
    name: str
    entry: TaskEntry | None
    """The job's record, if its job.sh takes requests. Any other job gets the signal straight from the scheduler."""


class JobControl:
    """Serves `hold`, `release` and `signal`. Each checks the job's status first, and callers then share a command."""

    def __init__(self, connection: Connection, queue: SchedulerQueue, store: RecordStore, status: StatusReader) -> None:
        self._connection = connection
        self._queue = queue
        self._store = store
        self._status = status
        self._holds: Batcher[JobId, None] = Batcher(connection.tasks, self._hold)
        self._releases: Batcher[JobId, None] = Batcher(connection.tasks, self._release)
        self._signals: Batcher[_Signal, None] = Batcher(connection.tasks, self._signal)

    async def hold(self, ref: JobRef, *, with_array: bool = False) -> None:
        observation = await self._observe(ref, JobStatus.WAITING)
        if observation.array:
            await self._for_tasks(
                observation, observation.array, JobStatus.WAITING, partial(self.hold, with_array=True)
            )
            return
        if observation.status is not JobStatus.WAITING:
            raise self._wrong_state(observation, "only a waiting job can be held")
        self._check_gate(observation)
        if not with_array:
            self._check_alone(observation.job)
        await self._holds.call(observation.job)

    async def release(self, ref: JobRef, *, with_array: bool = False) -> None:
        observation = await self._observe(ref, JobStatus.WAITING)
        if observation.array:
            with contextlib.suppress(JobStateError):
                release = partial(self.release, with_array=True)
                await self._for_tasks(observation, observation.array, JobStatus.WAITING, release)
            return
        reason = (observation.row and observation.row.reason) or ""
        if observation.status is JobStatus.WAITING and not re.search(self._connection.dialect.site_holds, reason):
            self._check_gate(observation)
            if not with_array and observation.row and observation.row.phase is Phase.HELD:
                self._check_alone(observation.job)
            await self._releases.call(observation.job)

    async def signal(self, ref: JobRef, name: str) -> None:
        observation = await self._observe(ref, JobStatus.RUNNING)
        if observation.array:
            await self._for_tasks(
                observation, observation.array, JobStatus.RUNNING, lambda task: self.signal(task, name)
            )
            return
        entry = observation.entry
        if observation.status is not JobStatus.RUNNING or (entry and entry.events.has_returned):
            raise self._wrong_state(observation, "only a running job can be sent a signal")
        takes_requests = entry is not None and entry.record.version > 1
        dialect = self._connection.dialect
        if entry and entry.record.header.transfers_files:
            job_id = dialect.format_id(observation.job)
            raise JobStateError(f"job {job_id} runs without a shared file system, so no signal can reach it")
        if not takes_requests and not dialect.signal_command([observation.job], name):
            raise JobStateError(
                f"{dialect.title} has no command for signals, and job {dialect.format_id(observation.job)} cannot "
                "be asked for one, as it was submitted by other means or by version 0.1"
            )
        await self._signals.call(_Signal(observation.job, name, entry if takes_requests else None))

    async def _for_tasks(
        self, whole: Observation, array: Record, status: JobStatus, action: Callable[[JobRef], Awaitable[None]]
    ) -> None:
        """Act on those tasks of an array whose state allows it. It is an error only if none does."""
        refs = refs_of(array, self._connection.dialect)
        errors = [error for error in await asyncio.gather(*map(action, refs), return_exceptions=True) if error]
        for error in errors:
            if not isinstance(error, JobStateError | UnknownJobError):
                raise error
        if len(errors) == array.header.count:
            raise JobStateError(f"no task of the array {whole.job.number} is {status.name.lower()}")

    async def _observe(self, ref: JobRef, expected: JobStatus) -> Observation:
        """Where the job stands. A listing may be a second old, so any but the expected status is confirmed."""
        observation = await self._status.observe(ref)
        if observation.status not in (expected, JobStatus.DONE):
            self._queue.mark_changed()
            observation = await self._status.observe(ref)
        if observation.elsewhere and observation.status is not JobStatus.DONE:
            raise SetupError(f"the job cannot be reached from here: {observation.note}. Connect to that host.")
        return observation

    def _wrong_state(self, observation: Observation, rule: str) -> JobStateError:
        state = {JobStatus.WAITING: "is waiting", JobStatus.RUNNING: "is running"}.get(observation.status, "has ended")
        if observation.status is JobStatus.RUNNING and observation.entry and observation.entry.events.has_returned:
            state = "is being wound up"
        return JobStateError(f"job {self._connection.dialect.format_id(observation.job)} {state}, and {rule}")

    def _check_gate(self, observation: Observation) -> None:
        """Refuse a job that may have a gate of the first release, which knows nothing of the user's holds."""
        record = observation.entry and observation.entry.record
        dialect = self._connection.dialect
        if dialect.gate and record and record.version == 1 and (record.parents or record.header.count > 1):
            job_id = dialect.format_id(observation.job)
            raise JobStateError(f"job {job_id} was submitted by version 0.1, and cannot be held or released")

    def _check_alone(self, job: JobId) -> None:
        """Refuse one task, if its hold would be that of its whole array."""
        dialect = self._connection.dialect
        if job.index != dialect.lone_index and not dialect.holds_tasks:
            array = dialect.format_id(JobId(job.number, server=job.server))
            raise JobStateError(f"{dialect.title} holds and releases only whole arrays; name this one as {array}")

    async def _hold(self, jobs: list[JobId]) -> Sequence[CeruleanError | None]:
        """The next listing tells what a hold did, as a job may start just before it, and schedulers then go on."""
        dialect = self._connection.dialect
        reply = await self._ask(dialect.hold_command(list(dict.fromkeys(jobs))))
        listing = await self._queue.fresh_listing()
        errors: dict[JobId, CeruleanError | None] = {}
        started = []
        for job in jobs:
            row = listing.row(job)
            if row and row.phase is Phase.QUEUED:
                words = f"{dialect.title} did not hold job {dialect.format_id(job)} ({reply.words})"
                errors[job] = reply.unusable("the hold") if reply.exit_code else JobStateError(words)
            elif row and row.phase is Phase.HELD:  # That may be for its parents alone, so the reply counts too.
                errors[job] = dialect.error_of_control(reply)
            elif not row and (flaw := listing.flaw_for(job.number)):
                errors[job] = flaw
            else:
                errors[job] = JobStateError(f"job {dialect.format_id(job)} started before it could be held")
                if dialect.holds_tasks or job.index == dialect.lone_index:
                    started.append(job)
        if started:  # Otherwise the hold would take effect if the job were requeued.
            await self._ask(dialect.release_command(started))
        return [errors.get(job) for job in jobs]

    async def _release(self, jobs: list[JobId]) -> Sequence[None]:
        dialect = self._connection.dialect
        if error := dialect.error_of_control(await self._ask(dialect.release_command(list(dict.fromkeys(jobs))))):
            raise error
        return [None] * len(jobs)

    async def _signal(self, signals: list[_Signal]) -> Sequence[CeruleanError | None]:
        """Put each request into its job's record, and then have the scheduler tell the jobs to look there."""
        requests, undo = Changes("login/request_signal.sh"), Changes("login/request_signal.sh")
        now = time.time_ns()  # The job takes the requests in the order of their names.
        for number, (_, name, entry) in enumerate(signals):
            if entry:
                file = f"{now}-{number:06}-{secrets.token_hex(8)}.{name}"
                requests.call("cr_request_signal", entry.record, entry.task, file)
                undo.call("cr_take_back_signal", entry.record, entry.task, file)
        _, errors = await self._store.write(requests) if requests.records else ((), {})
        try:
            await self._send_natively(signals)
        except CeruleanError:  # A request that stayed would be carried out along with some later one.
            with contextlib.suppress(RecordError, *TRANSIENT_ERRORS):
                await self._store.write(undo)
            raise
        return [errors.get(entry.record.tag) if entry else None for _, _, entry in signals]

    async def _send_natively(self, signals: Sequence[_Signal]) -> None:
        dialect = self._connection.dialect
        jobs_by_name = collections.defaultdict(list)
        for job, name, entry in signals:
            jobs_by_name[_WAKING_SIGNAL if entry else name].append(job)
        for name, jobs in jobs_by_name.items():
            command = dialect.signal_command(jobs, name)
            if command and (error := dialect.error_of_control(await self._ask(command))):
                raise error

    async def _ask(self, command: str) -> Reply:
        root = (await self._connection.facts()).root
        try:
            return (await self._connection.ask_scheduler([f"cr_root={quote(root)}\n{command}"])).replies[0]
        finally:
            self._queue.mark_changed()
