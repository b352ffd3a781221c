"""Telling a command that does not know our options from one that cannot reach its server."""

import re

from cerulean_async.errors import SetupError
from cerulean_async.schedulers.dialects.base import Reply

_USAGE = re.compile(
    r"^\s*usage:|(invalid|illegal|unknown|unrecognized) (option|argument)", re.IGNORECASE | re.MULTILINE
)


def check_usage(reply: Reply, command: str) -> None:
    """Asking again cannot mend a usage error, so it must not pass for an outage."""
    if reply.exit_code and _USAGE.search(reply.stderr or reply.stdout[:200]):
        raise SetupError(
            f"{command} does not take the options that it was given ({reply.words[:200]}); "
            "check its version, and that the prefix puts the scheduler's own command first on PATH"
        )
