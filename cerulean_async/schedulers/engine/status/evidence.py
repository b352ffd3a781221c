"""What goes into the rules of where a job stands, and what comes out."""

import enum
from collections.abc import Sequence

import attrs

from cerulean_async.errors import CeruleanError
from cerulean_async.jobs.info import JobStatus
from cerulean_async.schedulers.dialects.base import Row
from cerulean_async.schedulers.engine.record.events import Ending
from cerulean_async.schedulers.engine.record.format import Miss, TaskRecord


class Depth(enum.IntEnum):
    """When the record is read. It always is for a job that is not alive in the queue, or that was missed before."""

    GLANCE = 0
    STATUS = 1
    """Also for a held job, which may wait for the impossible."""
    FULL = 2


@attrs.frozen(kw_only=True)
class Traits:
    """What the rules need to know of the scheduler. `Dialect` explains the flags."""

    grace_period: float
    is_batch_system: bool = True
    bound_to_host: bool = False
    trusts_receipts: bool = True


@attrs.define(kw_only=True)
class Evidence:
    """All that one look has found on one job. It is gathered in this order: listing, record, history."""

    traits: Traits
    depth: Depth = Depth.FULL

    row: Row | None = None
    """The job's row in the listing. One for a WHOLE array says only that the array may yet start tasks."""
    listing_is_fresh: bool = True
    """Whether the listing began after the question. If not, the lack of a row means nothing."""
    listing_flaw: CeruleanError | None = None
    listing_host: str = ""
    maybe_missed: bool = False
    """Whether a hint says that the record holds misses."""

    record_read: bool = False
    entry: TaskRecord | None = None
    misses: Sequence[Miss] = ()
    """The earlier looks that did not find the job, since it was last seen alive."""
    failed_parent: str | None = None
    seen_before: bool = False
    """For a job without a record: whether the caller has seen it in the queue."""
    host: str = ""
    now: int = 0
    """By the clock of `host`."""

    history: Sequence[Row] | None = None
    """What the scheduler says of the job when asked by id, in order of authority. `None` until it has been asked."""
    history_flaw: CeruleanError | None = None


class Need(enum.Enum):
    """The evidence without which nothing can be said."""

    RECORD = enum.auto()
    FRESH_LISTING = enum.auto()
    LOG = enum.auto()
    """The part of history that lies in the job's own log."""
    HISTORY = enum.auto()


class Effect(enum.Flag):
    NONE = 0
    CLEAR_MISSES = enum.auto()
    NOTE_ENDING = enum.auto()
    REMOVE = enum.auto()
    """Take the job out of the queue, as it will never run."""


@attrs.define
class Decision:
    """Where a job stands, and what must be done about it."""

    status: JobStatus | None
    """`None` if no source knows the job, or if `trouble` hides it."""
    row: Row | None = None
    ending: Ending | None = None
    effects: Effect = Effect.NONE
    miss: Miss | None = None
    """To be added to the job's misses."""
    presumed: bool = False
    """The ending was inferred from the job's absence, and any sign of life overrules it."""
    in_queue: bool = False
    """The scheduler has not ended the job, whatever the record says."""
    elsewhere: bool = False
    """The job's queue cannot be seen from this host."""
    trouble: CeruleanError | None = None
    """Why the status is not certain."""
