"""Send a stage's uploads to one cluster, as far as they have changed."""

import asyncio
import posixpath
from collections.abc import Container, Sequence
from pathlib import Path

import attrs

from cerulean_async.campaigns.model import Transfer
from cerulean_async.campaigns.plan import digests, parameters, templates, transfers
from cerulean_async.campaigns.plan.inputs import InputDigests
from cerulean_async.campaigns.reports import Event, Task
from cerulean_async.campaigns.run.files import StageFiles, copy_chosen
from cerulean_async.campaigns.run.session import ClusterSession
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import attempt_table, upload_tables
from cerulean_async.concurrency import in_parallel
from cerulean_async.files.entries import Parts
from cerulean_async.files.sync.plan import Options
from cerulean_async.files.sync.rules import Rules
from cerulean_async.text import first_few

_PARALLEL_UPLOADS = 4
_NAMES_SHOWN = 5


@attrs.frozen
class _Writers:
    """The tasks that are going to download to an upload's source. Their old files must not replace the new ones."""

    stages: list[tuple[StageProgress, dict[str, list[int]]]]
    """Each stage, with the tasks that download to each local path."""
    upstream: Container[str]
    cluster: str
    unsent: Container[int]
    """The tasks that are about to be submitted. They may go on from their last downloads."""

    def will_write(self, path: Parts) -> bool:
        return any(
            (stage.plan.name in self.upstream and number in stage.unfinished)
            or (stage.cluster_of.get(number) == self.cluster and number not in self.unsent)
            for stage, owners in self.stages
            for number in owners.get(posixpath.join(*path), ())
        )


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
        self._sent: dict[str, int] = {}  # For each target of this run, a hash of the stamps of what was sent.
        self._inputs: InputDigests = {}  # The inputs as they were at the last upload.

    async def prepare(self) -> None:
        """Make the working directory, and send the uploads that all tasks share."""
        with self._files.errors_as_setup_errors():
            await self._files.folder.mkdir(parents=True, exist_ok=True)
        shared = {(name, name) for name in self._progress.stored.inputs.excluded if not templates.placeholders(name)}
        await self._note_inputs(await self._progress.context.recent_inputs(self._plan, shared))
        for upload in self._plan.stage.upload:
            if not transfers.is_per_task(upload):
                await self._send_all(upload, {0: transfers.upload_paths(upload, {})})

    async def send_for(self, tasks: Sequence[Task], inputs: InputDigests) -> dict[int, str]:
        """Send what these tasks are about to use. Return the problem of each that lacks a file.

        A shared upload is looked at again only if a needed stage writes it, or an input may have changed.
        """
        problems: dict[int, str] = {}
        has_new_inputs = await self._note_inputs(inputs)
        for upload in self._plan.stage.upload:
            is_written = self._plan.stage.needs and self._plan.writers_of(upload.source)
            is_unsent = transfers.target_of(upload) not in self._sent
            if transfers.is_per_task(upload) or is_written or is_unsent or has_new_inputs:
                paths = {task.number: transfers.upload_paths(upload, task.params) for task in tasks}
                missing = await self._send_all(upload, paths)
                problems |= {n: f"there is no {name} to upload" for n, (name, _) in paths.items() if name in missing}
        return problems

    async def _note_inputs(self, inputs: InputDigests) -> bool:
        """Return whether any input is new. The jobs under way may then read it, whatever they were submitted with."""
        if not (new := {path: digest for path, digest in inputs.items() if self._inputs.get(path, "") != digest}):
            return False
        self._inputs |= new
        shared = {name: digest for (name, path), digest in new.items() if name == path}
        if shared and self._plan.stage.upload:
            await self._session.database.call(
                attempt_table.note_changed_inputs, self._plan.name, self._session.name, shared
            )
        return True

    async def _send_all(self, upload: Transfer, paths: dict[int, tuple[str, str]]) -> set[str]:
        """Send each task's source to its target, and return the sources that do not exist."""
        plan = self._plan
        stages = [
            (stage, await stage.downloader.owners())
            for stage in self._started
            if stage.unfinished and transfers.may_download_to(stage.plan.stage, upload.source, plan.directory)
        ]
        writers = _Writers(stages, {stage.name for stage in plan.upstream}, self._session.name, unsent=paths)
        missing = set()

        async def send(pair: tuple[str, str]) -> None:
            name, target = pair
            if not await asyncio.to_thread(parameters.local_path(plan.directory, name).exists):
                missing.add(name)
                return
            top = transfers.path_parts(plan.directory, name)
            rules = Rules(upload.exclude, lambda parts: writers.will_write(top + parts))
            # Where tasks download a folder that holds the source, it is not known which of the files they write.
            keep_newer = any(writers.will_write(top[:length]) for length in range(1, len(top) + 1))
            options = Options(skip_unchanged=True, keep_newer=keep_newer, delete=upload.delete and not keep_newer)
            with self._files.errors_as_setup_errors():
                await self._send(name, target, rules, options)

        await in_parallel(send, sorted(set(paths.values())), _PARALLEL_UPLOADS)
        return missing

    async def _send(self, name: str, target_name: str, rules: Rules, options: Options) -> None:
        session = self._session
        source, target = parameters.local_path(self._plan.directory, name), self._files.remote(target_name)
        if self._files.is_same_file(source, target):
            self._sent[target_name] = 0
            return
        async with session.upload_lock(str(target)):
            stamps = await asyncio.to_thread(digests.stamps, source, rules)
            if self._sent.get(target_name) == (fingerprint := hash((options, *stamps.items()))):
                return
            before = await session.database.call(upload_tables.last_upload, session.name, str(target))
            signature = await asyncio.to_thread(digests.signature_of, stamps)
            # A stage that cannot go stale leaves the cluster's copy alone for as long as the source is the same.
            is_compared = self._progress.stored.can_go_stale or options.delete
            if is_compared or before.signature != signature or not await target.exists():
                await target.parent.mkdir(parents=True, exist_ok=True)
                if not options.keep_newer and (doubtful := _doubtful_files(before, signature, stamps)):
                    await copy_chosen(str(source), target, _only(doubtful), Options())
                await copy_chosen(str(source), target, rules, options)
                gone = await asyncio.to_thread(self._deleted_inputs, before, stamps)
                if gone and not options.delete:
                    self._warn_of_leftovers(name, gone)
                await session.database.call(upload_tables.note_upload, before, name, signature, stamps, gone)
            self._sent[target_name] = fingerprint

    def _deleted_inputs(self, before: upload_tables.Upload, stamps: digests.Stamps) -> list[str]:
        """Return the files of inputs that have been uploaded to this place, and are now gone here. This blocks."""
        directory = self._plan.directory
        unlisted = {path: sent.source for path, sent in before.files.items() if path not in stamps}
        inputs = {transfers.path_parts(directory, path) for _, path in self._inputs} if unlisted else set()

        def is_deleted_input(source: str) -> bool:
            parts = transfers.path_parts(directory, source)
            return any(parts[:length] in inputs for length in range(len(parts))) and not Path(*parts).exists()

        return [path for path, source in unlisted.items() if is_deleted_input(source)]

    def _warn_of_leftovers(self, name: str, gone: list[str]) -> None:
        message = (
            f"{self._session.name} still has what was deleted from {name}: {first_few(gone, _NAMES_SHOWN)}. "
            "If the tasks would read that, give the upload `delete: true`, and rerun the stage."
        )
        self._progress.emit(Event("warning", message, self._plan.name, self._session.name))


def _doubtful_files(before: upload_tables.Upload, signature: str, stamps: digests.Stamps) -> list[str]:
    """Return the files that may have changed in a way that a copy misses, as that goes by sizes and whole seconds."""
    if not before.files:  # Databases of version 1 did not list the files.
        return list(stamps) if before.signature not in (None, signature) else []
    return [path for path, sent in before.files.items() if path in stamps and stamps[path].only_looks_like(sent.stamp)]


def _only(files: list[str]) -> Rules:
    """Return rules that exclude all but these files and their folders."""
    kept = {parts[:length] for parts in (tuple(path.split("/")) for path in files) for length in range(len(parts) + 1)}
    return Rules([], lambda parts: parts not in kept)
