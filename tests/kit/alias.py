"""A user's machine as the docs assume it: `ssh alpha` leads to a cluster."""

import os
import shutil
import sys
from pathlib import Path

from tests.kit import testbed


def environment_with_aliases(home, sshd=None):
    """Variables for a process with this `home`, for which `alpha` and `beta` are the testbed, or a private `sshd`."""
    config = home / ".ssh/config"
    config.parent.mkdir(parents=True)
    shared = testbed.SSH_CONFIG.read_text().replace(f"Host {testbed.SSH_HOST}\n", "Host alpha beta\n")
    config.write_text(sshd.host_entry("alpha beta") if sshd else shared)
    # ssh looks for its configuration by the password file, not by HOME.
    ssh = home / "bin/ssh"
    ssh.parent.mkdir()
    ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {config} "$@"\n')
    ssh.chmod(0o755)
    path = os.pathsep.join([str(ssh.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    clusters = home / ".config/cerulean/clusters.toml"
    return {**os.environ, "HOME": str(home), "PATH": path, "CERULEAN_CONFIG": str(clusters)}
