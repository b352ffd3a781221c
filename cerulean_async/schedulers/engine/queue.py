"""Asking the scheduler: its listing, shared by all who want one; its history; and removal."""

import time
from collections.abc import Iterable, Sequence

from cerulean_async.errors import SchedulerUnavailableError
from cerulean_async.jobs.info import Outcome
from cerulean_async.schedulers.dialects.base import WHOLE, Answer, Inquiry, JobId, Phase, Row
from cerulean_async.schedulers.engine.batcher import Batcher
from cerulean_async.schedulers.engine.cluster import Cluster, log
from cerulean_async.schedulers.engine.pacing import in_thread_if_large

_MAX_AGE = 1.0


class Listing:
    """The rows of one answer, by job."""

    def __init__(self, answer: Answer, host: str = "") -> None:
        self.flaw, self.host = answer.flaw, host
        self._rows: dict[str, dict[int | None, Row]] = {}
        self._tagged: dict[str, dict[str, Row]] = {}
        self._tags: dict[str, set[str | None]] = {}
        for row in answer.rows:
            self._rows.setdefault(row.number, {}).update(dict.fromkeys(row.indices, row))
            if row.tag:
                by_number = self._tagged.setdefault(row.tag, {})
                if row.number not in by_number or row.phase is not Phase.ENDED:
                    by_number[row.number] = row

    def row(self, job: JobId, tag: str | None = None) -> Row | None:
        """The job's row, unless it belongs to another submission than `tag`.

        One for the WHOLE array means that the task itself is not listed, but that others may yet start.
        """
        rows = self._rows.get(job.number)
        row = (rows.get(job.index) or rows.get(WHOLE)) if rows else None
        return row if row and tag in (None, row.tag) else None

    def rows_of_array(self, number: str) -> Iterable[Row]:
        return self._rows.get(number, {}).values()

    def tags_of(self, number: str) -> set[str | None]:
        if number not in self._tags:  # Every task of a large array may ask.
            self._tags[number] = {row.tag for row in self.rows_of_array(number)}
        return self._tags[number]

    def cancelled_rest(self, number: str, tag: str) -> list[Row]:
        """After `scancel -u`, Slurm shows all the tasks of an array that had not started as one job with no index."""
        row = self._rows.get(number, {}).get(None)
        return [row] if row and row.tag == tag and row.outcome is Outcome.CANCELLED else []

    def tagged(self, tag: str) -> list[Row]:
        """One row, alive if any is, for each job that was made for a submission."""
        return list(self._tagged.get(tag, {}).values())


class Queue:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._dialect = cluster, cluster.dialect
        self._listings: Batcher[None, Listing] = Batcher(cluster.tasks, self._list, capacity=2**62)
        self._latest: Listing | None = None
        self._listed_at = self._changed_at = 0.0

    def recent_listing(self) -> Listing | None:
        """It may have begun before a submit, so the lack of a row means nothing."""
        usable = self._changed_at < self._listed_at > time.monotonic() - _MAX_AGE
        return self._latest if usable else None

    async def fresh_listing(self) -> Listing:
        """One that begins after this call."""
        await self._cluster.facts()
        return await self._listings.call(None)

    async def _list(self, callers: list[None]) -> list[Listing]:
        began = time.monotonic()
        trip = await self._cluster.ask_scheduler([self._dialect.list_command()])
        reply = trip.replies[0]
        listing = await in_thread_if_large(
            len(reply.stdout), lambda: Listing(self._dialect.parse_listing(reply), trip.host)
        )
        log.debug("Listed the queue on %s in %.2f s", trip.host, time.monotonic() - began)
        self._latest, self._listed_at = listing, began
        return [listing] * len(callers)

    async def history(self, inquiries: Sequence[Inquiry]) -> Answer:
        commands = self._dialect.history_commands(inquiries) if inquiries else []
        if not commands:
            return Answer([])
        # If the whole request fails, even a receipt of 0 cannot be checked against the job's log.
        replies = (await self._cluster.ask_scheduler(commands)).replies
        try:
            size = sum(len(reply.stdout) for reply in replies)
            return await in_thread_if_large(size, lambda: self._dialect.parse_history(replies, inquiries))
        except SchedulerUnavailableError as error:
            return Answer([], error)

    async def remove(self, jobs: Sequence[JobId], *, first: str = "true") -> None:
        """Cancel jobs in the scheduler. The command `first` runs before that, in the same round trip."""
        try:
            trip = await self._cluster.ask_scheduler([first, self._dialect.cancel_command(jobs) if jobs else "true"])
        finally:
            self._changed_at = time.monotonic()
        self._dialect.check_cancel(trip.replies[1])
