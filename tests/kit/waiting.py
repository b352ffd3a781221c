import asyncio
import inspect


async def until(condition, *, timeout=90, interval=0.05):
    """Wait for a plain or async function to return something true, and return that.

    The pauses grow, so that long waits leave the cores to other tests.
    """
    async with asyncio.timeout(timeout):
        while True:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            await asyncio.sleep(interval)
            interval = max(interval, min(interval * 1.2, 0.5))
