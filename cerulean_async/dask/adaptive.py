"""Dask's adaptive scaling, counted in jobs, as the workers of one job can only come and go together."""

import collections
import math
from collections.abc import Iterable
from typing import Any

from distributed.deploy import Adaptive, Cluster

from cerulean_async.dask.plan import job_of, workers_of


class JobAdaptive(Adaptive):
    """Its keywords count workers, as Dask's do. Its methods take and return jobs."""

    def __init__(self, cluster: Cluster, *, workers_per_job: int, **keywords: Any) -> None:
        self._workers_per_job = workers_per_job
        # This is `job_of`. The scheduler can load a lambda, which is pickled by value, but nothing from this package.
        super().__init__(cluster, **{"worker_key": lambda worker: worker.name.partition("-")[0], **keywords})

    @property
    def plan(self) -> set[str]:
        return set(map(job_of, self.cluster.plan))

    @property
    def requested(self) -> set[str]:
        return self.plan

    @property
    def observed(self) -> set[str]:
        return set(map(job_of, self.cluster.observed))

    async def safe_target(self) -> int:
        workers: int = await super().safe_target()
        return math.ceil(workers / self._workers_per_job)

    async def workers_to_close(self, target: int) -> list[str]:
        idle = collections.Counter(map(job_of, await super().workers_to_close(target * self._workers_per_job)))
        return [job for job, count in idle.items() if count == self._workers_per_job]

    async def scale_up(self, n: int) -> None:
        await super().scale_up(n * self._workers_per_job)

    async def scale_down(self, workers: Iterable[str]) -> None:
        # The cluster has them hand over their results.
        await self.cluster.scale_down([name for job in workers for name in workers_of(job, self._workers_per_job)])
