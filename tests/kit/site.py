"""The five hosts on real NFS that tests/testbed/site.sh starts."""

import asyncio
import contextlib
import os
import secrets
import subprocess

from tests.kit import testbed
from tests.kit.clusters import open_cluster

HOMES = {"home": f"/home/{testbed.USER}", "actimeo=120": f"/var/cached-home/{testbed.USER}"}
"""The same folder, through two mounts."""
CLIENTS = ["login1", "login2", "node1", "node2"]


class Site:
    """The main site, or with `instance` a private one."""

    def __init__(self, instance=0):
        self.instance = instance
        self.folder = testbed.TESTBED / (f"site-{instance}" if instance else "site")
        self.ssh_config = self.folder / "ssh_config"
        self.port = 17600 + 10 * instance
        """It leads to each login node in turn."""

    async def script(self, *arguments, **variables):
        environment = {**os.environ, "INSTANCE": str(self.instance or ""), **variables}
        command = [testbed.SCRIPTS / "site.sh", *arguments]
        await asyncio.to_thread(subprocess.run, command, env=environment, check=True, stdin=subprocess.DEVNULL)

    async def run(self, host, script):
        """Run bash on a host, such as `node1` or `root@server`, and return what it prints."""
        command = ["ssh", "-F", self.ssh_config, host, "bash -s"]
        done = await asyncio.to_thread(
            subprocess.run, command, input=script, capture_output=True, text=True, timeout=280, check=False
        )
        assert done.returncode == 0, done
        return done.stdout

    def open_cluster(self, parent):
        """Its schedulers and its terminal are on login1. Pass `connect` another URL for login2."""
        return open_cluster("slurm+ssh://login1", parent=parent, ssh_config=self.ssh_config)

    @contextlib.asynccontextmanager
    async def small_export(self, options=""):
        """A new file system of 256 KiB, which all hosts but the server see through NFS at the path that is yielded."""
        number = secrets.randbelow(2**30) + 2
        exported, mounted = f"/home/small-{number}", f"/run/small-{number}"
        version = "$(grep -m1 ' /home nfs' /proc/mounts | grep -o ',vers=[0-9.]*')"

        async def on_clients(script):
            await asyncio.gather(*(self.run(f"root@{host}", script) for host in CLIENTS))

        await self.run(
            "root@server",
            f"mkdir {exported} && mount -t tmpfs -o size=256k,mode=777 none {exported} && "
            f"exportfs -o rw,sync,no_subtree_check,fsid={number} 10.77.0.0/24:{exported}",
        )
        try:
            await on_clients(f"mkdir {mounted} && mount -t nfs -o nolock{version}{options} server:{exported} {mounted}")
            yield mounted
        finally:
            await on_clients(f"umount --lazy {mounted}; rmdir {mounted}; true")
            await self.run("root@server", f"exportfs -u 10.77.0.0/24:{exported}; umount --lazy {exported}")
