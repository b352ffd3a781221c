"""Copies beside rsync at a 50 ms round trip, and a 1 GB copy's memory and repeat. It needs the testbed's sshd.

    python -m benchmarks.files [--repeats 3] [--terminal openssh] [--only small large edit again changed memory cut]

Both tools go through the same relay, to a target in the same state, and the checksums of every copy are compared. rsync
must log in for each copy, so ours is timed in both ways: with its login, and on an open terminal. It exits with 1
unless ours, with its login, is no slower than rsync and takes half its time for 100 MB up, the client stays under
150 MB, and the repeat of a copy that was cut at 90% sends at most 15% of it.
"""

import argparse
import asyncio
import hashlib
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from cerulean_async import ConnectionLostError, OpenSshTerminal, RemotePath, SshTerminal, copy
from tests.kit import testbed
from tests.kit.relay import ALIAS, Relay, relay_process

DELAY = 0.025
MAX_MEGABYTES = 150
GIGABYTE = 2**30
MAX_REPEATED = 0.15
LONG_AGO = 10**9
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


def target_ratio(measure, way):
    """The share of rsync's time that ours may take, with its login."""
    return 0.5 if (measure, way) == (large_file, "up") else 1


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


def one_edit(ssh_config, *, repeats=3, terminal=SshTerminal):
    """5,000 files in 500 folders, of which one is not at the target yet: a `Timing` for each direction."""
    with testbed.shared_folder() as folder:
        source = folder / "source"
        _write_files([source / str(number % 20) / str(number % 500) / f"{number}.py" for number in range(5000)])
        _first_copy(source, ssh_config, terminal)
        options = {"exclude": [".git", "*.pyc"], "skip_unchanged": True, "delete": True}
        prepare = (folder / "target/0/0/0.py").unlink
        return {way: _race(source, way, ssh_config, repeats, terminal, prepare, **options) for way in DIRECTIONS}


def unchanged_tree(ssh_config, *, repeats=3, terminal=SshTerminal):
    """2,000 folders of one file each, onto their earlier copy: a `Timing` for each direction."""
    return _tree_again(ssh_config, repeats, terminal, changed=False)


def changed_tree(ssh_config, *, repeats=3, terminal=SshTerminal):
    """The same, with new content and a new time in every file."""
    return _tree_again(ssh_config, repeats, terminal, changed=True)


def _tree_again(ssh_config, repeats, terminal, *, changed):
    with testbed.shared_folder() as folder:
        source = folder / "source"
        paths = [source / str(number % 40) / str(number) / "data" for number in range(2000)]
        _write_files(paths)
        _first_copy(source, ssh_config, terminal)
        times = itertools.count(LONG_AGO + 1)

        def prepare():
            if changed:
                _write_files(paths, next(times))

        return {
            way: _race(source, way, ssh_config, repeats, terminal, prepare, skip_unchanged=True) for way in DIRECTIONS
        }


