"""What becomes of a map's jobs and files when it ends.

The engine runs this in a task of its own, so that it goes on if the caller is cancelled again or has waited enough.
"""

import asyncio
import contextlib
import enum
from collections.abc import AsyncIterator

from cerulean_async.errors import CeruleanError
from cerulean_async.functions.crew import Crew
from cerulean_async.functions.folder import Folder
from cerulean_async.schedulers.engine.cluster import log
from cerulean_async.schedulers.engine.engine import Engine, wait_for_clean_up
from cerulean_async.schedulers.engine.patience import patiently
from cerulean_async.schedulers.scheduler import Scheduler

_CALLERS_WAIT = 20
_TIME_FOR_JOBS_TO_END = 10


class Keep(enum.Enum):
    """What stays of a map without a key."""

    NOTHING = enum.auto()
    RECORDS = enum.auto()
    RECORDS_AND_LOGS = enum.auto()


async def clean_up(scheduler: Scheduler, engine: Engine, folder: Folder, crew: Crew | None, keep: Keep) -> None:
    """Cancel the jobs that may still run, and remove what is not to be kept. It neither fails nor waits long."""
    task = None
    if engine.cluster.closed:  # A clean-up would open a connection that nobody closes.
        await folder.stop_upload(0)
    else:
        task = engine.clean_up(_clean_up(engine, folder, crew, keep, scheduler))
    if crew:
        await crew.aclose()
    if task:
        await wait_for_clean_up(task, _CALLERS_WAIT)


async def _clean_up(engine: Engine, folder: Folder, crew: Crew | None, keep: Keep, scheduler: Scheduler) -> None:
    patience = max(scheduler._settings.submit_timeout, _CALLERS_WAIT)
    await folder.stop_upload(patience)
    if crew:
        await crew.aclose()
        await _await_endings(scheduler, await crew.cancel())
    async with _logging_failure(folder, patience):
        if half_made := folder.half_made:
            await patiently(lambda: engine.map_folders.remove(half_made.name))
        elif folder.key is not None:
            if keep is Keep.NOTHING:
                await folder.finish()
        elif keep is Keep.RECORDS_AND_LOGS:
            await folder.mark_ended()
        else:
            await patiently(lambda: engine.map_folders.remove(folder.path.name))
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
