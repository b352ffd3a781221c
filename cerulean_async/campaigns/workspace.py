"""A stage's files on one cluster: looking at them, sending them and fetching them."""

import asyncio
import glob
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from cerulean_async.campaigns import store
from cerulean_async.campaigns.database import Database
from cerulean_async.campaigns.descriptions import on_cluster, working_directory
from cerulean_async.campaigns.model import host_of
from cerulean_async.campaigns.parameters import local_path
from cerulean_async.campaigns.planning import StagePlan
from cerulean_async.campaigns.reports import Task
from cerulean_async.campaigns.site import Site
from cerulean_async.campaigns.templates import fill
from cerulean_async.campaigns.transfers import download_paths, signature, upload_paths
from cerulean_async.concurrency.retry import Backoff
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, SetupError
from cerulean_async.files.copying import copy
from cerulean_async.files.path import RemotePath
from cerulean_async.files.refresh import refresh_script
from cerulean_async.terminals.quoting import shell_file

_PROBE_DEADLINE = 900
_PARALLEL_DOWNLOADS = 4


def _literal(text: str) -> str:
    """Return the glob that matches just this text."""
    return glob.escape(text).replace("\\", "[\\\\]")


class Workspace:
    def __init__(self, plan: StagePlan, site: Site, database: Database) -> None:
        self._plan = plan
        self._site = site
        self._database = database
        self._terminal = site.scheduler.terminal
        self._folder = working_directory(plan, site.cluster)
        self._downloads = asyncio.Semaphore(_PARALLEL_DOWNLOADS)
        self._targets: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    async def prepare(self) -> None:
        """Make the working directory, and send the uploads that are new or have changed."""
        try:
            await RemotePath(self._terminal, self._folder).mkdir(parents=True, exist_ok=True)
            for transfer in self._plan.stage.upload:
                source, path = upload_paths(transfer, self._plan.directory)
                target = self._remote(path)
                record = self._site.name, str(target), await signature(source)
                if not (await self._database.call(store.is_uploaded, *record) and await target.exists()):
                    if not self._same(source, target):
                        await target.parent.mkdir(parents=True, exist_ok=True)
                        await copy(source, target)
                    await self._database.call(store.set_uploaded, *record)
        except CeruleanError as error:
            if isinstance(error, TRANSIENT_ERRORS):
                raise
            raise SetupError(f"cannot prepare {self._folder}: {error}") from error
        except OSError as error:
            raise SetupError(f"cannot prepare {self._folder}: {error}") from error

    async def existing(self, template: str, tasks: Sequence[Task]) -> list[bool]:
        return list(map(bool, await self._probe("exists", [fill(template, task.params) for task in tasks], str)))

    async def sizes(self, template: str, tasks: Sequence[Task]) -> list[int]:
        # Wildcards count where the campaign wrote them, and not within a parameter.
        patterns = [fill(template, task.params, _literal) for task in tasks]
        return await self._probe("sizes", patterns, _literal)

    async def fetch(self, task: Task, patience: float) -> str | None:
        """Make the task's downloads, and return the first that is missing. On NFS a file can appear late."""
        deadline = time.monotonic() + patience
        missing = None
        for transfer in self._plan.stage.download:
            path, name = download_paths(transfer, task.params)
            source, target = self._remote(path), local_path(self._plan.directory, name)
            pauses = Backoff(0.25, 5)
            while not (found := await source.exists()) and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(min(pauses.next(), deadline - time.monotonic()))
            if not found:
                missing = missing or path
            elif not self._same(target, source):
                async with self._targets.setdefault(target, asyncio.Lock()), self._downloads:
                    await asyncio.to_thread(target.parent.mkdir, parents=True, exist_ok=True)
                    await copy(source, target)
        return missing

    def _remote(self, path: str) -> RemotePath:
        return RemotePath(self._terminal, on_cluster(self._folder, path))

    def _same(self, local: Path, remote: RemotePath) -> bool:
        return not host_of(self._site.cluster) and Path(str(remote)).expanduser() == local.absolute()

    async def _probe(self, function: str, paths: list[str], escape: Callable[[str], str]) -> list[int]:
        # Relative paths start at the working directory, which may not have been made yet.
        anchored = [on_cluster(escape(self._folder), path) for path in paths]
        distinct = list(dict.fromkeys(anchored))
        stdin = "".join(f".{path[1:]}\0" if path.startswith("~/") else f"{path}\0" for path in distinct)
        script = f"{refresh_script()}{shell_file(__package__, 'probe.sh')}cd ~ && {function}"
        result = await self._terminal.run(script, stdin=stdin, timeout=_PROBE_DEADLINE)
        answers = result.stdout.split()
        if len(answers) != len(distinct) or not all(map(str.isdigit, answers)):
            raise SetupError(f"cannot look at files on {self._site.name}: {result.stderr.strip()[-500:]}")
        numbers = dict(zip(distinct, map(int, answers), strict=True))
        return [numbers[path] for path in anchored]
