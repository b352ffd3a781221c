"""Which queued tasks move from a slow cluster to an idle one."""

import math
from collections.abc import Callable

from cerulean_async.campaigns.policy.attempt import Attempt
from cerulean_async.campaigns.policy.placement import Backlog
from cerulean_async.campaigns.policy.window import Window

_STALL_FACTOR = 4


def choose_moves(
    target: Window,
    windows: list[Window],
    backlog: Backlog,
    can_withdraw: Callable[[Attempt], bool],
    *,
    now: float,
    min_wait: float,
) -> list[Attempt]:
    """Choose the attempts that move to `target`, if it is idle. They come from the longest queue that has any overdue.

    A move costs a task its place in a queue. So the newest go, and a target that has started nothing gets only half. A
    target that has itself stalled gets only what has waited far longer, or two slow ones would pass work to and fro.
    """
    if not _is_idle(target, windows, backlog):
        return []
    min_wait = max(min_wait, _STALL_FACTOR * target.stalled_for)
    for source in sorted(windows, key=lambda window: -len(window.queued)):
        overdue = [
            attempt
            for attempt, since in source.queued.items()
            if now - since >= min_wait and can_withdraw(attempt) and _may_move(attempt, target)
        ]
        if overdue and not source.is_down():
            source.note_stall(now - source.queued[overdue[0]])
            share = len(overdue) if target.has_started_jobs else math.ceil(len(overdue) / 2)
            return overdue[-min(share, target.room) :]
    return []


def _is_idle(target: Window, windows: list[Window], backlog: Backlog) -> bool:
    """Whether the cluster has room, but nothing queued, nothing left to take, and nothing on its way to it."""
    if target.queued or not target.is_accepting or backlog.groups_for(target):
        return False
    return not any(attempt.moving_to == target.name for window in windows for attempt in window.queued)


def _may_move(attempt: Attempt, target: Window) -> bool:
    return attempt.planned and not attempt.moving_to and attempt.history.fits(target.cluster)
