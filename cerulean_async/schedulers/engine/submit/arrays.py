"""Submitting lists of jobs as arrays, and finding what was submitted."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Sequence

import attrs

from cerulean_async.concurrency.pacing import cooperatively, in_thread_if_large
from cerulean_async.concurrency.retry import Backoff, retry
from cerulean_async.errors import (
    TRANSIENT_ERRORS,
    CeruleanError,
    InvalidInputError,
    Message,
    PartialSubmitError,
    QueueFullError,
    SchedulerUnavailableError,
    SubmitUnsettledError,
    key_hint,
)
from cerulean_async.jobs.spec import JobSpec, fingerprint
from cerulean_async.log import log
from cerulean_async.schedulers.dialects.placeholders import Placeholder, differs_by_task, used_in
from cerulean_async.schedulers.engine.connection import ClusterFacts
from cerulean_async.schedulers.engine.record.format import Record
from cerulean_async.schedulers.engine.status.observation import JobRef
from cerulean_async.schedulers.engine.submit.at_most_once import Order, Placement, Settler
from cerulean_async.schedulers.engine.submit.native_options import complete
from cerulean_async.schedulers.engine.submit.throttle import Throttle

_MAX_ARRAY_BYTES = 16 * 2**20
_GROUPS_AT_ONCE = 256
_WARNINGS_REMEMBERED = 100


@attrs.define(repr=False)
class Batch:
    """One call of `submit_many`, and how far it has come."""

    specs: Sequence[JobSpec]
    key: str
    max_running: int | None
    job_ids: dict[int, str] = attrs.Factory(dict)
    claimed: set[int] = attrs.Factory(set)
    """The positions at which an array may have been made."""


class Submitter:
    def __init__(self, settler: Settler) -> None:
        self._settler = settler
        self._cluster, self._store = settler.surveyor.cluster, settler.surveyor.store
        self._warned: set[str] = set()

    async def submit(self, spec: JobSpec, key: str) -> JobRef:
        facts, digest = await self._facts(), fingerprint([spec])
        # A repeat must not run the `$(...)` of its options again, nor fail for what would stop a new job.
        record = await self._on_record(key) if spec.unexpanded or facts.site.obstacle else None
        if not record or not record.has_job or record.header.fingerprint != digest:
            order = Order(key=key, fingerprint=digest, specs=await self._complete([spec]))
            record = await Placement(self._settler, order, facts).carry_out()
        return JobRef(self._store.job_of(record, 0), record.tag)

    async def _complete(self, specs: Sequence[JobSpec]) -> list[JobSpec]:
        """It logs each warning once, however many submits call for it."""
        site = (await self._facts()).site
        completed = await complete(self._cluster, site, specs)
        if len(self._warned) > _WARNINGS_REMEMBERED:
            self._warned.clear()
        for warning in itertools.chain(site.warnings, *{spec.warnings: None for spec in completed}):
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        return completed

    async def _on_record(self, key: str) -> Record | None:
        return await retry(lambda: self._store.by_key(key), self._cluster.settings.submit_timeout)

    async def _facts(self) -> ClusterFacts:
        """The first contact may fall into an outage too. A host that cannot be reached is reported at once."""
        limit = self._cluster.settings.submit_timeout
        return await retry(self._cluster.facts, limit, on=(SchedulerUnavailableError,))

    async def submit_many(self, batch: Batch) -> list[str]:
        groups = await _group(batch.specs)
        if batch.max_running and len(groups) > 1:
            raise InvalidInputError("max_running", "needs descriptions with equal resources")
        digest = await in_thread_if_large(500 * len(batch.specs), lambda: fingerprint(batch.specs))
        batch.specs = await self._complete(batch.specs)
        # The first group claims the key itself, so a conflict shows before anything else is sent.
        waves = [groups[:1], *(groups[at : at + _GROUPS_AT_ONCE] for at in range(1, len(groups), _GROUPS_AT_ONCE))]
        for wave in waves:
            results = await asyncio.gather(
                *(self._submit_group(batch, positions, digest) for positions in wave), return_exceptions=True
            )
            if error := next(filter(None, results), None):
                if not batch.job_ids or not isinstance(error, CeruleanError):
                    raise error
                raise PartialSubmitError(
                    Message(
                        f"only {len(batch.job_ids)} of {len(batch.specs)} jobs were submitted; repeat the call with ",
                        key_hint(batch.key),
                        " for the rest. ",
                        error,
                    ),
                    batch.key,
                    [batch.job_ids.get(position) for position in range(len(batch.specs))],
                ) from error
        return [batch.job_ids[position] for position in range(len(batch.specs))]

    async def _submit_group(self, batch: Batch, positions: Sequence[int], digest: str) -> None:
        """The records say how the jobs were split, so a repeat follows them even if the site's limits have changed."""
        facts = await self._facts()
        size = facts.site.max_array_size if _fits_arrays(batch.specs[positions[0]]) else 1
        if batch.max_running:
            size = min(size, await _mean_run(batch.specs, positions))
        throttle = Throttle(len(positions), batch.max_running, size)
        start = 0
        while start < len(positions):
            turn = throttle.next_turn()
            chosen = _fitting(batch.specs, positions[start : start + min(size, turn.most_jobs)])
            order = Order(
                key=batch.key,
                fingerprint=digest,
                specs=[batch.specs[position] for position in chosen],
                positions=chosen,
                max_running=turn.max_running,
                earlier=turn.earlier,
            )
            batch.claimed.add(chosen[0])
            try:
                record = await Placement(self._settler, order, facts).carry_out()
            except QueueFullError:
                if len(chosen) == 1:
                    raise
                size = len(chosen) // 2  # An array larger than the site's cap would never fit, however long we waited.
                continue
            async for task, position in cooperatively(enumerate(positions[start : start + record.header.count])):
                batch.job_ids[position] = self._cluster.dialect.format_id(self._store.job_of(record, task))
            throttle.note(record)
            start += record.header.count

    async def find(self, key: str) -> Record | None:
        """The key's record, if it has a job. A submit that is under way is waited for."""
        deadline, pauses = time.monotonic() + self._cluster.settings.submit_timeout, Backoff(0.1, 2)
        while (record := await self._store.by_key(key)) and not record.owner:
            if (await self._settler.call("cr_resume", record)).kind == "idle":
                await self._settler.adopt(record)
                break
            if time.monotonic() > deadline:
                raise SubmitUnsettledError(
                    Message("a submit with ", key_hint(key), " is still under way; ask again later"), key
                )
            await asyncio.sleep(pauses.next())
        return record if record and record.has_job else None

    async def abandon(self, key: str, positions: Sequence[int]) -> list[JobRef]:
        """Make sure that no further job comes of an interrupted call, and return those that did."""
        await self._settler.bar(key, positions)
        records = await asyncio.gather(*(self._abandon(key, position) for position in positions))
        return [
            JobRef(self._store.job_of(record, task), record.tag)
            for record in records
            if record and record.has_job
            for task in range(record.header.count)
        ]

    async def _abandon(self, key: str, position: int) -> Record | None:
        record = await self._store.by_key(key, position)
        if record and not record.owner:
            with contextlib.suppress(*TRANSIENT_ERRORS):
                await self._settler.adopt(record)
        if record and not record.owner:
            await self._settler.give_up(record)
        return record


