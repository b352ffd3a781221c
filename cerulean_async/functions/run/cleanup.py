"""What becomes of a map's jobs and files when it ends."""

import asyncio
import contextlib
from collections.abc import Sequence

from cerulean_async.concurrency import retry, wait_shielded
from cerulean_async.errors import CeruleanError
from cerulean_async.functions.plan.chunks import Chunk
from cerulean_async.functions.run.jobs import TIME_FOR_JOBS_TO_END, MapJobs
from cerulean_async.functions.storage.folder import MapFolder
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

CALLERS_WAIT = 20


async def clean_up(
    scheduler: Scheduler, folder: MapFolder, jobs: MapJobs, *, succeeded: Sequence[Chunk], keep_logs: bool
) -> None:
    """Cancel the jobs that may still run, and remove what is not to be kept. It neither fails nor waits long.

    The records of the chunks that have `succeeded` go. Of a map, those are all or none. A keyed map always keeps its
    results. The work is done in a task of its own, so that it goes on if the caller is cancelled again or has waited
    enough.
    """
    if jobs.clean_ups.closed:  # A clean-up would open a connection that nobody closes.
        await folder.stop_upload(0)
        await jobs.aclose()
    else:
        task = jobs.clean_ups.start(_clean_up(scheduler, folder, jobs, succeeded, keep_logs))
        await jobs.aclose()
        await wait_shielded(task, CALLERS_WAIT)


async def _clean_up(
    scheduler: Scheduler, folder: MapFolder, jobs: MapJobs, succeeded: Sequence[Chunk], keep_logs: bool
) -> None:
    timeout = max(pool_support(scheduler).settings.submit_timeout, CALLERS_WAIT)
    await folder.stop_upload(timeout)
    await jobs.aclose()
    cancelled = await jobs.cancel()
    # The jobs get a moment to end, as one that was just starting would make the folder again, for its log.
    with contextlib.suppress(CeruleanError, TimeoutError):
        async with asyncio.timeout(TIME_FOR_JOBS_TO_END):
            async for _ in scheduler.as_completed(cancelled):
                pass
    path = folder.unfinished_upload or folder.path
    try:
        async with asyncio.timeout(timeout):
            if folder.unfinished_upload or (folder.key is None and not keep_logs):
                await retry(lambda: jobs.clean_ups.remove_map_folder(path.name))
            elif folder.key is None:
                await folder.mark_ended()
            elif succeeded:
                await folder.keep_only_results()
            # The records go last. Without them, only the `finished` file keeps a keyed map from running again.
            await jobs.forget(succeeded)
    except (CeruleanError, OSError) as error:
        log.warning("Some of a map's files are left in %s: %s", path, str(error) or "the cluster does not answer")
