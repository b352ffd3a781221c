"""Windows, attempts and backlogs for the tests of the policy."""

from cerulean_async.campaigns import Cluster
from cerulean_async.campaigns.policy.attempt import Attempt, RetryHistory
from cerulean_async.campaigns.policy.placement import Backlog, Preferences
from cerulean_async.campaigns.policy.window import Window

FRESH = Preferences(RetryHistory())


def window(name, *, opened=True, down=False, shared_with=(), **keys):
    """The window of one of several clusters, which has these keys."""
    result = Window(name, Cluster("slurm", **keys), lambda: down, shared_with)
    if opened:
        result.open(alone=False, slots=None)
    return result


def attempt(task=1, cluster="a", history=FRESH.history, time_reserved=None, memory=None, **fields):
    return Attempt(task, task, cluster, "key", history, time_reserved, memory, **fields)


def queue(on, tasks, *, since=0, **fields):
    """Queue an attempt at each of these tasks, and return them."""
    attempts = [attempt(task, on.name, **fields) for task in tasks]
    for each in attempts:
        on.add(each, since)
    return attempts


def backlog_of(tasks, *windows, preferences=FRESH):
    backlog = Backlog()
    backlog.windows = list(windows)
    if tasks:
        backlog.put(preferences, list(tasks))
    return backlog
