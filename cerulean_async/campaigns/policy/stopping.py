"""The two rules that stop a broken stage early: canaries, and the failure threshold.

Canaries are the few tasks of a stage that run first, so that it can fail before all its tasks are queued.
"""

import math
import random
from collections import Counter

from cerulean_async.campaigns.model import Properties
from cerulean_async.campaigns.reports import TaskState

_TRIED = (TaskState.SUCCEEDED, TaskState.FETCHING, TaskState.RUNNING, TaskState.QUEUED)


class Canaries:
    """Chooses a stage's canaries, and says when its other tasks may follow them."""

    def __init__(self, properties: Properties) -> None:
        self.numbers: set[int] = set()
        """The canaries that have not succeeded or been skipped yet."""
        self._properties = properties
        self._deadline = math.inf

    def choose(self, pending: list[int], counts: Counter[TaskState]) -> bool:
        """Choose canaries, and return whether it did. A stage that has some, a success or a job under way gets none."""
        if not self._properties.canary_count or self.numbers or any(counts[state] for state in _TRIED):
            return False
        count = min(self._properties.canary_count, len(pending))
        is_random = self._properties.canary_selector == "random"
        self.numbers = set(random.sample(pending, count) if is_random else pending[:count])
        return True

    def start_waiting(self, now: float) -> None:
        self._deadline = now + (self._properties.canary_wait_time or math.inf)

    def let_others_start(self, now: float) -> bool:
        """Whether all canaries are done, or have had their `canary_wait_time`."""
        return not self.numbers or now >= self._deadline

    def would_wait_for_ever(self, never_ending: set[int]) -> bool:
        """Whether the other tasks can never start, given the tasks whose ending this run will not see."""
        return math.isinf(self._deadline) and not self.numbers.isdisjoint(never_ending)


def reason_to_stop(stage: str, counts: Counter[TaskState], properties: Properties) -> str | None:
    """Return a sentence that says so if the stage has reached its failure threshold. Skipped tasks do not count."""
    failed = counts[TaskState.FAILED]
    ended = failed + counts[TaskState.SUCCEEDED]
    if not failed or ended < properties.failure_threshold_activation or failed / ended < properties.failure_threshold:
        return None
    return (
        f"{failed:,} of {ended:,} ended tasks of {stage} failed, which reaches "
        f"the failure threshold of {properties.failure_threshold:g}."
    )
