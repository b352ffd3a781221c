"""Getting one submission into the queue, at most once, whatever fails on the way.

The key is claimed before the scheduler is asked, and the record names the one job that may run. So every step here can
be repeated, by any process: the worst that comes of it is a second job that exits without running the command.
"""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import Sequence

import attrs

from cerulean_async.concurrency.pacing import in_thread_if_large
from cerulean_async.concurrency.retry import Backoff
from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    CeruleanError,
    ClosedError,
    Hint,
    KeyConflictError,
    LoginError,
    Message,
    QueueFullError,
    RecordError,
    SchedulerUnavailableError,
    SetupError,
    SubmitRefusedError,
    SubmitUnsettledError,
    key_hint,
)
from cerulean_async.jobs.spec import JobSpec
from cerulean_async.log import log
from cerulean_async.schedulers.dialects.base import WHOLE, Submission, SubmitFailure
from cerulean_async.schedulers.engine.connection import ClusterFacts
from cerulean_async.schedulers.engine.record.format import VOID, Header, Record, key_file
from cerulean_async.schedulers.engine.record.store import native_id
from cerulean_async.schedulers.engine.status.listing import Listing
from cerulean_async.schedulers.engine.status.observation import JobRef
from cerulean_async.schedulers.engine.status.reader import StatusReader
from cerulean_async.schedulers.engine.submit import job_script
from cerulean_async.schedulers.engine.submit.dependencies import Dependencies, resolve
from cerulean_async.schedulers.engine.submit.request import Call, Dispatcher, Response
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals.quoting import join

_DANGLING_KEY_PATIENCE = 5


@attrs.frozen(kw_only=True, repr=False)
class Order:
    key: str
    fingerprint: str
    specs: Sequence[JobSpec]
    """With equal resources. If the key is on record already, it may be with fewer or more of them."""
    positions: Sequence[int | None] = (None,)
    """Where they stand in a `submit_many`."""
    max_running: int | None = None
    earlier: Sequence[Record] = ()


class Settler:
    """Deciding the fate of a record that has no job."""

    def __init__(self, surveyor: StatusReader, dispatcher: Dispatcher) -> None:
        self.surveyor, self._dispatcher = surveyor, dispatcher
        self.jobs_made = 0

    async def call(self, function: str, record: Record, *arguments: str) -> Response:
        """Leaves in `record.owner` whichever id the answer says holds."""
        quoted = await in_thread_if_large(sum(map(len, arguments)), lambda: join(arguments))
        response = await self._dispatcher.calls.call(Call(function, record, quoted))
        if response.kind == "id":
            record.owner, _, made = response.details.partition(" ")
            self.jobs_made += bool(made)
            if made and native_id(made, None) != native_id(record.owner, None):
                await self._remove_twin(record, made)
        return response

    async def adopt(self, record: Record) -> Listing:
        """Look in the queue for a job whose id was lost, and return the listing."""
        listing = await self.surveyor.queue.fresh_listing()
        if rows := [row for row in listing.tagged(record.tag) if not row.refused]:
            await self.call("cr_propose", record, rows[0].number + rows[0].server, record.key_file)
        elif listing.flaw:
            raise listing.flaw
        return listing

    async def give_up(self, record: Record) -> None:
        """Afterwards the owner is `VOID`, unless a job came first."""
        await self.call("cr_propose", record, VOID, record.key_file)

    async def bar(self, key: str, positions: Sequence[int]) -> None:
        """Once this returns, whatever has been sent for the key is on record, or never will be."""
        await self._dispatcher.calls.current_trip()
        if self._dispatcher.may_have_stragglers:  # They find the key taken.
            claims = "".join(f'cr_create "$cr_root/keys/{key_file(key, position)}"\n' for position in positions)
            make_folder = '(umask 077 && mkdir -p "$cr_root/keys") || exit\n'
            await self.surveyor.store.run(f"{shell_code('record.sh')}{make_folder}{claims}true", "written")

    async def _remove_twin(self, record: Record, twin: str) -> None:
        index = WHOLE if record.header.count > 1 else self.surveyor.cluster.dialect.lone_index
        with contextlib.suppress(*TRANSIENT_ERRORS):  # It would exit by itself.
            await self.surveyor.queue.remove([native_id(twin, index)])


