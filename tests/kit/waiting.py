"""Waiting for a condition, in place of sleeping."""

import asyncio
import inspect
import traceback


async def until(probe, accept=bool, *, timeout=90, interval=0.05):
    """Call a plain or async function until `accept` is true of its value, and return that value.

    A time-out shows the last value. So `until(count_jobs, lambda count: count == 3)` fails with more to go on than
    `until(lambda: count_jobs() == 3)` does. The pauses grow, so that long waits leave the cores to other tests.
    """
    last = "it never returned"
    try:
        async with asyncio.timeout(timeout) as deadline:
            while True:
                value = probe()
                if inspect.isawaitable(value):
                    value = await value
                if accept(value):
                    return value
                last = f"its last value was {value!r}"
                await asyncio.sleep(interval)
                interval = max(interval, min(interval * 1.5, 0.5))
    except TimeoutError:
        if not deadline.expired():  # The probe itself raised it.
            raise
        raise TimeoutError(f"waited {timeout:g} s for {_describe(probe)}; {last}") from None


def is_empty(value):
    """An `accept` for `until`, to wait until something has gone."""
    return not value


def _describe(probe):
    code = getattr(probe, "__code__", None)
    if code is None or inspect.ismethod(probe):  # The object, such as a path, says more than the method's source.
        return repr(probe)
    source = traceback.FrameSummary(code.co_filename, code.co_firstlineno, code.co_name)
    return f"`{source.line}` at {source.filename}:{source.lineno}"
