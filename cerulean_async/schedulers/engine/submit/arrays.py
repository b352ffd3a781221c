"""Where `submit` and `submit_many` begin: completing the jobs, and splitting a list of them into native arrays."""

import asyncio
import itertools
from collections.abc import Sequence

import attrs

from cerulean_async.concurrency import cooperatively, in_thread_if_large, retry
from cerulean_async.errors import (
    CeruleanError,
    InvalidInputError,
    Message,
    PartialSubmitError,
    QueueFullError,
    SchedulerUnavailableError,
    key_hint,
)
from cerulean_async.jobs import JobSpec, fingerprint
from cerulean_async.log import log
from cerulean_async.schedulers.engine.connection import ClusterFacts
from cerulean_async.schedulers.engine.record import Record
from cerulean_async.schedulers.engine.submit import grouping, input_files, native_options, submission
from cerulean_async.schedulers.engine.submit.at_most_once import AtMostOnceSubmit, SubmitServices
from cerulean_async.schedulers.engine.submit.throttle import Throttle

_GROUPS_AT_ONCE = 256
_WARNINGS_REMEMBERED = 100


@attrs.define(repr=False)
class SubmitManyCall:
    """One call of `submit_many`, and how far it has come."""

    specs: Sequence[JobSpec]
    key: str
    max_running: int | None
    job_ids: dict[int, str] = attrs.Factory(dict)
    """By position, the ids so far."""
    claimed: set[int] = attrs.Factory(set)
    """The positions at which an array may have been made."""


class Submitter:
    """Plans the submissions that a call needs, and hands each to an `AtMostOnceSubmit`."""

    def __init__(self, services: SubmitServices) -> None:
        self._services = services
        self._connection = services.connection
        self._warned: set[str] = set()

    async def submit(self, spec: JobSpec, key: str) -> Record:
        facts = await self._facts()
        digest = fingerprint([spec])
        # A repeat must not run the `$(...)` of its options again, nor fail for what would stop a new job.
        record = await self._read_key(key) if spec.unexpanded or facts.probe.obstacle else None
        if not record or not record.has_job or record.header.fingerprint != digest:
            plan = submission.SubmitPlan(key=key, fingerprint=digest, specs=await self._complete([spec], key))
            record = await AtMostOnceSubmit(self._services, plan, facts).run()
        return record

    async def submit_many(self, call: SubmitManyCall) -> list[str]:
        groups = await grouping.group_by_resources(call.specs)
        if call.max_running and len(groups) > 1:
            raise InvalidInputError("max_running", "needs descriptions with equal resources")
        digest = await in_thread_if_large(500 * len(call.specs), lambda: fingerprint(call.specs))
        call.specs = await self._complete(call.specs, call.key)
        # The first group goes alone. It claims the key itself, so a conflict shows before anything else is sent.
        await self._submit_groups(call, groups[:1], digest)
        for start in range(1, len(groups), _GROUPS_AT_ONCE):
            await self._submit_groups(call, groups[start : start + _GROUPS_AT_ONCE], digest)
        return [call.job_ids[position] for position in range(len(call.specs))]

    async def _submit_groups(self, call: SubmitManyCall, groups: Sequence[Sequence[int]], digest: str) -> None:
        submits = (self._submit_group(call, positions, digest) for positions in groups)
        errors = [result for result in await asyncio.gather(*submits, return_exceptions=True) if result]
        if not errors:
            return
        if not call.job_ids or not isinstance(errors[0], CeruleanError):
            raise errors[0]
        problem = f"only {len(call.job_ids)} of {len(call.specs)} jobs were submitted; "
        message = Message(problem, "repeat the call with ", key_hint(call.key), " for the rest. ", errors[0])
        job_ids = [call.job_ids.get(position) for position in range(len(call.specs))]
        raise PartialSubmitError(message, call.key, job_ids) from errors[0]

    async def _submit_group(self, call: SubmitManyCall, positions: Sequence[int], digest: str) -> None:
        """Submit jobs with equal resources, one array after the other.

        Each record says how many jobs it has, so a repeat splits them as before even if the site's limits have changed.
        """
        facts = await self._facts()
        dialect = self._connection.dialect
        size = facts.probe.max_array_size if grouping.can_be_in_array(call.specs[positions[0]]) else 1
        if call.specs[positions[0]].resources.hold and not dialect.holds_tasks:
            size = 1
        if call.max_running:
            size = min(size, await grouping.mean_array_size(call.specs, positions))
        throttle = Throttle(len(positions), call.max_running, size)
        start = 0
        while start < len(positions):
            limits = throttle.next_limits()
            chosen = grouping.next_array(call.specs, positions[start : start + min(size, limits.max_jobs)])
            plan = submission.SubmitPlan(
                key=call.key,
                fingerprint=digest,
                specs=[call.specs[position] for position in chosen],
                positions=chosen,
                max_running=limits.max_running,
                earlier=limits.earlier,
            )
            call.claimed.add(chosen[0])
            try:
                record = await AtMostOnceSubmit(self._services, plan, facts).run()
            except QueueFullError:
                if len(chosen) == 1:
                    raise
                size = len(chosen) // 2  # An array larger than the site's cap would never fit, however long we waited.
                continue
            async for task, position in cooperatively(enumerate(positions[start : start + record.header.count])):
                call.job_ids[position] = dialect.format_id(record.job_id(task, dialect))
            throttle.add(record)
            start += record.header.count

    async def _complete(self, specs: Sequence[JobSpec], key: str) -> list[JobSpec]:
        """The jobs with their native options expanded. Each warning is logged once, however many submits cause it."""
        probe = (await self._facts()).probe
        completed = await native_options.complete(self._connection, probe, specs)
        error = await input_files.first_error(self._connection, completed)
        if error and not await self._read_key(key):  # A repeat gives its jobs, whatever has become of their inputs.
            raise error
        if len(self._warned) > _WARNINGS_REMEMBERED:
            self._warned.clear()
        for warning in itertools.chain(probe.warnings, *dict.fromkeys(spec.warnings for spec in completed)):
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        return completed

    async def _read_key(self, key: str) -> Record | None:
        return await retry(lambda: self._services.store.by_key(key), self._connection.settings.submit_timeout)

    async def _facts(self) -> ClusterFacts:
        """The probe is repeated through a scheduler's outage. But a host that cannot be reached is reported at once."""
        timeout = self._connection.settings.submit_timeout
        return await retry(self._connection.facts, timeout, on=(SchedulerUnavailableError,))
