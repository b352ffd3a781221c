"""The clusters on which tests run jobs. A route is the scheme of a URL, such as `slurm+ssh` or `direct`.

The route `fake` leads to a `FakeScheduler`, whose nodes are played by `fake_nodes`. A route that starts with
`blocking:` leads through the blocking API. `UNSHARED` leads to HTCondor without a shared file system.
"""

import asyncio
import contextlib
import os
import shlex
from pathlib import Path, PurePosixPath

import attrs

import cerulean_async
from cerulean_async import JobDescription, LocalTerminal, Terminal, blocking
from cerulean_async.files.refresh import refresh_script
from tests import standins
from tests.kit import testbed
from tests.kit.fake_nodes import FakeNodes
from tests.kit.threads import ThroughThreads

# Points the contract suite at any real cluster, in place of the testbed.
EXTERNAL_URL = os.environ.get("CERULEAN_TEST_URL")

KINDS = ["direct", "slurm", "condor", "gridengine", "torque", "pbs"]
ONE_OF_EACH = [EXTERNAL_URL] if EXTERNAL_URL else [f"{kind}+ssh" for kind in KINDS]
EVERY_ROUTE = ONE_OF_EACH if EXTERNAL_URL else [*ONE_OF_EACH, "direct", "direct+openssh", "slurm", "slurm+openssh"]
# A Direct job inherits its signals and its process group from the terminal's shell, so there the terminal matters too.
EVERY_WAY_TO_START = ONE_OF_EACH if EXTERNAL_URL else [*ONE_OF_EACH, "direct", "direct+openssh"]
# For the engine's own logic, which is the same on every scheduler.
CHEAPEST_ROUTE = EXTERNAL_URL or "direct"
CHEAPEST_SSH_ROUTE = EXTERNAL_URL or "direct+ssh"
FAKE = "fake"
BLOCKING = "blocking:"
UNSHARED = "unshared:condor+ssh"


def is_remote(route):
    return route == EXTERNAL_URL or "://" in route


def daemons_for(route):
    """The daemons of the testbed that a route needs. Torque and PBS are stand-ins, which need none."""
    if is_remote(route):
        return []
    kind, _, transport = route.rpartition(":")[2].partition("+")
    daemons = ["sshd"] if transport else []
    if kind in testbed.PREFIXES:
        daemons.append(kind)
    return daemons


@attrs.define
class Cluster:
    """A place to run jobs, with a scratch folder and a state directory for one test.

    A test that reaches files only through these methods also works on a cluster that is really remote. On the testbed
    they use the disk directly, which saves most tests a login.
    """

    url: str
    options: dict
    """For `connect`."""
    terminal: Terminal = None
    folder: PurePosixPath = None
    on_this_machine: bool = False
    through_blocking_api: bool = False
    _exits: contextlib.AsyncExitStack = attrs.Factory(contextlib.AsyncExitStack)

    @property
    def kind(self):
        return self.url.partition("+")[0]

    def connect(self, url=None, **overrides):
        """A new scheduler, which shares only the cluster with the others. It is closed after the test."""
        if self.through_blocking_api:
            scheduler = ThroughThreads(blocking.connect(url or self.url, **{**self.options, **overrides}))
        else:
            scheduler = cerulean_async.connect(url or self.url, **{**self.options, **overrides})
        self._exits.push_async_callback(scheduler.aclose)
        return scheduler

    def job(self, command, *arguments, **fields):
        fields.setdefault("working_directory", self.folder)
        return JobDescription(command=command, arguments=list(arguments), **fields)

    def gated_job(self, gate="gate", then="true", **fields):
        """A job that creates `GATE.reached` and runs until `open_gate`, or until the scratch folder has gone."""
        pause = 'sleep 0.2; true 2>/dev/null <"$PWD"'  # Opening the folder makes NFS look again.
        wait = f"echo >>{gate}.reached; while [[ -e {gate}.reached && ! -e {gate} ]]; do {pause}; done"
        return self.job(f"{wait}; {then}", **fields)

    async def parked(self, scheduler):
        """Fields that keep a job in the queue for ever."""
        if self.kind == "direct":
            return {"after": [await scheduler.submit(self.gated_job("parking"))]}
        hold = {"slurm": "--hold", "condor": "hold = true", "lsf": "-H"}
        hold |= dict.fromkeys(("torque", "pbs", "gridengine"), "-h")
        return {"extra_scheduler_options": hold[self.kind]}

    async def open_gate(self, gate="gate"):
        if self.on_this_machine:
            Path(self.folder, gate).touch()
        else:
            await self.shell("touch", gate)

    async def shell(self, command, *arguments, stdin=None):
        """Run a command in the scratch folder, with the prefix in force, and return what it prints."""
        script = f"{self.options.get('prefix', '')}\n{command}"
        result = await self.terminal.run(script, arguments, working_directory=self.folder, stdin=stdin)
        assert result.exit_code == 0, result
        return result.stdout

    async def read(self, path):
        if self.on_this_machine:
            return Path(self.folder, path).read_bytes().decode(errors="replace")
        return await self.shell(f"{refresh_script([str(path)])}cat --", path)

    async def exists(self, path):
        if self.on_this_machine:
            return Path(self.folder, path).exists()
        return await self.shell(f"{refresh_script([str(path)])}test -e {shlex.quote(str(path))}; echo $?") == "0\n"


