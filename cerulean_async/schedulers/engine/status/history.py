"""Asking the scheduler about jobs by id: its accounting, and the lines that it leaves in their logs."""

import collections
from collections.abc import Sequence

from cerulean_async.concurrency import Batcher, cooperatively, in_thread_if_large
from cerulean_async.errors import CeruleanError, DeadlineError, OutputLimitError, SchedulerUnavailableError
from cerulean_async.schedulers.dialects import Answer, HistoryQuery, Phase, merge
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.status.evidence import Need
from cerulean_async.schedulers.engine.status.records import JobLookup

_CAPACITY = 2000


class History:
    """Adds history to the evidence. Logs and accounting have a batcher each, so slow accounting holds up no log."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._requests: dict[Need, Batcher[list[HistoryQuery], Answer]] = {
            need: Batcher(connection.tasks, self._serve, capacity=_CAPACITY, weight=len)
            for need in (Need.LOG, Need.HISTORY)
        }

    async def add_to_evidence(self, lookups: Sequence[JobLookup], need: Need) -> None:
        answer = await self._requests[need].call([_query(lookup, need) for lookup in lookups])
        waiting = collections.defaultdict(list)
        for lookup in lookups:
            job = lookup.ref.job
            lookup.evidence.history = []
            lookup.evidence.history_flaw = answer.flaw_for(job.number)
            waiting[job.number, job.index].append(lookup)
        async for row in cooperatively(answer.rows):
            for lookup in (each for index in row.indices for each in waiting.get((row.number, index), ())):
                if row.tag is None or lookup.ref.tag in (None, row.tag):
                    lookup.evidence.history = [*(lookup.evidence.history or ()), row]

    async def _serve(self, batches: list[list[HistoryQuery]]) -> list[Answer]:
        return [await self._ask([query for batch in batches for query in batch])] * len(batches)

    async def _ask(self, queries: Sequence[HistoryQuery]) -> Answer:
        commands = self._connection.dialect.history_commands(queries)
        if not commands:
            return Answer([])
        # A command behind `cr_bounded` ends before the request does, so that the others' answers still arrive.
        seconds = round(self._connection.settings.command_timeout / 2) or 1
        bounded = f'cr_bounded() {{ timeout -k 1 {seconds} "$@"; }}\n'
        logs = filter(None, map(self._connection.dialect.log_file, queries))
        try:
            replies = (await self._connection.ask_scheduler([bounded + each for each in commands], paths=logs)).replies
            size = sum(len(reply.stdout) for reply in replies)
            return await in_thread_if_large(size, lambda: self._connection.dialect.parse_history(replies, queries))
        except (SchedulerUnavailableError, DeadlineError) as error:
            return _unanswered(error)
        except OutputLimitError:
            if len(queries) == 1:
                return _unanswered(SchedulerUnavailableError("its history is too long to read"))
            halves = (queries[: len(queries) // 2], queries[len(queries) // 2 :])
            return merge([(await self._ask(half), [query.job.number for query in half]) for half in halves])


def _unanswered(error: CeruleanError) -> Answer:
    return Answer([], SchedulerUnavailableError(f"the scheduler did not say how the job ended: {error}"))


def _query(lookup: JobLookup, need: Need) -> HistoryQuery:
    job, entry, row = lookup.ref.job, lookup.evidence.entry, lookup.evidence.row
    if not entry:
        return HistoryQuery(job)
    return HistoryQuery(
        job,
        folder=entry.folder,
        log=entry.log,
        alias=entry.events.alias,
        log_only=need is Need.LOG,
        stuck=bool(row and row.phase is Phase.STUCK),
    )
