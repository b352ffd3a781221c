"""`cerulean campaign`. `commands.py` declares its subcommands, and the other modules do their work."""
