"""When so many of a stage's tasks have failed that the campaign stops."""

from collections import Counter

from cerulean_async.campaigns.config.model import Properties
from cerulean_async.campaigns.reports import TaskState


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
