"""Where the soak runs: a scheduler of the loopback testbed, or the NFS site, whose hosts can fail too."""

import asyncio
import contextlib
import re

from cerulean_async import SshTerminal
from tests.kit import testbed
from tests.kit.relay import Relay
from tests.kit.site import HOMES, Site
from tests.kit.waiting import until


class Loopback:
    """One host, with a local disk."""

    host, port, ssh_config = testbed.SSH_HOST, testbed.SSH_PORT, testbed.SSH_CONFIG
    login_nodes = 1
    keepalive = 1
    outcome_on_lost_node = "NODE_FAILURE"

    def __init__(self, scheduler, folder, prefix=""):
        self.scheduler, self.folder, self.prefix = scheduler, str(folder), prefix
        self.working_directory = self.folder
        self.settings = {}
        self.faults = {}
        """Beyond those of the link and the client. Each takes a number of seconds."""

    def relay(self):
        return Relay(self.port, ssh_config=self.ssh_config, host=self.host)

    def jobs_on_lost_nodes(self):
        return set()


class Unshared(Loopback):
    """HTCondor, with the working directory and the state directory under a name that its jobs cannot see."""

    outcome_on_lost_node = "PREEMPTED"

    def __init__(self, folder, hidden_name):
        super().__init__("condor", folder, testbed.PREFIXES["condor"])
        self.working_directory = str(hidden_name)
        self.settings = {"shared_file_system": False}
        self.faults = {"jobs evicted": self._evict}
        self._evicted = set()

    def jobs_on_lost_nodes(self):
        return self._evicted

    async def _evict(self, seconds):
        """Those that run, if some do soon."""
        ours = f'JobStatus == 2 && Iwd == "{self.working_directory}"'
        script = (
            f"{self.prefix} condor_q -constraint '{ours}' -af:j ProcId | cut -d ' ' -f 1 | xargs -r condor_vacate_job"
        )
        async with SshTerminal(self.host, ssh_config=self.ssh_config) as terminal:
            with contextlib.suppress(TimeoutError):
                result = await until(
                    lambda: terminal.run(script), lambda result: "vacated" in result.stdout, timeout=20
                )
                self._evicted.update(re.findall(r"Job (\S+) vacated", result.stdout))


class NfsSite(Loopback):
    """Each new connection goes to the other login node, and both cache for two minutes."""

    host = "site"
    login_nodes = 2
    keepalive = 3  # Its hosts are slow to answer.

    def __init__(self, site):
        super().__init__("slurm", f"{HOMES['actimeo=120']}/soak")
        self._site, self.port, self.ssh_config = site, site.port, site.ssh_config
        self.faults = {"NFS paused": self._pause_nfs, "server paused": self._pause_server, "node lost": self._lose_node}

    def jobs_on_lost_nodes(self):
        """By the controller's own log."""
        log = (self._site.folder / "share/log/slurmctld.log").read_text()
        return set(re.findall(r"JobId=(\d+) (?:missing from batch node|on failed node)", log))

    async def _pause_nfs(self, seconds):
        """Slurm goes on meanwhile."""
        await self._site.run("root@server", f"fsfreeze -f /home && sleep {10 * seconds:.1f}; fsfreeze -u /home")

    async def _pause_server(self, seconds):
        await self._site.script("pause", "server")
        try:
            await asyncio.sleep(10 * seconds)
        finally:
            await self._site.script("resume", "server")

    async def _lose_node(self, seconds):
        """One that has jobs, if there is one soon."""
        busy = "node1"
        with contextlib.suppress(TimeoutError):
            busy = await until(lambda: self._site.run("root@server", "squeue -h -t R -o %N"), timeout=20)
        await self._site.script("reboot", busy.split()[0])


@contextlib.asynccontextmanager
async def open_place(kind, folder):
    """Slurm forgets a job soon, and has no accounting."""
    if kind == "site":
        site = Site(instance=2)
        await site.script("down")
        try:
            await site.script("up", MIN_JOB_AGE="60")
            await site.run("login1", "mkdir -p soak/ran")
            yield NfsSite(site)
        finally:
            await site.script("down")
        return
    (folder / "ran").mkdir()
    (folder / "ran").chmod(0o777)
    if kind == "slurm":
        with testbed.private_slurm(min_job_age=5) as slurm:
            yield Loopback(kind, folder, slurm.prefix)
    elif kind == "unshared":
        with testbed.hidden_name(folder) as hidden_name:
            yield Unshared(folder, hidden_name)
    else:
        yield Loopback(kind, folder, testbed.PREFIXES[kind])
