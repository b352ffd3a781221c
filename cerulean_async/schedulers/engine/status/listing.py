"""Asking the scheduler: its listing, shared by all who want one; and removal."""

import time
from collections.abc import Iterable, Sequence

from cerulean_async.concurrency.batching import Batcher
from cerulean_async.concurrency.pacing import in_thread_if_large
from cerulean_async.jobs.info import Outcome
from cerulean_async.log import log
from cerulean_async.schedulers.dialects.base import WHOLE, Answer, JobId, Phase, Row
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.status.evidence import Evidence, Traits
from cerulean_async.schedulers.engine.status.observation import JobRef
from cerulean_async.terminals.quoting import quote

_MAX_AGE = 1.0


class Listing:
    """The rows of one answer, by job."""

    def __init__(self, answer: Answer, host: str = "", missed: Iterable[str] = ()) -> None:
        self.flaw, self.flaw_for, self.host = answer.flaw, answer.flaw_for, host
        self.missed = frozenset(missed)
        """The submissions of which an earlier look missed some task."""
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

        One for the WHOLE array means that the task itself is not listed, but that others may yet start.
        """
        rows = self._rows.get(job.number)
        row = (rows.get(job.index) or rows.get(WHOLE)) if rows else None
        return row if row and tag in (None, row.tag) else None

    def evidence(self, target: JobRef, traits: Traits, fresh: bool) -> Evidence:
        """What the listing alone says of a job."""
        return Evidence(
            traits=traits,
            depth=target.depth,
            row=self.row(target.job, target.tag),
            listing_is_fresh=fresh,
            listing_flaw=self.flaw and self.flaw_for(target.job.number),
            listing_host=self.host,
            misses=target.misses or (),
            seen_before=target.misses is not None,
        )

    def rows_of_array(self, number: str) -> Iterable[Row]:
        return self._rows.get(number, {}).values()

    def tags_of(self, number: str) -> set[str | None]:
        if number in self._rows and number not in self._tags:  # Every task of a large array may ask.
            self._tags[number] = {row.tag for row in self.rows_of_array(number)}
        return self._tags.get(number, set())

    def cancelled_rest(self, number: str, tag: str) -> Row | None:
        """After `scancel -u`, Slurm shows all the tasks of an array that had not started as one job with no index."""
        row = self._rows.get(number, {}).get(None)
        return row if row and row.tag == tag and row.outcome is Outcome.CANCELLED else None

    def tagged(self, tag: str) -> list[Row]:
        """One row, alive if any is, for each job that was made for a submission."""
        return list(self._tagged.get(tag, {}).values())


class SchedulerQueue:
    def __init__(self, cluster: Connection) -> None:
        self._cluster = cluster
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
        began, flags = time.monotonic(), f"{(await self._cluster.facts()).root}/missed"
        commands = [self._cluster.dialect.list_command(), f"cd {quote(flags)} && echo *"]
        trip = await self._cluster.ask_scheduler(commands, paths=[flags])
        reply, missed = trip.replies[0], trip.replies[1].stdout.split()
        listing = await in_thread_if_large(
            len(reply.stdout), lambda: Listing(self._cluster.dialect.parse_listing(reply), trip.host, missed)
        )
        log.debug("Listed the queue on %s in %.2f s", trip.host, time.monotonic() - began)
        self._latest, self._listed_at = listing, began
        return [listing] * len(callers)

    async def remove(self, jobs: Sequence[JobId], *, first: str = "true") -> None:
        """Cancel jobs in the scheduler. The command `first` runs before that, in the same round trip."""
        try:
            trip = await self._cluster.ask_scheduler(
                [first, self._cluster.dialect.cancel_command(jobs) if jobs else "true"]
            )
        finally:
            self._changed_at = time.monotonic()
        self._cluster.dialect.check_cancel(trip.replies[1])
