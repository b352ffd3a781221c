"""What becomes of a map's jobs and files when it ends.

The engine runs this in a task of its own, so that it goes on if the caller is cancelled again or has waited enough.
"""

import asyncio
import contextlib
import enum
from collections.abc import AsyncIterator

from cerulean_async.concurrency.retry import retry
from cerulean_async.concurrency.tasks import wait_shielded
from cerulean_async.errors import CeruleanError
from cerulean_async.functions.crew import Crew
from cerulean_async.functions.folder import Folder
from cerulean_async.log import log
from cerulean_async.schedulers.backend import CleanUps
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

_CALLERS_WAIT = 20
_TIME_FOR_JOBS_TO_END = 10


class Keep(enum.Enum):
    """What stays of a map without a key."""

    NOTHING = enum.auto()
    RECORDS = enum.auto()
    RECORDS_AND_LOGS = enum.auto()


async def clean_up(scheduler: Scheduler, clean_ups: CleanUps, folder: Folder, crew: Crew | None, keep: Keep) -> None:
    """Cancel the jobs that may still run, and remove what is not to be kept. It neither fails nor waits long."""
    task = None
    if clean_ups.closed:  # A clean-up would open a connection that nobody closes.
        await folder.stop_upload(0)
    else:
        task = clean_ups.start(_clean_up(clean_ups, folder, crew, keep, scheduler))
    if crew:
        await crew.aclose()
    if task:
        await wait_shielded(task, _CALLERS_WAIT)


async def _clean_up(clean_ups: CleanUps, folder: Folder, crew: Crew | None, keep: Keep, scheduler: Scheduler) -> None:
    patience = max(pool_support(scheduler).settings.submit_timeout, _CALLERS_WAIT)
    await folder.stop_upload(patience)
    if crew:
        await crew.aclose()
        await _await_endings(scheduler, await crew.cancel())
    async with _logging_failure(folder, patience):
        if half_made := folder.half_made:
            await retry(lambda: clean_ups.remove_map_folder(half_made.name))
        elif folder.key is not None:
            if keep is Keep.NOTHING:
                await folder.finish()
        elif keep is Keep.RECORDS_AND_LOGS:
            await folder.mark_ended()
        else:
            await retry(lambda: clean_ups.remove_map_folder(folder.path.name))
        # After the folder: once the records have gone, only it keeps a key from running its items again.
        if crew and keep is Keep.NOTHING:
            await crew.forget()


async def _await_endings(scheduler: Scheduler, job_ids: list[str]) -> None:
    """A job that was just starting when it was cancelled would make the folder again, for its log."""
    with contextlib.suppress(CeruleanError, TimeoutError):
        async with asyncio.timeout(_TIME_FOR_JOBS_TO_END):
            async for _ in scheduler.as_completed(job_ids):
                pass


@contextlib.asynccontextmanager
async def _logging_failure(folder: Folder, seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (CeruleanError, OSError) as error:
        reason = str(error) or "the cluster does not answer"
        log.warning("Some of a map's files are left in %s: %s", folder.half_made or folder.path, reason)
