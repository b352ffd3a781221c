"""Asking the scheduler about jobs by id: its accounting, and the lines that it leaves in their logs."""

import collections
from collections.abc import Iterable, Sequence

from cerulean_async.concurrency import Batcher, cooperatively, in_thread_if_large
from cerulean_async.errors import CeruleanError, DeadlineError, OutputLimitError, SchedulerUnavailableError
from cerulean_async.log import log
from cerulean_async.schedulers.dialects import Answer, HistoryQuery, JobId, Phase, Reply, merge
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
        self._accounts: Batcher[list[HistoryQuery], dict[JobId, float] | None] = Batcher(
            connection.tasks, self._ask_accounts, capacity=_CAPACITY, weight=len
        )

    async def add_to_evidence(self, lookups: Sequence[JobLookup], need: Need) -> None:
        if need is Need.ACCOUNTS:
            await self._add_accounts(lookups)
            return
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

    async def _add_accounts(self, lookups: Sequence[JobLookup]) -> None:
        seconds = await self._accounts.call([_query(lookup, Need.ACCOUNTS) for lookup in lookups])
        for lookup in lookups:
            lookup.evidence.accounts_asked = True
            lookup.evidence.accounts_answered = seconds is not None
            lookup.evidence.accounted_cpu_time = seconds.get(lookup.ref.job) if seconds else None

    async def _ask_accounts(self, batches: list[list[HistoryQuery]]) -> list[dict[JobId, float] | None]:
        """The CPU times, or `None` if there is no answer. No ending waits for a second try."""
        queries = [query for batch in batches for query in batch]
        dialect = self._connection.dialect
        try:
            seconds = dialect.parse_cpu_times(await self._replies(dialect.cpu_time_commands(queries)), queries)
        except (SchedulerUnavailableError, DeadlineError, OutputLimitError) as error:
            log.debug("The accounts gave no CPU times: %s", error)
            return [None] * len(batches)
        return [seconds] * len(batches)

    async def _replies(self, commands: Sequence[str], paths: Iterable[str] = ()) -> Sequence[Reply]:
        # A command behind `cr_bounded` ends before the request does, so that the others' answers still arrive.
        seconds = round(self._connection.settings.command_timeout / 2) or 1
        bounded = f'cr_bounded() {{ timeout -k 1 {seconds} "$@"; }}\n'
        return (await self._connection.ask_scheduler([bounded + each for each in commands], paths=paths)).replies

    async def _serve(self, batches: list[list[HistoryQuery]]) -> list[Answer]:
        return [await self._ask([query for batch in batches for query in batch])] * len(batches)

    async def _ask(self, queries: Sequence[HistoryQuery]) -> Answer:
        commands = self._connection.dialect.history_commands(queries)
        if not commands:
            return Answer([])
        logs = filter(None, map(self._connection.dialect.log_file, queries))
        try:
            replies = await self._replies(commands, logs)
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
