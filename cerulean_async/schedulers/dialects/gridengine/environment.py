"""How Grid Engine describes a job to the processes inside it."""

import socket

from cerulean_async.jobs.environments import JobEnvironment, Variables, read_named_file


class GridEngineEnvironment(JobEnvironment):
    """Grid Engine lists hosts in a file, but only for a job in a parallel environment."""

    def is_present(self, variables: Variables) -> bool:
        return super().is_present(variables) and "JOB_ID" in variables

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        job_id = variables["JOB_ID"]
        index = variables.get("SGE_TASK_ID", "")  # Outside an array, it is "undefined".
        return (f"{job_id}.{index}", int(index)) if index.isdecimal() else (job_id, None)

    def hosts(self, variables: Variables) -> dict[str, int]:
        """The host file has a line for each queue on a host: `node1 4 all.q@node1 UNDEFINED`."""
        if not variables.get("PE_HOSTFILE"):
            return {variables.get("HOSTNAME") or socket.gethostname(): int(variables.get("NSLOTS") or 1)}
        hosts: dict[str, int] = {}
        for host, slots, *_ in filter(None, map(str.split, read_named_file(variables, "PE_HOSTFILE").splitlines())):
            hosts[host] = hosts.get(host, 0) + int(slots)
        return hosts

    def gpus(self, variables: Variables) -> str:
        return variables.get("SGE_HGR_gpu", "")


ENVIRONMENT = GridEngineEnvironment(
    "gridengine",
    marker="SGE_JOB_SPOOL_DIR",  # JOB_ID would not do, as it is a name that anybody may use.
    submit_directory="SGE_O_WORKDIR",
    job_variables="SGE_JOB_* SGE_TASK_* SGE_O_* SGE_STD* SGE_BINDING SGE_HGR_* SGE_CWD_PATH SGE_ACCOUNT",
    unset_more=(
        "[[ -z ${JOB_SCRIPT-} ]] || unset JOB_{ID,NAME,SCRIPT} N{SLOTS,HOSTS,QUEUES} PE PE_HOSTFILE QUEUE RESTARTED TMP"
    ),
    safe_to_log="SGE_CLUSTER_NAME QUEUE JOB_NAME PE RESTARTED",
)
