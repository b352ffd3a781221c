"""Copies beside rsync at a 50 ms round trip, and the client's memory for a 1 GB file. It needs the testbed's sshd.

    python -m benchmarks.files [--repeats 3] [--terminal openssh] [--no-memory]

Both tools go through the same relay, to a new target each time, and the checksums of every copy are compared. rsync
must log in for each copy, so ours is timed in both ways: with its login, and on an open terminal. It exits with 1
unless ours, with its login, is no slower than rsync, and the client stays under 150 MB.
"""

import argparse
import asyncio
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from cerulean_async import OpenSshTerminal, RemotePath, SshTerminal, copy
from tests.kit import testbed
from tests.kit.relay import ALIAS, relay_process

DELAY = 0.025
MAX_MEGABYTES = 150
DIRECTIONS = ("up", "down")
TERMINALS = {"ssh": SshTerminal, "openssh": OpenSshTerminal}

COPY_IN_A_NEW_PROCESS = """
import asyncio, re, sys
from pathlib import Path
import cerulean_async

kind, host, ssh_config, direction, source, target = sys.argv[1:]
terminal = getattr(cerulean_async, kind)(host, ssh_config=ssh_config)
far = cerulean_async.RemotePath(terminal, target if direction == "up" else source)
asyncio.run(cerulean_async.copy(source, far) if direction == "up" else cerulean_async.copy(far, target))
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])  # ru_maxrss would count the parent's.
"""


class Timing(NamedTuple):
    """Medians, in seconds."""

    with_login: float
    open_terminal: float
    rsync: float


def small_files(ssh_config, *, repeats=3, terminal=SshTerminal):
    """1,000 files of 4 KB: a `Timing` for each direction. `ssh_config` is that of `relay_process`."""
    with testbed.shared_folder() as folder:
        (source := folder / "source").mkdir()
        for number in range(1000):
            (source / f"{number}.dat").write_bytes(os.urandom(4096))
        return {way: _race(source, way, ssh_config, repeats, terminal) for way in DIRECTIONS}


def large_file(ssh_config, *, repeats=3, terminal=SshTerminal):
    """One file of 100 MB: a `Timing` for each direction."""
    with testbed.shared_folder() as folder:
        source = _random_file(folder, 100)
        return {way: _race(source, way, ssh_config, repeats, terminal) for way in DIRECTIONS}


def peak_memory(ssh_config, *, terminal=SshTerminal):
    """One file of 1 GB: the peak megabytes of a new process that copies it, for each direction."""
    peaks = {}
    with testbed.shared_folder() as folder:
        source, target = _random_file(folder, 1024), folder / "target"
        expected = _checksums(source)
        for way in DIRECTIONS:
            arguments = [terminal.__name__, ALIAS, ssh_config, way, source, target]
            peaks[way] = int(subprocess.check_output([sys.executable, "-c", COPY_IN_A_NEW_PROCESS, *arguments])) / 1024
            _check_and_remove(target, expected)
    return peaks


def _race(source, way, ssh_config, repeats, terminal):
    target, expected = source.with_name("target"), _checksums(source)

    async def ours(logged_in):
        async with terminal(ALIAS, ssh_config=ssh_config) as link:
            if logged_in:
                await link.run("true")
            began = time.perf_counter()
            await (copy(source, RemotePath(link, target)) if way == "up" else copy(RemotePath(link, source), target))
            return time.perf_counter() - began

    def rsync():
        origin = f"{source}/" if source.is_dir() else source
        ends = [origin, f"{ALIAS}:{target}"] if way == "up" else [f"{ALIAS}:{origin}", target]
        began = time.perf_counter()
        subprocess.run(["rsync", "-rlpt", "-e", f"ssh -F {ssh_config}", *ends], check=True)
        return time.perf_counter() - began

    runs = {lambda: asyncio.run(ours(False)): [], lambda: asyncio.run(ours(True)): [], rsync: []}
    for _ in range(repeats):  # In turns, so that other load on the machine hits all alike.
        for run, seconds in runs.items():
            seconds.append(run())
            _check_and_remove(target, expected)
    return Timing(*map(statistics.median, runs.values()))


def _random_file(folder, megabytes):
    with open(folder / "source", "wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(2**20))
    return folder / "source"


def _checksums(path):
    if path.is_dir():
        return {child.name: _checksums(child) for child in path.iterdir()}
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _check_and_remove(target, expected):
    if _checksums(target) != expected:
        raise RuntimeError(f"{target} differs from its source")
    shutil.rmtree(target) if target.is_dir() else target.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--terminal", choices=TERMINALS, default="ssh")
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    terminal, met = TERMINALS[options.terminal], True
    with relay_process(DELAY) as ssh_config:
        print(f"{'':26}{'with login':>12}{'open':>10}{'rsync':>10}{'ratio':>8}")
        for label, measure in (("1,000 files of 4 KB", small_files), ("100 MB", large_file)):
            for way, (cold, warm, rsync) in measure(ssh_config, repeats=options.repeats, terminal=terminal).items():
                print(f"{f'{label}, {way}':26}{cold:10.2f} s{warm:8.2f} s{rsync:8.2f} s{cold / rsync:8.2f}", flush=True)
                met &= cold <= rsync
        if options.memory:
            for way, megabytes in peak_memory(ssh_config, terminal=terminal).items():
                print(f"1 GB, {way}: the client peaks at {megabytes:.0f} MB")
                met &= megabytes < MAX_MEGABYTES
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
