"""What is running, for tests that nothing is left behind."""

import asyncio
import os
import subprocess
from pathlib import Path


def is_alive(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def command_lines():
    """The command line of every process, as any user of the machine can read it."""
    return subprocess.run(["ps", "-A", "-ww", "-o", "args="], stdout=subprocess.PIPE, check=True).stdout


def holdings():
    """This process's tasks, children, pipes and sockets."""
    found = {f"task {task!r}" for task in asyncio.all_tasks() - {asyncio.current_task()}}
    with subprocess.Popen(["pgrep", "-P", str(os.getpid())], stdout=subprocess.PIPE, text=True) as pgrep:
        found |= {f"child {pid}" for pid in pgrep.stdout.read().split()}
    for descriptor in Path("/proc/self/fd").iterdir():
        if (target := os.path.basename(os.path.realpath(descriptor))).startswith(("pipe:", "socket:")):
            found.add(target)
    return found
