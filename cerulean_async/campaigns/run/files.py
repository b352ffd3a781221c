"""A stage's files on one cluster: where they are, downloads, and whether a file exists and how large it is."""

import asyncio
import contextlib
import glob
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.model import host_of
from cerulean_async.campaigns.plan import job_description, parameters, stages, templates, transfers
from cerulean_async.campaigns.reports import Task
from cerulean_async.campaigns.run.session import ClusterSession
from cerulean_async.concurrency import Attempts, Backoff, clock
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, Message, SetupError
from cerulean_async.files import copying, refresh
from cerulean_async.files.path import RemotePath
from cerulean_async.terminals import shell_file

_PROBE_TIMEOUT = 900
_PARALLEL_DOWNLOADS = 4


class StageFiles:
    """The files of one stage on one cluster. Relative paths start at the stage's working directory there."""

    def __init__(self, plan: stages.StagePlan, session: ClusterSession) -> None:
        self._plan = plan
        self._session = session
        self._terminal = session.scheduler.terminal
        self._folder = job_description.working_directory(plan, session.cluster)
        self._download_slots = asyncio.Semaphore(_PARALLEL_DOWNLOADS)
        # Several tasks may download the same file, and must not write it at once.
        self._target_locks: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    @property
    def folder(self) -> RemotePath:
        return RemotePath(self._terminal, self._folder)

    @contextlib.contextmanager
    def errors_as_setup_errors(self) -> Iterator[None]:
        try:
            yield
        except (*TRANSIENT_ERRORS, CampaignStateError):
            raise
        except (CeruleanError, OSError) as error:
            raise SetupError(Message(f"cannot prepare {self._folder}: ", error)) from error

    async def download(self, task: Task, timeout: float) -> str | None:
        """Make the task's downloads, and return the first that is missing. On NFS a file can appear late."""
        deadline = clock.now() + timeout
        missing = None
        for transfer in self._plan.stage.download:
            path, name = transfers.download_paths(transfer, task.params)
            source = self.remote(path)
            target = parameters.local_path(self._plan.directory, name)
            if not await _appears(source, deadline - clock.now()):
                missing = missing or path
            elif not self.is_same_file(target, source):
                async with self._target_locks.setdefault(target, asyncio.Lock()), self._download_slots:
                    await asyncio.to_thread(target.parent.mkdir, parents=True, exist_ok=True)
                    await copying.copy(source, target)
        return missing

    async def exist(self, template: str, tasks: Sequence[Task]) -> list[bool]:
        """Return for each task whether the path exists that its parameters make of `template`."""
        return list(
            map(bool, await self._probe("exists", [templates.fill(template, task.params) for task in tasks], str))
        )

    async def input_sizes(self, tasks: Sequence[Task]) -> list[list[int]]:
        """Return for each task the bytes that it has under the path of each special case that names files."""
        paths = [case.files.path for case in self._plan.stage.special_cases if case.files]
        sizes = {}
        for template in set(paths):
            # Wildcards count where the campaign wrote them, and not within a parameter.
            patterns = [templates.fill(template, task.params, _escape_glob) for task in tasks]
            sizes[template] = await self._probe("sizes", patterns, _escape_glob)
        return [[sizes[template][index] for template in paths] for index in range(len(tasks))]

    def remote(self, path: str) -> RemotePath:
        return RemotePath(self._terminal, job_description.remote_path(self._folder, path))

    def is_same_file(self, local: Path, remote: RemotePath) -> bool:
        return not host_of(self._session.cluster) and Path(str(remote)).expanduser() == local.absolute()

    async def _probe(self, function: str, paths: list[str], escape: Callable[[str], str]) -> list[int]:
        """Run a function of `probe.sh` on all these paths in one round trip, and return its number for each."""
        # The working directory may not have been made yet, so the script starts in the home.
        full_paths = [job_description.remote_path(escape(self._folder), path) for path in paths]
        distinct = list(dict.fromkeys(full_paths))
        stdin = "".join(f".{path[1:]}\0" if path.startswith("~/") else f"{path}\0" for path in distinct)
        script = f"{refresh.refresh_script()}{shell_file(__package__, 'probe.sh')}cd ~ && {function}"
        result = await self._terminal.run(script, stdin=stdin, timeout=_PROBE_TIMEOUT)
        answers = result.stdout.split()
        if len(answers) != len(distinct) or not all(map(str.isdigit, answers)):
            raise SetupError(f"cannot look at files on {self._session.name}: {result.stderr.strip()[-500:]}")
        numbers = dict(zip(distinct, map(int, answers), strict=True))
        return [numbers[path] for path in full_paths]


async def _appears(path: RemotePath, timeout: float) -> bool:
    async for _ in Attempts(Backoff(0.25, 5), timeout):
        if await path.exists():
            return True
    return False


def _escape_glob(text: str) -> str:
    """Return the glob that matches just this text."""
    return glob.escape(text).replace("\\", "[\\\\]")
