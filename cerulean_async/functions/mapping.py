"""One map from start to end: collecting results, and deciding what to do about the items that have none."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncGenerator, Sequence

import attrs

from cerulean_async.errors import RecordError
from cerulean_async.functions.cleanup import Keep, clean_up
from cerulean_async.functions.crew import QUIT_EARLY, Crew
from cerulean_async.functions.errors import WorkerDiedError
from cerulean_async.functions.folder import Folder
from cerulean_async.functions.packing import Package
from cerulean_async.functions.results import HOW_TO_CHOOSE, Reader, Result, UnfitPythonError
from cerulean_async.functions.tasks import Task
from cerulean_async.jobs.description import JobDescription
from cerulean_async.jobs.info import JobInfo, Outcome
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

_QUICKEST_LOOK, _SLOWEST_LOOK = 0.5, 5
_CANNOT_EXECUTE = (126, 127)
_NEVER_RAN = (Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED)
_MEANT_TO_END = (Outcome.CANCELLED, Outcome.DEPENDENCY_FAILED)


@attrs.frozen(kw_only=True)
class Options:
    job: JobDescription
    python: str
    max_running: int | None
    retries: int
    return_exceptions: bool


class Mapping:
    """An item belongs to one task at a time, and passes to another only once that task's job has ended."""

    def __init__(self, scheduler: Scheduler, folder: Folder, package: Package, options: Options) -> None:
        self._scheduler, self._folder, self._package, self._options = scheduler, folder, package, options
        self._reader = Reader(folder, package.classes)
        self._owners: list[Task | None] = [None] * package.manifest.count
        self._settled = bytearray(package.manifest.count)
        self._open: dict[Task, None] = {}
        self._any_failed = self._hopeless = False
        self._started = self._next_look = time.monotonic()
        self._clean_ups = pool_support(scheduler).clean_ups()
        self._crew: Crew | None = None
        self._finished_before = False

    async def results(self) -> AsyncGenerator[list[Result], None]:
        """In batches of a bounded size, each item once."""
        try:
            async with contextlib.aclosing(self._batches()) as batches:
                async for batch in batches:
                    if batch:
                        yield [result for result in batch if self._options.return_exceptions or not result.failed]
                        self._stop_at_failure(batch)
        except BaseException as error:
            await self._abandon(error)
            raise
        if not self._finished_before:
            await self._clean_up(Keep.RECORDS_AND_LOGS if self._any_failed else Keep.NOTHING)

    async def _batches(self) -> AsyncGenerator[list[Result], None]:
        manifest = await self._folder.establish(self._package)
        self._crew = crew = Crew(self._scheduler, self._folder, manifest, self._options.job)
        history = await self._folder.history() if self._folder.key is not None else {}
        crew.recall(history)
        self._assign(crew.tasks)
        self._finished_before = "finished" in history
        if self._finished_before:
            async with contextlib.aclosing(self._reader.read(crew.tasks)) as batches:
                async for batch in batches:
                    yield self._new(batch)
            if not all(self._settled):
                raise RecordError(
                    f"results are missing from {self._folder.path}; pool.forget({self._folder.key!r}) lets it run again"
                )
            return
        await crew.start()
        if not crew.rounds:
            everything, size = range(manifest.count), manifest.chunk_size
            await self._launch(crew, [Task(everything[at : at + size]) for at in everything[::size]])
        while self._open:
            crew.news.clear()
            if crew.error:
                raise crew.error
            # Noted before the files are read, so that all which these jobs wrote is seen.
            now, over = time.monotonic(), [task for task in self._open if task.over]
            async with contextlib.aclosing(self._reader.read(self._to_read())) as batches:
                async for batch in batches:
                    yield self._new(batch)
            yield await self._follow_up(crew, over, now)
            await self._pause(crew)

    def _stop_at_failure(self, batch: Sequence[Result]) -> None:
        for result in batch:
            self._any_failed |= result.failed
            if result.failed and not self._options.return_exceptions:
                self._hopeless = True
                raise result.value

    async def _abandon(self, error: BaseException) -> None:
        crew = self._crew
        failed = self._hopeless or isinstance(error, UnfitPythonError)
        if self._folder.key is None or self._folder.half_made or (failed and not self._finished_before):
            has_logs = isinstance(error, Exception) and crew and any(task.job_id for task in crew.tasks)
            await self._clean_up(Keep.RECORDS_AND_LOGS if has_logs else Keep.RECORDS)
        elif crew:  # Its jobs go on, for the next call with this key.
            await crew.aclose()

    async def _clean_up(self, keep: Keep) -> None:
        clean_ups = self._crew.clean_ups if self._crew else self._clean_ups
        await clean_up(self._scheduler, clean_ups, self._folder, self._crew, keep)

    def _assign(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            self._owners[task.items.start : task.items.stop] = [task] * len(task.items)
            self._open[task] = None

    async def _launch(self, crew: Crew, tasks: Sequence[Task]) -> None:
        self._assign(tasks)
        await crew.launch(tasks, self._options.max_running)

    async def _pause(self, crew: Crew) -> None:
        if self._open:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._next_look - time.monotonic()):
                    await crew.news.wait()

    def _to_read(self) -> list[Task]:
        """The tasks whose jobs have ended, and now and then the others."""
        now = time.monotonic()
        if due := now >= self._next_look:
            self._next_look = now + min(max(_QUICKEST_LOOK, (now - self._started) / 10), _SLOWEST_LOOK)
        # A job with one item has nothing to tell until it ends.
        return [task for task in self._open if task.job_id and (task.over or (due and len(task.items) > 1))]

    async def _follow_up(self, crew: Crew, over: Sequence[Task], now: float) -> list[Result]:
        """Retry what these tasks have left undone, and return the failures of the items that are given up."""
        results: list[Result] = []
        successors: list[Task] = []
        for task in over:
            left, late_since = self._left_by(task), _late_since(task)
            if (
                left
                and late_since is not None
                and now - late_since < pool_support(self._scheduler).settings.grace_period
            ):
                continue
            if left and task.may_run and not task.error:
                crew.confirm_ending(task)
                continue
            del self._open[task]
            if left:
                retried, failures = await self._review(crew, task, left)
                successors += retried
                results += self._new(failures)
        if successors and (self._options.return_exceptions or not results):
            await self._launch(crew, successors)
        return results

    def _new(self, results: Sequence[Result]) -> list[Result]:
        fresh = []
        for result in results:
            if not self._settled[result.position]:
                self._settled[result.position] = True
                fresh.append(result)
        return fresh

    def _left_by(self, task: Task) -> range:
        left = [at for at in task.items[task.answered :] if self._owners[at] is task and not self._settled[at]]
        return range(left[0], left[-1] + 1) if left else range(0)

    async def _review(self, crew: Crew, task: Task, left: range) -> tuple[list[Task], list[Result]]:
        """The tasks that take over from one that has left items undone, and the items that are given up."""
        info, error = task.info, task.error
        if task.unreadable_since is not None:  # Its items may have run, so they must not run again.
            path = self._folder.path / task.result_file
            error = RecordError(f"{path}, which has the results of job {task.job_id}, is not a file that can be read")
        if error:
            return [], [Result(at, error, failed=True) for at in left]
        if (task.unplaceable and not task.host) or not info:
            crew.nodes.give_up_avoiding(task.avoided)
            return [task.successor(left, blamed=False)], []
        if info.outcome is Outcome.SUCCEEDED:  # The items have run, so they must not run again.
            return [], await self._failures(task, info, left)
        if task.inherited and (info.outcome in _MEANT_TO_END or not task.ready):
            return [Task(left)], []
        if info.exit_code in _CANNOT_EXECUTE and not task.host:
            raise UnfitPythonError(
                f"job {info.job_id} could not start `{self._options.python}` "
                f"({await self._folder.last_words(task.log_file)}). {HOW_TO_CHOOSE}."
            )
        if info.outcome in _MEANT_TO_END:
            return [], await self._failures(task, info, left)
        suspect, *others = task.after_death(left)
        if suspect.deaths > self._options.retries:
            return others, await self._failures(task, info, suspect.items)
        log.warning("Trying again from item %d, as job %s %s", left[0], info.job_id, _ending(info))
        return [suspect, *others], []

    async def _failures(self, task: Task, info: JobInfo, items: range) -> list[Result]:
        story = f"job {info.job_id} {_ending(info)}"
        if info.outcome is Outcome.SUCCEEDED:
            story += (
                f", but {self._folder.path / task.result_file} did not show it within the grace_period of "
                f"{pool_support(self._scheduler).settings.grace_period:g} s"
            )
        elif task.deaths:
            story += f", on the last of {task.deaths + 1} tries"
        story += f". Its log is {self._folder.path / task.log_file}"
        if last_words := await self._folder.last_words(task.log_file):
            story += f", which ends:\n{last_words}"
        return [
            Result(at, WorkerDiedError(f"item {at} has no result: {story}", index=at, info=info), failed=True)
            for at in items
        ]


def _late_since(task: Task) -> float | None:
    """When the wait began for results that may yet show up, as they can over NFS well after a job has ended."""
    if task.unreadable_since is not None:
        return task.unreadable_since
    if not task.info or task.unplaceable or task.info.outcome in (*_NEVER_RAN, Outcome.CANCELLED):
        return None
    if task.info.outcome is Outcome.SUCCEEDED or (task.absent_since is not None and task.info.started_at):
        return max(task.ended_at, task.absent_since or 0)
    return None


def _ending(info: JobInfo) -> str:
    code, details = info.exit_code, [info.reason]
    if code == QUIT_EARLY:
        details = ["the worker exited with 0 before it had finished"]
    elif code and code - 128 in set(signal.Signals):
        details.append(signal.Signals(code - 128).name)
    elif code:
        details.append(f"exit code {code}")
    where, why = ", ".join(info.nodes), "; ".join(filter(None, details))
    return f"ended as {info.outcome}" + (f" on {where}" if where else "") + (f" ({why})" if why else "")
