"""The input and the output of `rules.decide`."""

import enum
from collections.abc import Sequence

import attrs

from cerulean_async.errors import CeruleanError
from cerulean_async.jobs import JobStatus
from cerulean_async.schedulers.dialects import Row
from cerulean_async.schedulers.engine.record import Ending, Miss, TaskEntry


class Depth(enum.IntEnum):
    """Whether to read the record of a job that is alive in the queue. That of any other job is always read."""

    MINIMAL = 0
    """Read it only if the job was missed before."""
    STATUS = 1
    """Also read it if the job is held, as it may wait for a parent that has failed."""
    FULL = 2
    """Always read it."""


@attrs.frozen(kw_only=True)
class RuleSettings:
    """What the rules need to know of the scheduler. `Dialect` explains the flags."""

    grace_period: float
    is_batch_system: bool = True
    bound_to_host: bool = False
    trusts_receipts: bool = True
    accounts_cpu_time: bool = False
    unshared_advice: str = ""


@attrs.define(kw_only=True)
class Evidence:
    """All that one status check has found on one job. It is collected in this order: listing, record, history."""

    settings: RuleSettings
    depth: Depth = Depth.FULL

    row: Row | None = None
    """The job's row in the listing. One for a WHOLE array says only that the array may yet start tasks."""
    listing_is_fresh: bool = True
    """Whether the listing began after the caller asked. If not, the lack of a row means nothing."""
    listing_flaw: CeruleanError | None = None
    listing_host: str = ""
    maybe_missed: bool = False
    """Whether a flag on the cluster says that the record holds misses."""

    record_read: bool = False
    entry: TaskEntry | None = None
    misses: Sequence[Miss] = ()
    """The earlier checks that did not find the job, since it was last seen alive."""
    failed_parent: str | None = None
    parents_succeeded: bool = False
    """Whether it has parents, and each is known to have succeeded."""
    seen_before: bool = False
    """For a job without a record: whether the caller has seen it in the queue."""
    host: str = ""
    now: int = 0
    """The time of the read, by the clock of `host`."""

    history: Sequence[Row] | None = None
    """What the scheduler says of the job when asked by id, in order of authority. `None` until it has been asked."""
    history_flaw: CeruleanError | None = None

    accounts_asked: bool = False
    accounts_answered: bool = False
    accounted_cpu_time: float | None = None


class Need(enum.Enum):
    """The evidence that must be added before anything can be decided."""

    RECORD = enum.auto()
    FRESH_LISTING = enum.auto()
    LOG = enum.auto()
    """The part of history that lies in the job's own log."""
    HISTORY = enum.auto()
    ACCOUNTS = enum.auto()
    """The CPU time of a job that has ended, and that could not measure it all."""


class Effect(enum.Flag):
    """What a decision asks to be done, besides noting its miss."""

    NONE = 0
    CLEAR_MISSES = enum.auto()
    NOTE_ENDING = enum.auto()
    NOTE_ACCOUNTS = enum.auto()
    REMOVE = enum.auto()
    """Take the job out of the queue, as it will never run."""


@attrs.define
class Decision:
    """Where a job stands, and what must be done about it."""

    status: JobStatus | None
    """`None` if no source knows the job, or if `error` hides it."""
    row: Row | None = None
    ending: Ending | None = None
    effects: Effect = Effect.NONE
    miss: Miss | None = None
    """A miss to add to the record."""
    presumed: bool = False
    """The ending was inferred from the job's absence, and it is withdrawn if the job turns up."""
    in_queue: bool = False
    """The scheduler has not ended the job, whatever the record says."""
    elsewhere: bool = False
    """The job's queue cannot be seen from this host."""
    error: CeruleanError | None = None
    """Why the status is not certain."""
