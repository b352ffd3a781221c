"""The life of one Dask cluster, on one event loop: it starts the jobs, keeps them up, and ends them."""

import asyncio
import contextlib

from distributed.versions import required_packages

from cerulean_async.concurrency import retry
from cerulean_async.dask.certificate import Certificate
from cerulean_async.dask.folder import ClusterFolder
from cerulean_async.dask.jobs import ClusterJobs
from cerulean_async.dask.options import ClusterOptions
from cerulean_async.dask.scheduler_job import SchedulerJob
from cerulean_async.dask.workers import Workers
from cerulean_async.environments import ensure_environment
from cerulean_async.errors import CeruleanError
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs.code import shell_command
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

_CLOSE_TIMEOUT = 120
_FIND_DASK = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('distributed'))"


class ClusterRun:
    """It owns the scheduler that it is given."""

    def __init__(self, scheduler: Scheduler, options: ClusterOptions, name: str) -> None:
        self._scheduler = scheduler
        self._options = options
        self._name = name
        self._jobs = ClusterJobs(scheduler, name)
        self._folder: ClusterFolder | None = None
        self._dask: SchedulerJob | None = None
        """Set once Dask's scheduler has answered."""
        self._forwards = contextlib.AsyncExitStack()

    async def start(self, certificate: Certificate) -> tuple[SchedulerJob, Workers]:
        """Return once Dask's scheduler answers. Whatever happens, `aclose` must follow."""
        options, scheduler = self._options, self._scheduler
        # A cluster that has never answered may be a mistake in the address, so this first contact has a time limit.
        cluster = await retry(scheduler.describe, pool_support(scheduler).settings.submit_timeout)
        path = RemotePath(scheduler.terminal, cluster.state_directory) / "dask" / self._name
        self._folder = folder = ClusterFolder(path, await self._python())
        await retry(lambda: folder.create(certificate))
        settings = {"client_timeout": options.client_timeout, "dashboard": options.dashboard}
        job_id = await self._jobs.submit("scheduler", folder.job(options.scheduler_job, "scheduler", settings))
        log.info("Waiting for Dask's scheduler, job %s, to start", job_id)
        dask = await self._forwards.enter_async_context(SchedulerJob(scheduler, folder, job_id))
        await dask.connect(certificate.security(), dashboard=options.dashboard)
        self._dask = dask
        return dask, Workers(scheduler, options, folder, self._jobs, dask)

    async def aclose(self, reason: str) -> None:
        """End all jobs, and wait for that. Futures that are left get `reason`."""
        try:
            if self._dask:
                await self._dask.end(reason)
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await asyncio.gather(*map(self._jobs.end, list(self._jobs.ids)))
                if self._folder:
                    await self._folder.path.rmtree(missing_ok=True)
        except (OSError, CeruleanError) as error:
            log.warning(
                "Dask's jobs could not be seen to end. They do so by themselves after client_timeout: %r", error
            )
        finally:
            await self._forwards.aclose()
            await self._scheduler.aclose()

    async def _python(self) -> str:
        """Bash code that starts Python on the nodes, after building an environment if one is needed."""
        options = self._options
        setup = options.job.setup
        assert setup is None or isinstance(setup, str)
        if not options.requirements and (setup or options.python != "python3" or await self._python3_has_dask()):
            return options.python
        # Dask warns if any of these has another version than here.
        packages = ["distributed", *required_packages, *(["bokeh"] if options.dashboard else [])]
        requirements = options.requirements.adding(packages)
        folder = options.job.working_directory
        built = await ensure_environment(
            self._scheduler, requirements, options.python, setup, working_directory=str(folder) if folder else None
        )
        return shell_command(built, "python")

    async def _python3_has_dask(self) -> bool:
        return not (await retry(lambda: self._scheduler.terminal.run("python3 -c", [_FIND_DASK]))).exit_code
