"""Asking the scheduler about jobs by id: its accounts, and the lines that it leaves in their logs."""

import collections
from collections.abc import Sequence

from cerulean_async.concurrency.batching import Batcher
from cerulean_async.concurrency.pacing import cooperatively, in_thread_if_large
from cerulean_async.errors import CeruleanError, DeadlineError, OutputLimitError, SchedulerUnavailableError
from cerulean_async.schedulers.dialects.base import Answer, HistoryQuery, Phase, Row
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.status.evidence import Need
from cerulean_async.schedulers.engine.status.records import Question

_CAPACITY = 2000


class History:
    """Adds history to the evidence. Logs and accounts have a request each, so that slow accounts hold up no log."""

    def __init__(self, cluster: Connection) -> None:
        self._cluster = cluster
        self._requests: dict[Need, Batcher[list[HistoryQuery], Answer]] = {
            need: Batcher(cluster.tasks, self._serve, capacity=_CAPACITY, weight=len)
            for need in (Need.LOG, Need.HISTORY)
        }

    async def consult(self, questions: Sequence[Question], need: Need) -> None:
        answer = await self._requests[need].call([_inquiry(question, need) for question in questions])
        waiting = collections.defaultdict(list)
        for question in questions:
            job = question.target.job
            question.evidence.history, question.evidence.history_flaw = [], answer.flaw_for(job.number)
            waiting[job.number, job.index].append(question)
        async for row in cooperatively(answer.rows):
            for question in (each for index in row.indices for each in waiting.get((row.number, index), ())):
                if row.tag is None or question.target.tag in (None, row.tag):
                    question.evidence.history = [*(question.evidence.history or ()), row]

    async def _serve(self, batches: list[list[HistoryQuery]]) -> list[Answer]:
        return [await self._ask([inquiry for batch in batches for inquiry in batch])] * len(batches)

    async def _ask(self, inquiries: Sequence[HistoryQuery]) -> Answer:
        commands = self._cluster.dialect.history_commands(inquiries)
        if not commands:
            return Answer([])
        # A command behind `cr_bounded` ends before the request does, so that the others' answers still arrive.
        bounded = f'cr_bounded() {{ timeout -k 1 {round(self._cluster.settings.command_timeout / 2) or 1} "$@"; }}\n'
        logs = filter(None, map(self._cluster.dialect.log_file, inquiries))
        try:
            replies = (await self._cluster.ask_scheduler([bounded + each for each in commands], paths=logs)).replies
            size = sum(len(reply.stdout) for reply in replies)
            return await in_thread_if_large(size, lambda: self._cluster.dialect.parse_history(replies, inquiries))
        except (SchedulerUnavailableError, DeadlineError) as error:
            return _unanswered(error)
        except OutputLimitError:
            if len(inquiries) == 1:
                return _unanswered(SchedulerUnavailableError("its history is too long to read"))
            return await self._ask_in_halves(inquiries)

    async def _ask_in_halves(self, inquiries: Sequence[HistoryQuery]) -> Answer:
        rows, flaw, doubted = list[Row](), None, set[str]()
        for half in (inquiries[: len(inquiries) // 2], inquiries[len(inquiries) // 2 :]):
            answer = await self._ask(half)
            rows += answer.rows
            flaw = flaw or answer.flaw
            doubted |= {inquiry.job.number for inquiry in half if answer.flaw_for(inquiry.job.number)}
        return Answer(rows, flaw, frozenset(doubted))


def _unanswered(error: CeruleanError) -> Answer:
    return Answer([], SchedulerUnavailableError(f"the scheduler did not say how the job ended: {error}"))


def _inquiry(question: Question, need: Need) -> HistoryQuery:
    job, entry, row = question.target.job, question.evidence.entry, question.evidence.row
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
