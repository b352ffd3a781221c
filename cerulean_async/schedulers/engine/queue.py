"""The scheduler's queue: listing the user's jobs, and removing them."""

import math
from collections.abc import Iterable, Sequence

from cerulean_async.concurrency import SharedCall, clock, in_thread_if_large
from cerulean_async.jobs import Outcome
from cerulean_async.log import log
from cerulean_async.schedulers.dialects import WHOLE, Answer, JobId, Phase, Row
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.terminals import quote

_MAX_AGE = 1.0


class Listing:
    """One answer of the scheduler on all of the user's jobs, indexed by id and by tag."""

    def __init__(self, answer: Answer, host: str = "", missed: Iterable[str] = ()) -> None:
        self.rows = answer.rows
        self.flaw = answer.flaw
        """Set if part of the answer is missing. The rows are true, but the lack of one means nothing."""
        self.flaw_for = answer.flaw_for
        self.doubted = answer.doubted
        """The numbers of the only jobs that the flaw concerns. `None` if it concerns all."""
        self.host = host
        self.missed = frozenset(missed)
        """The tags of the submissions of which an earlier status check missed some task."""
        self.has_unfinished_jobs = any(row.phase is not Phase.ENDED for row in answer.rows)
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

        A row for the WHOLE array means that the task itself is not listed, but that others may yet start.
        """
        rows = self._rows.get(job.number)
        row = (rows.get(job.index) or rows.get(WHOLE)) if rows else None
        return row if row and tag in (None, row.tag) else None

    def rows_of_array(self, number: str) -> Iterable[Row]:
        return self._rows.get(number, {}).values()

    def tags_of(self, number: str) -> set[str | None]:
        """The tags of the rows that have this number."""
        if number in self._rows and number not in self._tags:  # It is kept, as each task of an array may ask.
            self._tags[number] = {row.tag for row in self.rows_of_array(number)}
        return self._tags.get(number, set())

    def cancelled_rest(self, number: str, tag: str) -> Row | None:
        """After `scancel -u`, Slurm shows all the tasks of an array that had not started as one job with no index."""
        row = self._rows.get(number, {}).get(None)
        return row if row and row.tag == tag and row.outcome is Outcome.CANCELLED else None

    def tagged(self, tag: str) -> list[Row]:
        """One row for each job that was made for a submission. For an array it is an unfinished one, if any is."""
        return list(self._tagged.get(tag, {}).values())


class SchedulerQueue:
    """Lists the user's jobs and removes them. All who want a listing at the same time share one query."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._listings = SharedCall(connection.tasks, self._list)
        self._latest: Listing | None = None
        self._listed_at = -math.inf
        self._changed_at = -math.inf

    def recent_listing(self) -> Listing | None:
        """The last listing, if under a second old. It may predate a submit, so the lack of a row means nothing."""
        is_recent = clock.now() - self._listed_at < _MAX_AGE
        return self._latest if is_recent and self._listed_at > self._changed_at else None

    def mark_changed(self) -> None:
        """Keep the listings that have begun by now from being used again."""
        self._changed_at = clock.now()

    async def fresh_listing(self) -> Listing:
        """A listing that begins after this call."""
        await self._connection.facts()
        return await self._listings.call()

    async def _list(self) -> Listing:
        began = clock.now()
        flags = f"{(await self._connection.facts()).root}/missed"
        dialect = self._connection.dialect
        commands = [dialect.list_command(), f"cd {quote(flags)} && echo *"]
        trip = await self._connection.ask_scheduler(commands, paths=[flags])
        rows, missed = trip.replies
        listing = await in_thread_if_large(
            len(rows.stdout), lambda: Listing(dialect.parse_listing(rows), trip.host, missed.stdout.split())
        )
        log.debug("Listed the queue on %s in %.2f s", trip.host, clock.now() - began)
        self._latest = listing
        self._listed_at = began
        return listing

    async def remove(self, jobs: Sequence[JobId], *, first: str = "true") -> None:
        """Cancel jobs in the scheduler. The command `first` runs before that, in the same round trip."""
        try:
            trip = await self._connection.ask_scheduler(
                [first, self._connection.dialect.cancel_command(jobs) if jobs else "true"]
            )
        finally:
            self.mark_changed()
        self._connection.dialect.check_cancel(trip.replies[1])
