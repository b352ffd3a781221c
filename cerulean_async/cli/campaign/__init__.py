"""`cerulean campaign`. `commands.py` declares its subcommands, and the other modules do their work."""

from cerulean_async.cli.campaign.commands import campaign

__all__ = ["campaign"]
