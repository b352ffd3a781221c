"""The colours that the charts and the page share."""

from collections import Counter
from collections.abc import Sequence

from cerulean_async.campaigns.html_report.data import StageData
from cerulean_async.campaigns.reports import TaskState

INK = "#1b2733"
MUTED = "#5d6b79"
LINE = "#8d9aa8"
GRID = "#e3e8ee"
TRACK = "#e9edf2"
QUEUED = "#ccd4dd"
USED = "#1f77b4"
FAILED = "#c8372d"
OTHER = "#d99a1e"
ADVICE = "#17795a"
OTHER_STAGES = "#6f7c8a"

# No stage is red, which marks failures.
_STAGES = ("#1f77b4", "#e6a23c", "#2a9d8f", "#8465b8", "#6cb8e6", "#8fae3e", "#d687b5", "#8c6248", "#23407a")
STATES = {
    TaskState.SUCCEEDED: "#2f9470",
    TaskState.SKIPPED: "#9bd0ba",
    TaskState.FETCHING: "#56b8c4",
    TaskState.RUNNING: "#1f77b4",
    TaskState.QUEUED: "#a3c9e8",
    TaskState.STALE: "#e6b03c",
    TaskState.FAILED: FAILED,
    TaskState.BLOCKED: "#9a7bb8",
    TaskState.CANCELLED: "#7c8896",
    TaskState.PENDING: "#d5dce4",
}


def of_states(counts: Counter[TaskState]) -> list[tuple[TaskState, int, str]]:
    """Return the parts of a progress bar, in order: each state that occurs, with its count and colour."""
    states = dict.fromkeys([*STATES, *counts])
    return [(state, counts[state], STATES.get(state, LINE)) for state in states if counts[state]]


def of_stages(stages: Sequence[StageData]) -> dict[str, str]:
    """Return a colour for the stages that ran longest. More could not be told apart, so the rest share one."""
    longest = sorted(stages, key=lambda stage: -sum(job.wall_time or 0 for job in stage.jobs))[: len(_STAGES)]
    chosen = {stage.name for stage in longest}
    return dict(zip((stage.name for stage in stages if stage.name in chosen), _STAGES, strict=False))
