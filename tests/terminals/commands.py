"""A command that runs until it is killed, for tests of how commands end."""

from tests.kit.waiting import until

# The shell waits for a child, and notes the ids of both.
LINGER = "sleep 300 & echo $$ $! >pids.new; mv pids.new pids; wait"


async def lingering(folder):
    """Wait until `LINGER` runs in the folder, and return the ids of its processes."""
    await until((folder / "pids").exists)
    return (folder / "pids").read_text().split()
