"""A scheduler in memory, whose jobs do what a test says. It is for a run's own logic, which no scheduler can change.

Nothing is run, but files are real: uploads, downloads and looks at files go through a local terminal.
"""

import asyncio
import json
import re
from pathlib import Path

import attrs

from cerulean_async import JobInfo, JobStatus, LocalTerminal, Outcome, UnknownJobError
from cerulean_async.schedulers.backend import ClusterInfo


class ScriptedJob:
    """A job that stays queued until it is told to start or to end."""

    def __init__(self, job_id, key, description):
        self.description = description
        self.stage = description.name
        self.info = JobInfo(job_id=job_id, key=key, status=JobStatus.WAITING)
        self.ended = asyncio.Event()
        self.error = None
        """What every call about this job raises."""

    @property
    def params(self):
        """They are read from the command's first line, `exec <<<'JSON'`."""
        return json.loads(re.search("'(.*)'", self.description.command)[1])

    def start(self):
        self.info = attrs.evolve(self.info, status=JobStatus.RUNNING)

    def end(self, outcome=Outcome.SUCCEEDED, **fields):
        if not self.ended.is_set():
            self.info = attrs.evolve(self.info, status=JobStatus.DONE, outcome=outcome, **fields)
            self.ended.set()

    def exit(self, code):
        self.end(Outcome.FAILED if code else Outcome.SUCCEEDED, exit_code=code)


def stay_queued(job):
    """A value for `on_submit`."""


class ScriptedScheduler:
    """It has those methods of `Scheduler` that a campaign calls, and keeps its jobs from one run to the next."""

    def __init__(self, state_directory):
        self.terminal = LocalTerminal()
        self.on_submit = ScriptedJob.end
        """It gets each new job. By default, jobs succeed at once."""
        self.submit_errors = []
        """The next submits raise these, one each."""
        self.error = None
        """What every call raises."""
        self.jobs = []
        self.records = {}
        """The jobs that have not been forgotten, by id."""
        self.known_queues = []
        self._state_directory = state_directory

    def ran(self):
        """The parameter `i` of each job that was submitted and not withdrawn, in order."""
        return [job.params["i"] for job in self.jobs if job.info.reason != "withdrawn"]

    def end_all(self):
        """Let all jobs succeed, later ones too."""
        self.on_submit = ScriptedJob.end
        for job in self.jobs:
            job.end()

    def supports(self, field):
        return True

    async def aclose(self):
        await self.terminal.aclose()

    async def describe(self):
        self._raise_error()
        names = dict.fromkeys(["scheduler", "version", "cluster", "host", "home"], "scripted")
        return ClusterInfo(**names, state_directory=self._state_directory)

    async def submit_many(self, descriptions, key):
        self._raise_error()
        if self.submit_errors:
            raise self.submit_errors.pop(0)
        if earlier := [job.info.job_id for job in self.jobs if job.info.key == key]:
            assert len(earlier) == len(descriptions), "a key that conflicts needs a real scheduler"
            return earlier
        new = [ScriptedJob(str(number), key, each) for number, each in enumerate(descriptions, len(self.jobs) + 1)]
        for job in new:
            self.jobs.append(job)
            self.records[job.info.job_id] = job
            self.on_submit(job)
        return [job.info.job_id for job in new]

    async def queues(self):
        return self.known_queues

    async def get_info(self, job_id):
        return self._job(job_id).info

    async def wait(self, job_id):
        await (job := self._job(job_id)).ended.wait()
        return job.info

    async def cancel(self, job_id):
        self._job(job_id).end(Outcome.CANCELLED)

    async def withdraw(self, job_id):
        if (job := self._job(job_id)).info.status is JobStatus.WAITING:
            job.end(Outcome.CANCELLED, reason="withdrawn")
        return job.info.reason == "withdrawn"

    async def list_jobs(self):
        self._raise_error()
        return [job.info for job in self.records.values()]

    async def forget(self, job_id):
        del self.records[job_id]

    def _job(self, job_id):
        self._raise_error()
        if job_id not in self.records:
            raise UnknownJobError(job_id)
        if error := self.records[job_id].error:
            raise error
        return self.records[job_id]

    def _raise_error(self):
        if self.error:
            raise self.error


class ScriptedSchedulers(dict):
    """A scheduler for each state directory, by that folder's name."""

    def __missing__(self, name):
        return self.setdefault(name, ScriptedScheduler(f"/{name}"))

    def scheduler_for(self, cluster, options):
        return self[Path(cluster.state_directory).name]
