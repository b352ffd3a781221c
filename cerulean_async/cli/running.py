"""The names by which the campaign subcommands still import `errors.py` and `event_loop.py`."""

from cerulean_async.cli.errors import WORK_FAILED, WRONG_USE, CommandError
from cerulean_async.cli.event_loop import execute

Failure = CommandError

__all__ = ["WORK_FAILED", "WRONG_USE", "Failure", "execute"]
