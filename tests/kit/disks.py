"""Disks that can be filled."""

import contextlib
import subprocess

import pytest


@contextlib.contextmanager
def small_disk(path, options="size=1m"):
    """Make `path` a file system of its own."""
    path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
