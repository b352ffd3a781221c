"""Where the real daemons are, and whether they run."""

import contextlib
import functools
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

TESTBED = Path(os.environ.get("TESTBED_DIR", "/var/tmp/testbed"))
SCRIPTS = Path(__file__).parent.parent / "testbed"
SSH_CONFIG = TESTBED / "sshd/ssh_config"
SSH_HOST = "testbed"
SSH_PORT = 2222
USER = "hpcuser"

PREFIXES = {
    "slurm": "",
    "condor": f". {TESTBED}/condor/env.sh;",
    "gridengine": f". {TESTBED}/gridengine/env.sh;",
}
_PID_FILES = {
    "sshd": "sshd/sshd.pid",
    "slurm": "slurm/run/slurmctld.pid",
    "condor": "condor/log/master.pid",
    "gridengine": "gridengine/spool/qmaster/qmaster.pid",
    "site": "site/run/server.pid",
}
SKIP_REASON = "needs the testbed's"


@functools.cache
def is_up(daemon):
    if os.environ.get("TESTBED") == "off" or os.geteuid() != 0:
        return False
    try:
        return bool(Path("/proc", (TESTBED / _PID_FILES[daemon]).read_text().strip(), "cmdline").read_bytes())
    except OSError:
        return False


def need(*daemons):
    """Skip the test unless these daemons run. In CI a missing daemon is a failure."""
    for daemon in daemons:
        if not is_up(daemon):
            can_run = daemon != "site" or platform.machine() == "x86_64"
            give_up = pytest.fail if os.environ.get("CI") == "true" and can_run else pytest.skip
            give_up(f"{SKIP_REASON} {daemon}")


@functools.cache
def bare_python():
    """A Python of this minor version with no packages. The system's comes first, as any user can run it."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return shutil.which(name, path=f"/usr/bin:{sys.base_prefix}/bin")


@contextlib.contextmanager
def shared_folder():
    """A scratch folder that both this user and the testbed's can write. pytest's own are private."""
    folder = Path(tempfile.mkdtemp(prefix="cerulean-test-", dir="/var/tmp")).resolve()
    folder.chmod(0o777)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def hidden_name(folder):
    """A second name for a folder, which leads nowhere for the jobs of the testbed's HTCondor."""
    link = TESTBED / "condor/hidden" / folder.name
    link.symlink_to(folder)
    try:
        yield link
    finally:
        link.unlink()


class PrivateSlurm:
    """The older interface to `private.private_daemons("slurm")`."""

    def __init__(self, daemons):
        self.prefix, self.admin = daemons.prefix, daemons.run


@contextlib.contextmanager
def private_slurm(*, accounting=False, min_job_age=300):
    from tests.kit.private import private_daemons

    with private_daemons("slurm", accounting=accounting, MIN_JOB_AGE=str(min_job_age)) as daemons:
        yield PrivateSlurm(daemons)
