"""Getting one job or array into the queue, at most once, whatever fails on the way.

The key is claimed before the scheduler is asked, by `cr_submit` in shell/login/submit.sh. The record then names its
owner: the one job that may run the command, which shell/job/claim.sh enforces. So any process can repeat any step here.
The worst that comes of it is a second job that exits without running the command.
"""

import contextlib
import re

import attrs

from cerulean_async.concurrency import Attempts, Backoff, in_thread_if_large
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
from cerulean_async.log import log
from cerulean_async.schedulers.dialects import SubmitFailure
from cerulean_async.schedulers.engine.connection import ClusterFacts, Connection
from cerulean_async.schedulers.engine.record import VOID, Record, RecordStore
from cerulean_async.schedulers.engine.submit.dependencies import Dependencies, DependencyResolver
from cerulean_async.schedulers.engine.submit.recovery import Recovery
from cerulean_async.schedulers.engine.submit.request import SubmitRequests
from cerulean_async.schedulers.engine.submit.submission import SubmissionBuilder, SubmitPlan

_MAX_TIMES_TAKEN = 5  # A key that is taken so often, and never leads to a record, has lost its record.


@attrs.frozen
class SubmitServices:
    """The parts of the engine that every submit uses."""

    connection: Connection
    store: RecordStore
    requests: SubmitRequests
    recovery: Recovery
    dependencies: DependencyResolver


