"""Asking for the queues."""

from collections.abc import Sequence

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.dialects import Reply


def commands() -> list[str]:
    raise NotImplementedError


def parse(replies: Sequence[Reply]) -> list[QueueInfo]:
    raise NotImplementedError
