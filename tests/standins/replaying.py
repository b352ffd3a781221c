"""What it takes to replay a recording on a stand-in."""

import contextlib
import fcntl
import os
import pwd
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.standins import install, server_down, server_up, uninstall

HOME = pwd.getpwuid(os.getuid()).pw_dir


def eventually(probe, expected=True):
    deadline = time.monotonic() + 30
    while (seen := probe()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    assert seen == expected


class Installed:
    """An installed stand-in, with the waits that a replay needs between the recorded steps.

    A subclass gives the `kind`, the name of the `work` folder in its recordings, and the `states` of the jobs.
    """

    def __init__(self, directory, **settings):
        self.directory = directory / self.kind
        self.prefix = install(self.kind, self.directory, **settings)
        self.work = directory / self.work
        (self.work / "sub").mkdir(parents=True)
        # In place of a short sleep, jobs wait at a gate, so that no state passes before it is seen.
        self.gate = (directory / "gate").open("w")
        self.wait_at_gate = f"flock -s {self.gate.name} true"
        self.close_gate()

    def run(self, *command, stdin="", **options):
        environment = {"PATH": f"{self.directory}/bin:/usr/bin:/bin", "LC_ALL": "C", "PRIVATE": "to qsub"}
        options |= {"capture_output": True, "encoding": "utf-8", "errors": "surrogateescape"}
        return subprocess.run(command, input=stdin, cwd=self.work, env=environment, check=False, **options)

    def has_processes(self):
        return self.run("pgrep", "-f", f"{self.directory}/").returncode == 0

    def close_gate(self):
        fcntl.flock(self.gate, fcntl.LOCK_EX)

    def drain(self):
        fcntl.flock(self.gate, fcntl.LOCK_UN)
        eventually(self.has_processes, False)
        self.close_gate()

    def started(self):
        eventually(lambda: "R" in self.states())

    def ready(self):
        """Wait until a job has printed something, and so has got past its login shell."""
        eventually(lambda: any(path.stat().st_size for path in self.directory.glob("spool/*/*.OU")))

    def down(self):
        server_down(self.directory)

    def up(self):
        server_up(self.directory)
        self.drain()

    @classmethod
    @contextlib.contextmanager
    def maker(cls):
        """A function that installs one, with the settings that it is given. Its node must log no error."""
        made = []
        with tempfile.TemporaryDirectory() as directory:  # other users cannot enter pytest's own

            def make(**settings):
                Path(directory).chmod(0o755)
                made.append(cls(Path(directory), **settings))
                return made[0]

            yield make
            for cluster in made:
                assert not "".join(log.read_text() for log in cluster.directory.glob("spool/*.log"))
                if cluster.directory.exists():
                    uninstall(cluster.directory)
                cluster.gate.close()

    def wait_before(self, step, waits):
        """`waits` names a method and the steps that it precedes: the waiting that recordings leave out."""
        for method, steps in waits.items():
            if step in steps:
                getattr(self, method)()


def scenario(name, skip=(), settings=None, **waits):
    return pytest.param(name, skip, settings or {}, waits, id=name)
