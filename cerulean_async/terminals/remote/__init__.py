"""What the two SSH terminals share: the address, the errors of a login, and running the system's `ssh`."""
