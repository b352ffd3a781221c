"""What other sites have: an old bash, BusyBox's tools, and folders with a default ACL.

A `LocalTerminal` takes bash and its tools from the test's own PATH, so `use_bash` and `use_busybox` must be called
before its first command.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.kit.testbed import SKIP_REASON, TESTBED


def _bashes():
    """The system's, the testbed's 4.4, and those in CERULEAN_TEST_BASHES, which is a list like PATH."""
    extra = filter(None, os.environ.get("CERULEAN_TEST_BASHES", "").split(os.pathsep))
    return [Path(shutil.which("bash")), *TESTBED.glob("bash-*/bin/bash"), *map(Path, extra)]


def _version(bash):
    script = 'echo -n "bash-${BASH_VERSINFO[0]}.${BASH_VERSINFO[1]}"'
    return subprocess.run([bash, "-c", script], check=True, capture_output=True, text=True).stdout


every_bash = pytest.mark.parametrize("bash", _bashes(), ids=_version)
"""Runs a test once for each bash, whose path is the argument `bash`."""


def use_bash(bash, folder, monkeypatch):
    """Put this bash first on PATH, and return the folder that holds it."""
    programs = Path(folder, "bash-bin")
    programs.mkdir()
    (programs / "bash").symlink_to(bash)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    return programs


def use_busybox(folder, monkeypatch):
    """Put all of BusyBox's tools first on PATH, and return the folder that holds them."""
    programs = Path(folder, "busybox-bin")
    programs.mkdir()
    subprocess.run([_program("busybox"), "--install", "-s", programs], check=True)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    return programs


def open_to_group_by_default(folder):
    """Give the folder a default ACL, so that the group may use whatever is made in it, whatever the umask."""
    subprocess.run([_program("setfacl"), "--default", "--modify", "u::rwx,g::rwx,o::rx", folder], check=True)


def _program(name):
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return shutil.which(name) or give_up(f"{SKIP_REASON} {name}")
