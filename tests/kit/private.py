"""Clusters that belong to one test, which may stop their controller or start them afresh."""

import asyncio
import contextlib
import os
import signal
import subprocess
from pathlib import Path

from filelock import FileLock, Timeout

from tests import torque_standin
from tests.kit import testbed
from tests.kit.clusters import open_cluster
from tests.kit.processes import is_alive
from tests.kit.waiting import until

BATCH_KINDS = ["slurm", "condor", "gridengine", "torque"]

_CONTROLLER_PID_FILES = {"slurm": "run/slurmctld.pid", "gridengine": "spool/qmaster/qmaster.pid"}


class Daemons:
    """A private Slurm, HTCondor or Grid Engine."""

    def __init__(self, kind, instance, variables, arguments=()):
        self.kind, self.folder = kind, testbed.TESTBED / f"{kind}-{instance}"
        self.prefix = f". {self.folder}/env.sh;"
        self._environment = {**os.environ, "INSTANCE": str(instance), **variables}
        self._up = ["up", *arguments]

    async def admin(self, script):
        """Run bash as root."""
        await self._run("bash", "-ec", f"{self.prefix} {script}")

    async def stop_controller(self):
        """Jobs go on running."""
        if self.kind == "condor":
            await self.admin("condor_off -fast -schedd; while condor_q -totals &>/dev/null; do sleep 0.2; done")
        else:
            controller = self._controller()
            os.kill(controller, signal.SIGTERM)
            await until(lambda: not is_alive(controller))

    async def start_controller(self):
        if self.kind == "gridengine":
            await self.script("up")
        else:
            await self.admin({"slurm": "slurmctld", "condor": "condor_on -schedd"}[self.kind])

    @contextlib.contextmanager
    def frozen_controller(self):
        controller = self._controller()
        os.kill(controller, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(controller, signal.SIGCONT)

    async def start_afresh(self):
        """With no jobs and no history, and ids that start over."""
        await self.script("down")
        await self.script(*self._up)

    async def script(self, *arguments):
        await self._run(testbed.SCRIPTS / f"{self.kind}.sh", *arguments)

    def _controller(self):
        return int((self.folder / _CONTROLLER_PID_FILES[self.kind]).read_text())

    async def _run(self, *command):
        await asyncio.to_thread(subprocess.run, command, env=self._environment, check=True, stdin=subprocess.DEVNULL)


class StandIn:
    """The same for Torque."""

    def __init__(self, cluster):
        self._folder = Path(cluster.folder, "torque")

    async def stop_controller(self):
        torque_standin.server_down(self._folder)

    async def start_controller(self):
        torque_standin.server_up(self._folder)

    async def start_afresh(self, **settings):
        torque_standin.uninstall(self._folder)
        torque_standin.install(self._folder, **settings)


@contextlib.asynccontextmanager
async def private_cluster(kind, *, accounting=False, **variables):
    """A cluster over SSH, and its daemons. `variables` are those of the testbed's script."""
    testbed.need("sshd", *[kind] * (kind != "torque"))
    async with contextlib.AsyncExitStack() as stack:
        if kind == "torque":
            cluster = await stack.enter_async_context(open_cluster("torque+ssh"))
            yield cluster, StandIn(cluster)
            return
        daemons = Daemons(kind, await until(lambda: _reserve(kind, stack)), variables, ["--accounting"] * accounting)
        stack.push_async_callback(daemons.script, "down")
        await daemons.start_afresh()
        yield await stack.enter_async_context(open_cluster(f"{kind}+ssh", prefix=daemons.prefix)), daemons


def _reserve(kind, stack):
    for instance in range(1, 10):
        with contextlib.suppress(Timeout):
            stack.enter_context(FileLock(testbed.TESTBED / f"{kind}-{instance}.lock", timeout=0))
            return instance
    return None
