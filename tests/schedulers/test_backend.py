"""A `Scheduler` works on any backend, so one can live in memory."""

import asyncio

import pytest

from cerulean_async import DeadlineError, InvalidInputError, JobDescription, JobInfo, JobStatus, Outcome, Scheduler
from cerulean_async.jobs.spec import snapshot
from tests.kit.virtual_time import in_virtual_time


class MemoryBackend:
    """As much of `Backend` as the test calls. A job sleeps for as many seconds as its command says."""

    where = "memory"

    def __init__(self):
        self.jobs = []

    def check(self, description):
        return snapshot(description)

    async def submit(self, spec, key):
        self.jobs.append(spec)
        return str(len(self.jobs) - 1)

    async def wait(self, job_id):
        await asyncio.sleep(int(self.jobs[int(job_id)].command))
        return JobInfo(job_id=job_id, status=JobStatus.DONE, outcome=Outcome.SUCCEEDED)

    async def aclose(self):
        self.jobs.clear()


class MemoryScheduler(Scheduler):
    def __init__(self):
        self._backend = MemoryBackend()


@in_virtual_time
async def test_scheduler_with_no_terminal_and_no_dialect_keeps_its_checks_and_deadlines():
    async with MemoryScheduler() as scheduler:
        job_id = await scheduler.submit(JobDescription(command="3600"))

        assert repr(scheduler) == "<MemoryScheduler on memory>"
        assert (await scheduler.wait(job_id)).outcome is Outcome.SUCCEEDED
        with pytest.raises(DeadlineError):
            await scheduler.wait(job_id, timeout=60)
        with pytest.raises(InvalidInputError, match="key"):
            await scheduler.submit(JobDescription(command="1"), key="")
