"""The jobs on record: listing them, and clearing them away."""

import contextlib
from collections.abc import Iterable, Sequence

from cerulean_async.concurrency.batching import Batcher
from cerulean_async.concurrency.pacing import cooperatively
from cerulean_async.errors import CeruleanError, RecordError, UnknownJobError
from cerulean_async.jobs.info import JobStatus
from cerulean_async.log import log
from cerulean_async.schedulers.engine.record.changes import Changes
from cerulean_async.schedulers.engine.record.format import Record, TaskRecord
from cerulean_async.schedulers.engine.record.store import FailedReadError, TaskAddress
from cerulean_async.schedulers.engine.status.observation import JobRef, Observation
from cerulean_async.schedulers.engine.submit.at_most_once import Settler
from cerulean_async.schedulers.shell import shell_code

_LIST_PARENTS = """cd "$cr_root/jobs" || exit 0
for folder in *; do cr_reopen "$folder"; [[ -f $folder/parents ]] && echo "$folder/parents"; done |
xargs grep -sHo '^[0-9a-f]\\{20\\}' | uniq"""
_CHUNK = 5000
_ABANDONED_AFTER = 3600  # No submit is under way for so long.


class Archive:
    def __init__(self, settler: Settler) -> None:
        self._settler, self._surveyor, self._store = settler, settler.surveyor, settler.surveyor.store
        self._forgettings: Batcher[Observation, bool] = Batcher(self._surveyor.cluster.tasks, self._forget)

    async def list_jobs(self) -> list[Observation]:
        return await self._sightings(await self._records((await self._store.tags())[0]))

    async def first_of(self, record: Record) -> Observation | None:
        """Its first task that has not been forgotten."""
        with contextlib.suppress(UnknownJobError):
            if (first := await self._surveyor.look(JobRef(self._store.job_of(record, 0), record.tag))).entry:
                return first
        return next(iter(await self._sightings([record])), None)

    async def forget(self, target: JobRef) -> bool:
        sighting = await self._surveyor.look(target)
        return sighting.ending is not None and await self._forgettings.call(sighting)

    async def prune(self, age: float) -> list[Observation]:
        tags, now = await self._store.tags()
        records = await self._records(tags)
        old = [each for each in await self._sightings(records) if each.ending and _ended_at(each, now) <= now - age]
        forgotten, errors = await self._remove(old)
        if errors and not forgotten:
            raise next(iter(errors.values()))
        for tag, error in errors.items():
            log.warning("Could not remove the record %s: %s", tag, error)
        for record in records:  # Left by submits that were never settled.
            if not record.has_job and (record.submitted_at or 0) < now - max(age, _ABANDONED_AFTER):
                await self._settler.give_up(record)
        functions = shell_code("record.sh", "login/discard.sh")
        await self._store.run(f"{functions}cr_discard_empty {_ABANDONED_AFTER // 60}", "written")
        return forgotten

    async def _records(self, tags: Sequence[str]) -> list[Record]:
        """Oldest first. One that is damaged does not hide the others."""
        records = []
        for start in range(0, len(tags), _CHUNK):
            found, _ = await self._store.read([TaskAddress(f"jobs/{tag}") for tag in tags[start : start + _CHUNK]])
            for entry in found:
                if isinstance(entry, RecordError):
                    _pass_over(entry)
                elif entry:
                    records.append(entry.record)
        if unsettled := [record for record in records if not record.owner]:
            listing = await self._surveyor.queue.fresh_listing()
            for record in unsettled:
                if listing.tagged(record.tag):
                    await self._settler.adopt(record)
        return sorted(
            records, key=lambda record: (record.submitted_at or 0, len(record.owner or ""), record.owner or "")
        )

    async def _sightings(self, records: Iterable[Record]) -> list[Observation]:
        """Of their tasks, less those that have been forgotten."""
        tasks = ((record, task) for record in records if record.has_job for task in range(record.header.count))
        targets = [JobRef(self._store.job_of(record, task), record.tag) async for record, task in cooperatively(tasks)]
        sightings = []
        for result in await self._surveyor.survey(targets, certain=False):
            if isinstance(result, RecordError):
                _pass_over(result)
            elif isinstance(result, Observation):
                sightings += [result] * (result.entry is not None)
            elif not isinstance(result, UnknownJobError):
                raise result
        return sightings

    async def _forget(self, finished: list[Observation]) -> Sequence[bool | CeruleanError]:
        removed, errors = await self._remove(finished)
        gone = {sighting.job for sighting in removed}
        return [errors.get(sighting.tag or "", sighting.job in gone) for sighting in finished]

    async def _remove(self, finished: Sequence[Observation]) -> tuple[list[Observation], dict[str, RecordError]]:
        """Those that are gone, and by tag why others could not be removed."""
        needed = await self._parents_of_unfinished({sighting.tag for sighting in finished if sighting.tag})
        removed, by_tag = [], dict[str, dict[int, TaskRecord]]()
        for sighting in finished:
            if (entry := sighting.entry) and (entry.record.tag, entry.task) not in needed:
                removed.append(sighting)
                by_tag.setdefault(entry.record.tag, {})[entry.task] = entry
        if not removed:
            return [], {}
        changes = Changes("login/discard.sh")
        for entries in by_tag.values():
            self._add_removal(changes, entries)
        _, errors = await self._store.write(changes)
        return [sighting for sighting in removed if sighting.tag not in errors], errors

    def _add_removal(self, changes: Changes, entries: dict[int, TaskRecord]) -> None:
        record = next(iter(entries.values())).record
        pointers = record.key_file, self._store.job_of(record, 0).number
        if len(entries) == record.header.count:
            changes.call("cr_discard", record, *pointers)
        else:
            changes.call_for_tasks("cr_forget", record, *pointers, record.header.count, tasks=list(entries))

    async def _parents_of_unfinished(self, tags: set[str]) -> set[tuple[str, int]]:
        if not tags:
            return set()
        trip = await self._store.run(_LIST_PARENTS, "read")
        pairs = (line.split("/parents:") for line in trip.replies[0].stdout.splitlines())
        children = await self._records(list({child for child, parent in pairs if parent in tags}))
        unfinished = {child.tag for child in children if not child.owner}
        unfinished |= {
            found.tag or "" for found in await self._sightings(children) if found.status is not JobStatus.DONE
        }
        return {(parent.tag, parent.task) for child in children if child.tag in unfinished for parent in child.parents}


def _pass_over(error: RecordError) -> None:
    if isinstance(error, FailedReadError):
        raise error
    log.warning("Passing over a job: %s", error)


def _ended_at(sighting: Observation, now: int) -> int:
    """The time is by a node's clock, so it is kept between two that login nodes have noted."""
    ended_at = (sighting.ending and sighting.ending.ended_at) or 0
    if entry := sighting.entry:
        return min(max(ended_at, entry.record.submitted_at or 0), entry.events.noted_at or now)
    return ended_at
