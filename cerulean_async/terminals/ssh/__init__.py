"""`SshTerminal`, which speaks SSH within this process, by asyncssh.

asyncssh is slow to import, so `terminal` loads `login`, and with it the modules that need asyncssh, at the first login.
"""

from cerulean_async.terminals.ssh.terminal import SshTerminal

__all__ = ["SshTerminal"]