@attrs.define
class FakeCluster(Cluster):
    """A `FakeScheduler`. It is its own cluster, so every client is the same object."""

    nodes: FakeNodes = None

    def connect(self):
        return self.nodes.scheduler

    async def parked(self, scheduler):
        return {"hold": True}

    async def read(self, path):
        output = await self.nodes.default_output(path)
        return await super().read(path) if output is None else output

    async def exists(self, path):
        return await super().exists(path) or await self.nodes.default_output(path) is not None


@attrs.define
class UnsharedCluster(Cluster):
    """HTCondor, whose jobs see neither the scratch folder nor the state directory in it.

    The folder's name is a link, in a place that the pool hides from jobs. cerulean_async is told only that name.
    """

    back_door: PurePosixPath = None
    """The folder's real name, by which the commands of `job` reach their test's gates and marks."""

    def job(self, command, *arguments, **fields):
        """A job whose command first goes to its working directory, as it would with shared files."""
        job = super().job(command, *arguments, **fields)
        directory = str(job.working_directory).replace(str(self.folder), str(self.back_door))
        job.command = (
            f"cd {shlex.quote(directory)}\n{command}" if isinstance(command, str) else Path(directory, command)
        )
        return job

    def scratch_job(self, command, *arguments, **fields):
        """A job that stays in its scratch folder."""
        return super().job(command, *arguments, **fields)


@contextlib.asynccontextmanager
async def open_cluster(route, *, parent="~", **options):
    """A `Cluster`, whose unfinished jobs are cancelled afterwards. `options` are for `connect`.

    `route` may also be the URL of a remote cluster. Its scratch folder is then made in `parent`.
    """
    if route == FAKE:
        with testbed.shared_folder() as folder:
            async with LocalTerminal() as terminal, contextlib.aclosing(FakeNodes(folder)) as nodes:
                yield FakeCluster(FAKE, {}, terminal, folder, on_this_machine=True, nodes=nodes)
        return
    testbed.need(*daemons_for(route))
    through_blocking_api, route = route.startswith(BLOCKING), route.removeprefix(BLOCKING)
    async with _remote_cluster(route, parent, options) if is_remote(route) else _testbed_cluster(route) as cluster:
        cluster.through_blocking_api = through_blocking_api
        cluster.options |= {"state_directory": str(cluster.folder / "state"), "poll_interval": 2, **options}
        try:
            async with cluster._exits:
                yield cluster
        finally:
            if _may_have_leftovers(cluster):
                await _cancel_leftovers(cluster)


@contextlib.asynccontextmanager
async def _remote_cluster(url, parent, options):
    cluster = Cluster(url, _external_options() | options if url == EXTERNAL_URL else dict(options))
    async with cerulean_async.connect(url, **cluster.options).terminal as cluster.terminal:
        cluster.folder = PurePosixPath((await cluster.shell(f"mktemp -d {parent}/cerulean-test-XXXXXX")).strip())
        try:
            yield cluster
        finally:
            await cluster.terminal.run("rm -rf", [cluster.folder])


@contextlib.asynccontextmanager
async def _testbed_cluster(route):
    is_unshared, route = route == UNSHARED, route.rpartition(":")[2]
    kind, _, transport = route.partition("+")
    url, options = route, {"prefix": testbed.PREFIXES.get(kind, "")}
    if transport:
        url = f"{route}://{testbed.SSH_HOST}"
        options["ssh_config"] = testbed.SSH_CONFIG
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(testbed.shared_folder())
        if kind in standins.KINDS:
            options["prefix"] = standins.install(kind, folder / kind)
            stack.callback(standins.uninstall, folder / kind)
        terminal = await stack.enter_async_context(cerulean_async.connect(url, **options).terminal)
        if is_unshared:
            hidden = stack.enter_context(testbed.hidden_name(folder))
            options["shared_file_system"] = False
            yield UnsharedCluster(url, options, terminal, hidden, on_this_machine=True, back_door=folder)
        else:
            yield Cluster(url, options, terminal, folder, on_this_machine=True)


def _external_options():
    config = os.environ.get("CERULEAN_TEST_SSH_CONFIG")
    return {"prefix": os.environ.get("CERULEAN_TEST_PREFIX", "")} | ({"ssh_config": config} if config else {})


def _may_have_leftovers(cluster):
    """Whether it is worth a login and a listing to look for them. A task adds a line to the journal as it ends."""
    if not cluster.on_this_machine:
        return True
    if cluster.kind in standins.KINDS:  # A stand-in kills its jobs when it is removed.
        return False
    try:
        for tasks in Path(cluster.options["state_directory"]).glob("v1/*/jobs/*/tasks"):
            ended = set((tasks.parents[2] / "journal").read_text().splitlines())
            if any(f"{tasks.parent.name} {task}" not in ended for task in range(tasks.read_bytes().count(b"\n"))):
                return True
    except OSError:
        return True
    return False


async def _cancel_leftovers(cluster):
    kind = type(cerulean_async.connect(cluster.kind))
    settings = {name: cluster.options.get(name, "") for name in ("prefix", "state_directory")}
    with contextlib.suppress(cerulean_async.CeruleanError):
        async with kind(cluster.terminal, command_timeout=20, **settings) as scheduler:
            jobs = await scheduler.list_jobs()
            await asyncio.gather(*(scheduler.cancel(job.job_id) for job in jobs if job.outcome is None))