class Placement:
    """Submits one job or array, and retries until it has an id or the deadline passes."""

    def __init__(self, settler: Settler, order: Order, facts: ClusterFacts) -> None:
        self._settler, self._surveyor, self._order, self._facts = settler, settler.surveyor, order, facts
        self._dialect, self._settings = settler.surveyor.cluster.dialect, settler.surveyor.cluster.settings
        self._position = order.positions[0] or 0
        self._system_files = job_script.system_files(order.specs, order.positions[0], self._dialect, facts)
        self._record: Record | None = None
        self._job_may_exist = False
        self._times_taken = 0
        self._doomed = False
        self._jobs_made_at_limit: int | None = None
        """The settler's count when this was first turned away by a limit, though the user had no jobs."""

    async def carry_out(self) -> Record:
        deadline, pauses = time.monotonic() + self._settings.submit_timeout, Backoff(0.25, 8)
        # A key that is new is the common case. But a repeat must work even if its parents have been forgotten.
        look_first = bool(self._order.specs[0].resources.after)
        while True:
            try:
                if record := await self._advance(look_first):
                    await self._end_if_doomed(record)
                    return record
                trouble: CeruleanError | None = None
            except TRANSIENT_ERRORS as error:
                log.warning("Trying the submit again: %s", error)
                trouble = error
            except (LoginError, SetupError, ClosedError) as error:
                if self._job_may_exist:
                    raise self._unsettled(error) from error
                raise
            if time.monotonic() > deadline:
                return await self._stop_trying(trouble)
            if trouble or look_first:
                await asyncio.sleep(min(pauses.next(), max(deadline - time.monotonic(), 0)))
            look_first = True

    async def _advance(self, look_first: bool) -> Record | None:
        """One step. The record once it has a job, or `None` to go round again."""
        record = await self._surveyor.store.by_key(self._order.key, self._position) if look_first else None
        if record is None:
            return await self._create()
        if record.header.fingerprint != self._order.fingerprint:
            raise KeyConflictError(
                Message(
                    f"the key {self._order.key!r} belongs to a job with another description; choose another key, ",
                    Hint("free_key", "or forget that job"),
                ),
                self._order.key,
            )
        self._record = record
        if record.owner == VOID:  # Whoever gave it up may have died before freeing the key.
            await self._settler.give_up(record)
        elif not record.owner:
            await self._settler.adopt(record)
        if not record.owner:
            dependencies = await self._dependencies()
            return await self._attempt("cr_resume", record, self._command(record, dependencies))
        return record if record.has_job else None

    async def _dependencies(self) -> Dependencies:
        dependencies = await resolve(self._surveyor, self._order.specs[0].resources.after, self._order.earlier)
        self._doomed = dependencies.doomed
        return dependencies

    async def _create(self) -> Record | None:
        order, dialect, facts = self._order, self._dialect, self._facts
        dependencies, first = await self._dependencies(), order.specs[0]
        tag, rerunnable = secrets.token_hex(10), first.resources.rerunnable and dialect.is_batch_system
        array_log = dialect.array_log(self._folder(tag), rerunnable) if len(order.specs) > 1 else None
        header = Header(
            key=order.key,
            fingerprint=order.fingerprint,
            position=self._position,
            count=len(order.specs),
            depth=dependencies.depth,
            log=self._system_files.err or array_log,
            rerunnable=rerunnable,
        )
        record = Record(tag, header)
        settings = job_script.settings_lines(
            dialect,
            facts,
            tag=record.tag,
            count=header.count,
            rerunnable=first.resources.rerunnable,
            time_limit=None if dialect.is_batch_system else first.resources.time_reserved,
            has_parents=bool(dependencies.parents),
            grace=round(self._settings.grace_period),
            behind=" ".join(dependencies.behind_tags),
            max_running=order.max_running,
        )
        tasks = await in_thread_if_large(
            1000 * header.count,
            lambda: job_script.task_lines(order.specs, order.positions, dialect, facts, self._folder(tag)),
        )
        gate = job_script.gate_script(dialect, settings) if self._gated(record) else ""
        files = (header.to_json(), settings, tasks, dependencies.parents, gate)
        return await self._attempt("cr_submit", record, self._command(record, dependencies), record.key_file, *files)

    def _folder(self, tag: str) -> str:
        return f"{self._facts.root}/jobs/{tag}"

    def _gated(self, record: Record) -> bool:
        # With no batch system, even an array that is not throttled needs something to start its tasks.
        at_once = (self._order.max_running or record.header.count) if self._dialect.is_batch_system else 1
        waits = record.header.depth or self._order.earlier or record.header.count > at_once
        return bool(self._dialect.gate and waits)

    def _command(self, record: Record, dependencies: Dependencies) -> str:
        spec, folder = self._order.specs[0], self._folder(record.tag)
        own_log = (not self._system_files.err and record.header.log) or f"{folder}/log"
        command = self._dialect.submit_command(
            Submission(
                site=self._facts.site,
                tag=record.tag,
                folder=folder,
                name=job_script.native_name(spec),
                resources=spec.resources,
                count=record.header.count,
                max_running=self._order.max_running,
                after=dependencies.after,
                behind=dependencies.behind,
                gated=self._gated(record),
                stdout=self._system_files.out or own_log,
                stderr=self._system_files.err or own_log,
            )
        )
        if self._dialect.is_batch_system:  # Otherwise the job runs within the client's allocation, and must keep to it.
            command = shell_code("login/allocation.sh") + command
        return job_script.prepare_system_files(spec, self._system_files, self._facts) + command

    async def _attempt(self, function: str, record: Record, *arguments: str) -> Record | None:
        was_possible, self._job_may_exist = self._job_may_exist, True
        try:
            response = await self._settler.call(function, record, *arguments)
        except (LoginError, SetupError):  # There was no shell to send it to.
            self._job_may_exist = was_possible or record.has_job
            raise
        if response.kind == "failed":
            self._record = record
            code, _, words = response.details.partition(" ")
            failure = self._dialect.classify(int(code), words)
            self._job_may_exist = was_possible or failure is SubmitFailure.UNKNOWN
            await self._handle(failure, record, " ".join(words.split()) or f"no id, and exit code {code}")
        elif response.kind == "taken":
            self._job_may_exist = was_possible
            self._times_taken += 1
            if self._times_taken > _DANGLING_KEY_PATIENCE and not self._record:
                raise RecordError(
                    f"the record of the key {self._order.key!r} has gone, so its job may have run. "
                    f"To use the key again, remove {self._facts.root}/keys/{record.key_file}"
                )
        return record if record.has_job else None

    async def _handle(self, failure: SubmitFailure, record: Record, words: str) -> None:
        title = self._dialect.title
        if failure in (SubmitFailure.TRANSIENT, SubmitFailure.UNKNOWN):
            raise SchedulerUnavailableError(f"{title} did not take the job: {words}")
        has_no_jobs = False
        with contextlib.suppress(*TRANSIENT_ERRORS):  # Giving up is safe either way.
            has_no_jobs = not (await self._settler.adopt(record)).has_unfinished_jobs
        # No waiting makes room under a limit on the user's own jobs, if there are none and this is just one.
        suspect = has_no_jobs and record.header.count == 1 and re.search(self._dialect.own_limits, words)
        if suspect and self._jobs_made_at_limit is None:
            self._jobs_made_at_limit = self._settler.jobs_made
            return  # The last of them may have ended just now, so try once more.
        if not record.owner:
            await self._settler.give_up(record)
        if record.has_job:
            return
        if suspect and self._jobs_made_at_limit == self._settler.jobs_made:  # Short jobs can come and go unlisted.
            raise SubmitRefusedError(
                f"{title} refused the job for a limit on your jobs, though you have none in the queue; "
                f"set `account` and `queue_name` to ones that you may use: {words}"
            )
        if failure is SubmitFailure.QUEUE_FULL:
            advice = "you have none in the queue, so if this lasts, check `account` and `queue_name`"
            advice = advice if has_no_jobs else "submit again when some have ended"
            raise QueueFullError(f"{title} takes no more jobs for now; {advice}: {words}")
        raise SubmitRefusedError(f"{title} refused the job: {words}")

    async def _end_if_doomed(self, record: Record) -> None:
        """A look is enough to end and remove jobs whose parent has failed."""
        if self._doomed:
            store = self._surveyor.store
            with contextlib.suppress(*TRANSIENT_ERRORS):
                await self._surveyor.survey(
                    [JobRef(store.job_of(record, task), record.tag) for task in range(record.header.count)]
                )

    async def _stop_trying(self, trouble: CeruleanError | None) -> Record:
        trouble = trouble or SchedulerUnavailableError("another submit with this key is still under way")
        record = self._record
        if record and not self._job_may_exist:
            with contextlib.suppress(*TRANSIENT_ERRORS):
                await self._settler.give_up(record)
            if record.has_job:
                return record
        if not self._job_may_exist and (not record or record.owner == VOID):
            raise trouble
        raise self._unsettled(trouble) from trouble

    def _unsettled(self, cause: Exception) -> SubmitUnsettledError:
        key = self._order.key
        return SubmitUnsettledError(
            Message(
                "the job may or may not exist (", cause, "); submit it again with ", key_hint(key), ", or find that key"
            ),
            key,
        )
