"""What to run, as the caller writes it."""

from collections.abc import Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Literal

import attrs

from cerulean_async.jobs import pickles

StrPath = str | PathLike[str]

_LATER_FIELDS = (
    *("gpu_type", "memory_per_cpu", "hold", "warn_before", "requeue_on", "max_requeues"),
    *("input_files", "output_files"),
)


class Fallback(str):
    """A `name` or `working_directory` that the user did not choose, so that a native option wins over it."""

    __slots__ = ()


def _repr_without_values(environment: object) -> str:
    """Show only the names of the variables, as their values may be secrets."""
    if not isinstance(environment, dict):
        return "..."
    return "{" + ", ".join(f"{name!r}: ..." for name in environment) + "}"


@attrs.define(kw_only=True)
class JobDescription:
    """A job to run. Fields may be assigned at any time: `submit` checks them and takes a snapshot.

    `command`, `setup` and `extra_scheduler_options` are code. Everything else is data, and arrives byte for byte.
    A leading `~/` in a path is the remote home.
    """

    name: str | None = None
    """A label, adapted where the scheduler cannot take it."""
    command: StrPath | None = None
    """Bash code, or a `pathlib` path to a program."""
    arguments: list[Any] = attrs.Factory(list)
    """Strings, paths or numbers, appended to `command`."""
    environment: dict[str, Any] = attrs.field(factory=dict, repr=_repr_without_values)
    """Variables, set after `setup`. The values stay out of logs and listings."""
    working_directory: StrPath | None = None
    """It must exist when the job starts. Default: the remote home."""
    setup: str | Sequence[str] | None = None
    """Bash lines run first, such as `module load`. If one fails, the job ends as `START_FAILURE`."""

    stdin_file: StrPath | None = None
    stdout_file: StrPath | None = None
    """Relative to the working directory, like the other files. Default: a file in the job's record."""
    stderr_file: StrPath | None = None
    system_out_file: StrPath | None = None
    """The scheduler's own output, and the command's too if it has no `stdout_file`."""
    system_err_file: StrPath | None = None
    input_files: Sequence[StrPath] = attrs.Factory(list)
    """The files and folders that the job reads. Without a shared file system, they are carried to its node."""
    output_files: Sequence[StrPath] = attrs.Factory(list)
    """Those that it must make, or else it fails. Without a shared file system, they are carried back."""

    queue_name: str | None = None
    account: str | None = None
    time_reserved: float | timedelta | None = None
    """Seconds, or a `timedelta`."""
    num_nodes: int | None = None
    mpi_processes_per_node: int | None = None
    cpus_per_process: int | None = None
    gpus_per_node: int | None = None
    gpu_type: str | None = None
    """The model of GPU, in the site's words, such as `"a100"`. It needs `gpus_per_node`."""
    memory: str | float | None = None
    """For each node: `"4G"`, `"1.5GB"`, or a number of megabytes. Units are binary."""
    memory_per_cpu: str | float | None = None
    """In place of `memory`, for sites that refuse a request by node."""
    launcher: Literal["mpirun", "srun"] | None = None
    """Starts the command on all slots, with `environment` forwarded."""
    include_nodes: Sequence[str] = attrs.Factory(list)
    """Run only on these hosts."""
    exclude_nodes: Sequence[str] = attrs.Factory(list)
    """Never run on these hosts."""

    after: Sequence[str] = attrs.Factory(list)
    """The ids of jobs that must succeed first."""
    rerunnable: bool = False
    """Whether the scheduler may start the command again after a node failure or pre-emption."""
    hold: bool = False
    """Whether the job is submitted on hold, and so waits for `release`."""
    warn_before: float | timedelta | None = None
    """The command gets SIGUSR1 at least so many seconds before `time_reserved` runs out."""
    requeue_on: Sequence[int] = attrs.Factory(list)
    """The exit codes that put the job back in the queue, under the same id."""
    max_requeues: int | None = None
    """How often `requeue_on` may do so, before the job is `FAILED`. Default: 100."""
    notify_email: str | None = None
    """Where the scheduler sends its own mail on failure."""
    extra_scheduler_options: str | Sequence[str] | None = None
    """Native options or pasted directive lines; for HTCondor, lines of the submit file. Fields that are set win."""

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, _LATER_FIELDS)

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)
