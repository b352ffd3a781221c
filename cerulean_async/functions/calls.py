"""What the methods of `FunctionPool` do. It is a module apart, so that cloudpickle is loaded only when needed."""

import asyncio
import contextlib
import shutil
import tempfile
import threading
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

import anyio
import attrs

from cerulean_async.concurrency.retry import retry
from cerulean_async.functions.crew import Crew, command
from cerulean_async.functions.folder import Folder
from cerulean_async.functions.mapping import Mapping, Options
from cerulean_async.functions.packing import Package, Work, pack
from cerulean_async.functions.progress import MapProgress, ProgressCallback, reporter
from cerulean_async.functions.results import Result
from cerulean_async.jobs.description import Fallback, JobDescription
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

__all__ = ["Options", "Work", "forget", "results"]


async def results(
    scheduler: Scheduler,
    work: Work,
    options: Options,
    *,
    chunk_size: int,
    key: str | None,
    progress: ProgressCallback | bool | None,
) -> AsyncGenerator[list[Result], None]:
    named = work.parts["function"] if work.parts else work.function
    name = getattr(getattr(named, "func", named), "__name__", "map").strip("<>")
    job = attrs.evolve(options.job, name=options.job.name or Fallback(name), command=command(options.python))
    state = MapProgress(done=0, failed=0, total=len(work.items))
    async with contextlib.AsyncExitStack() as exits:
        package = await exits.enter_async_context(_packed(work, chunk_size, keyed=key is not None))
        report = await exits.enter_async_context(reporter(progress, job.name or name))
        await report(state)
        mapping = Mapping(scheduler, await _folder(scheduler, key), package, attrs.evolve(options, job=job))
        async for batch in await exits.enter_async_context(contextlib.aclosing(mapping.results())):
            failed = sum(result.failed for result in batch)
            state = attrs.evolve(state, done=state.done + len(batch), failed=state.failed + failed)
            await report(state)
            yield batch


@contextlib.asynccontextmanager
async def _packed(work: Work, chunk_size: int, *, keyed: bool) -> AsyncIterator[Package]:
    """The map's files, in a temporary folder."""
    path = Path(tempfile.mkdtemp(prefix="cerulean-"))
    in_use = threading.Lock()  # The thread of a cancelled call goes on, and could write during the removal.

    def fill() -> Package:
        with in_use:
            return pack(work, path, chunk_size, keyed=keyed)

    def remove() -> None:
        with in_use:
            shutil.rmtree(path, ignore_errors=True)

    try:
        yield await asyncio.to_thread(fill)
    finally:
        removal = asyncio.get_running_loop().run_in_executor(None, remove)
        with anyio.CancelScope(shield=True):
            await asyncio.shield(removal)


async def forget(scheduler: Scheduler, key: str) -> bool:
    folder = await _folder(scheduler, key)
    if not (manifest := await folder.manifest()):
        return False
    crew = Crew(scheduler, folder, manifest, JobDescription())
    history = await folder.history()
    if "finished" not in history:
        crew.recall(history)
        await crew.cancel()
        await crew.await_endings()
        await crew.forget()
    await folder.remove()
    return True


async def _folder(scheduler: Scheduler, key: str | None) -> Folder:
    # A cluster that has never answered may be a mistake in the address, so this patience has an end.
    return Folder(scheduler, await retry(scheduler.describe, pool_support(scheduler).settings.submit_timeout), key)
