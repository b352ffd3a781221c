"""The clock of every deadline and pause. It is the event loop's, so a test can run them all in virtual time."""

import asyncio


def now() -> float:
    """Seconds since an arbitrary moment. It needs a running event loop."""
    return asyncio.get_running_loop().time()
