"""`FunctionPool`: it checks its arguments, and leaves the work to `run/calls.py` and `run/call_batches.py`."""

import asyncio
import contextlib
import importlib
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, overload

import attrs

from cerulean_async.concurrency import cooperatively, retry, wait_shielded
from cerulean_async.environments import (
    LazyEnvironment,
    check_nodes_can_use_environments,
    ensure_environment,
    read_requirements,
)
from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.functions.plan.chunks import MAX_JOBS, ItemResult, default_chunk_size
from cerulean_async.functions.progress import ProgressCallback
from cerulean_async.jobs import JobDescription, StrPath, checks
from cerulean_async.jobs.code import check_takes_arguments, shell_command
from cerulean_async.schedulers.kinds import DirectScheduler
from cerulean_async.schedulers.scheduler import Scheduler, pool_support
from cerulean_async.terminals import LocalTerminal

if TYPE_CHECKING:
    from cerulean_async.functions.run.call_batches import CallBatches

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_DEFAULT_RETRIES = 2
_REFUSED_FIELDS = {
    "command": "the pool runs its own worker",
    "arguments": "the pool runs its own worker",
    "launcher": "each item would run on every slot",
    "rerunnable": "`retries` does this, and only for the unfinished items",
    **dict.fromkeys(
        ("stdin_file", "stdout_file", "stderr_file", "system_out_file", "system_err_file"),
        "each job has a log of its own",
    ),
}


