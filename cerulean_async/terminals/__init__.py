"""Ways to run commands on a machine: here (`local`), over asyncssh (`ssh/`), or through the system's ssh (`openssh`).

Every terminal has a `transport`, which borrows a shell from the `pool` for each request, and talks to it by the
`protocol`. A shell is a bash that stays alive between requests, so that the login profile runs only once.
Ports are forwarded over the same link, by `forwarding/`.
"""

from cerulean_async.terminals.forwarding.port import ForwardedPort
from cerulean_async.terminals.local import LocalTerminal
from cerulean_async.terminals.long_request import LongRequest
from cerulean_async.terminals.openssh import OpenSshTerminal
from cerulean_async.terminals.quoting import encode, join, quote, quote_path, shell_file
from cerulean_async.terminals.ssh import SshTerminal
from cerulean_async.terminals.terminal import CommandResult, Terminal, transport_of
from cerulean_async.terminals.transport import Exchange, skipping_dead_shells

__all__ = [
    "CommandResult",
    "Exchange",
    "ForwardedPort",
    "LocalTerminal",
    "LongRequest",
    "OpenSshTerminal",
    "SshTerminal",
    "Terminal",
    "encode",
    "join",
    "quote",
    "quote_path",
    "shell_file",
    "skipping_dead_shells",
    "transport_of",
]
