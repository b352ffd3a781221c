"""The byte streams under the shells. A link is one login to a machine, and a channel is one process on a link."""
