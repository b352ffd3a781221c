"""Send a stage's uploads to one cluster, as far as they have changed."""

import asyncio
import posixpath
from collections.abc import Callable, Container, Sequence
from pathlib import Path

from cerulean_async.campaigns.model import Transfer
from cerulean_async.campaigns.plan import digests, parameters, transfers
from cerulean_async.campaigns.plan.inputs import InputDigests
from cerulean_async.campaigns.reports import Task
from cerulean_async.campaigns.run.files import StageFiles
from cerulean_async.campaigns.run.session import ClusterSession
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import campaign_tables
from cerulean_async.concurrency import in_parallel
from cerulean_async.files.entries import Parts
from cerulean_async.files.sync.plan import Options
from cerulean_async.files.sync.rules import Rules
from cerulean_async.files.sync.run import synchronise

_PARALLEL_UPLOADS = 4


class Uploader:
    """One stage's uploads to one cluster. `started` holds every stage that this run has started."""

    def __init__(
        self, progress: StageProgress, started: Sequence[StageProgress], session: ClusterSession, files: StageFiles
    ) -> None:
        self._progress = progress
        self._plan = progress.plan
        self._started = started
        self._session = session
        self._files = files
        self._present: set[str] = set()  # The targets that this run has seen on the cluster.

    async def prepare(self) -> None:
        """Make the working directory, and send the uploads that all tasks share."""
        with self._files.errors_as_setup_errors():
            await self._files.folder.mkdir(parents=True, exist_ok=True)
        inputs = self._progress.stored.inputs
        paths = [(name, name) for name in inputs.excluded if "{{" not in name]
        contents = await self._progress.context.read_inputs(self._plan.name, paths)
        for upload in self._plan.stage.upload:
            if not transfers.is_per_task(upload):
                await self._send_all(upload, {0: transfers.upload_paths(upload, {})}, contents)

    async def send_for(self, tasks: Sequence[Task], contents: InputDigests) -> dict[int, str]:
        """Send what these tasks are about to use. Return the problem of each that lacks a file.

        A stage without needs or inputs keeps the shared uploads that it began with.
        """
        problems: dict[int, str] = {}
        for upload in self._plan.stage.upload:
            if transfers.is_per_task(upload) or self._progress.stored.can_go_stale:
                paths = {task.number: transfers.upload_paths(upload, task.params) for task in tasks}
                missing = await self._send_all(upload, paths, contents)
                problems |= {n: f"there is no {name} to upload" for n, (name, _) in paths.items() if name in missing}
        return problems

    async def _send_all(self, upload: Transfer, paths: dict[int, tuple[str, str]], contents: InputDigests) -> set[str]:
        """Send each task's source to its target, and return the sources that do not exist."""
        is_outdated = await self._outdated_downloads(upload, unsent=paths)
        by_path = {posixpath.normpath(path): digest for (_, path), digest in contents.items()}
        missing = set()

        async def send(pair: tuple[str, str]) -> None:
            name, target = pair
            top = transfers.path_parts(self._plan.directory, name)
            rules = Rules(upload.exclude, lambda parts: is_outdated(top + parts))
            if await asyncio.to_thread((source := parameters.local_path(self._plan.directory, name)).exists):
                with self._files.errors_as_setup_errors():
                    await self._send(source, target, rules, by_path.get(posixpath.normpath(name)))
            else:
                missing.add(name)

        await in_parallel(send, sorted(set(paths.values())), _PARALLEL_UPLOADS)
        return missing

    async def _send(self, source: Path, name: str, rules: Rules, content: str | None) -> None:
        session, target = self._session, self._files.remote(name)
        if self._files.is_same_file(source, target):
            return
        async with session.upload_lock(str(target)):
            signature = await asyncio.to_thread(digests.signature, source, rules)
            sent, sent_content = await session.database.call(campaign_tables.last_upload, session.name, str(target))
            # An input can change and keep its size and time. Which of its files has changed is then not known.
            is_disguised = bool(sent == signature and content and sent_content and content != sent_content)
            is_there = sent == signature and (name in self._present or await target.exists())
            if is_disguised or not is_there:
                await target.parent.mkdir(parents=True, exist_ok=True)
                await synchronise(str(source), target, rules, Options(skip_unchanged=not is_disguised), _no_progress)
            if not is_there or content not in (None, sent_content):
                await session.database.call(campaign_tables.set_uploaded, session.name, str(target), signature, content)
            self._present.add(name)

    async def _outdated_downloads(self, upload: Transfer, unsent: Container[int]) -> Callable[[Parts], bool]:
        """Return the test of whether a local path is an old download of a task that is going to write it anew.

        Sending such a file could replace the new one on the cluster, before that has been downloaded. The `unsent`
        tasks are about to be submitted, and may go on from their last downloads.
        """
        upstream = {stage.name for stage in self._plan.upstream}
        writers = [
            (stage, await stage.downloaders())
            for stage in self._started
            if stage.unfinished and transfers.may_download_to(stage.plan.stage, upload.source, self._plan.directory)
        ]

        def is_outdated(path: Parts) -> bool:
            for stage, downloaders in writers:
                number = downloaders.get(posixpath.join(*path), 0)
                if stage.plan.name in upstream and number in stage.unfinished:
                    return True
                if stage.cluster_of.get(number) == self._session.name and number not in unsent:
                    return True
            return False

        return is_outdated


async def _no_progress(done: int, total: int) -> None:
    pass
