"""Make a stage's downloads, from whichever cluster has them."""

import asyncio
import posixpath
import weakref
from collections import defaultdict
from pathlib import Path

from cerulean_async.campaigns.plan import parameters, transfers
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.reports import Event, Task
from cerulean_async.campaigns.run.files import StageFiles, copy_chosen
from cerulean_async.campaigns.run.session import CampaignSession
from cerulean_async.campaigns.state import task_table
from cerulean_async.concurrency import Attempts, Backoff, clock
from cerulean_async.files import copying
from cerulean_async.files.path import RemotePath
from cerulean_async.files.sync.plan import Options
from cerulean_async.files.sync.rules import Rules

_PARALLEL_DOWNLOADS = 4


class Downloader:
    """One stage's downloads. With `keep_newer`, a folder that several tasks download never replaces a newer file."""

    def __init__(self, plan: StagePlan, session: CampaignSession, *, keep_newer: bool) -> None:
        self._plan = plan
        self._session = session
        self._has_warned = False
        self._keep_newer = keep_newer and len(plan.clusters) > 1
        self._owners: dict[str, list[int]] | None = None
        self._finding_owners = asyncio.Lock()
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_PARALLEL_DOWNLOADS))
        # Several tasks may download the same file, and must not write it at once.
        self._target_locks: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    async def owners(self) -> dict[str, list[int]]:
        """Return the tasks that download to each local path."""
        async with self._finding_owners:
            if self._owners is None:
                plan, rows = self._plan, await self._session.database.call(task_table.numbered_params, self._plan.name)
                self._owners = await asyncio.to_thread(transfers.download_owners, plan.stage, plan.directory, rows)
        return self._owners

    async def download(self, files: StageFiles, task: Task, timeout: float) -> str | None:
        """Make the task's downloads, and return the first that is missing. On NFS a file can appear late."""
        deadline = clock.now() + timeout
        missing = None
        for transfer in self._plan.stage.download:
            path, name = transfers.download_paths(transfer, task.params)
            source = files.remote(path)
            target = parameters.local_path(self._plan.directory, name)
            if not await _appears(source, deadline - clock.now()):
                missing = missing or path
            elif not files.is_same_file(target, source):
                async with self._target_locks.setdefault(target, asyncio.Lock()), self._slots[files.cluster_name]:
                    await self._copy(source, target)
        return missing

    async def _copy(self, source: RemotePath, target: Path) -> None:
        """A shared folder may hold old results of tasks that have since run on another cluster."""
        await asyncio.to_thread(target.parent.mkdir, parents=True, exist_ok=True)
        is_merged = self._keep_newer and await asyncio.to_thread(target.is_dir)
        if is_merged and len((await self.owners()).get(posixpath.normpath(target), ())) > 1:
            if not self._has_warned:
                self._has_warned = True
                message = (
                    f"several tasks download {target}, so of two versions of a file, the one with the later time is "
                    "kept. It is safer to name each task's own files."
                )
                self._session.emit(Event("warning", message, self._plan.name))
            await copy_chosen(source, str(target), Rules([]), Options(skip_unchanged=True, keep_newer=True))
        else:
            await copying.copy(source, target)


async def _appears(path: RemotePath, timeout: float) -> bool:
    async for _ in Attempts(Backoff(0.25, 5), timeout):
        if await path.exists():
            return True
    return False
