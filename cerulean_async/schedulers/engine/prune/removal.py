"""Removing finished jobs from the record: the client's half of shell/login/discard.sh."""

from collections.abc import Sequence
from typing import NamedTuple

from cerulean_async.concurrency import cooperatively
from cerulean_async.errors import RecordError
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.prune.children import ChildFinder
from cerulean_async.schedulers.engine.record import Changes, Record, RecordStore
from cerulean_async.schedulers.shell import shell_code

ABANDONED_AFTER = 3600
"""No submit is under way for so many seconds."""
_FILES_PER_RECORD = 10
_FILES_PER_TASK = 3
_TAGS_PER_CALL = 200


class Tasks(NamedTuple):
    """Some tasks of one submission."""

    record: Record
    numbers: Sequence[int]


class Remover:
    """Removes finished tasks, but none that an unfinished job depends on."""

    def __init__(self, connection: Connection, store: RecordStore) -> None:
        self._connection = connection
        self._store = store

    async def remove(
        self, finished: Sequence[Tasks], finder: ChildFinder
    ) -> tuple[list[Tasks], dict[str, RecordError]]:
        """Return the tasks that were removed, and by tag the errors that kept others."""
        children = await finder.children_of([each.record for each in finished])
        changes = Changes("login/discard.sh")
        removable = []
        whole = []
        files = 0
        async for record, numbers in cooperatively(finished):
            tasks = [task for task in numbers if (record.tag, task) not in children.needed]
            if not tasks:
                continue
            removable.append(Tasks(record, tasks))
            files += _FILES_PER_RECORD + _FILES_PER_TASK * record.header.count
            if len(tasks) == record.header.count:
                whole.append(" ".join([record.tag, *self._pointers(record)]))
                continue
            changes.call_for_tasks("cr_forget", record, tasks=tasks)
            finished_children = children.finished.get(record.tag, [])
            for start in range(0, len(finished_children), _TAGS_PER_CALL):
                changes.call("cr_drop_children", record, *finished_children[start : start + _TAGS_PER_CALL])
            changes.call("cr_discard_if_forgotten", record, record.header.count, *self._pointers(record))
        if not removable:
            return [], {}
        changes.call_for_records("cr_discard_each", whole)
        _, errors = await self._store.write(changes, files)
        return [each for each in removable if each.record.tag not in errors], errors

    async def remove_leftovers(self, tags: Sequence[str], keys: int) -> None:
        """Remove what was interrupted long ago: any of these folders that has no record, and empty keys.

        `keys` is about how many keys there are to go through.
        """
        functions = shell_code("record.sh", "login/discard.sh")
        minutes = ABANDONED_AFTER // 60
        for start in range(0, len(tags), _TAGS_PER_CALL):
            some = " ".join(tags[start : start + _TAGS_PER_CALL])
            await self._store.run(f"{functions}cr_discard_leftovers {minutes} {some}", "written")
        await self._store.run(f"{functions}cr_discard_empty {minutes}", "written", files=keys)

    def _pointers(self, record: Record) -> list[str]:
        """The name of the record's file in `keys`, and then those that it may have in `ids`."""
        dialect = self._connection.dialect
        number = record.first_job_id(dialect).number
        hosts = record.attempt_hosts if dialect.bound_to_host else ()
        return [record.key_file, number, *(f"{number}@{host}" for host in hosts if "/" not in host)]
