"""The package's calls for code that is not async. One event loop in a thread of its own serves all threads."""

import importlib
from typing import TYPE_CHECKING

from cerulean_async.blocking.environments import python_environment
from cerulean_async.blocking.executor.executor import ClusterExecutor
from cerulean_async.blocking.files import RemotePath, copy
from cerulean_async.blocking.pool import FunctionPool
from cerulean_async.blocking.scheduler import BlockingScheduler, connect
from cerulean_async.blocking.terminal import BlockingTerminal

if TYPE_CHECKING:
    from cerulean_async.blocking.campaign import Campaign
else:
    # Campaigns are slow to import, and every program imports this package, for `ClusterExecutor`.

    def __getattr__(name):
        if name != "Campaign":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("cerulean_async.blocking.campaign").Campaign

    def __dir__():
        return __all__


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
