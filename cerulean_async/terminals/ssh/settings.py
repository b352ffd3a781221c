"""What a login needs of the arguments of `SshTerminal`. What ssh_config says is in config.py."""

from collections.abc import Awaitable, Callable, Sequence

import attrs

Prompt = Callable[[str], Awaitable[str]]


@attrs.frozen(kw_only=True)
class HopSettings:
    """The arguments that apply to one host of a login. `None` leaves a setting to the configuration."""

    known_hosts: str | None = None
    check_host_key: bool = True
    client_keys: Sequence[str] | None = None
    password: str | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class LoginSettings:
    """The arguments of a whole login. Jump hosts get all of them but `last_hop`."""

    last_hop: HopSettings
    passphrase: str | None = attrs.field(repr=False)
    prompt: Prompt | None
    keepalive: float
