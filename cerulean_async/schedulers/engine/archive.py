"""The jobs on record: listing them, and clearing them away."""

import contextlib
from collections.abc import Iterable, Sequence

from cerulean_async.errors import CeruleanError, RecordError, UnknownJobError
from cerulean_async.jobs.info import JobStatus
from cerulean_async.schedulers.engine.batcher import Batcher
from cerulean_async.schedulers.engine.cluster import log
from cerulean_async.schedulers.engine.pacing import politely
from cerulean_async.schedulers.engine.placement import Settler
from cerulean_async.schedulers.engine.record import Record
from cerulean_async.schedulers.engine.sighting import Sighting, Target
from cerulean_async.schedulers.engine.store import Address, Entry

_CHUNK = 5000
_ABANDONED_AFTER = 3600  # No submit is under way for so long.


class Archive:
    def __init__(self, settler: Settler) -> None:
        self._settler, self._surveyor, self._store = settler, settler.surveyor, settler.surveyor.store
        self._forgettings: Batcher[Target, bool] = Batcher(self._surveyor.cluster.tasks, self._forget)

    async def list_jobs(self) -> list[Sighting]:
        return await self._sightings(await self._records((await self._store.tags())[0]))

    async def first_of(self, record: Record) -> Sighting | None:
        """Its first task that has not been forgotten."""
        with contextlib.suppress(UnknownJobError):
            if (first := await self._surveyor.look(Target(self._store.job_of(record, 0), record.tag))).entry:
                return first
        return next(iter(await self._sightings([record])), None)

    async def forget(self, target: Target) -> bool:
        return await self._forgettings.call(target)

    async def prune(self, age: float) -> list[Sighting]:
        tags, now = await self._store.tags()
        records = await self._records(tags)
        old = [
            sighting
            for sighting in await self._sightings(records)
            if sighting.ending and (sighting.ending.ended_at or 0) <= now - age
        ]
        forgotten = await self._remove(old)
        for record in records:  # Left by submits that were never settled.
            if not record.has_job and (record.submitted_at or 0) < now - max(age, _ABANDONED_AFTER):
                await self._settler.give_up(record)
        await self._surveyor.cluster.ask_files(  # Keys and folders that interrupted submits never came to fill.
            f'find "$cr_root"/{{keys,jobs}} -mindepth 1 -maxdepth 1 -empty -mmin +{_ABANDONED_AFTER // 60} -delete'
        )
        return forgotten

    async def _records(self, tags: Sequence[str]) -> list[Record]:
        """Oldest first. One that is damaged does not hide the others."""
        records = []
        for start in range(0, len(tags), _CHUNK):
            found, _ = await self._store.read([Address(f"jobs/{tag}") for tag in tags[start : start + _CHUNK]])
            for entry in found:
                if isinstance(entry, RecordError):
                    log.warning("Passing over a job: %s", entry)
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

    async def _sightings(self, records: Iterable[Record]) -> list[Sighting]:
        """Of their tasks, less those that have been forgotten."""
        tasks = ((record, task) for record in records if record.has_job for task in range(record.header.count))
        targets = [Target(self._store.job_of(record, task), record.tag) async for record, task in politely(tasks)]
        sightings = []
        for result in await self._surveyor.survey(targets):
            if isinstance(result, RecordError):
                log.warning("Passing over a job: %s", result)
            elif isinstance(result, Sighting):
                sightings += [result] * (result.entry is not None)
            elif not isinstance(result, UnknownJobError):
                raise result
        return sightings

    async def _forget(self, targets: list[Target]) -> Sequence[bool | CeruleanError]:
        found = await self._surveyor.survey(targets)
        finished = [result for result in found if isinstance(result, Sighting) and result.ending]
        gone = {sighting.job for sighting in await self._remove(finished)}
        return [result.job in gone if isinstance(result, Sighting) else result for result in found]

    async def _remove(self, finished: Sequence[Sighting]) -> list[Sighting]:
        needed = await self._parents_of_unfinished({sighting.tag for sighting in finished if sighting.tag})
        removed, by_tag = [], dict[str, dict[int, Entry]]()
        for sighting in finished:
            if (entry := sighting.entry) and (entry.record.tag, entry.task) not in needed:
                removed.append(sighting)
                by_tag.setdefault(entry.record.tag, {})[entry.task] = entry
        if removed:
            await self._store.write(map(self._removal_command, by_tag.values()), "discard.sh")
        return removed

    def _removal_command(self, entries: dict[int, Entry]) -> str:
        record = next(iter(entries.values())).record
        names = f"{record.tag} {record.key_file} {self._store.job_of(record, 0).number}"
        if len(entries) == record.header.count:
            return f"cr_discard {names}"
        return f"cr_forget {names} {record.header.count} {' '.join(map(str, entries))}"

    async def _parents_of_unfinished(self, tags: set[str]) -> set[tuple[str, int]]:
        if not tags:
            return set()
        search = "printf '%s\\0' */parents | xargs -0 grep -sHo '^[0-9a-f][0-9a-f]*' | uniq"
        trip = await self._store.run(f'cd "$cr_root/jobs" || exit 0\n{search}', "read")
        pairs = (line.split("/parents:") for line in trip.replies[0].stdout.splitlines())
        children = await self._records(list({child for child, parent in pairs if parent in tags}))
        unfinished = {child.tag for child in children if not child.owner}
        unfinished |= {
            found.tag or "" for found in await self._sightings(children) if found.status is not JobStatus.DONE
        }
        return {(parent.tag, parent.task) for child in children if child.tag in unfinished for parent in child.parents}
