"""What a cluster says of one of its queues."""

import attrs


@attrs.frozen(kw_only=True)
class QueueInfo:
    """A queue, or in Slurm's words a partition. What the scheduler does not tell is `None`."""

    name: str
    up: bool | None = None
    """Whether it both takes jobs and starts them."""
    default: bool | None = None
    """Whether a job that names no queue goes here."""
    max_time: int | None = None
    """The longest `time_reserved`, in seconds. `None` if there is no limit."""
    cpus: int | None = None
    idle_cpus: int | None = None
    gpus: int | None = None
    waiting_jobs: int | None = None
    """Of all users, as far as you may see them."""
    max_memory: int | None = None
