"""Passing a job's output on to this process's own, byte for byte."""

import asyncio
import concurrent.futures
import threading
from collections import Counter
from typing import Literal

from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals import encode

Descriptors = dict[Literal["stdout", "stderr"], int]
"""For each of the job's streams that is shown, the file descriptor of this process to which it goes."""


def both_streams(stdout_file: object, stderr_file: object) -> Descriptors:
    """Send each of the job's streams to the same one of ours. A file that takes both is shown only once."""
    return {"stdout": 1} if stdout_file and stdout_file == stderr_file else {"stdout": 1, "stderr": 2}


async def follow(
    scheduler: Scheduler, job_id: str, descriptors: Descriptors, shown: Counter[str] | None = None
) -> None:
    """Pass the output on as it is written, until the job ends.

    `shown` counts the bytes of each stream that have been passed on. Those that it holds at the start are skipped.
    """
    counts = Counter() if shown is None else shown

    async def pass_on(stream: Literal["stdout", "stderr"]) -> None:
        async for text in scheduler.follow(job_id, stream, offset=counts[stream], errors="surrogateescape"):
            await write(descriptors[stream], data := encode(text))
            counts[stream] += len(data)

    tasks = [asyncio.create_task(pass_on(stream)) for stream in descriptors]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def write(descriptor: int, data: bytes) -> None:
    """Write from a daemon thread, as a pager may not read for hours.

    A write on the event loop would hold up the link, and one in `asyncio.to_thread` would hold up the exit.
    """
    written: concurrent.futures.Future[None] = concurrent.futures.Future()
    written.set_running_or_notify_cancel()  # The thread can then set the result even if this call is cancelled.

    def write_blocking() -> None:
        try:
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        except OSError as error:
            written.set_exception(error)
        else:
            written.set_result(None)

    threading.Thread(target=write_blocking, daemon=True).start()
    await asyncio.wrap_future(written)
