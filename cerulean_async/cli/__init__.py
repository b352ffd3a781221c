"""The `cerulean` command: arguments in, tables and progress out."""

from cerulean_async.cli.group import main

__all__ = ["main"]
