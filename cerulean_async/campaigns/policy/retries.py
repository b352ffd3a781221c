"""Whether a failed task is retried, and how much more time or memory the retry asks for."""

import math
from collections.abc import Collection, Iterable

import attrs

from cerulean_async.campaigns.model import Cluster, Properties
from cerulean_async.campaigns.policy.attempt import Attempt, RetryHistory
from cerulean_async.jobs import JobInfo, Outcome

RETRIED = frozenset({Outcome.TIMEOUT, Outcome.OUT_OF_MEMORY, Outcome.NODE_FAILURE, Outcome.PREEMPTED, Outcome.LOST})
_LARGEST_LIMIT = 2**31 - 1  # Schedulers keep limits in 32 bits.


@attrs.frozen
class RetryDecision:
    """What follows a job that did not succeed."""

    history: RetryHistory | None
    """The history for the next attempt, or `None` if the task has failed."""
    reason: str | None
    """The job's reason, and why there is no retry if that would not be obvious."""


def decide_retry(
    attempt: Attempt,
    info: JobInfo,
    clusters: Iterable[Cluster],
    properties: Properties,
    exit_codes: Collection[int] = (),
) -> RetryDecision:
    """Decide what follows a job that did not succeed. `clusters` may run the task, and `exit_codes` are retried."""
    history = attempt.history
    if info.outcome is Outcome.CANCELLED and attempt.cancelling:
        return RetryDecision(history, info.reason)  # The campaign ended the job, which costs the task no retry.
    if info.outcome not in RETRIED and not (info.outcome is Outcome.FAILED and info.exit_code in exit_codes):
        return RetryDecision(None, info.reason)
    if history.retries >= properties.max_retries:
        return _give_up(info, "no retries are left")
    history = attrs.evolve(history, retries=history.retries + 1)
    # A scheduler may give more than was asked for, or not say what it gave. So the larger of the two limits counts.
    if info.outcome is Outcome.TIMEOUT:
        seconds = max(info.time_reserved or 0, attempt.time_reserved or 0)
        history = attrs.evolve(history, too_little_time=seconds or _seconds_run(info), last_queue=info.queue_name)
    elif info.outcome is Outcome.OUT_OF_MEMORY:
        if not (memory := max(info.memory or 0, attempt.memory or 0)):
            return _give_up(info, "the scheduler does not say how much it gave; set resources.mem")
        history = attrs.evolve(history, too_little_memory=memory, last_queue=info.queue_name)
    elif info.outcome is Outcome.NODE_FAILURE:
        nodes = tuple((attempt.cluster, node) for node in info.nodes)
        history = attrs.evolve(history, failed_nodes=history.failed_nodes + nodes)
    if not any(map(history.fits, clusters)):
        ceiling = "max_time" if info.outcome is Outcome.TIMEOUT else "max_mem"
        return _give_up(info, f"{ceiling} allows no more")
    return RetryDecision(history, info.reason)


def raised_limit(asked: int | None, too_little: int, factor: float, ceiling: int | None) -> int | None:
    """Return the time or memory to ask for now. A ceiling limits the rise, not what the stage itself asks."""
    if not too_little:
        return asked
    return max(asked or 0, min(math.ceil(too_little * factor), ceiling or _LARGEST_LIMIT))


def _seconds_run(info: JobInfo) -> int:
    return math.ceil((info.ended_at - info.started_at).total_seconds()) if info.ended_at and info.started_at else 0


def _give_up(info: JobInfo, why: str) -> RetryDecision:
    return RetryDecision(None, f"{info.reason.rstrip('.')}; {why}" if info.reason else why)