async def _group(specs: Sequence[JobSpec]) -> list[list[int]]:
    """By the resources as they were written, which no later release reads otherwise: keys depend on the groups."""
    groups: dict[object, list[int]] = {}
    async for position, spec in cooperatively(enumerate(specs)):
        groups.setdefault(spec.as_written.resources, []).append(position)
    return list(groups.values())


def _fits_arrays(spec: JobSpec) -> bool:
    """Schedulers differ too much in what they do when an array's tasks share one of their files."""
    files = filter(None, (spec.resources.system_out_file, spec.resources.system_err_file))
    return not spec.resources.bars_arrays and all(path == "/dev/null" or differs_by_task(path) for path in files)


def _fitting(specs: Sequence[JobSpec], positions: Sequence[int]) -> Sequence[int]:
    """As many of the first as can share an array."""
    first, size = specs[positions[0]], 0
    if not _fits_arrays(first):
        return positions[:1]
    for count, position in enumerate(positions):
        if size > _MAX_ARRAY_BYTES or not _can_share_array(first, specs[position]):
            return positions[:count]
        size += specs[position].size
    return positions


def _can_share_array(one: JobSpec, other: JobSpec) -> bool:
    """An array has one name for each of the scheduler's files, which can depend on a job's name and directory."""
    return one.resources == other.resources and all(
        (one.name == other.name or Placeholder.NAME not in used_in(path))
        and (one.working_directory == other.working_directory or path.startswith(("/", "~/")))
        for path in (one.resources.system_out_file, one.resources.system_err_file)
        if path
    )


async def _mean_run(specs: Sequence[JobSpec], positions: Sequence[int]) -> int:
    """How many jobs in a row can share an array, on average. A throttle must know whether to expect small arrays."""
    runs, size = 1, 0
    async for before, position in cooperatively(itertools.pairwise(positions)):
        size += specs[before].size
        if size > _MAX_ARRAY_BYTES or not _can_share_array(specs[before], specs[position]):
            runs, size = runs + 1, 0
    return len(positions) // runs
