"""The decisions of a run: which cluster gets a task, what is moved or retried, and when a stage stops.

Nothing here does I/O or reads a clock. `run/` passes the time in, and carries the decisions out.
"""

from cerulean_async.campaigns.policy.attempt import Attempt, RetryHistory, max_seconds
from cerulean_async.campaigns.policy.moves import choose_moves
from cerulean_async.campaigns.policy.placement import Preferences
from cerulean_async.campaigns.policy.retries import RETRIED, raised_limit
from cerulean_async.campaigns.policy.window import Window

__all__ = ["RETRIED", "Attempt", "Preferences", "RetryHistory", "Window", "choose_moves", "max_seconds", "raised_limit"]
