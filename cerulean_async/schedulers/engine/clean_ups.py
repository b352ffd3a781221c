"""Cancelling the jobs of callers who were cancelled themselves, and who gave no key to find them by."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from cerulean_async.concurrency import Attempts, Backoff, OwnedTasks
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, ClosedError, RecordError
from cerulean_async.log import log
from cerulean_async.schedulers.backend import CleanUps
from cerulean_async.schedulers.engine.cancel import Canceller
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.map_folders import MapFolders
from cerulean_async.schedulers.engine.submit.recovery import Recovery

T = TypeVar("T")

CLEAN_UP_WAIT = 10
"""For how many seconds a cancelled caller, and then `aclose`, wait for a clean-up to finish."""
_NOT_CANCELLED = "Could not cancel the job of a cancelled call; find it by its key, %s"
_WORTH_RETRYING = (ClosedError, RecordError, *TRANSIENT_ERRORS)


class EngineCleanUps(CleanUps):
    """The clean-ups of one engine. `CleanUps` documents the methods."""

    def __init__(self, connection: Connection, recovery: Recovery, canceller: Canceller, maps: MapFolders) -> None:
        self._connection = connection
        self._recovery = recovery
        self._canceller = canceller
        self._maps = maps
        self._tasks = OwnedTasks()
        self._number_finished = 0
        self._cancelling: dict[str, asyncio.Task[list[str]]] = {}
        self._to_cancel: dict[str, Iterable[int]] = {}
        """By key, the positions of the jobs that must not outlive the engine."""

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._tasks.start(work)
        task.add_done_callback(self._count_finished)
        return task

    def cancel_jobs(
        self, key: str, positions: Iterable[int] = (0,), unfinished: Sequence[str | None] = ()
    ) -> asyncio.Task[list[str]]:
        task = self._cancelling.get(key)
        if not task or task.cancelling():
            self._to_cancel[key] = listed = list(positions)
            task = self._cancelling[key] = self.start(self._cancel(key, listed, unfinished))
        return task

    def cancel_on_close(self, key: str, positions: Iterable[int]) -> None:
        self._to_cancel[key] = positions

    def keep_on_close(self, key: str) -> None:
        self._to_cancel.pop(key, None)

    async def remove_map_folder(self, name: str) -> None:
        await self._maps.remove(name)

    async def finish(self) -> None:
        """Start the cancels that are still due, and wait. Hundreds take a while, so wait as long as some get done."""
        await asyncio.sleep(0)  # Callers who were cancelled in this turn of the loop have yet to say so.
        for key, positions in list(self._to_cancel.items()):
            self.cancel_jobs(key, positions)
        finished_before = None
        while finished_before != self._number_finished:
            finished_before = self._number_finished
            await self._tasks.finish(CLEAN_UP_WAIT)

    async def aclose(self) -> None:
        """Stop the clean-ups that did not finish, and warn of the jobs that they leave."""
        await self._tasks.aclose()
        for key in self._to_cancel:
            log.warning(_NOT_CANCELLED, key)

    def _count_finished(self, task: object) -> None:
        self._number_finished += 1

    async def _cancel(self, key: str, positions: list[int], unfinished: Sequence[str | None]) -> list[str]:
        job_ids = await self._cancel_with_retries(key, positions, unfinished) if self._connection.reached else []
        self._to_cancel.pop(key, None)
        self._cancelling.pop(key, None)
        return job_ids

    async def _cancel_with_retries(self, key: str, positions: list[int], unfinished: Sequence[str | None]) -> list[str]:
        async for _ in Attempts(Backoff(0.5, 8), self._connection.settings.submit_timeout):
            try:
                return await self._cancel_once(key, positions, unfinished)
            except CeruleanError as error:
                if self.closed or not isinstance(error, _WORTH_RETRYING):
                    break
        log.warning(_NOT_CANCELLED, key)
        return []

    async def _cancel_once(self, key: str, positions: list[int], unfinished: Sequence[str | None]) -> list[str]:
        try:
            refs = await self._recovery.abandon(key, positions)
            await asyncio.gather(*map(self._canceller.cancel, refs))
        except RecordError:
            known_ids = [job_id for job_id in unfinished if job_id]
            if known_ids:
                await self._canceller.cancel_without_record(known_ids)
            if not known_ids or None in unfinished:
                raise
            return []
        return [self._connection.dialect.format_id(ref.job) for ref in refs]
