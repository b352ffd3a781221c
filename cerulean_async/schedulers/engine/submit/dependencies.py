"""From a job's `after` to what the scheduler and the job's own script are told to wait for."""

import asyncio
import collections
import contextlib
from collections.abc import Sequence

import attrs

from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, InvalidInputError
from cerulean_async.jobs import MAX_LIST_SIZE, Outcome
from cerulean_async.schedulers.dialects import WHOLE, Dialect, JobId, Phase
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.queue import SchedulerQueue
from cerulean_async.schedulers.engine.record import NO_TAG, Record
from cerulean_async.schedulers.engine.status import JobRef, Observation, StatusReader, refs_of

_MANY_PARENTS = 100  # More are asked about in a round trip of their own, which saves a task for each.


@attrs.define
class Dependencies:
    """What a new submission waits for."""

    after: list[JobId] = attrs.Factory(list)
    """The unfinished parents. The scheduler is not told of the others, as each mistakes them in its own way."""
    behind: list[JobId] = attrs.Factory(list)
    """The submissions that must end first, in whichever way, so that `max_running` holds."""
    behind_tags: list[str] = attrs.Factory(list)
    parents: str = ""
    """The text of the record's file `parents`."""
    depth: int = 0
    """The length of the longest chain of parents."""
    parent_has_failed: bool = False


@attrs.frozen
class DependencyResolver:
    """Finds out where the jobs stand that a new submission depends on."""

    _connection: Connection
    _queue: SchedulerQueue
    _status: StatusReader

    async def resolve(self, after: Sequence[str], earlier: Sequence[Record]) -> Dependencies:
        unfinished = await self._still_in_queue(earlier)
        dialect = self._connection.dialect
        dependencies = _on_parents(await self._observe_parents(after), dialect)
        for record in unfinished:
            job = record.job_id(0, dialect)
            dependencies.behind.append(job if record.header.count == 1 else attrs.evolve(job, index=WHOLE))
            dependencies.behind_tags.append(record.tag)
        return dependencies

    async def end_children(self, record: Record) -> None:
        """End the new jobs of a parent that had failed already. A check of their status does that, now or later."""
        with contextlib.suppress(*TRANSIENT_ERRORS):
            await self._status.observe_many(list(refs_of(record, self._connection.dialect)))

    async def _still_in_queue(self, records: Sequence[Record]) -> list[Record]:
        if not records:
            return []
        listing = await self._queue.fresh_listing()
        unfinished = []
        for record in records:
            rows = listing.tagged(record.tag)
            if any(row.phase is not Phase.ENDED for row in rows) or (not rows and listing.flaw):
                unfinished.append(record)
        return unfinished

    async def _observe_parents(self, job_ids: Sequence[str]) -> list[Observation]:
        """An array's own id stands for all of its tasks."""
        dialect = self._connection.dialect
        named = await self._observe([JobRef(dialect.parse_id(job_id, "after")) for job_id in job_ids])
        tasks = await self._observe([ref for each in named if each.array for ref in refs_of(each.array, dialect)])
        return [*(each for each in named if not each.array), *tasks]

    async def _observe(self, refs: Sequence[JobRef]) -> list[Observation]:
        if len(refs) <= _MANY_PARENTS:
            return await asyncio.gather(*map(self._status.observe, refs))
        parents = []
        for result in await self._status.observe_many(refs):
            if isinstance(result, CeruleanError):
                raise result
            parents.append(result)
        return parents


def _on_parents(parents: Sequence[Observation], dialect: Dialect) -> Dependencies:
    dependencies = Dependencies()
    lines = []
    for parent in parents:
        job_id = dialect.format_id(parent.job)
        failed = parent.ending is not None and parent.ending.outcome is not Outcome.SUCCEEDED
        dependencies.parent_has_failed |= failed
        if entry := parent.entry:
            lines.append(f"{entry.record.tag} {entry.task} {job_id}\n")
            dependencies.depth = max(dependencies.depth, entry.record.header.depth + 1)
        elif failed:
            lines.append(f"{NO_TAG} 0 {job_id}\n")
            dependencies.depth = max(dependencies.depth, 1)
        elif not parent.ending and not dialect.trusts_dependencies:
            raise InvalidInputError(
                "after", f"job {job_id} has no record, and {dialect.title} alone cannot tell whether it succeeds"
            )
    dependencies.parents = "".join(dict.fromkeys(lines))
    dependencies.after = _unfinished_ids(parents)
    _check_length(dependencies.after, dialect)
    return dependencies


def _unfinished_ids(parents: Sequence[Observation]) -> list[JobId]:
    """The ids of the parents that are unfinished, with one id for an array whose tasks are all parents."""
    sizes = {parent.job.number: parent.entry.record.header.count for parent in parents if parent.entry}
    named = collections.Counter(parent.job.number for parent in parents if parent.entry)
    whole = {number for number, size in sizes.items() if named[number] == size > 1}
    jobs = [parent.job for parent in parents if not parent.ending]
    return list(dict.fromkeys(attrs.evolve(job, index=WHOLE) if job.number in whole else job for job in jobs))


def _check_length(parents: Sequence[JobId], dialect: Dialect) -> None:
    """Refuse more ids than fit in the one argument that the scheduler gets. A gate has no such limit."""
    names = {job.number if dialect.waits_for_whole_arrays else dialect.format_id(job) for job in parents}
    if not dialect.gate and sum(len(name) + 1 for name in names) > MAX_LIST_SIZE:
        raise InvalidInputError(
            "after",
            f"names {len(names):,} unfinished jobs, whose ids are more than the {MAX_LIST_SIZE // 1024} KiB that "
            f"{dialect.title} can be given; name all the tasks of an array, or put jobs between that each await a part",
        )
