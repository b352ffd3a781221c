"""What a URL says, which keywords go with it, and building the scheduler for it. Saved names play no part here."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from cerulean_async.errors import Hint, InvalidInputError, Message
from cerulean_async.jobs import checks, units
from cerulean_async.schedulers.dialects import Dialect
from cerulean_async.schedulers.kinds import SCHEDULERS
from cerulean_async.schedulers.scheduler import Scheduler, backend_of
from cerulean_async.terminals import LocalTerminal, OpenSshTerminal, SshTerminal, Terminal

_TERMINALS: dict[str, Callable[..., Terminal]] = {"ssh": SshTerminal, "openssh": OpenSshTerminal}
_FLAGS = {**dict.fromkeys(("true", "yes", "on", "1"), True), **dict.fromkeys(("false", "no", "off", "0"), False)}


class Route(NamedTuple):
    """What a URL says. For this machine, the transport and the address are empty."""

    dialect: type[Dialect]
    transport: str
    address: str
    settings: dict[str, str]

    def scheduler_keywords(self) -> dict[str, object]:
        """Return the type of each keyword that the scheduler takes."""
        return _keywords(Scheduler) | _keywords(SCHEDULERS[self.dialect])

    def terminal_keywords(self) -> dict[str, object]:
        return _keywords(_TERMINALS[self.transport]) if self.transport else {}


def scheduler_names() -> list[str]:
    return [dialect.name for dialect in SCHEDULERS]


def build_scheduler(route: Route, keywords: Mapping[str, Any]) -> Scheduler:
    """Build a scheduler that owns its terminal, from the keywords of `connect`. This does no I/O."""
    options = dict(keywords)
    prefix, ssh_config = options.pop("prefix", None), options.pop("ssh_config", None)
    if options.get("state_directory") is None:
        options.pop("state_directory", None)
    for name, value in route.settings.items():
        if options.get(name) not in (None, value):
            raise InvalidInputError(name, f"differs from the one in the URL, {value}")
        options[name] = value
    settings = {name: options.pop(name) for name in route.scheduler_keywords() if name in options}
    if unknown := options.keys() - route.terminal_keywords().keys():
        scheme = f"{route.dialect.name}+{route.transport}" if route.transport else route.dialect.name
        raise InvalidInputError(min(unknown), f"is no setting of {scheme}")
    terminal: Terminal = LocalTerminal()
    if route.transport:
        terminal = _TERMINALS[route.transport](**{**_parse_address(route.address), **options}, ssh_config=ssh_config)
    scheduler = SCHEDULERS[route.dialect](terminal, "" if prefix is None else prefix, **settings)
    backend_of(scheduler).closes_terminal = True
    return scheduler


def read_settings(route: Route, written: Mapping[str, str]) -> dict[str, Any]:
    """Turn settings from a campaign file or a command line into keywords for `connect`.

    Only the scheduler's own settings are taken, and not the terminal's, so none of them is a secret.
    """
    types = route.scheduler_keywords()
    del types["state_directory"], types["job_defaults"]  # They have keys and options of their own.
    settings: dict[str, Any] = {}
    for name, text in written.items():
        if name not in types:
            raise InvalidInputError(name, f"is no setting of {route.dialect.name}, which has {', '.join(types)}")
        if types[name] is bool:
            settings[name] = _read_flag(text, name)
        else:
            settings[name] = read_seconds(text, name) if types[name] is float else text
    return settings


def _read_flag(text: str, name: str) -> bool:
    if (word := text.strip().lower()) not in _FLAGS:
        raise InvalidInputError(name, f"must be true or false, not {text[:80]!r}")
    return _FLAGS[word]


def read_seconds(text: str, name: str) -> float:
    """Read any number that Python reads, or a duration such as `2m`."""
    try:
        seconds = float(text)
    except ValueError:
        seconds = units.read_duration(text, name)
    return units.seconds(seconds, name)


def split_url(url: str) -> Route:
    place = checks.text(url, "url").strip()
    with_clusters = {dialect.cluster_setting: dialect for dialect in SCHEDULERS if dialect.cluster_setting}
    setting = next((setting for setting in with_clusters if f"?{setting}=" in place), None)
    place, _, cluster = place.partition(f"?{setting}=") if setting else (place, "", "")
    scheme, separator, address = place.partition("://")
    kind, plus, transport = scheme.lower().partition("+")
    dialects = {dialect.name: dialect for dialect in SCHEDULERS}
    if kind not in dialects or ((plus or separator) and not (separator and transport in _TERMINALS)):
        raise InvalidInputError(
            "url",
            f"must be SCHEDULER, SCHEDULER+ssh://HOST or SCHEDULER+openssh://HOST, "
            f"where SCHEDULER is one of {', '.join(dialects)}; for example, slurm+ssh://alpha",
        )
    if setting and (setting != dialects[kind].cluster_setting or not re.fullmatch(r"[\w.-]+", cluster)):
        raise InvalidInputError(
            "url", f"may end in ?{setting}=NAME only for {with_clusters[setting].title}, and with one cluster's name"
        )
    return Route(dialects[kind], transport, address, {setting: cluster} if setting else {})


def _keywords(constructor: Callable[..., object]) -> dict[str, object]:
    """Return the type of each keyword-only parameter."""
    parameters = inspect.signature(constructor).parameters.values()
    return {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}


def _parse_address(address: str) -> dict[str, Any]:
    """Return a terminal's keywords for `[user@]host[:port]`. No message repeats the URL, as it may hold a password."""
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