class FunctionPool:
    """Runs Python functions as jobs. The nodes need only the same minor version of Python as this program.

    It holds nothing open, so there is nothing to close. Results are unpickled: the cluster account is trusted.

    Args:
        scheduler: Where the jobs go.
        python: Bash code that starts Python on a node, or a `pathlib` path. The default is `python3`, and this
            program's own interpreter with `DirectScheduler(LocalTerminal())`.
        job: What each job asks for, and its `setup`, `environment` and `working_directory`.
        max_running: How many jobs of one map, and how many calls of `run`, work at once. The default is no limit,
            and with `DirectScheduler` as many as its machine has cores for.
        requirements: Packages for `python_environment`. On first use the pool builds that environment from `python`,
            after the job's `setup`, and then runs in it.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        *,
        python: StrPath | None = None,
        job: JobDescription | None = None,
        max_running: int | None = None,
        requirements: Iterable[str] | Path = (),
    ) -> None:
        if not isinstance(scheduler, Scheduler):
            raise WrongTypeError("scheduler", "a Scheduler", scheduler)
        if python is None:
            here = isinstance(scheduler, DirectScheduler) and isinstance(scheduler.terminal, LocalTerminal)
            python = Path(sys.executable) if here else "python3"
        self._scheduler = scheduler
        self._python = shell_command(python, "python")
        check_takes_arguments(self._python, "python")
        self._job = _checked_job(scheduler, JobDescription() if job is None else job)
        self._max_running = None if max_running is None else checks.count(max_running, "max_running")
        self._environment = _environment(scheduler, requirements, self._python, self._job)
        self._run_slots: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None
        self._batches: CallBatches | None = None

    def __repr__(self) -> str:
        return f"<FunctionPool with {self._scheduler!r}>"

    @overload
    async def run(self, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def run(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function in one job, and return what it returns. Cancelling the task cancels the job.

        Calls of a function that are made together are submitted as one array. Each still has a job of its own.
        """
        _check_callable(function)
        if not self._batches:
            await _import_calls()
        from cerulean_async.functions.run import call_batches, calls

        self._batches = self._batches or call_batches.CallBatches(self._scheduler)
        async with await self._slot_for_run():
            options = calls.MapOptions(
                job=self._job,
                python=await self._interpreter(),
                max_running=None,
                retries=_DEFAULT_RETRIES,
                return_exceptions=True,
                separate_calls=True,
            )
            return await self._batches.run(call_batches.Call(function, args, kwargs), options)

    @overload
    async def map(
        self,
        function: Callable[[T], Awaitable[R]] | Callable[[T], R],
        items: Iterable[T],
        *,
        chunk_size: int | None = ...,
        return_exceptions: Literal[False] = ...,
        retries: int = ...,
        key: str | None = ...,
        progress: ProgressCallback | bool | None = ...,
    ) -> list[R]: ...
    @overload
    async def map(
        self,
        function: Callable[[T], Awaitable[R]] | Callable[[T], R],
        items: Iterable[T],
        *,
        chunk_size: int | None = ...,
        return_exceptions: bool,
        retries: int = ...,
        key: str | None = ...,
        progress: ProgressCallback | bool | None = ...,
    ) -> list[R | Exception]: ...
    async def map(
        self,
        function: Callable[[Any], Any],
        items: Iterable[Any],
        *,
        chunk_size: int | None = None,
        return_exceptions: bool = False,
        retries: int = _DEFAULT_RETRIES,
        key: str | None = None,
        progress: ProgressCallback | bool | None = None,
    ) -> list[Any]:
        """Call the function on each item, and return the results in the order of the items.

        Args:
            chunk_size: How many items one job takes. The default spreads them over 32 jobs at most.
            return_exceptions: Put exceptions in the place of results. Otherwise the first cancels the rest.
            retries: How often an item is tried again after its worker has died. Exceptions are not retried.
            key: Makes the map outlive this task and this program. The same call picks it up again, until `forget`.
            progress: `True` for a bar on standard error, or a plain or async function that takes a `MapProgress`.
        """
        values: list[Any] = []
        batches = self._results(function, items, chunk_size, return_exceptions, retries, key, progress)
        async with contextlib.aclosing(batches):
            async for batch in batches:
                async for position, value, _ in cooperatively(batch):
                    if position >= len(values):
                        values += [None] * (position + 1 - len(values))
                    values[position] = value
        return values

    async def map_unordered(
        self,
        function: Callable[[T], Any],
        items: Iterable[T],
        *,
        chunk_size: int | None = None,
        return_exceptions: bool = False,
        retries: int = _DEFAULT_RETRIES,
        key: str | None = None,
        progress: ProgressCallback | bool | None = None,
    ) -> AsyncGenerator[Any, None]:
        """Like `map`, but it yields the results as they come. Closing it early is like cancelling.

        Results wait on the cluster until they are asked for, so all of them together need not fit in memory.
        """
        batches = self._results(function, items, chunk_size, return_exceptions, retries, key, progress)
        queue: asyncio.Queue[list[ItemResult] | None] = asyncio.Queue()

        async def fill_queue() -> None:
            async with contextlib.aclosing(batches):
                async for batch in batches:
                    queue.put_nowait(batch)
                    await queue.join()

        # The map runs in a task, in case the caller drops this generator. A loop that shuts down cancels tasks in good
        # order, but it closes all generators at once, also those that are nested in each other.
        task = asyncio.create_task(fill_queue(), name="cerulean:map")
        task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while (batch := await queue.get()) is not None:
                async for result in cooperatively(batch):
                    yield result.value
                queue.task_done()
            await task
        finally:
            if task.cancel():
                await wait_shielded(task)

    async def forget(self, key: str) -> bool:
        """Cancel the jobs of the map with this key, and remove its files. `False` if there is no such map."""
        checks.filled(key, "key")
        await _import_calls()
        from cerulean_async.functions.run import calls

        return await calls.forget_map(self._scheduler, key)

    async def _results(
        self,
        function: Callable[[Any], Any],
        items: Iterable[object],
        chunk_size: int | None,
        return_exceptions: bool,
        retries: int,
        key: str | None,
        progress: ProgressCallback | bool | None,
    ) -> AsyncGenerator[list[ItemResult], None]:
        """Check the arguments of a map, run it, and yield its results in batches."""
        _check_callable(function)
        chunk_size = None if chunk_size is None else checks.count(chunk_size, "chunk_size")
        retries = checks.count(retries, "retries", least=0)
        key = None if key is None else checks.filled(key, "key")
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise WrongTypeError("progress", "True or a function", progress)
        if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
            raise WrongTypeError("items", "an iterable", items)
        if not (listed := [item async for item in cooperatively(items)]):
            return
        if chunk_size and len(listed) > chunk_size * MAX_JOBS:
            raise InvalidInputError("chunk_size", f"would make more than {MAX_JOBS:,} jobs; choose a larger one")
        await _import_calls()
        from cerulean_async.functions.run import calls

        limit = await self._running_limit()
        if chunk_size is None:
            chunk_size = default_chunk_size(
                len(listed), limit, on_one_machine=isinstance(self._scheduler, DirectScheduler)
            )
        options = calls.MapOptions(
            job=self._job,
            python=await self._interpreter(),
            max_running=limit,
            retries=retries,
            return_exceptions=return_exceptions,
        )
        work = calls.MapInput(function, listed)
        batches = calls.run_map(self._scheduler, work, options, chunk_size=chunk_size, key=key, progress=progress)
        async with contextlib.aclosing(batches):
            async for batch in batches:
                yield batch

    async def _interpreter(self) -> str:
        """Bash code that starts Python on a node. With `requirements`, it builds the environment if that is missing."""
        return shell_command(await self._environment.python(), "python") if self._environment else self._python

    async def _running_limit(self) -> int | None:
        """How many jobs may run at once. With no batch system the default is the cores, or jobs would swamp them."""
        if self._max_running is None and isinstance(self._scheduler, DirectScheduler):
            count = "unset OMP_NUM_THREADS; nproc || getconf _NPROCESSORS_ONLN"
            answer = await retry(
                lambda: self._scheduler.terminal.run(count), pool_support(self._scheduler).settings.submit_timeout
            )
            self._max_running = max(1, int(answer.stdout) // (self._job.cpus_per_process or 1))
        return self._max_running

    async def _slot_for_run(self) -> contextlib.AbstractAsyncContextManager[None]:
        """What a call of `run` holds while it works, so that no more than `max_running` do. Each loop has its own."""
        if not (limit := await self._running_limit()):
            return contextlib.nullcontext()
        if not self._run_slots or self._run_slots[0] is not asyncio.get_running_loop():
            self._run_slots = asyncio.get_running_loop(), asyncio.Semaphore(limit)
        return self._run_slots[1]


async def _import_calls() -> None:
    """Import the rest on first use, so that the package loads quickly, and in a thread, so that the loop goes on."""
    await asyncio.to_thread(importlib.import_module, "cerulean_async.functions.run.call_batches")


def _environment(
    scheduler: Scheduler, requirements: Iterable[str] | Path, python: str, job: JobDescription
) -> LazyEnvironment | None:
    if not (wanted := read_requirements(requirements)):
        return None
    check_nodes_can_use_environments(scheduler)
    setup = None if job.setup is None else str(job.setup)  # The job's check has joined the lines.
    folder = None if job.working_directory is None else str(job.working_directory)
    return LazyEnvironment(
        scheduler, lambda: ensure_environment(scheduler, wanted, python, setup, working_directory=folder)
    )


def _check_callable(function: object) -> None:
    if not callable(function):
        raise WrongTypeError("function", "a function", function)


def _checked_job(scheduler: Scheduler, job: object) -> JobDescription:
    """A copy of the pool's job description, once it is known to suit both a pool and the scheduler."""
    if not isinstance(job, JobDescription):
        raise WrongTypeError("job", "a JobDescription", job)
    for field, reason in _REFUSED_FIELDS.items():
        if getattr(job, field):
            raise InvalidInputError(f"job.{field}", f"must be left out: {reason}")
    return JobDescription(**pool_support(scheduler).check(attrs.evolve(job, command="true")).fields_to_repeat)
