"""From a URL to a scheduler."""

import inspect
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks
from cerulean_async.jobs.description import StrPath
from cerulean_async.schedulers import kinds
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals.local import LocalTerminal
from cerulean_async.terminals.openssh import OpenSshTerminal
from cerulean_async.terminals.ssh import SshTerminal
from cerulean_async.terminals.terminal import Terminal

_SCHEDULERS: dict[str, type[Scheduler]] = {
    "direct": kinds.DirectScheduler,
    "slurm": kinds.SlurmScheduler,
    "torque": kinds.TorqueScheduler,
    "condor": kinds.CondorScheduler,
    "gridengine": kinds.GridEngineScheduler,
}
_TERMINALS: dict[str, Callable[..., Terminal]] = {"ssh": SshTerminal, "openssh": OpenSshTerminal}


def connect(
    url: str,
    *,
    prefix: str = "",
    ssh_config: StrPath | None = None,
    state_directory: StrPath = "~/.cerulean",
    **options: Any,
) -> Scheduler:
    """Build a scheduler that owns its terminal. Nothing is sent until it is used.

    Args:
        url: `SCHEDULER` for this machine, `SCHEDULER+ssh://[user@]host[:port]`, or `SCHEDULER+openssh://...`.
            SCHEDULER is `direct`, `slurm`, `torque`, `condor` or `gridengine`.
        options: Any other keyword of that scheduler or that terminal.
    """
    scheme, separator, address = checks.text(url, "url").strip().partition("://")
    kind, plus, transport = scheme.lower().partition("+")
    if kind not in _SCHEDULERS or ((plus or separator) and not (separator and transport in _TERMINALS)):
        raise InvalidInputError(
            "url",
            f"must be SCHEDULER, SCHEDULER+ssh://HOST or SCHEDULER+openssh://HOST, "
            f"where SCHEDULER is one of {', '.join(_SCHEDULERS)}",
        )
    settings = _taken_by(_SCHEDULERS[kind], options) | _taken_by(Scheduler, options)
    for_terminal = _taken_by(_TERMINALS[transport], options) if transport else {}
    if unknown := options.keys() - settings.keys() - for_terminal.keys():
        raise InvalidInputError(min(unknown), f"is no setting of {scheme}")
    terminal: Terminal = LocalTerminal()
    if transport:
        terminal = _TERMINALS[transport](**{**_parse_address(address), **for_terminal}, ssh_config=ssh_config)
    scheduler = _SCHEDULERS[kind](terminal, prefix, state_directory=state_directory, **settings)
    scheduler._owns_terminal = True
    return scheduler


def _taken_by(constructor: Callable[..., object], options: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(constructor).parameters.values()
    names = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    return {name: value for name, value in options.items() if name in names}


def _parse_address(address: str) -> dict[str, Any]:
    """No message repeats the URL, as it may hold a password."""
    try:
        parts = urlsplit(f"//{address}")
        port = parts.port
    except ValueError:
        raise InvalidInputError("url", "has a malformed host or port") from None
    if parts.password is not None:
        raise InvalidInputError("url", "must not hold a password; pass password= instead")
    if not parts.hostname or port == 0 or parts.path.strip("/") or parts.query or parts.fragment:
        raise InvalidInputError("url", "must end in [user@]host[:port], with nothing after it")
    host = parts.netloc.rpartition("@")[2]  # `hostname` is in lower case, which would miss an alias.
    host = (host.rpartition(":")[0] if port else host).strip("[]")
    return {"host": host, "port": port, "username": unquote(parts.username) if parts.username else None}
