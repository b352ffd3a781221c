"""General tools for asyncio, which know nothing of jobs: batching, retries, and the ownership of tasks."""

from cerulean_async.concurrency.batching import Batcher, SharedCall
from cerulean_async.concurrency.loop_local import LoopLocal
from cerulean_async.concurrency.pacing import cooperatively, in_thread_if_large
from cerulean_async.concurrency.retrying import Attempts, Backoff, retry
from cerulean_async.concurrency.tasks import (
    OwnedTasks,
    SupervisedTasks,
    in_parallel,
    resolve_future,
    wait_for_event,
    wait_shielded,
)

__all__ = [
    "Attempts",
    "Backoff",
    "Batcher",
    "LoopLocal",
    "OwnedTasks",
    "SharedCall",
    "SupervisedTasks",
    "cooperatively",
    "in_parallel",
    "in_thread_if_large",
    "resolve_future",
    "retry",
    "wait_for_event",
    "wait_shielded",
]