def repeat_after_cut(*, files=1, terminal=SshTerminal):
    """1 GB in so many files, cut at 90%: the bytes that cross the link when it is repeated, for each direction."""

    async def cut_and_repeat(way, relay):
        async with terminal(relay.alias, ssh_config=relay.ssh_config) as link:
            ends = (source, RemotePath(link, target)) if way == "up" else (RemotePath(link, source), target)
            relay.cut_after(GIGABYTE * 9 // 10, way)
            try:
                await copy(*ends, skip_unchanged=True)
            except ConnectionLostError:
                before = relay.passed[way]
                await copy(*ends, skip_unchanged=True)
                return relay.passed[way] - before
        raise RuntimeError("the copy was not cut")

    repeated = {}
    with testbed.shared_folder() as folder, Relay() as relay:
        source, target = folder / "source", folder / "target"
        if files == 1:
            _random_file(folder, 1024)
        else:
            source.mkdir()
            for number in range(files):
                (source / str(number)).write_bytes(os.urandom(GIGABYTE // files))
        expected = _checksums(source)
        for way in DIRECTIONS:
            repeated[way] = asyncio.run(cut_and_repeat(way, relay))
            _check_and_remove(target, expected)
    return repeated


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


def _race(source, way, ssh_config, repeats, terminal, prepare=None, **options):
    """Each copy goes to a new target, or with `prepare` to the same one, after a call of that. rsync always skips."""
    target = source.with_name("target")
    files = sum(path.is_file() for path in (source, *source.rglob("*")))
    flags = [f"--exclude={pattern}" for pattern in options.get("exclude", ())]
    if options.get("delete"):
        flags.append("--delete")

    async def ours(logged_in):
        async with terminal(ALIAS, ssh_config=ssh_config) as link:
            if logged_in:
                await link.run("true")
            began = time.perf_counter()
            ends = (source, RemotePath(link, target)) if way == "up" else (RemotePath(link, source), target)
            result = await copy(*ends, **options)
            seconds = time.perf_counter() - began
        if len(result.sent) + len(result.skipped) != files:
            raise RuntimeError(f"expected {files} files, got {result}")
        return seconds

    def rsync():
        origin = f"{source}/" if source.is_dir() else source
        ends = [origin, f"{ALIAS}:{target}"] if way == "up" else [f"{ALIAS}:{origin}", target]
        began = time.perf_counter()
        subprocess.run(["rsync", "-rlpt", *flags, "-e", f"ssh -F {ssh_config}", *ends], check=True)
        return time.perf_counter() - began

    runs = {lambda: asyncio.run(ours(False)): [], lambda: asyncio.run(ours(True)): [], rsync: []}
    for _ in range(repeats):  # In turns, so that other load on the machine hits all alike.
        for run, seconds in runs.items():
            if prepare:
                prepare()
            seconds.append(run())
            (_check if prepare else _check_and_remove)(target, _checksums(source))
    return Timing(*map(statistics.median, runs.values()))


def _write_files(paths, seconds=LONG_AGO):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(1024))
        os.utime(path, (seconds, seconds))


def _first_copy(source, ssh_config, terminal):
    """It goes over SSH, so that the target belongs to the account there."""

    async def upload():
        async with terminal(ALIAS, ssh_config=ssh_config) as link:
            await copy(source, RemotePath(link, source.with_name("target")))

    asyncio.run(upload())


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


def _check(target, expected):
    if _checksums(target) != expected:
        raise RuntimeError(f"{target} differs from its source")


def _check_and_remove(target, expected):
    _check(target, expected)
    shutil.rmtree(target) if target.is_dir() else target.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--terminal", choices=TERMINALS, default="ssh")
    parts = ["small", "large", "edit", "again", "changed", "memory", "cut"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    terminal, met = TERMINALS[options.terminal], True
    races = {
        "small": ("1,000 files of 4 KB", small_files),
        "large": ("100 MB", large_file),
        "edit": ("1 of 5,000 files", one_edit),
        "again": ("2,000 folders again", unchanged_tree),
        "changed": ("2,000 changed", changed_tree),
    }
    with relay_process(DELAY) as ssh_config:
        print(f"{'':26}{'with login':>12}{'open':>10}{'rsync':>10}{'ratio':>8}")
        for label, measure in (races[name] for name in races if name in options.only):
            for way, (cold, warm, rsync) in measure(ssh_config, repeats=options.repeats, terminal=terminal).items():
                print(f"{f'{label}, {way}':26}{cold:10.2f} s{warm:8.2f} s{rsync:8.2f} s{cold / rsync:8.2f}", flush=True)
                met &= cold <= target_ratio(measure, way) * rsync
        if options.memory and "memory" in options.only:
            for way, megabytes in peak_memory(ssh_config, terminal=terminal).items():
                print(f"1 GB, {way}: the client peaks at {megabytes:.0f} MB")
                met &= megabytes < MAX_MEGABYTES
    for files in (1, 256) if "cut" in options.only else ():
        for way, size in repeat_after_cut(files=files, terminal=terminal).items():
            print(f"1 GB in {files} files, {way}, cut at 90%: the repeat sends {size:,} bytes, {size / GIGABYTE:.1%}")
            met &= size <= MAX_REPEATED * GIGABYTE
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
