"""The checks of the hosts and ports that callers name."""

import re

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import checks


def host(value: str) -> str:
    # The rule is strict, as a shell may get the name as part of a ProxyCommand.
    if not re.fullmatch(r"[\w:][\w.:%+-]*", checks.text(value, "host")) or value.count(":") == 1:
        raise InvalidInputError("host", "is not a host's name, address or alias; give the user and port apart")
    return value


def port(value: int) -> int:
    if checks.count(value, "port", least=-(2**31)) not in range(1, 65536):
        raise InvalidInputError("port", f"must be from 1 to 65535, not {value}")
    return int(value)
