"""Choosing the terminals on which a test of terminals or of files runs.

In those two folders `terminal` is a `LocalTerminal`, which is the cheapest. What happens in the shell is the same on
all three, so only a test of what passes through the link is marked `@every_terminal`.
"""

import pytest

from cerulean_async import LocalTerminal, OpenSshTerminal, SshTerminal
from tests.kit import testbed


def on_terminals(*names):
    """Run a test on these of "local", "ssh" and "openssh". The last two log in as an ordinary user."""
    cases = [name if name == "local" else pytest.param(name, marks=pytest.mark.daemon("sshd")) for name in names]
    return pytest.mark.parametrize("terminal", cases, indirect=True)


every_terminal = on_terminals("local", "ssh", "openssh")


def new_terminal(name):
    if name == "local":
        return LocalTerminal()
    kind = {"ssh": SshTerminal, "openssh": OpenSshTerminal}[name]
    return kind(testbed.SSH_HOST, ssh_config=testbed.SSH_CONFIG)
