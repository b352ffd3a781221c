"""The clusters on which contract tests run."""

import asyncio
import contextlib
import os
import shlex
from pathlib import PurePosixPath

import attrs

import cerulean_async
from cerulean_async import JobDescription, Terminal
from cerulean_async.files.refresh import refresh_script
from tests import torque_standin
from tests.kit import testbed

# Points the contract suite at any real cluster, in place of the testbed.
EXTERNAL_URL = os.environ.get("CERULEAN_TEST_URL")

KINDS = ["direct", "slurm", "condor", "gridengine", "torque"]
ONE_OF_EACH = [EXTERNAL_URL] if EXTERNAL_URL else [f"{kind}+ssh" for kind in KINDS]
EVERY_ROUTE = ONE_OF_EACH if EXTERNAL_URL else [*ONE_OF_EACH, "direct", "direct+openssh", "slurm", "slurm+openssh"]


def is_remote(route):
    return route == EXTERNAL_URL or "://" in route


def daemons_for(route):
    """`route` is a URL's scheme, such as `slurm+ssh`. Torque is the stand-in, which needs no daemon."""
    if is_remote(route):
        return []
    kind, _, transport = route.partition("+")
    return ["sshd"] * bool(transport) + [kind] * (kind in testbed.PREFIXES)


@attrs.define
class Cluster:
    """A place to run jobs, with a scratch folder and a state directory for one test. It reaches files through the
    terminal, so that a test which uses only these methods also works on a cluster that is really remote."""

    url: str
    options: dict
    """For `connect`."""
    terminal: Terminal = None
    folder: PurePosixPath = None
    _exits: contextlib.AsyncExitStack = attrs.Factory(contextlib.AsyncExitStack)

    @property
    def kind(self):
        return self.url.partition("+")[0]

    def connect(self, url=None, **overrides):
        """A new scheduler, which shares only the cluster with the others. It is closed after the test."""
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
        hold = {"slurm": "--hold", "condor": "hold = true", "torque": "-h", "gridengine": "-h"}
        return {"extra_scheduler_options": hold[self.kind]}

    async def open_gate(self, gate="gate"):
        await self.shell(f"touch {gate}")

    async def shell(self, command, *arguments, stdin=None):
        """Run a command in the scratch folder, with the prefix in force, and return what it prints."""
        script = f"{self.options.get('prefix', '')}\n{command}"
        result = await self.terminal.run(script, arguments, working_directory=self.folder, stdin=stdin)
        assert result.exit_code == 0, result
        return result.stdout

    async def read(self, path):
        return await self.shell(f"{refresh_script([str(path)])}cat --", path)

    async def exists(self, path):
        return await self.shell(f"{refresh_script([str(path)])}test -e {shlex.quote(str(path))}; echo $?") == "0\n"


@contextlib.asynccontextmanager
async def open_cluster(route, *, parent="~", **options):
    """`route` may also be the URL of a remote cluster. Its scratch folder is then made in `parent`."""
    testbed.need(*daemons_for(route))
    kind, _, transport = route.partition("+")
    async with contextlib.AsyncExitStack() as stack:
        if is_remote(route):
            cluster = Cluster(route, _external_options() | options if route == EXTERNAL_URL else dict(options))
            cluster.terminal = await stack.enter_async_context(
                cerulean_async.connect(route, **cluster.options).terminal
            )
            cluster.folder = PurePosixPath((await cluster.shell(f"mktemp -d {parent}/cerulean-test-XXXXXX")).strip())
            stack.push_async_callback(cluster.terminal.run, "rm -rf", [cluster.folder])
        else:
            cluster = Cluster(f"{route}://{testbed.SSH_HOST}" if transport else route, {})
            cluster.folder = stack.enter_context(testbed.shared_folder())
            cluster.options["prefix"] = testbed.PREFIXES.get(kind, "")
            if transport:
                cluster.options["ssh_config"] = testbed.SSH_CONFIG
            if kind == "torque":
                cluster.options["prefix"] = torque_standin.install(cluster.folder / "torque")
                stack.callback(torque_standin.uninstall, cluster.folder / "torque")
            terminal = cerulean_async.connect(cluster.url, **cluster.options).terminal
            cluster.terminal = await stack.enter_async_context(terminal)
        cluster.options |= {"state_directory": str(cluster.folder / "state"), "poll_interval": 2, **options}
        stack.push_async_callback(_cancel_leftovers, cluster)
        await stack.enter_async_context(cluster._exits)
        yield cluster


def _external_options():
    config = os.environ.get("CERULEAN_TEST_SSH_CONFIG")
    return {"prefix": os.environ.get("CERULEAN_TEST_PREFIX", "")} | ({"ssh_config": config} if config else {})


async def _cancel_leftovers(cluster):
    kind = type(cerulean_async.connect(cluster.kind))
    settings = {name: cluster.options.get(name, "") for name in ("prefix", "state_directory")}
    with contextlib.suppress(cerulean_async.CeruleanError):
        async with kind(cluster.terminal, command_timeout=20, **settings) as scheduler:
            jobs = await scheduler.list_jobs()
            await asyncio.gather(*(scheduler.cancel(job.job_id) for job in jobs if job.outcome is None))
