"""Asking about the host, which stands for the queue that it does not have."""

from collections.abc import Sequence

from cerulean_async.jobs import QueueInfo
from cerulean_async.schedulers.dialects import Reply, whole_number


def commands() -> list[str]:
    return ['echo "$HOSTNAME"', "getconf _NPROCESSORS_ONLN"]


def parse(replies: Sequence[Reply]) -> list[QueueInfo]:
    """Nothing hands out the host's CPUs, so none can be called idle. Nothing limits a job's memory."""
    host, cpus = replies
    return [QueueInfo(name=host.stdout.strip(), up=True, default=True, cpus=whole_number(cpus.stdout.strip()))]
