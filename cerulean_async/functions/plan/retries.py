"""What happens to the unfinished items of a job that is over: wait for their results, retry them, or fail them."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from cerulean_async.functions.plan.chunks import Chunk
from cerulean_async.jobs import Outcome

_CANNOT_EXECUTE = (126, 127)  # Bash exits with these if a command cannot be run or found.
_NOT_THE_ITEMS_FAULT = (Outcome.CANCELLED, Outcome.DEPENDENCY_FAILED)


class RetryAction(enum.Enum):
    """What a map does next about a chunk."""

    WAIT_FOR_RESULTS = enum.auto()
    END_LOST_JOB = enum.auto()
    FAIL_ITEMS = enum.auto()
    RETRY_ON_ANY_NODE = enum.auto()
    RETRY_WITH_NEW_SETTINGS = enum.auto()
    RETRY_AFTER_DEATH = enum.auto()
    REPORT_MISSING_PYTHON = enum.auto()


class RetryPlan(NamedTuple):
    """An action, with the chunks to submit and the items to fail. Together they have each unfinished item once."""

    action: RetryAction
    new_chunks: Sequence[Chunk] = ()
    failed_items: range = range(0)


def plan_retry(chunk: Chunk, unfinished: range, *, retries: int, grace_period: float, now: float) -> RetryPlan:
    """Decide about a chunk that is over, and that has left some items unfinished. The first rule that fits wins."""
    info = chunk.info
    late_since = _results_late_since(chunk)
    if late_since is not None and now - late_since < grace_period:
        return RetryPlan(RetryAction.WAIT_FOR_RESULTS)
    if chunk.may_be_running and not chunk.error:
        return RetryPlan(RetryAction.END_LOST_JOB)
    # In these cases the items have run, or may have, so they must not run again.
    if chunk.error or chunk.output.unreadable_since is not None or (info and info.outcome is Outcome.SUCCEEDED):
        return RetryPlan(RetryAction.FAIL_ITEMS, failed_items=unfinished)
    if not info or (chunk.unplaceable and not chunk.output.host):
        return RetryPlan(RetryAction.RETRY_ON_ANY_NODE, [_next_chunk(chunk, unfinished, chunk.deaths)])
    if chunk.from_earlier_call and (info.outcome in _NOT_THE_ITEMS_FAULT or not chunk.output.ready):
        return RetryPlan(RetryAction.RETRY_WITH_NEW_SETTINGS, [Chunk(unfinished)])
    if info.exit_code in _CANNOT_EXECUTE and not chunk.output.host:
        return RetryPlan(RetryAction.REPORT_MISSING_PYTHON)
    if info.outcome in _NOT_THE_ITEMS_FAULT:
        return RetryPlan(RetryAction.FAIL_ITEMS, failed_items=unfinished)
    return _plan_after_death(chunk, unfinished, retries)


def _results_late_since(chunk: Chunk) -> float | None:
    """When the wait began for results that may yet show up, as they can over NFS well after a job has ended."""
    info, output = chunk.info, chunk.output
    if output.unreadable_since is not None:
        return output.unreadable_since
    if not info or chunk.unplaceable or info.outcome in (Outcome.START_FAILURE, *_NOT_THE_ITEMS_FAULT):
        return None
    if info.outcome is Outcome.SUCCEEDED or (output.absent_since is not None and info.started_at):
        return max(chunk.ended_at, output.absent_since or 0)
    return None


def _plan_after_death(chunk: Chunk, unfinished: range, retries: int) -> RetryPlan:
    """The death counts against the item that was under way, or against all items if the worker never began on one.

    The items behind it go on in two halves, so that a chunk with many deadly items is done after few submits.
    """
    blamed = unfinished[:1] if chunk.output.ready else unfinished
    others = unfinished[len(blamed) :]
    middle = (len(others) + 1) // 2
    halves = [_next_chunk(chunk, half, deaths=0) for half in (others[:middle], others[middle:]) if half]
    if chunk.deaths >= retries:
        return RetryPlan(RetryAction.FAIL_ITEMS, halves, failed_items=blamed)
    return RetryPlan(RetryAction.RETRY_AFTER_DEATH, [_next_chunk(chunk, blamed, chunk.deaths + 1), *halves])


def _next_chunk(chunk: Chunk, items: range, deaths: int) -> Chunk:
    """A chunk that takes over some items. It remembers where the job failed, and how long that job was queued."""
    info = chunk.info
    new = Chunk(items, deaths, chunk.failed_nodes, chunk.last_queue_time)
    if info and info.started_at and info.submitted_at:
        new.last_queue_time = (info.started_at - info.submitted_at).total_seconds()
    if info and not chunk.unplaceable:
        new.failed_nodes += info.nodes[:1]
    return new
