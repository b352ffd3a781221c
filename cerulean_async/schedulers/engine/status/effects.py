"""Doing what the rules ask for: writing to the record, and removing jobs that will never run."""

import collections
from collections.abc import Sequence

from cerulean_async.errors import TRANSIENT_ERRORS, RecordError
from cerulean_async.jobs.info import Outcome
from cerulean_async.log import log
from cerulean_async.schedulers.engine.record.changes import Changes
from cerulean_async.schedulers.engine.record.format import Miss, Record, TaskName, TaskRecord
from cerulean_async.schedulers.engine.record.store import RecordStore
from cerulean_async.schedulers.engine.status.evidence import Decision, Effect
from cerulean_async.schedulers.engine.status.listing import SchedulerQueue
from cerulean_async.schedulers.engine.status.records import Question

_TASKS_PER_LINE = 300  # A longer line would take two writes, and another could come between them.


class Effects:
    """Carries out decisions. The answers are true whether or not this works, and the next look would try again."""

    def __init__(self, queue: SchedulerQueue, store: RecordStore) -> None:
        self._queue, self._store = queue, store
        self.unwritten: dict[TaskName, Sequence[Miss]] = {}
        """The misses of tasks whose record is too full or protected to hold them."""

    async def carry_out(self, decided: Sequence[tuple[Question, Decision]]) -> None:
        changes = Changes()
        records: dict[str, Record] = {}
        misses: dict[TaskName, Sequence[Miss]] = {}
        missed: dict[tuple[str, Miss, int], list[int]] = collections.defaultdict(list)
        for question, decision in decided:
            if not (entry := question.evidence.entry):
                continue
            tag = entry.record.tag
            if decision.miss:
                missed[tag, decision.miss, entry.record.times_found[entry.task]].append(entry.task)
                misses[entry.name], records[tag] = [*question.evidence.misses, decision.miss], entry.record
            elif Effect.CLEAR_MISSES in decision.effects:
                misses[entry.name], records[tag] = [], entry.record
        for (tag, task), remaining in misses.items():
            records[tag].misses[task] = list(remaining)
        for record in records.values():
            changes.call("cr_flag_missed" if _awaits_sighting(record) else "cr_unflag_missed", record)
        for (tag, miss, times_found), tasks in missed.items():
            for start in range(0, len(tasks), _TASKS_PER_LINE):
                changes.call("cr_note", records[tag], miss.line(tasks[start : start + _TASKS_PER_LINE], times_found))
            changes.call("cr_check_notes", records[tag])
        for question, decision in decided:
            if question.evidence.entry:
                _add_notes(changes, question.evidence.entry, decision)

        failed = await self._write(changes)
        for name, remaining in misses.items():
            if name[0] in failed or (remaining and name in self.unwritten):
                self.unwritten[name] = remaining
            else:
                self.unwritten.pop(name, None)
        await self._remove([question for question, decision in decided if Effect.REMOVE in decision.effects])

    async def _write(self, changes: Changes) -> set[str]:
        """The tags whose changes did not all work."""
        if not changes.tags:
            return set()
        try:
            _, errors = await self._store.write(changes)
        except (RecordError, *TRANSIENT_ERRORS) as error:
            log.warning("Could not write to the record: %s", error)
            return changes.tags
        if errors:
            log.warning("Could not write to the record: %s", next(iter(errors.values())))
        return set(errors)

    async def _remove(self, questions: Sequence[Question]) -> None:
        try:
            if questions:
                await self._queue.remove([question.target.job for question in questions])
        except TRANSIENT_ERRORS as error:
            log.warning("Could not remove jobs that will never run: %s", error)


def _add_notes(changes: Changes, entry: TaskRecord, decision: Decision) -> None:
    if Effect.CLEAR_MISSES in decision.effects:
        changes.call("cr_note", entry.record, f"found {entry.task}")
    if Effect.NOTE_ENDING in decision.effects and decision.ending:
        changes.note(entry, "end", decision.ending.details())
    if Effect.REMOVE in decision.effects and entry.may_run_again:  # So that its removal does not pass for a new run.
        changes.note(entry, "cancel")
    is_news = Effect.NOTE_ENDING in decision.effects or (decision.miss and decision.miss.ending)
    if is_news and not entry.events.receipt:  # Otherwise the job has told the other processes itself.
        changes.announce(entry)


def _awaits_sighting(record: Record) -> bool:
    """Whether some task has misses that would do harm if it were seen alive and they stayed."""
    last_endings = (misses[-1].ending for misses in record.misses.values() if misses)
    return any(ending is None or ending.outcome is Outcome.LOST for ending in last_endings)
