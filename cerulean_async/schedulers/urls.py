"""`connect`: from a URL, or the name of a saved cluster, to a scheduler."""

from typing import Any

from cerulean_async.jobs import StrPath
from cerulean_async.schedulers import saved_clusters
from cerulean_async.schedulers.scheduler import Scheduler


def connect(
    url: str | None = None,
    *,
    prefix: str | None = None,
    ssh_config: StrPath | None = None,
    state_directory: StrPath | None = None,
    **options: Any,
) -> Scheduler:
    """Build a scheduler that owns its terminal. Nothing is sent until it is used.

    Args:
        url: `SCHEDULER` for this machine, `SCHEDULER+ssh://[user@]host[:port]`, or `SCHEDULER+openssh://...`.
            SCHEDULER is `direct`, `slurm`, `torque`, `pbs`, `condor`, `gridengine` or `lsf`. A URL for Slurm may end in
            `?slurm_cluster=NAME`. It may also be the name of a cluster in `clusters.toml`, or be left out for that
            file's default. Arguments other than `None` then win over the file.
        prefix: Bash that is in force for every scheduler command, such as `module load slurm;`.
        ssh_config: A file to read in place of `~/.ssh/config`.
        state_directory: Where records and default output go. Default: `~/.cerulean`.
        options: Any other keyword of that scheduler or that terminal.
    """
    options |= {"prefix": prefix, "ssh_config": ssh_config, "state_directory": state_directory}
    return saved_clusters.resolve(url).connect(options)
