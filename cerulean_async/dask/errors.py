"""The error of a Dask cluster that has ended by itself, and the words that explain a job's end."""

import contextlib

from cerulean_async.errors import CeruleanError
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs import JobInfo
from cerulean_async.schedulers.scheduler import Scheduler

_LOG_BYTES = 8000
_LOG_LINES = 25


class ClusterEndedError(CeruleanError):
    """The cluster was closed, or its scheduler's job has ended, as at its time limit. Start a new cluster."""


def ending_of(info: JobInfo) -> str:
    """Words such as `ended as FAILED (it exited with code 1)`."""
    outcome = f" as {info.outcome.name}" if info.outcome else ""
    return f"ended{outcome} ({info.reason})" if info.reason else f"ended{outcome}"


async def log_of(scheduler: Scheduler, info: JobInfo) -> str:
    """The end of a job's log, to follow an error's message. A log that cannot be read adds nothing."""
    with contextlib.suppress(OSError, CeruleanError):
        if info.stderr_file:
            file = RemotePath(scheduler.terminal, info.stderr_file)
            if (await file.stat()).st_size:  # This also clears the login node's NFS cache of the file.
                tail = await scheduler.terminal.run("tail -c", [_LOG_BYTES, info.stderr_file])
                lines = tail.stdout.rstrip().splitlines()[-_LOG_LINES:]
                return "\n".join(["", f"Its log, {info.stderr_file}, ends with:", *lines])
    return ""
