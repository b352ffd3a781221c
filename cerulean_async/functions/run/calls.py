"""What `FunctionPool` calls to run or to forget a map. The pool imports it on first use, as it loads cloudpickle."""

import asyncio
import contextlib
import shutil
import tempfile
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import anyio
import attrs

from cerulean_async.concurrency import retry
from cerulean_async.functions.node.command import streaming_command, streaming_setup, worker_command
from cerulean_async.functions.packing.captured import CapturedCall, pack_calls
from cerulean_async.functions.packing.pack import MapInput, name_of, pack
from cerulean_async.functions.plan.chunks import ItemResult
from cerulean_async.functions.progress import MapProgress, ProgressCallback, progress_reporter
from cerulean_async.functions.run.jobs import MapJobs
from cerulean_async.functions.run.map_run import MapOptions, MapRun
from cerulean_async.functions.storage.folder import MapFolder
from cerulean_async.jobs import Fallback, JobDescription
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

__all__ = ["MapInput", "MapOptions", "forget_map", "run_calls", "run_map"]

T = TypeVar("T")


async def run_map(
    scheduler: Scheduler,
    work: MapInput,
    options: MapOptions,
    *,
    chunk_size: int,
    key: str | None,
    progress: ProgressCallback | bool | None,
) -> AsyncGenerator[list[ItemResult], None]:
    """Pack the function and the items, run them, and yield the results in batches, reporting progress on the way."""
    name = name_of(work.function)
    job = worker_job(scheduler, options, name)
    state = MapProgress(done=0, failed=0, total=len(work.items))
    async with (
        pack_in_temporary_folder(lambda path: pack(work, path, chunk_size, keyed=key is not None)) as packed,
        progress_reporter(progress, job.name or name) as report,
    ):
        await report(state)
        run = MapRun(scheduler, await locate_folder(scheduler, key), packed, attrs.evolve(options, job=job))
        async with contextlib.aclosing(run.results()) as batches:
            async for batch in batches:
                failed = sum(result.failed for result in batch)
                state = attrs.evolve(state, done=state.done + len(batch), failed=state.failed + failed)
                await report(state)
                yield batch


async def run_calls(
    scheduler: Scheduler, calls: Sequence[CapturedCall], options: MapOptions
) -> AsyncGenerator[list[ItemResult], None]:
    """Run each call in a job of its own, as the items of one map, and yield the results in batches."""
    options = attrs.evolve(options, job=worker_job(scheduler, options, calls[0].name))
    async with pack_in_temporary_folder(lambda path: pack_calls(calls, path)) as packed:
        run = MapRun(scheduler, await locate_folder(scheduler, None), packed, options)
        async with contextlib.aclosing(run.results()) as batches:
            async for batch in batches:
                yield batch


def worker_job(scheduler: Scheduler, options: MapOptions, name: str) -> JobDescription:
    """The pool's job, with the worker as its command."""
    job = attrs.evolve(options.job, name=options.job.name or Fallback(name), command=worker_command(options.python))
    if pool_support(scheduler).transfers_files:
        job.command = streaming_command(options.python)
        job.setup = streaming_setup(str(job.setup or ""))  # The pool's check has joined the lines.
    return job


@contextlib.asynccontextmanager
async def pack_in_temporary_folder(write: Callable[[Path], T]) -> AsyncIterator[T]:
    """Call `write` in a thread, with a folder that is removed when the block ends."""
    path = Path(tempfile.mkdtemp(prefix="cerulean-"))
    in_use = threading.Lock()  # The thread of a cancelled call goes on, and could write during the removal.

    def with_lock(step: Callable[[], Any]) -> Any:
        with in_use:
            return step()

    try:
        yield await asyncio.to_thread(with_lock, lambda: write(path))
    finally:
        removal = asyncio.get_running_loop().run_in_executor(
            None, with_lock, lambda: shutil.rmtree(path, ignore_errors=True)
        )
        with anyio.CancelScope(shield=True):
            await asyncio.shield(removal)


async def forget_map(scheduler: Scheduler, key: str) -> bool:
    """Cancel the jobs of a keyed map, and remove their records and its folder. `False` if there is no such map."""
    folder = await locate_folder(scheduler, key)
    if not (manifest := await folder.read_manifest()):
        return False
    history = await folder.read_history()
    if "finished" not in history:
        jobs = MapJobs(scheduler, folder, manifest, JobDescription())
        jobs.restore(manifest, history)
        await jobs.cancel()
        await jobs.wait_for_all()
        await jobs.forget(jobs.chunks)
    await retry(lambda: folder.path.rmtree(missing_ok=True))
    return True


async def locate_folder(scheduler: Scheduler, key: str | None) -> MapFolder:
    """A cluster that has never answered may be a mistake in the address, so this first contact has a time limit."""
    return MapFolder(scheduler, await retry(scheduler.describe, pool_support(scheduler).settings.submit_timeout), key)
