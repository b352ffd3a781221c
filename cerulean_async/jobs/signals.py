"""Signals by name, as their numbers differ from one system to another."""

import signal

from cerulean_async.errors import InvalidInputError, WrongTypeError

# These are the ones that POSIX names, and that a job can be sent without leaving the scheduler in the dark.
_NAMES = ("HUP", "INT", "QUIT", "ABRT", "KILL", "USR1", "USR2", "ALRM", "TERM", "CONT", "URG", "XCPU", "WINCH")


def signal_name(value: object, field: str) -> str:
    """Accept `"USR1"`, `"sigusr1"` or `signal.SIGUSR1`, and return `"USR1"`."""
    if isinstance(value, signal.Signals):
        value = value.name
    if not isinstance(value, str):
        raise WrongTypeError(field, 'a name such as "USR1", as numbers differ between systems', value)
    name = value.strip().upper().removeprefix("SIG")
    if name not in _NAMES:
        raise InvalidInputError(field, f"{value[:80]!r} is none of {', '.join(_NAMES)}")
    return name