class AtMostOnceSubmit:
    """Submits one job or array, and retries until it has an id or the deadline passes."""

    def __init__(self, services: SubmitServices, plan: SubmitPlan, facts: ClusterFacts) -> None:
        self._services = services
        self._plan = plan
        self._facts = facts
        self._dialect = services.connection.dialect
        self._builder = SubmissionBuilder(plan, self._dialect, facts, services.connection.settings)
        self._record: Record | None = None
        """The record that is known to hold the key."""
        self._job_may_exist = False
        self._times_taken = 0
        self._holder_is_unknown = False
        """Whether the key was found taken and has not been read since, so that it may have a job."""
        self._parent_has_failed = False
        self._jobs_made_at_limit: int | None = None
        """How many jobs the engine had made when a limit first turned this one away, though the user had no jobs."""

    async def run(self) -> Record:
        """The key's record, once it has a job."""
        attempts = Attempts(Backoff(0.25, 8), self._services.connection.settings.submit_timeout)
        # The first attempt does not read the key, as most keys are new. With `after` it does, as a repeat must return
        # its job even if the parents' records have gone.
        read_key_first = bool(self._plan.specs[0].resources.after)
        last_error: CeruleanError | None = None
        async for _ in attempts:
            try:
                record = await self._attempt(read_key_first)
                if record and self._parent_has_failed:
                    await self._services.dependencies.end_children(record)
            except TRANSIENT_ERRORS as error:
                log.warning("Trying the submit again: %s", error)
                last_error = error
            except (LoginError, SetupError, ClosedError) as error:
                if self._job_may_exist:
                    raise self._unsettled(error) from error
                raise
            else:
                if record:
                    return record
                last_error = None
                if not read_key_first:  # The key was taken, most likely by an earlier call whose job can be returned.
                    attempts.skip_pause()
            read_key_first = True
        return await self._stop_trying(last_error)

    async def _attempt(self, read_key_first: bool) -> Record | None:
        """The record if it now has a job, and otherwise `None`."""
        if read_key_first:
            record = await self._services.store.by_key(self._plan.key, self._plan.first_position)
            self._holder_is_unknown = False
            if record:
                return await self._resume(record)
        return await self._claim_key_and_submit()

    async def _claim_key_and_submit(self) -> Record | None:
        """Write a new record, claim the key for it, and ask the scheduler, all in one round trip."""
        dependencies = await self._resolve_dependencies()
        record = self._builder.new_record(dependencies)
        size = 1000 * record.header.count
        settings, *files = await in_thread_if_large(size, lambda: self._builder.files(record, dependencies))
        command = self._builder.command(record, dependencies)
        return await self._send("cr_submit", record, command, record.key_file, *files, job_settings=settings)

    async def _resume(self, record: Record) -> Record | None:
        """Go on with a record that holds the key already, whether this call or an earlier one made it."""
        key = self._plan.key
        if record.header.fingerprint != self._plan.fingerprint:
            problem = f"the key {key!r} belongs to a job with another description; choose another key, "
            raise KeyConflictError(Message(problem, Hint("free_key", "or forget that job")), key)
        self._record = record
        if record.owner == VOID:  # Whoever gave it up may have died before freeing the key.
            await self._services.recovery.give_up(record)
        elif not record.owner:
            await self._services.recovery.adopt_from_queue(record)
        if not record.owner:
            dependencies = await self._resolve_dependencies()
            return await self._send("cr_resume", record, self._builder.command(record, dependencies))
        if record.has_job and record.header.transfers_files:  # Its submit may have ended before it was confirmed.
            return await self._send("cr_resume", record)
        return record if record.has_job else None

    async def _resolve_dependencies(self) -> Dependencies:
        plan = self._plan
        dependencies = await self._services.dependencies.resolve(plan.specs[0].resources.after, plan.earlier)
        self._parent_has_failed = dependencies.parent_has_failed
        return dependencies

    async def _send(self, function: str, record: Record, *arguments: str, job_settings: str = "") -> Record | None:
        """Send a call that may make a job, and keep track of whether one may exist that we have no id for."""
        may_have_existed = self._job_may_exist
        self._job_may_exist = True
        try:
            reply = await self._services.requests.send(function, record, *arguments, job_settings=job_settings)
        except (LoginError, SetupError):  # There was no shell to send it to.
            self._job_may_exist = may_have_existed or record.has_job
            raise
        if reply.kind == "failed":
            self._record = record
            code, _, words = reply.details.partition(" ")
            failure = self._dialect.classify(int(code), words)
            self._job_may_exist = may_have_existed or failure is SubmitFailure.UNKNOWN
            words = " ".join(words.split()) or f"no id, and exit code {code}"
            if failure in (SubmitFailure.TRANSIENT, SubmitFailure.UNKNOWN):
                raise SchedulerUnavailableError(f"{self._dialect.title} did not take the job: {words}")
            await self._handle_refusal(failure, record, words)
        elif reply.kind == "taken":
            self._job_may_exist = may_have_existed
            self._holder_is_unknown = True
            self._times_taken += 1
            if self._times_taken > _MAX_TIMES_TAKEN and not self._record:
                raise RecordError(
                    f"the record of the key {self._plan.key!r} has gone, so its job may have run. "
                    f"To use the key again, remove {self._facts.root}/keys/{record.key_file}"
                )
        return record if record.has_job else None

    async def _handle_refusal(self, failure: SubmitFailure, record: Record, words: str) -> None:
        """Free the key and raise. It returns only if a job turns up after all, or if one more attempt is due."""
        title, recovery, requests = self._dialect.title, self._services.recovery, self._services.requests
        user_has_no_jobs = False
        with contextlib.suppress(*TRANSIENT_ERRORS):  # Giving up is safe without the listing too.
            listing = await recovery.adopt_from_queue(record)
            user_has_no_jobs = not listing.has_unfinished_jobs
        # If a limit on the user's own jobs turns away a single one while they have none, waiting will not make room.
        limit_seems_zero = user_has_no_jobs and record.header.count == 1 and re.search(self._dialect.own_limits, words)
        if limit_seems_zero and self._jobs_made_at_limit is None:
            self._jobs_made_at_limit = requests.jobs_made
            return  # The user's last job may have ended just now, so try once more.
        if not record.owner:
            await recovery.give_up(record)
        if record.has_job:
            return
        # Short jobs can come and go between two listings, so the engine must not have made any meanwhile.
        if limit_seems_zero and self._jobs_made_at_limit == requests.jobs_made:
            raise SubmitRefusedError(
                f"{title} refused the job for a limit on your jobs, though you have none in the queue; "
                f"set `account` and `queue_name` to ones that you may use: {words}"
            )
        if failure is SubmitFailure.QUEUE_FULL:
            advice = "submit again when some have ended"
            if user_has_no_jobs:
                advice = "you have none in the queue, so if this lasts, check `account` and `queue_name`"
            raise QueueFullError(f"{title} takes no more jobs for now; {advice}: {words}")
        raise SubmitRefusedError(f"{title} refused the job: {words}")

    async def _stop_trying(self, last_error: CeruleanError | None) -> Record:
        """At the deadline, raise the last error if it is certain that no job exists, and otherwise say that one may."""
        error = last_error or SchedulerUnavailableError("another submit with this key is still under way")
        record = self._record
        if record and not self._job_may_exist:
            with contextlib.suppress(*TRANSIENT_ERRORS):
                await self._services.recovery.give_up(record)
            if record.has_job:
                return record
        if not self._job_may_exist and not self._holder_is_unknown and (not record or record.owner == VOID):
            raise error
        raise self._unsettled(error) from error

    def _unsettled(self, cause: Exception) -> SubmitUnsettledError:
        key = self._plan.key
        advice = Message("submit it again with ", key_hint(key), ", or find that key")
        return SubmitUnsettledError(Message("the job may or may not exist (", cause, "); ", advice), key)
