"""The main loop of a map: it collects results, and retries or fails the items that have none."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence

import attrs

from cerulean_async.concurrency import clock, in_parallel, wait_for_event
from cerulean_async.errors import RecordError
from cerulean_async.functions.errors import WorkerDiedError
from cerulean_async.functions.node.command import QUIT_EARLY
from cerulean_async.functions.packing.pack import PackedMap
from cerulean_async.functions.plan.chunks import Chunk, ItemResult, ItemTable, split_into_chunks
from cerulean_async.functions.plan.retries import RetryAction, RetryPlan, plan_retry
from cerulean_async.functions.results import HOW_TO_CHOOSE_PYTHON, UnfitPythonError
from cerulean_async.functions.run.cleanup import clean_up
from cerulean_async.functions.run.jobs import MapJobs
from cerulean_async.functions.storage.folder import MapFolder
from cerulean_async.functions.storage.result_reader import ResultReader
from cerulean_async.jobs import JobDescription, JobInfo, Outcome
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

# The results of running jobs are read at intervals of a tenth of the map's age, within these bounds.
_MIN_READ_PAUSE, _MAX_READ_PAUSE = 0.5, 5
_LOGS_AT_ONCE = 16


@attrs.frozen(kw_only=True)
class MapOptions:
    """The checked arguments of the pool and of one call, which `FunctionPool` explains."""

    job: JobDescription
    python: str
    max_running: int | None
    retries: int
    return_exceptions: bool
    on_job: Callable[[range, str], object] | None = None
    """Is told the items and the id of each job that is submitted."""
    separate_calls: bool = False
    """Each item is a call of `run`, with a job of its own. What would end a map then fails only the calls concerned,
    and errors give each the index 0, as if it were alone."""


class MapRun:
    """Runs one map, from the upload to the clean-up.

    An item belongs to one chunk at a time, and passes to another only once that chunk's job has ended.
    """

    def __init__(self, scheduler: Scheduler, folder: MapFolder, packed: PackedMap, options: MapOptions) -> None:
        self._scheduler = scheduler
        self._folder = folder
        self._packed = packed
        self._options = options
        self._grace_period = pool_support(scheduler).settings.grace_period
        self._reader = ResultReader(folder, packed.classes, separate_calls=options.separate_calls)
        self._items = ItemTable(packed.manifest.count)
        self._jobs = MapJobs(
            scheduler, folder, packed.manifest, options.job, options.on_job, separate_calls=options.separate_calls
        )
        self._started_at = self._next_read_at = clock.now()
        self._an_item_failed = False
        self._successful_calls: set[int] = set()
        self._finished_earlier = False
        self._is_ending = False

    async def results(self) -> AsyncGenerator[list[ItemResult], None]:
        """Yield the result of each item once, in batches of a bounded size. Clean up however the map ends."""
        try:
            async with contextlib.aclosing(self._run()) as batches:
                async for batch in batches:
                    accepted = self._items.accept(batch)
                    batch.clear()  # The generators below would keep these results alive until the next ones come.
                    failures = [result for result in accepted if result.failed]
                    if self._options.separate_calls:
                        self._successful_calls.update(result.position for result in accepted if not result.failed)
                    if accepted:
                        yield [result for result in accepted if self._options.return_exceptions or not result.failed]
                    if failures:
                        self._an_item_failed = True
                        if not self._options.return_exceptions:
                            raise failures[0].value
        except BaseException as error:
            await self._stop_early(error)
            raise
        if not self._finished_earlier:
            await self._clean_up(succeeded=not self._an_item_failed, keep_logs=self._an_item_failed)

    def drop(self, item: int) -> asyncio.Task[None] | None:
        """Take one of the `separate_calls` back. Return the task that ends its job, if that takes one."""
        if self._is_ending or self._items.has_result(item) or not (chunk := self._items.drop(item)):
            return None
        return self._jobs.drop(chunk)

    async def _run(self) -> AsyncGenerator[list[ItemResult], None]:
        manifest = await self._folder.create_or_open(self._packed)
        history = await self._folder.read_history() if self._folder.key is not None else {}
        self._jobs.restore(manifest, history)
        self._items.assign(self._jobs.chunks)
        self._finished_earlier = "finished" in history
        if self._finished_earlier:
            async with contextlib.aclosing(self._reader.read(self._jobs.chunks)) as batches:
                async for batch in batches:
                    yield batch
            if not self._items.is_complete:
                raise RecordError(
                    f"results are missing from {self._folder.path}; pool.forget({self._folder.key!r}) lets it run again"
                )
            return
        await self._jobs.start()
        if not self._jobs.chunks:
            await self._submit(split_into_chunks(manifest.count, manifest.chunk_size))
        while self._items.open_chunks:
            self._jobs.changed.clear()
            if self._jobs.background.error:
                raise self._jobs.background.error
            # These two are noted before the files are read, so that the read sees all that the ended jobs wrote.
            now = clock.now()
            ended = [chunk for chunk in self._items.open_chunks if chunk.is_over]
            async with contextlib.aclosing(self._reader.read(self._chunks_to_read(now))) as batches:
                async for batch in batches:
                    yield batch
            yield await self._retry_or_fail(ended, now)
            if all(chunk.dropped for chunk in self._items.open_chunks):
                return  # The clean-up sees to the jobs of dropped calls.
            await wait_for_event(self._jobs.changed, self._next_read_at - clock.now())

    async def _submit(self, chunks: Sequence[Chunk]) -> None:
        if self._options.separate_calls:  # Those that have been dropped get no job.
            chunks = [chunk for chunk in chunks if not self._items.has_result(chunk.items.start)]
        self._items.assign(chunks)
        await self._jobs.submit(chunks, self._options.max_running)

    def _chunks_to_read(self, now: float) -> list[Chunk]:
        """The chunks whose jobs have ended, and now and then the others."""
        if is_due := now >= self._next_read_at:
            self._next_read_at = now + min(max(_MIN_READ_PAUSE, (now - self._started_at) / 10), _MAX_READ_PAUSE)
        # A job with one item has nothing to tell until it ends.
        return [
            chunk
            for chunk in self._items.open_chunks
            if chunk.job_id and not chunk.dropped and (chunk.is_over or (is_due and len(chunk.items) > 1))
        ]

    async def _retry_or_fail(self, ended: Sequence[Chunk], now: float) -> list[ItemResult]:
        """Carry out `plan_retry` for what these chunks have left unfinished, and return the items that fail."""
        failing: dict[Chunk, RetryPlan] = {}
        new_chunks: list[Chunk] = []
        for chunk in ended:
            unfinished = self._items.unfinished(chunk)
            if not unfinished:
                del self._items.open_chunks[chunk]
                continue
            plan = plan_retry(
                chunk, unfinished, retries=self._options.retries, grace_period=self._grace_period, now=now
            )
            match plan.action:
                case RetryAction.WAIT_FOR_RESULTS:
                    continue
                case RetryAction.END_LOST_JOB:
                    self._jobs.confirm_ending(chunk)
                    continue
                case RetryAction.RETRY_ON_ANY_NODE:
                    self._jobs.node_avoidance.give_up_avoiding(chunk.avoided_nodes)
                case RetryAction.RETRY_AFTER_DEATH:
                    index = self._index(unfinished[0])
                    log.warning("Trying again from item %d, as %s", index, _describe_ending(chunk.info))
                case RetryAction.REPORT_MISSING_PYTHON if not self._options.separate_calls:
                    raise await self._missing_python_error(chunk)
                case RetryAction.FAIL_ITEMS | RetryAction.REPORT_MISSING_PYTHON:
                    failing[chunk] = plan
            del self._items.open_chunks[chunk]
            new_chunks += plan.new_chunks
        if self._options.return_exceptions or not failing:  # Otherwise the first failure is about to end the map.
            await self._submit(new_chunks)
        return await self._fail_chunks(failing)

    async def _fail_chunks(self, plans: Mapping[Chunk, RetryPlan]) -> list[ItemResult]:
        """Each error takes a request for the end of a log, and hundreds of jobs can fail at once."""
        failures: dict[Chunk, list[ItemResult]] = {}

        async def fail(chunk: Chunk) -> None:
            if plans[chunk].action is RetryAction.REPORT_MISSING_PYTHON:
                failures[chunk] = [ItemResult(chunk.items[0], await self._missing_python_error(chunk), failed=True)]
            else:
                failures[chunk] = await self._fail_items(chunk, plans[chunk].failed_items)

        await in_parallel(fail, plans, _LOGS_AT_ONCE)
        return [result for chunk in plans for result in failures[chunk]]

    async def _missing_python_error(self, chunk: Chunk) -> UnfitPythonError:
        return UnfitPythonError(
            f"job {chunk.job_id} could not start `{self._options.python}` "
            f"({await self._folder.read_end_of_log(chunk.log_file)}). {HOW_TO_CHOOSE_PYTHON}."
        )

    async def _fail_items(self, chunk: Chunk, items: range) -> list[ItemResult]:
        """The failed results of items that the chunk's job has left, with an error that says what happened."""
        result_file = self._folder.path / chunk.result_file
        error = chunk.error
        if chunk.output.unreadable_since is not None:
            error = RecordError(
                f"{result_file}, which has the results of job {chunk.job_id}, is not a file that can be read"
            )
        if error:
            return [ItemResult(item, error, failed=True) for item in items]
        info = chunk.info
        assert info
        text = _describe_ending(info)
        if info.outcome is Outcome.SUCCEEDED:
            text += f", but {result_file} did not show it within the grace_period of {self._grace_period:g} s"
        elif chunk.deaths:
            text += f", on the last of {chunk.deaths + 1} tries"
        text += f". Its log is {self._folder.path / chunk.log_file}"
        if end_of_log := await self._folder.read_end_of_log(chunk.log_file):
            text += f", which ends:\n{end_of_log}"
        errors = (
            WorkerDiedError(f"item {i} has no result: {text}", index=i, info=info) for i in map(self._index, items)
        )
        return [ItemResult(item, error, failed=True) for item, error in zip(items, errors, strict=True)]

    def _index(self, item: int) -> int:
        return 0 if self._options.separate_calls else item

    async def _stop_early(self, error: BaseException) -> None:
        """Clean up after an error or a cancellation. A keyed map that has not itself failed leaves its jobs running."""
        ended_by_item = self._an_item_failed and not self._options.return_exceptions
        has_failed = ended_by_item or isinstance(error, UnfitPythonError)
        if self._folder.key is None or self._folder.unfinished_upload or (has_failed and not self._finished_earlier):
            a_call_failed = self._options.separate_calls and self._an_item_failed
            await self._clean_up(succeeded=False, keep_logs=isinstance(error, Exception) or a_call_failed)
        else:
            await self._jobs.aclose()

    async def _clean_up(self, *, succeeded: bool, keep_logs: bool) -> None:
        self._is_ending = True
        chunks = self._jobs.chunks
        keep_logs = keep_logs and any(chunk.job_id for chunk in chunks)
        if self._options.separate_calls:
            chunks = [chunk for chunk in chunks if chunk.items.start in self._successful_calls]
        elif not succeeded:
            chunks = []
        await clean_up(self._scheduler, self._folder, self._jobs, succeeded=chunks, keep_logs=keep_logs)


def _describe_ending(info: JobInfo | None) -> str:
    """A clause such as "job 7 ended as FAILED on n1 (SIGSEGV)"."""
    assert info
    code = info.exit_code
    details = [info.reason]
    if code == QUIT_EARLY:
        details = ["the worker exited with 0 before it had finished"]
    elif code and code - 128 in set(signal.Signals):
        details.append(signal.Signals(code - 128).name)
    elif code:
        details.append(f"exit code {code}")
    where = f" on {', '.join(info.nodes)}" if info.nodes else ""
    why = f" ({'; '.join(filter(None, details))})" if any(details) else ""
    return f"job {info.job_id} ended as {info.outcome}{where}{why}"
