"""A stage's files on one cluster: where they are, whether they exist, and how large they are."""

import contextlib
import glob
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cerulean_async.campaigns import connecting
from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.model import host_of
from cerulean_async.campaigns.plan import job_description, stages, templates
from cerulean_async.campaigns.reports import Task
from cerulean_async.campaigns.run.session import ClusterSession
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, Message, SetupError
from cerulean_async.files import refresh
from cerulean_async.files.path import RemotePath
from cerulean_async.files.sync.plan import Options
from cerulean_async.files.sync.rules import Rules
from cerulean_async.files.sync.run import synchronise
from cerulean_async.schedulers.scheduler import backend_of
from cerulean_async.terminals import shell_file

_PROBE_TIMEOUT = 900


class StageFiles:
    """The files of one stage on one cluster. Relative paths start at the stage's working directory there."""

    def __init__(self, plan: stages.StagePlan, session: ClusterSession) -> None:
        self._plan = plan
        self._session = session
        self._terminal = session.scheduler.terminal
        self._folder = job_description.working_directory(plan, session.cluster)
        self._transfers_files = backend_of(connecting.scheduler_for(session.cluster, {})).transfers_files
        self.cluster_name = session.name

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

    async def exist(self, template: str, tasks: Sequence[Task]) -> list[bool]:
        """Return for each task whether the path exists that its parameters make of `template`."""
        return list(
            map(bool, await self._probe("exists", [templates.fill(template, task.params) for task in tasks], str))
        )

    async def missing_inputs(self, tasks: Sequence[Task]) -> dict[int, str]:
        """Return the problem of each task that lacks one of its `input_files`, for which a submit would refuse all."""
        problems = {}
        for template in job_description.inputs_on_cluster(self._plan.stage, transfers_files=self._transfers_files):
            for task, exists in zip(tasks, await self.exist(template, tasks), strict=True):
                if not exists:
                    path = templates.fill(template, task.params)
                    problems[task.number] = f"its input {path} is missing on {self.cluster_name}"
        return problems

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


async def copy_chosen(source: str | RemotePath, target: str | RemotePath, rules: Rules, options: Options) -> None:
    async def report(done: int, total: int) -> None:
        pass

    await synchronise(source, target, rules, options, report)


def _escape_glob(text: str) -> str:
    """Return the glob that matches just this text."""
    return glob.escape(text).replace("\\", "[\\\\]")
