"""Doing what the rules ask for: writing to the record, and removing jobs that will never run."""

import collections
from collections.abc import Sequence

from cerulean_async.errors import TRANSIENT_ERRORS, RecordError
from cerulean_async.jobs import Outcome
from cerulean_async.log import log
from cerulean_async.schedulers.engine.queue import SchedulerQueue
from cerulean_async.schedulers.engine.record import Changes, Miss, Record, RecordStore, TaskEntry, TaskName
from cerulean_async.schedulers.engine.status.evidence import Decision, Effect
from cerulean_async.schedulers.engine.status.records import JobLookup

_TASKS_PER_LINE = 300  # A longer line would take two writes, and another could come between them.


class EffectRunner:
    """Carries out decisions. The answers are true even if this fails, and the next check tries again."""

    def __init__(self, queue: SchedulerQueue, store: RecordStore) -> None:
        self._queue = queue
        self._store = store
        self.unwritten: dict[TaskName, Sequence[Miss]] = {}
        """The misses of tasks whose record is too full or protected to hold them."""

    async def carry_out(self, decided: Sequence[tuple[JobLookup, Decision]]) -> None:
        changes = Changes()
        misses = _add_misses(changes, decided)
        for lookup, decision in decided:
            if entry := lookup.evidence.entry:
                _add_notes(changes, entry, decision)
                if Effect.NOTE_ACCOUNTS in decision.effects:
                    seconds = lookup.evidence.accounted_cpu_time
                    changes.note(entry, "accounted", "-" if seconds is None else str(seconds))
        failed_tags = await self._write(changes)
        for (tag, task), remaining in misses.items():
            if tag in failed_tags or (remaining and (tag, task) in self.unwritten):
                self.unwritten[tag, task] = remaining
            else:
                self.unwritten.pop((tag, task), None)
        await self._remove([lookup for lookup, decision in decided if Effect.REMOVE in decision.effects])

    async def _write(self, changes: Changes) -> set[str]:
        """Make the changes, and return the tags for which some failed."""
        if not changes.records:
            return set()
        try:
            _, errors = await self._store.write(changes)
        except (RecordError, *TRANSIENT_ERRORS) as error:
            log.warning("Could not write to the record: %s", error)
            return set(changes.records)
        if errors:
            log.warning("Could not write to the record: %s", next(iter(errors.values())))
        return set(errors)

    async def _remove(self, lookups: Sequence[JobLookup]) -> None:
        try:
            if lookups:
                await self._queue.remove([lookup.ref.job for lookup in lookups])
        except TRANSIENT_ERRORS as error:
            log.warning("Could not remove jobs that will never run: %s", error)


def _add_misses(changes: Changes, decided: Sequence[tuple[JobLookup, Decision]]) -> dict[TaskName, Sequence[Miss]]:
    """Add the lines for new misses, and flag the records that have any. Return the misses of each task that changes."""
    records: dict[str, Record] = {}
    misses: dict[TaskName, Sequence[Miss]] = {}
    tasks_by_line: dict[tuple[str, Miss, int], list[int]] = collections.defaultdict(list)
    for lookup, decision in decided:
        entry = lookup.evidence.entry
        if not entry or not (decision.miss or Effect.CLEAR_MISSES in decision.effects):
            continue
        records[entry.record.tag] = entry.record
        misses[entry.name] = []
        if decision.miss:
            misses[entry.name] = [*lookup.evidence.misses, decision.miss]
            tasks_by_line[entry.record.tag, decision.miss, entry.record.times_found[entry.task]].append(entry.task)
    for (tag, task), remaining in misses.items():
        records[tag].misses[task] = list(remaining)
    for record in records.values():
        changes.call("cr_flag_missed" if _has_open_misses(record) else "cr_unflag_missed", record)
    for (tag, miss, times_found), tasks in tasks_by_line.items():
        for start in range(0, len(tasks), _TASKS_PER_LINE):
            changes.call("cr_note", records[tag], miss.line(tasks[start : start + _TASKS_PER_LINE], times_found))
        changes.call("cr_check_notes", records[tag])
    return misses


def _add_notes(changes: Changes, entry: TaskEntry, decision: Decision) -> None:
    if Effect.CLEAR_MISSES in decision.effects:
        changes.call("cr_note", entry.record, f"found {entry.task}")
    if Effect.NOTE_ENDING in decision.effects and decision.ending:
        changes.note(entry, "end", decision.ending.details())
    if Effect.REMOVE in decision.effects and entry.may_run_again:  # Its removal must not be taken for a requeue.
        changes.note(entry, "cancel")
    has_ended = Effect.NOTE_ENDING in decision.effects or (decision.miss and decision.miss.ending)
    if has_ended and not entry.events.receipt:  # Otherwise the job has told the other processes itself.
        changes.announce(entry)


def _has_open_misses(record: Record) -> bool:
    """Whether some task has misses that must be cleared if it is seen alive, as they could make it `LOST`."""
    last_endings = (misses[-1].ending for misses in record.misses.values() if misses)
    return any(ending is None or ending.outcome is Outcome.LOST for ending in last_endings)
