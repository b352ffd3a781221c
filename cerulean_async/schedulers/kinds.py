"""The public class of each scheduler, which joins the engine to a dialect, and the register of them all."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from cerulean_async.jobs import StrPath, checks
from cerulean_async.schedulers.dialects import Dialect
from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.schedulers.dialects.condor.transfer import CondorWithTransfer
from cerulean_async.schedulers.dialects.direct.dialect import Direct
from cerulean_async.schedulers.dialects.gridengine.dialect import GridEngine
from cerulean_async.schedulers.dialects.lsf import Lsf
from cerulean_async.schedulers.dialects.pbs import Pbs
from cerulean_async.schedulers.dialects.slurm.dialect import Slurm
from cerulean_async.schedulers.dialects.torque.dialect import Torque
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals import Terminal


class SchedulerSettings(TypedDict, total=False):
    """The keywords that every scheduler takes. `Scheduler` explains them."""

    state_directory: StrPath
    poll_interval: float
    command_timeout: float
    submit_timeout: float
    grace_period: float
    job_defaults: Mapping[str, Any] | None


class SlurmScheduler(Scheduler):
    """Slurm, with or without accounting.

    Args:
        slurm_cluster: The cluster for every Slurm command, as with `--clusters`. Default: the login node's own.
    """

    def __init__(
        self,
        terminal: Terminal,
        prefix: str = "",
        *,
        slurm_cluster: str | None = None,
        **settings: Unpack[SchedulerSettings],
    ) -> None:
        self._dialect = Slurm(slurm_cluster)
        super().__init__(terminal, prefix, **settings)


class TorqueScheduler(Scheduler):
    """Torque. For PBS Professional and OpenPBS, whose commands have the same names, use `PbsScheduler`."""

    _dialect = Torque()


class PbsScheduler(Scheduler):
    """PBS Professional and OpenPBS, with or without job history."""

    _dialect = Pbs()


class CondorScheduler(Scheduler):
    """HTCondor.

    Args:
        shared_file_system: Whether the nodes see the submit host's files. If not, the command runs in a scratch folder,
            and HTCondor carries its `input_files` there and its `output_files` back.
    """

    def __init__(
        self,
        terminal: Terminal,
        prefix: str = "",
        *,
        shared_file_system: bool = True,
        **settings: Unpack[SchedulerSettings],
    ) -> None:
        self._dialect = Condor() if checks.flag(shared_file_system, "shared_file_system") else CondorWithTransfer()
        super().__init__(terminal, prefix, **settings)


class GridEngineScheduler(Scheduler):
    """Grid Engine. Each site names some things in its own way.

    Args:
        parallel_environment: The one that gives several slots on one host.
        multi_node_environment: The one that spans hosts. `num_nodes` above 1 needs it.
        memory_resource: The resource that stands for memory, counted for each slot.
        gpu_resource: The resource that stands for GPUs. `gpus_per_node` needs it.
    """

    def __init__(
        self,
        terminal: Terminal,
        prefix: str = "",
        *,
        parallel_environment: str = "smp",
        multi_node_environment: str | None = None,
        memory_resource: str = "h_vmem",
        gpu_resource: str | None = None,
        **settings: Unpack[SchedulerSettings],
    ) -> None:
        self._dialect = GridEngine(parallel_environment, multi_node_environment, memory_resource, gpu_resource)
        super().__init__(terminal, prefix, **settings)


class LsfScheduler(Scheduler):
    """IBM Spectrum LSF 10. It follows IBM's manuals but has never met IBM's own server, and warns of that once."""

    _dialect = Lsf()


class DirectScheduler(Scheduler):
    """No batch system: detached processes that outlive the connection. It stands in for a cluster on a laptop.

    It enforces `time_reserved`, and accepts requests for a queue, an account and a size without acting on them.
    """

    _dialect = Direct()

    def __init__(self, terminal: Terminal, prefix: str = "", **settings: Unpack[SchedulerSettings]) -> None:
        settings.setdefault("grace_period", 3)  # Jobs and queries share one host, so nothing lags.
        super().__init__(terminal, prefix, **settings)


SCHEDULERS: dict[type[Dialect], type[Scheduler]] = {
    Direct: DirectScheduler,
    Slurm: SlurmScheduler,
    Torque: TorqueScheduler,
    Pbs: PbsScheduler,
    Condor: CondorScheduler,
    GridEngine: GridEngineScheduler,
    Lsf: LsfScheduler,
}
"""What a URL can name: each dialect, by its `name`, and the class that `connect` builds for it."""
