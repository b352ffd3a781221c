"""The package's calls for code that is not async. One event loop in a thread of its own serves all threads."""

from cerulean_async.blocking.campaign import Campaign
from cerulean_async.blocking.environments import python_environment
from cerulean_async.blocking.executor.executor import ClusterExecutor
from cerulean_async.blocking.files import RemotePath, copy
from cerulean_async.blocking.pool import FunctionPool
from cerulean_async.blocking.scheduler import BlockingScheduler, connect
from cerulean_async.blocking.terminal import BlockingTerminal

__all__ = [
    "BlockingScheduler",
    "BlockingTerminal",
    "Campaign",
    "ClusterExecutor",
    "FunctionPool",
    "RemotePath",
    "connect",
    "copy",
    "python_environment",
]
