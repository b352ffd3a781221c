"""What becomes of a map's jobs and files when it ends."""

import asyncio
import contextlib
import enum

from cerulean_async.concurrency.retry import retry
from cerulean_async.concurrency.tasks import wait_shielded
from cerulean_async.errors import CeruleanError
from cerulean_async.functions.run.jobs import MapJobs
from cerulean_async.functions.storage.folder import MapFolder
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

_CALLERS_WAIT = 20
_TIME_FOR_JOBS_TO_END = 10


class Keep(enum.Enum):
    """What stays on the cluster after a map. One with a key always keeps its results too."""

    NOTHING = enum.auto()
    RECORDS = enum.auto()
    RECORDS_AND_LOGS = enum.auto()


async def clean_up(scheduler: Scheduler, folder: MapFolder, jobs: MapJobs, keep: Keep) -> None:
    """Cancel the jobs that may still run, and remove what is not to be kept. It neither fails nor waits long.

    The work is done in a task of its own, so that it goes on if the caller is cancelled again or has waited enough.
    """
    if jobs.clean_ups.closed:  # A clean-up would open a connection that nobody closes.
        await folder.stop_upload(0)
        await jobs.aclose()
    else:
        task = jobs.clean_ups.start(_clean_up(scheduler, folder, jobs, keep))
        await jobs.aclose()
        await wait_shielded(task, _CALLERS_WAIT)


async def _clean_up(scheduler: Scheduler, folder: MapFolder, jobs: MapJobs, keep: Keep) -> None:
    timeout = max(pool_support(scheduler).settings.submit_timeout, _CALLERS_WAIT)
    await folder.stop_upload(timeout)
    await jobs.aclose()
    await _wait_for_cancelled_jobs(scheduler, await jobs.cancel())
    try:
        async with asyncio.timeout(timeout):
            await _clean_up_folder(folder, jobs, keep)
            # The folder comes first: once the records have gone, only it keeps a key from running its items again.
            if keep is Keep.NOTHING:
                await jobs.forget()
    except (CeruleanError, OSError) as error:
        reason = str(error) or "the cluster does not answer"
        log.warning("Some of a map's files are left in %s: %s", folder.unfinished_upload or folder.path, reason)


async def _wait_for_cancelled_jobs(scheduler: Scheduler, job_ids: list[str]) -> None:
    """Give them a moment to end. One that was just starting would make the folder again, for its log."""
    with contextlib.suppress(CeruleanError, TimeoutError):
        async with asyncio.timeout(_TIME_FOR_JOBS_TO_END):
            async for _ in scheduler.as_completed(job_ids):
                pass


async def _clean_up_folder(folder: MapFolder, jobs: MapJobs, keep: Keep) -> None:
    if upload := folder.unfinished_upload:
        await retry(lambda: jobs.clean_ups.remove_map_folder(upload.name))
    elif folder.key is not None:
        if keep is Keep.NOTHING:
            await folder.keep_only_results()
    elif keep is Keep.RECORDS_AND_LOGS:
        await folder.mark_ended()
    else:
        await retry(lambda: jobs.clean_ups.remove_map_folder(folder.path.name))
