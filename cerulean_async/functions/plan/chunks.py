"""Splitting a map's items into chunks, one for each job, and keeping track of which chunk has which item."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import attrs

from cerulean_async.jobs import JobInfo, Outcome

MAX_JOBS = 100_000
_DEFAULT_JOBS = 32
_JOBS_PER_CORE = 4  # With only one, a slow chunk would leave the other cores idle for long.


class ItemResult(NamedTuple):
    """What the function returned for the item at `position`. If the item `failed`, the value is the exception."""

    position: int
    value: Any
    failed: bool = False


@attrs.define
class WorkerOutput:
    """How much of a job's result file has been read, and what it said. Times are those of `clock.now`."""

    offset: int = 0
    """Where the next frame starts."""
    needed_size: int = 1
    """The size that the file must reach before there is another frame to read."""
    absent_since: float | None = 0
    """`None` if the file was there at the last look, and 0 if it never was."""
    unreadable_since: float | None = None
    host: str = ""
    """Empty until the worker has started."""
    ready: bool = False
    """Whether the worker has loaded the function, and so has begun on the items."""
    items_done: int = 0


@attrs.define(eq=False)
class Chunk:
    """The items that one job works on, and what is known of that job. A retry is a new chunk, with some of them."""

    items: range
    """Their positions in the map."""

    # What the earlier jobs with these items went through.
    deaths: int = 0
    """How many workers have died that these items may be to blame for."""
    failed_nodes: tuple[str, ...] = ()
    last_queue_time: float = 0
    """How many seconds the job before this one waited to start."""

    # How it was submitted.
    name: str = ""
    """The start of the names of its files."""
    job_key: str = ""
    job_id: str | None = None
    avoided_nodes: frozenset[str] = frozenset()
    from_earlier_call: bool = False
    """An earlier call with the map's key submitted it, perhaps with settings that have been corrected since."""
    unplaceable: bool = False
    """The scheduler refused its job, or the job was withdrawn because no node took it."""
    dropped: bool = False
    """Its item is a call that has been cancelled."""

    # How its job ended.
    info: JobInfo | None = None
    """Set once the job has ended, which was seen at `ended_at`."""
    ended_at: float = 0
    ending_confirmed: bool = False
    """The job was `LOST`, and has since been cancelled or seen to end."""
    error: Exception | None = None
    """Why the end of the job cannot be known. The unfinished items fail with this, and do not run again."""

    output: WorkerOutput = attrs.Factory(WorkerOutput)

    @property
    def is_over(self) -> bool:
        """Whether there is no job to wait for any more."""
        return bool(self.info or self.error or (self.unplaceable and not self.job_id))

    @property
    def may_be_running(self) -> bool:
        """Whether it has a job that is not known to have ended."""
        if not self.info:
            return self.job_id is not None
        return self.info.outcome is Outcome.LOST and self.info.key is not None and not self.ending_confirmed

    @property
    def result_file(self) -> str:
        return f"{self.name}.out"

    @property
    def log_file(self) -> str:
        return f"{self.name}.log"


def default_chunk_size(count: int, max_running: int | None, *, on_one_machine: bool) -> int:
    """The size that spreads `count` items over enough jobs to fill the slots, but not over many more."""
    jobs = _JOBS_PER_CORE * max_running if on_one_machine and max_running else max(_DEFAULT_JOBS, max_running or 0)
    return math.ceil(count / min(jobs, MAX_JOBS))


def split_into_chunks(count: int, chunk_size: int) -> list[Chunk]:
    """The chunks with which a map starts."""
    return [Chunk(range(start, min(start + chunk_size, count))) for start in range(0, count, chunk_size)]


class ItemTable:
    """Which chunk has each item, and which items have a result. It sees to it that each item gets only one."""

    def __init__(self, count: int) -> None:
        self._chunks: list[Chunk | None] = [None] * count
        self._has_result = bytearray(count)
        self.open_chunks: dict[Chunk, None] = {}
        """An ordered set of the chunks that may yet give results. The map removes each once it has dealt with it."""

    @property
    def is_complete(self) -> bool:
        return all(self._has_result)

    def assign(self, chunks: Iterable[Chunk]) -> None:
        """Give each chunk its items. Any earlier chunk loses them."""
        for chunk in chunks:
            self._chunks[chunk.items.start : chunk.items.stop] = [chunk] * len(chunk.items)
            self.open_chunks[chunk] = None

    def accept(self, results: Iterable[ItemResult]) -> list[ItemResult]:
        """Note these results, and return those that are the first for their item."""
        accepted = []
        for result in results:
            if not self._has_result[result.position]:
                self._has_result[result.position] = True
                accepted.append(result)
        return accepted

    def drop(self, item: int) -> Chunk | None:
        """Accept no result for this item, which is the only one of its chunk. Return that chunk, if it has one yet."""
        self._has_result[item] = True
        return self._chunks[item]

    def has_result(self, item: int) -> bool:
        """An item that has been dropped counts too."""
        return bool(self._has_result[item])

    def unfinished(self, chunk: Chunk) -> range:
        """The items that still belong to the chunk, and have no result."""
        left = [
            item
            for item in chunk.items[chunk.output.items_done :]
            if self._chunks[item] is chunk and not self._has_result[item]
        ]
        return range(left[0], left[-1] + 1) if left else range(0)
