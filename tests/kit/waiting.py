import asyncio
import inspect


async def until(condition, *, timeout=90, interval=0.05):
    """Wait for a plain or async function to return something true, and return that."""
    async with asyncio.timeout(timeout):
        while True:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            await asyncio.sleep(interval)
