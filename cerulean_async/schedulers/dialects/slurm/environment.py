"""How Slurm describes a job to the processes inside it."""

from cerulean_async.jobs import expand_hostlist
from cerulean_async.jobs.environments import JobEnvironment, Variables


class SlurmEnvironment(JobEnvironment):
    """Slurm puts everything into variables."""

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        job_id = variables[self.marker]
        array, index = variables.get("SLURM_ARRAY_JOB_ID"), variables.get("SLURM_ARRAY_TASK_ID")
        return (f"{array}_{index}", int(index)) if array and index else (job_id, None)

    def hosts(self, variables: Variables) -> dict[str, int]:
        """Both lists are compressed, as in `n[01-03]` and `4(x2),2`."""
        names, counts = variables.get("SLURM_JOB_NODELIST"), variables.get("SLURM_JOB_CPUS_PER_NODE")
        if not names or not counts:
            return {}
        hosts = expand_hostlist(names)
        runs = [run.removesuffix(")").partition("(x") for run in counts.split(",")]
        if sum(int(times or 1) for _, _, times in runs) != len(hosts):
            raise ValueError(f"SLURM_JOB_CPUS_PER_NODE ({counts}) does not fit the {len(hosts)} hosts")
        return dict(zip(hosts, (int(cpus) for cpus, _, times in runs for _ in range(int(times or 1))), strict=True))

    def gpus(self, variables: Variables) -> str:
        return variables.get("SLURM_STEP_GPUS") or variables.get("SLURM_JOB_GPUS", "")


ENVIRONMENT = SlurmEnvironment(
    "slurm",
    marker="SLURM_JOB_ID",
    submit_directory="SLURM_SUBMIT_DIR",
    job_variables="""
        SLURM_JOB* SLURM_STEP* SLURM_ARRAY_* SLURM_HET_* SLURM_PACK_* SLURM_*_GROUP_[0-9]* SLURM_MEM_* SLURM_CPU*
        SLURM_GPU* SLURM_SHARDS_* SLURM_TRES_* SLURM_THREADS_* SLURM_NNODES SLURM_NPROCS SLURM_NTASKS* SLURM_NODE*
        SLURM_TASK* SLURM_*ID SLURM_GTIDS SLURM_DIST* SLURM_*_NODELIST SLURM_TOPOLOGY_* SLURM_NETWORK
        SLURM_OVERCOMMIT SLURM_SUBMIT_* SLURM_CLUSTER_NAME SLURM_WORKING_CLUSTER SLURM_RESTART_COUNT SLURM_RESV_*
        SLURM_EXPORT_ENV SLURM_GET_USER_ENV SLURM_OPEN_MODE SLURM_ACCTG_FREQ SLURM_PROFILE SLURM_OOM_*
        SLURM_LABELIO SLURM_LAUNCH_* SLURM_SRUN_* SLURM_PTY_* SLURM_PMI2_* SLURM_PMIXP_* SLURM_PMIX_MAPPING_SERV
        SLURM_SCRIPT_CONTEXT SLURM_SPANK_* _SLURM_SPANK_* SLURM_PRIO_PROCESS SLURM_RLIMIT_* SLURM_UMASK SLURMD_*
        SRUN_DEBUG SBATCH_MEM_BIND* SLURM_CONTAINER SLURM_RUNTIME SLURM_HOSTFILE SRUN_CPUS_PER_TASK
    """,
    safe_to_log="""
        SLURM_CLUSTER_NAME SLURM_JOB_PARTITION SLURM_JOB_NAME SLURM_NTASKS SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE
        SLURM_RESTART_COUNT
    """,
)
