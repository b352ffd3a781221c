"""Submitting and ending the keyed jobs of one Dask cluster."""

import asyncio

from cerulean_async.concurrency import Backoff, retry
from cerulean_async.errors import TRANSIENT_ERRORS, QueueFullError, SubmitUnsettledError
from cerulean_async.jobs import JobDescription
from cerulean_async.schedulers.scheduler import Scheduler, pool_support


class ClusterJobs:
    """Each job has a name within the cluster. Its key is made from that, so it can be ended before its id is known."""

    def __init__(self, scheduler: Scheduler, cluster_name: str) -> None:
        self._scheduler = scheduler
        self._cluster_name = cluster_name
        self.ids: dict[str, str | None] = {}
        """By name, the jobs that may be in the queue. The id is `None` while the submit is under way."""

    async def submit(self, name: str, job: JobDescription) -> str:
        """Outages and a full queue are waited out."""
        self.ids[name] = None
        pool_support(self._scheduler).clean_ups().cancel_on_close(self._key(name), [0])
        job_id = self.ids[name] = await retry(
            lambda: self._scheduler.submit(job, key=self._key(name)),
            on=(QueueFullError, SubmitUnsettledError, *TRANSIENT_ERRORS),
            pauses=Backoff(1, 60),
        )
        return job_id

    async def end(self, name: str) -> None:
        """Cancel the job, if there is one, and wait for its end."""
        if name in self.ids:
            cancelling = (
                pool_support(self._scheduler).clean_ups().cancel_jobs(self._key(name), unfinished=[self.ids[name]])
            )
            for job_id in await asyncio.shield(cancelling):
                await self._scheduler.wait(job_id)
            self.forget(name)

    def forget(self, name: str) -> None:
        """The job has ended, or was refused."""
        self.ids.pop(name, None)
        pool_support(self._scheduler).clean_ups().keep_on_close(self._key(name))

    def _key(self, name: str) -> str:
        return f"dask-{self._cluster_name}-{name}"
