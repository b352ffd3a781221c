"""Removing the records of finished jobs: `forget` and `prune`."""

from collections.abc import Sequence

from cerulean_async.concurrency import Batcher
from cerulean_async.errors import CeruleanError, RecordError
from cerulean_async.jobs import JobStatus
from cerulean_async.log import log
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.list_jobs import JobLister
from cerulean_async.schedulers.engine.record import Changes, RecordStore, TaskName, tasks_by_record
from cerulean_async.schedulers.engine.status import JobRef, Observation, StatusReader
from cerulean_async.schedulers.engine.submit.recovery import Recovery
from cerulean_async.schedulers.shell import shell_code

# It prints `CHILD/parents:PARENT` for the tags of each submission and its parents.
_LIST_PARENTS = """cd "$cr_root/jobs" || exit 0
for folder in *; do cr_reopen "$folder"; [[ -f $folder/parents ]] && echo "$folder/parents"; done |
xargs grep -sHo '^[0-9a-f]\\{20\\}' | uniq"""
_ABANDONED_AFTER = 3600  # No submit is under way for so many seconds.


class Pruner:
    """Removes records, but never that of a job that is unfinished, or that an unfinished job depends on."""

    def __init__(
        self, connection: Connection, store: RecordStore, status: StatusReader, recovery: Recovery, lister: JobLister
    ) -> None:
        self._connection = connection
        self._store = store
        self._status = status
        self._recovery = recovery
        self._lister = lister
        self._removals: Batcher[Observation, bool] = Batcher(connection.tasks, self._forget_batch)

    async def forget(self, ref: JobRef) -> bool:
        observation = await self._status.observe(ref)
        return observation.ending is not None and await self._removals.call(observation)

    async def prune(self, age: float) -> list[Observation]:
        """Forget the jobs that ended at least `age` seconds ago, and return them."""
        tags, now = await self._store.tags()
        records = await self._lister.read_records(tags)
        old = [job for job in await self._lister.jobs_of(records) if job.ending and _ended_at(job, now) <= now - age]
        forgotten, errors = await self._remove(old)
        if errors and not forgotten:
            raise next(iter(errors.values()))
        for tag, error in errors.items():
            log.warning("Could not remove the record %s: %s", tag, error)
        # Interrupted submits leave records without a job, and folders without a record.
        for record in records:
            if not record.has_job and (record.submitted_at or 0) < now - max(age, _ABANDONED_AFTER):
                await self._recovery.give_up(record)
        functions = shell_code("record.sh", "login/discard.sh")
        await self._store.run(f"{functions}cr_discard_empty {_ABANDONED_AFTER // 60}", "written")
        return forgotten

    async def _forget_batch(self, finished: list[Observation]) -> Sequence[bool | CeruleanError]:
        removed, errors = await self._remove(finished)
        gone = {observation.job for observation in removed}
        return [errors.get(observation.tag or "", observation.job in gone) for observation in finished]

    async def _remove(self, finished: Sequence[Observation]) -> tuple[list[Observation], dict[str, RecordError]]:
        """Return the jobs that were removed, and by tag the errors that kept others."""
        needed = await self._parents_of_unfinished({job.tag for job in finished if job.tag})
        removable = [job for job in finished if job.entry and job.entry.name not in needed]
        if not removable:
            return [], {}
        changes = Changes("login/discard.sh")
        for record, tasks in tasks_by_record(job.entry for job in removable if job.entry):
            number = record.first_job_id(self._connection.dialect).number
            if len(tasks) == record.header.count:
                changes.call("cr_discard", record, record.key_file, number)
            else:
                changes.call_for_tasks("cr_forget", record, record.key_file, number, record.header.count, tasks=tasks)
        _, errors = await self._store.write(changes)
        return [job for job in removable if job.tag not in errors], errors

    async def _parents_of_unfinished(self, tags: set[str]) -> set[TaskName]:
        """The parents of the unfinished children of these submissions."""
        if not tags:
            return set()
        trip = await self._store.run(_LIST_PARENTS, "read")
        pairs = (line.split("/parents:") for line in trip.replies[0].stdout.splitlines())
        children = await self._lister.read_records(list({child for child, parent in pairs if parent in tags}))
        unfinished = {job.tag for job in await self._lister.jobs_of(children) if job.status is not JobStatus.DONE}
        return {
            (parent.tag, parent.task)
            for child in children
            if not child.owner or child.tag in unfinished
            for parent in child.parents
        }


def _ended_at(job: Observation, now: int) -> int:
    """When the job ended. A node's clock may be wrong, so this stays between two times that login nodes have noted."""
    ended_at = (job.ending.ended_at if job.ending else None) or 0
    if job.entry:
        return min(max(ended_at, job.entry.record.submitted_at or 0), job.entry.events.noted_at or now)
    return ended_at
