"""Clusters that one test has to itself, so that it may reconfigure them, stop their controller or start them afresh.

A Slurm that forgets its jobs within seconds is left running for the next test that asks for the same settings. That
test gets it only if it is healthy, its configuration is unchanged and it lists no jobs. Otherwise it gets a new one.
"""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

from filelock import FileLock, Timeout

from tests import standins
from tests.kit import testbed
from tests.kit.clusters import open_cluster
from tests.kit.processes import is_alive
from tests.kit.waiting import until

BATCH_KINDS = ["slurm", "condor", "gridengine", "torque", "pbs"]

_INSTANCES = range(1, 10)
_CONTROLLER_PID_FILES = {"slurm": "run/slurmctld.pid", "gridengine": "spool/qmaster/qmaster.pid"}
_SHORT_JOB_AGE = 2


class Daemons:
    """A private Slurm, HTCondor or Grid Engine. `variables` are those of its script in tests/testbed."""

    def __init__(self, kind, instance, *, accounting=False, **variables):
        self.kind, self.folder = kind, testbed.TESTBED / f"{kind}-{instance}"
        self.prefix = f". {self.folder}/env.sh;"
        self.lock = FileLock(f"{self.folder}.lock", timeout=0)
        self._environment = {**os.environ, "INSTANCE": str(instance), **variables}
        self._up = ["up", "--accounting"] if accounting else ["up"]
        self._reusable = kind == "slurm" and int(variables.get("MIN_JOB_AGE", 300)) <= _SHORT_JOB_AGE
        self._settings = json.dumps([accounting, variables], sort_keys=True)
        self._spare_mark = self.folder / "spare"  # It holds the settings while the daemons wait for another test.

    def run(self, *command):
        """Run a program as root, and return what it prints. It must start no daemon, which would hold the pipe."""
        command = ["bash", "-c", f'{self.prefix} exec "$@"', "bash", *command]
        return subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True).stdout

    async def admin(self, script):
        """Run bash as root."""
        await asyncio.to_thread(self._run, "bash", "-ec", f"{self.prefix} {script}")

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
            await asyncio.to_thread(self._script, "up")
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
        await asyncio.to_thread(self.stop)
        await asyncio.to_thread(self._script, *self._up)

    def is_spare(self):
        """Whether an earlier test has left them running."""
        return self._spare_mark.exists()

    def can_be_reused(self):
        """Whether they are spare, have the settings that are wanted, and have forgotten all earlier jobs."""
        try:
            return self._spare_mark.read_text() == self._settings and not self.run("squeue", "-ah", "-t", "all")
        except (FileNotFoundError, subprocess.CalledProcessError):
            return False

    def start(self):
        if self.can_be_reused():
            self._spare_mark.unlink()
        else:
            self.stop()
        self._script(*self._up)  # It rebuilds a Slurm that is unhealthy, or whose configuration has been changed.

    def finish(self):
        """Leave them spare if another test could use them, and otherwise stop them."""
        if self._reusable:
            with contextlib.suppress(subprocess.CalledProcessError):  # The test may have stopped the controller.
                self.run("scancel", "--quiet", "--user", testbed.USER)
                self._spare_mark.write_text(self._settings)
        if not self.is_spare():
            self.stop()

    def stop(self):
        self._spare_mark.unlink(missing_ok=True)
        self._script("down")

    def _controller(self):
        return int((self.folder / _CONTROLLER_PID_FILES[self.kind]).read_text())

    def _script(self, *arguments):
        self._run(testbed.SCRIPTS / f"{self.kind}.sh", *arguments)

    def _run(self, *command):
        subprocess.run(command, env=self._environment, check=True, stdin=subprocess.DEVNULL)


class StandIn:
    """The controls of `Daemons`, for a stand-in."""

    def __init__(self, cluster):
        self._kind = cluster.kind
        self._folder = Path(cluster.folder, cluster.kind)

    async def stop_controller(self):
        standins.server_down(self._folder)

    async def start_controller(self):
        standins.server_up(self._folder)

    async def start_afresh(self, **settings):
        standins.uninstall(self._folder)
        standins.install(self._kind, self._folder, **settings)


@contextlib.contextmanager
def private_daemons(kind, **settings):
    """Running `Daemons`, which take these settings."""
    testbed.need(kind)
    daemons = _reserve([Daemons(kind, instance, **settings) for instance in _INSTANCES])
    try:
        daemons.start()
        yield daemons
        daemons.finish()
    except BaseException:  # Nothing is known of the state in which a failed test has left them.
        daemons.stop()
        raise
    finally:
        daemons.lock.release()


@contextlib.asynccontextmanager
async def private_cluster(kind, **settings):
    """A cluster over SSH, and its `Daemons`, which take these settings."""
    testbed.need("sshd")
    if kind in standins.KINDS:
        async with open_cluster(f"{kind}+ssh") as cluster:
            yield cluster, StandIn(cluster)
    else:
        with private_daemons(kind, **settings) as daemons:
            async with open_cluster(f"{kind}+ssh", prefix=daemons.prefix) as cluster:
                yield cluster, daemons


def stop_spare_daemons():
    """For the end of a run. Those that a test of another run has taken are left to that run."""
    for instance in _INSTANCES:
        daemons = Daemons("slurm", instance)
        if daemons.is_spare():
            with contextlib.suppress(Timeout), daemons.lock:
                daemons.stop()


def _reserve(candidates):
    """Lock one that can be reused, or else one that is not kept for a test with other settings, or else any."""
    while True:
        for daemons in sorted(candidates, key=lambda daemons: (not daemons.can_be_reused(), daemons.is_spare())):
            with contextlib.suppress(Timeout):
                daemons.lock.acquire()
                return daemons
        time.sleep(1)
