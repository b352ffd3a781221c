"""Running a batch script in a scratch folder of its own, and putting all that came of it in a form that compares."""

import asyncio
import contextlib
import pwd
import re
import shlex
import shutil
from pathlib import Path

import attrs
import pytest

from tests import standins
from tests.kit import testbed
from tests.kit.clusters import daemons_for, open_cluster
from tests.schedulers.scripts.native import NATIVE, job_number

HERE = Path(__file__).parent
GIVEN_FILES = {"samples.txt": "ant\nbee\ncat\ndog\neel\nfox\n", "old.log": "from an older job\n"}


def on(kind, *values, **options):
    """A test's parameters, beginning with a kind of scheduler, and marked with the daemons that it needs."""
    return pytest.param(kind, *values, marks=pytest.mark.daemon(*daemons_for(f"{kind}+ssh")), **options)


async def side_by_side(*calls):
    """Like `gather`, but a failure lets the others finish, so that no job outlives its folder."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


@contextlib.asynccontextmanager
async def open_site(kind):
    """A cluster whose prefix exports a variable, as `module load` would, for scripts to inherit or not."""
    async with open_cluster(f"{kind}+ssh") as cluster:
        cluster.options["prefix"] += " export SITE_MODULES=loaded;"
        if kind in standins.KINDS:  # Ids that no other number in the output equals.
            Path(cluster.folder, kind, "next_job_number").write_text("7000")
        try:
            yield cluster
        finally:
            for link in Path(cluster.folder).glob("*/home/*"):
                link.resolve().unlink()


@attrs.define
class Run:
    """One submit of a script. The scripts call `report` in the submit folder, which writes to `reports` beside it."""

    cluster: object
    name: str
    tasks: dict = None
    """By array index, or under `None` for a job that is no array."""
    files: dict = None
    """The mode and the text of each file that is new or has changed."""

    def __attrs_post_init__(self):
        for folder in (self.folder / "logs", self.folder / "run", self.reports, self.root / "home"):
            folder.mkdir(parents=True)
        for name, text in GIVEN_FILES.items():
            (self.folder / name).write_text(text)
        shutil.copy(HERE / "report.sh", self.folder / "report")
        for path in (self.root, *self.root.rglob("*")):
            path.chmod(0o777)

    @property
    def root(self):
        return Path(self.cluster.folder, self.name)

    @property
    def folder(self):
        return self.root / "work"

    @property
    def reports(self):
        return self.root / "reports"

    async def natively(self, script, arguments=()):
        """Type the scheduler's own command in the folder, and wait for the job."""
        copy = Path(shutil.copy(script, self.root))
        copy.chmod(0o644)
        words = NATIVE[self.cluster.kind].command(str(copy), arguments)
        await self._finish(lambda: self.cluster.shell(f"cd {self.folder} && {shlex.join(words)}"))

    async def by(self, scheduler, script, arguments=()):
        """Call `submit_script`, wait for the job, and return the ids."""
        job_ids = []

        async def submit():
            job_ids.extend(await scheduler.submit_script(script, arguments, working_directory=self.folder))
            return job_ids[0]

        await self._finish(submit)
        return job_ids

    async def _finish(self, submit):
        before = self._read_folder()
        number = job_number(await submit())
        self.tasks = await NATIVE[self.cluster.kind].tasks(self.cluster, number, self.reports)
        self.files = dict(self._read_folder().items() - before.items())
        if self.cluster.kind == "gridengine":  # Without -cwd, the output goes to the home. `open_site` removes it.
            for path in Path(pwd.getpwnam(testbed.USER).pw_dir).glob(f"*.[oe]{number}"):
                self.files[f"~/{path.name}"] = _read(path)
                (self.root / "home" / path.name).symlink_to(path)

    def _read_folder(self):
        return {str(path.relative_to(self.folder)): _read(path) for path in self.folder.rglob("*")}

    def facts(self, numbers):
        """All that must be the same for two runs, with `ID` in place of these job numbers."""

        def plain(text):
            text = text.replace(str(self.root), "ROOT").replace("//", "/")
            text = re.sub(r"\bn[12]\b", "NODE", text)  # Slurm may choose either.
            text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+", "TIME", text)  # Slurm notes a SIGTERM in the output.
            return re.sub(r"\d+", lambda match: "ID" if int(match[0]) in numbers else match[0], text)

        facts = {}
        for name, (mode, text) in sorted(self.files.items(), key=lambda item: plain(f"{item}")):
            facts.setdefault(f"file {plain(name)}", []).append((mode, plain(text)))
        native = NATIVE[self.cluster.kind]
        for index, task in self.tasks.items():
            found = {"exit code": task.exit_code, "process": plain(self._report(index, "process"))}
            found |= {f"resource {name}": value and plain(value) for name, value in task.resources.items()}
            for name, _, value in (item.partition("=") for item in self._report(index, "variables").split("\0")):
                if re.fullmatch(native.VARIABLES, name):
                    found[f"variable {name}"] = "varies" if name in native.VARYING else plain(value)
            facts |= {name if index is None else f"{name} of task {index}": value for name, value in found.items()}
        return facts

    def _report(self, index, suffix):
        path = self.reports / f"{'undefined' if index is None else index}.{suffix}"
        return path.read_text(errors="replace") if path.exists() else ""


def _read(path):
    return oct(path.stat().st_mode), path.read_text(errors="replace") if path.is_file() else ""


def differences(native, other):
    """What differs between two runs, as pairs of the native value and the other one.

    Both runs' numbers are hidden in both, as on a new cluster a job's number may also be a count of CPUs or an index.
    """
    numbers = {task.number for run in (native, other) for task in run.tasks.values()}
    expected, found = native.facts(numbers), other.facts(numbers)
    names = sorted(expected.keys() | found.keys())
    return {name: (expected.get(name), found.get(name)) for name in names if expected.get(name) != found.get(name)}
