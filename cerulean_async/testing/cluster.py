"""The jobs of a `FakeScheduler`, and the rules by which they change. Nothing here waits."""

import collections
import contextlib
import itertools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

import attrs

from cerulean_async.errors import InvalidInputError, JobStateError, KeyConflictError, UnknownJobError
from cerulean_async.jobs import JobDescription, JobInfo, JobSpec, JobStatus, JobUsage, Outcome, QueueInfo
from cerulean_async.testing.job import FakeJob, Submission

# A job can end in these ways without having started.
_FROM_THE_QUEUE = (Outcome.CANCELLED, Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED, Outcome.LOST)


@attrs.frozen(repr=False)
class Request:
    """A job to submit, both as it was checked and as the caller wrote it."""

    spec: JobSpec
    description: JobDescription


class FakeCluster:
    """The state that the test steers and the backend reports. Use it only inside `locked`."""

    def __init__(self, queues: Sequence[QueueInfo]) -> None:
        self.submitted: dict[str, JobDescription] = {}
        self.signals: dict[str, list[str]] = {}
        self.on_ready: Callable[[str], object] | None = None
        self.outages: list[Exception] = []
        self._queues = queues
        self._default_queue = next((queue.name for queue in queues if queue.default), None)
        self._jobs: dict[str, FakeJob] = {}
        self._keys: dict[str | None, Submission] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._announcing = False
        self._with_candidates: collections.deque[Submission] = collections.deque()
        self._unreported: dict[FakeJob, None] = {}

    @contextlib.contextmanager
    def locked(self, *, announce: bool = True) -> Iterator[None]:
        """Keep other threads out, as a test and its program may each have one. Then announce what can start."""
        with self._lock:
            yield
            if announce:
                self.announce_ready_jobs()

    def job(self, job_id: str, field: str = "job_id") -> FakeJob:
        check_id(job_id, field)
        if job_id not in self._jobs:
            raise UnknownJobError(f"the FakeScheduler does not know job {job_id}")
        return self._jobs[job_id]

    # Submitting.

    def submit(self, requests: Sequence[Request], key: str | None, digest: str, max_running: int | None) -> list[str]:
        """Return the ids of the key's jobs, which are made only if it has none."""
        arrays: dict[object, list[int]] = {}
        for position, request in enumerate(requests):
            arrays.setdefault(request.spec.resources, []).append(position)
        if max_running and len(arrays) > 1:
            raise InvalidInputError("max_running", "needs descriptions with equal resources")
        if key and (earlier := self._keys.get(key)):
            if earlier.fingerprint != digest:
                problem = f"the key {key!r} belongs to a job with another description"
                raise KeyConflictError(f"{problem}; choose another key, or forget that job", key)
            return list(earlier.job_ids)
        parents = [[self.job(parent, "after") for parent in request.spec.resources.after] for request in requests]
        job_ids = [""] * len(requests)
        for positions in arrays.values():
            number = next(self._numbers)
            for index, position in enumerate(positions):
                job_ids[position] = f"{number}_{index}" if len(positions) > 1 else str(number)
        submission = Submission(key, digest, max_running, job_ids, on_record=len(job_ids))
        if key:
            self._keys[key] = submission
        for job_id, request, its_parents in zip(job_ids, requests, parents, strict=True):
            self._add(FakeJob(job_id, request.spec, submission, self._default_queue), its_parents)
            if key:
                self.submitted[job_id] = request.description
        return list(job_ids)

    def _add(self, job: FakeJob, parents: Sequence[FakeJob]) -> None:
        self._jobs[job.job_id] = job
        self.signals[job.job_id] = []
        for parent in parents:
            parent.children.append(job)
            if parent.status is not JobStatus.DONE:
                job.unfinished_parents.add(parent)
            elif parent.info.outcome is not Outcome.SUCCEEDED and job.status is not JobStatus.DONE:
                job.end(Outcome.DEPENDENCY_FAILED, reason=_failed_parent(parent))
        self._changed(job)

    # What the test does.

    def start(self, job: FakeJob) -> None:
        _require(job, JobStatus.WAITING, "start")
        if job.obstacle or not job.submission.has_room:
            why = job.obstacle or f"max_running is {job.submission.max_running}, and so many run already"
            raise JobStateError(f"job {job.job_id} cannot start, as {why}")
        job.start()
        self._changed(job)

    def write(self, job: FakeJob, output: dict[str, bytes]) -> None:
        _require(job, JobStatus.RUNNING, "write output")
        for stream, data in output.items():
            job.output[stream] += data
        self._report(job)

    def finish(
        self,
        job: FakeJob,
        outcome: Outcome,
        exit_code: int | None,
        output: dict[str, bytes],
        reason: str | None,
        usage: JobUsage | None,
    ) -> None:
        if job.status is JobStatus.DONE:
            raise JobStateError(f"job {job.job_id} has ended already, as {job.info.outcome}")
        if job.status is JobStatus.WAITING and (outcome not in _FROM_THE_QUEUE or exit_code or any(output.values())):
            self.start(job)
        if job.status is JobStatus.RUNNING:
            self.write(job, output)
        if outcome is Outcome.FAILED and exit_code in job.resources.requeue_on:
            if job.may_requeue:
                job.requeue()
                self._changed(job)
                return
            reason = reason or f"it exited with {exit_code}, but has been requeued as often as max_requeues allows"
        job.end(outcome, exit_code, reason, usage)
        self._pass_on_ending(job)

    # What the program does.

    def cancel(self, job: FakeJob) -> None:
        if job.status is not JobStatus.DONE:
            job.end(Outcome.CANCELLED, reason="it was cancelled")
            self._pass_on_ending(job)

    def withdraw(self, job: FakeJob) -> bool:
        if job.info.started_at:
            return False
        self.cancel(job)
        return True

    def hold(self, job: FakeJob) -> None:
        _require(job, JobStatus.WAITING, "be held")
        job.held = True
        job.announced = False
        self._changed(job)

    def release(self, job: FakeJob) -> None:
        job.held = False
        self._changed(job)

    def signal(self, job: FakeJob, name: str) -> None:
        _require(job, JobStatus.RUNNING, "get a signal")
        self.signals[job.job_id].append(name)

    def find(self, key: str) -> JobInfo | None:
        job_ids = self._keys[key].job_ids if key in self._keys else []
        return next((self._jobs[job_id].info for job_id in job_ids if job_id in self._jobs), None)

    def list_jobs(self, active: bool, foreign: bool) -> list[JobInfo]:
        def is_listed(job: FakeJob) -> bool:
            unfinished = job.status is not JobStatus.DONE
            return (unfinished or not active) if job.submission.key else (unfinished and foreign)

        return [job.info for job in self._jobs.values() if is_listed(job)]

    def queues(self) -> list[QueueInfo]:
        """The queues as they were given, with the waiting jobs added to those that they had."""
        waiting = collections.Counter(
            job.info.queue_name for job in self._jobs.values() if job.status is JobStatus.WAITING
        )
        return [attrs.evolve(each, waiting_jobs=(each.waiting_jobs or 0) + waiting[each.name]) for each in self._queues]

    def forget(self, job: FakeJob) -> bool:
        submission = job.submission
        if not submission.key or any(each.status is not JobStatus.DONE for each in (job, *job.children)):
            return False
        del self._jobs[job.job_id]
        submission.on_record -= 1
        if not submission.on_record:
            del self._keys[submission.key]
        return True

    def count_records(self) -> int:
        return len(self._keys)

    def prune(self, age: float) -> list[str]:
        now = datetime.now(UTC)
        old = [job for job in self._jobs.values() if (at := job.info.ended_at) and (now - at).total_seconds() >= age]
        return [job.job_id for job in old if self.forget(job)]

    # Passing changes on.

    def listen(self, job: FakeJob, listener: Callable[[JobInfo], None]) -> None:
        """Add a listener, and tell it how the job stands as soon as that can be known."""
        job.listeners.append(listener)
        if self.outages:
            self._unreported[job] = None
        else:
            listener(job.info)

    def _report(self, job: FakeJob) -> None:
        """Tell the job's listeners how it stands. During an outage they hear nothing, and then only the latest."""
        if self.outages:
            self._unreported[job] = None
            return
        for listener in job.listeners:
            listener(job.info)

    def end_outage(self, error: Exception) -> None:
        self.outages.remove(error)
        unreported, self._unreported = self._unreported, {}
        for job in unreported:
            self._report(job)

    def _pass_on_ending(self, job: FakeJob) -> None:
        """Free the job's children, or end its descendants. A chain may be too long for recursion."""
        ended = collections.deque([job])
        while ended:
            parent = ended.popleft()
            self._changed(parent)
            for child in parent.children:
                child.unfinished_parents.discard(parent)
                if child.status is JobStatus.DONE:
                    continue
                if parent.info.outcome is Outcome.SUCCEEDED:
                    self._changed(child)
                else:
                    child.end(Outcome.DEPENDENCY_FAILED, reason=_failed_parent(parent))
                    ended.append(child)

    def _changed(self, job: FakeJob) -> None:
        self._report(job)
        if job.status is JobStatus.WAITING:
            job.submission.candidates.append(job)
        self._with_candidates.append(job.submission)

    def announce_ready_jobs(self) -> None:
        """Call `on_ready` for each job that can start now. What a call changes is seen to after it has returned."""
        with self._lock:
            if not self._announcing:
                self._announce()

    def _announce(self) -> None:
        self._announcing = True
        try:
            while self._with_candidates and self.on_ready:
                submission = self._with_candidates[0]
                if not submission.candidates or not submission.has_room:
                    self._with_candidates.popleft()
                    continue
                job = submission.candidates.popleft()
                if job.status is JobStatus.WAITING and not job.obstacle and not job.announced:
                    job.announced = True
                    self.on_ready(job.job_id)
        finally:
            self._announcing = False


def check_id(job_id: str, field: str) -> None:
    if not re.fullmatch(r"\d+(_\d+)?", job_id, re.ASCII):
        raise InvalidInputError(field, f"{job_id[:80]!r} is not a FakeScheduler's job id, such as 12 or 12_3")


def _require(job: FakeJob, status: JobStatus, action: str) -> None:
    if job.status is not status:
        raise JobStateError(f"job {job.job_id} is {job.status}, and only a job that is {status} can {action}")


def _failed_parent(parent: FakeJob) -> str:
    return f"job {parent.job_id}, which it depends on, did not succeed"
