"""Ways to run commands on a machine: here, over asyncssh, or through the system's ssh program."""
