"""The subcommands that work on jobs. Each is in the file of its name, and `release` beside `hold`."""
