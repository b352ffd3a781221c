"""From `after` to what the scheduler and the wrapper are told."""

import asyncio
import collections
from collections.abc import Sequence

import attrs

from cerulean_async.errors import CeruleanError, InvalidInputError
from cerulean_async.jobs.info import Outcome
from cerulean_async.jobs.spec import MAX_LIST_SIZE
from cerulean_async.schedulers.dialects.base import WHOLE, Dialect, JobId, Phase
from cerulean_async.schedulers.engine.record.format import Record
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation
from cerulean_async.schedulers.engine.status.reader import StatusReader


@attrs.define
class Dependencies:
    after: list[JobId] = attrs.Factory(list)
    """The parents that are unfinished. Schedulers mistake the others, each in its own way."""
    behind: list[JobId] = attrs.Factory(list)
    behind_tags: list[str] = attrs.Factory(list)
    parents: str = ""
    """The record's file of that name."""
    depth: int = 0
    doomed: bool = False


async def resolve(surveyor: StatusReader, after: Sequence[str], earlier: Sequence[Record]) -> Dependencies:
    """`earlier` are the submissions that must have ended first, so that a throttle holds for them all."""
    dependencies, dialect, store = Dependencies(), surveyor.cluster.dialect, surveyor.store
    if earlier:
        listing = await surveyor.queue.fresh_listing()
        for record in earlier:
            rows = listing.tagged(record.tag)
            if any(row.phase is not Phase.ENDED for row in rows) or (not rows and listing.flaw):
                dependencies.behind.append(
                    store.job_of(record, 0) if record.header.count == 1 else store.native(record, WHOLE)
                )
                dependencies.behind_tags.append(record.tag)
    targets = [JobRef(dialect.parse_id(job_id, "after")) for job_id in after]
    parents: Sequence[Observation | CeruleanError]
    if len(targets) > 100:
        parents = await surveyor.survey(targets)
    else:
        parents = await asyncio.gather(*map(surveyor.look, targets))
    named: collections.Counter[str] = collections.Counter()
    sizes, lines = {}, []
    for parent in parents:
        if isinstance(parent, CeruleanError):
            raise parent
        job_id, entry = dialect.format_id(parent.job), parent.entry
        failed = parent.ending is not None and parent.ending.outcome is not Outcome.SUCCEEDED
        dependencies.doomed |= failed
        if entry:
            lines.append(f"{entry.record.tag} {entry.task} {job_id}\n")
            dependencies.depth = max(dependencies.depth, entry.record.header.depth + 1)
            named[parent.job.number] += 1
            sizes[parent.job.number] = entry.record.header.count
        elif failed:
            lines.append(f"- 0 {job_id}\n")
            dependencies.depth = dependencies.depth or 1
        elif not parent.ending and not dialect.trusts_dependencies:
            raise InvalidInputError(
                "after", f"job {job_id} has no record, and {dialect.title} alone cannot tell whether it succeeds"
            )
        if not parent.ending:
            dependencies.after.append(parent.job)
    dependencies.parents = "".join(dict.fromkeys(lines))
    whole = {number for number, size in sizes.items() if named[number] == size > 1}
    jobs = (attrs.evolve(job, index=WHOLE) if job.number in whole else job for job in dependencies.after)
    dependencies.after = list(dict.fromkeys(jobs))
    _check_length(dependencies.after, dialect)
    return dependencies


def _check_length(parents: Sequence[JobId], dialect: Dialect) -> None:
    """The scheduler gets them as one argument, unless a gate does the waiting."""
    names = {job.number if dialect.waits_for_whole_arrays else dialect.format_id(job) for job in parents}
    if not dialect.gate and sum(len(name) + 1 for name in names) > MAX_LIST_SIZE:
        raise InvalidInputError(
            "after",
            f"names {len(names):,} unfinished jobs, whose ids are more than the {MAX_LIST_SIZE // 1024} KiB that "
            f"{dialect.title} can be given; name all the tasks of an array, or put jobs between that each await a part",
        )
