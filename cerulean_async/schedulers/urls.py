"""From a URL to a scheduler."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from cerulean_async.errors import Hint, InvalidInputError, Message
from cerulean_async.jobs import checks, units
from cerulean_async.jobs.description import StrPath
from cerulean_async.schedulers import kinds
from cerulean_async.schedulers.scheduler import Scheduler, backend_of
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
            SCHEDULER is `direct`, `slurm`, `torque`, `condor` or `gridengine`. A URL for Slurm may end in
            `?slurm_cluster=NAME`.
        options: Any other keyword of that scheduler or that terminal.
    """
    kind, transport, address, slurm_cluster = _split(url)
    if slurm_cluster:
        if options.get("slurm_cluster") not in (None, slurm_cluster):
            raise InvalidInputError("slurm_cluster", f"differs from the one in the URL, {slurm_cluster}")
        options["slurm_cluster"] = slurm_cluster
    settings = _taken_by(_SCHEDULERS[kind], options) | _taken_by(Scheduler, options)
    for_terminal = _taken_by(_TERMINALS[transport], options) if transport else {}
    if unknown := options.keys() - settings.keys() - for_terminal.keys():
        raise InvalidInputError(min(unknown), f"is no setting of {kind}{transport and '+'}{transport}")
    terminal: Terminal = LocalTerminal()
    if transport:
        terminal = _TERMINALS[transport](**{**_parse_address(address), **for_terminal}, ssh_config=ssh_config)
    scheduler = _SCHEDULERS[kind](terminal, prefix, state_directory=state_directory, **settings)
    backend_of(scheduler).closes_terminal = True
    return scheduler


def read_settings(url: str, written: Mapping[str, str]) -> dict[str, Any]:
    """Keywords for `connect`, from a file or a command line. Only the scheduler's count, so none is a secret."""
    kind = _split(url)[0]
    types = _keywords(Scheduler) | _keywords(_SCHEDULERS[kind])
    del types["state_directory"]  # It has a key and an option of its own.
    settings: dict[str, Any] = {}
    for name, text in written.items():
        if name not in types:
            raise InvalidInputError(name, f"is no setting of {kind}, which has {', '.join(types)}")
        settings[name] = _seconds(text, name) if types[name] is float else text
    return settings


def _seconds(text: str, name: str) -> float:
    """Any number that Python reads, or a duration such as `2m`."""
    try:
        seconds = float(text)
    except ValueError:
        seconds = units.read_duration(text, name)
    return units.seconds(seconds, name)


def _split(url: str) -> tuple[str, str, str, str]:
    """The scheduler, the transport, the address and Slurm's cluster. All but the first may be empty."""
    place, has_cluster, slurm_cluster = checks.text(url, "url").strip().partition("?slurm_cluster=")
    scheme, separator, address = place.partition("://")
    kind, plus, transport = scheme.lower().partition("+")
    if kind not in _SCHEDULERS or ((plus or separator) and not (separator and transport in _TERMINALS)):
        raise InvalidInputError(
            "url",
            f"must be SCHEDULER, SCHEDULER+ssh://HOST or SCHEDULER+openssh://HOST, "
            f"where SCHEDULER is one of {', '.join(_SCHEDULERS)}",
        )
    if has_cluster and (kind != "slurm" or not re.fullmatch(r"[\w.-]+", slurm_cluster)):
        raise InvalidInputError("url", "may end in ?slurm_cluster=NAME only for Slurm, and with one cluster's name")
    return kind, transport, address, slurm_cluster


def _keywords(constructor: Callable[..., object]) -> dict[str, object]:
    """Their types, by name."""
    parameters = inspect.signature(constructor).parameters.values()
    return {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}


def _taken_by(constructor: Callable[..., object], options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _keywords(constructor) if name in options}


def _parse_address(address: str) -> dict[str, Any]:
    """No message repeats the URL, as it may hold a password."""
    try:
        parts = urlsplit(f"//{address}")
        port = parts.port
    except ValueError:
        raise InvalidInputError("url", "has a malformed host or port") from None
    if parts.password is not None:
        raise InvalidInputError(
            "url", Message("must not hold a password; ", Hint("password_in_url", "pass password= instead"))
        )
    if not parts.hostname or port == 0 or parts.path.strip("/") or parts.query or parts.fragment:
        raise InvalidInputError("url", "must end in [user@]host[:port], with nothing after it")
    host = parts.netloc.rpartition("@")[2]  # `hostname` is in lower case, which would miss an alias.
    host = (host.rpartition(":")[0] if port else host).strip("[]")
    return {"host": host, "port": port, "username": unquote(parts.username) if parts.username else None}
