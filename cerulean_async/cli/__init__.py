"""The `cerulean` command. `group.py` is its entry point, and `commands/` and `campaign/` hold the subcommands.

The other files here have what the subcommands share: options, printing, errors and signals.
"""

from cerulean_async.cli.group import main

__all__ = ["main"]
