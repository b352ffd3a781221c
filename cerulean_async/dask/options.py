"""The checked arguments of a `DaskCluster`."""

import json
from collections.abc import Mapping
from typing import Any

import attrs

from cerulean_async.dask.sizes import JobSize
from cerulean_async.environments import Requirements
from cerulean_async.errors import InvalidInputError, WrongTypeError, locate
from cerulean_async.jobs import Fallback, JobDescription, JobSpec
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

_REFUSED_FIELDS = {
    **dict.fromkeys(("command", "arguments", "launcher"), "the cluster starts Dask itself"),
    **dict.fromkeys(("rerunnable", "requeue_on", "warn_before"), "the cluster replaces its workers itself"),
    **dict.fromkeys(
        ("stdin_file", "stdout_file", "stderr_file", "system_out_file", "system_err_file"),
        "each job has a log of its own",
    ),
}
_SHARED_FIELDS = ("setup", "environment", "working_directory", "account")
"""The scheduler unpickles tasks too, so its job takes these from the workers' unless it has its own."""
_OWN_WORKER_OPTIONS = (
    "scheduler_ip",
    "scheduler_port",
    "scheduler_file",
    "name",
    "security",
    "protocol",
    "dashboard",
    "dashboard_address",
)


@attrs.frozen(kw_only=True)
class ClusterOptions:
    """`DaskCluster` explains them."""

    job: JobDescription
    scheduler_job: JobDescription
    time_limit: int | None
    """That of `job`, with its native options and the cluster's defaults taken into account."""
    workers_per_job: int
    worker_options: Mapping[str, Any]
    """The keywords of each `Nanny`, but for its name, its certificate and the scheduler's address."""
    python: str
    requirements: Requirements
    dashboard: bool
    client_timeout: float


def checked_worker_job(scheduler: Scheduler, job: JobDescription | None) -> JobSpec:
    return _checked(scheduler, job, "job", {"name": Fallback("dask-worker")}, {"num_nodes": 1})


def checked_scheduler_job(scheduler: Scheduler, job: JobDescription | None, worker_job: JobSpec) -> JobSpec:
    shared = {field: value for field, value in worker_job.set_fields.items() if field in _SHARED_FIELDS}
    least = {"num_nodes": 1, "mpi_processes_per_node": 1, "cpus_per_process": 1, "gpus_per_node": 0}
    return _checked(scheduler, job, "scheduler_job", {"name": Fallback("dask-scheduler"), **shared}, least)


def checked_worker_options(options: object, job: JobSpec) -> dict[str, Any]:
    """The keywords of each `Nanny`: the job's share of CPUs and memory, and then the caller's own."""
    if not isinstance(options, Mapping):
        raise WrongTypeError("worker_options", "a dictionary", options)
    for name in _OWN_WORKER_OPTIONS:
        if name in options:
            raise InvalidInputError(f"worker_options.{name}", "must be left out: the cluster sets it")
    try:
        own = json.loads(json.dumps(dict(options)))
    except (TypeError, ValueError) as error:
        raise InvalidInputError("worker_options", f"must hold only what JSON can: {error}") from None
    size = JobSize.of(job)
    return {
        "nthreads": job.resources.cpus_per_process or 1,
        "memory_limit": size.megabytes * 2**20 // size.workers or "auto",
        "death_timeout": 120,
        **own,
    }


def _checked(
    scheduler: Scheduler, job: object, argument: str, fallbacks: Mapping[str, Any], over_defaults: Mapping[str, Any]
) -> JobSpec:
    """Both mappings are for fields that `job` leaves unset. The second only replaces the cluster's job defaults."""
    job = JobDescription() if job is None else job
    if not isinstance(job, JobDescription):
        raise WrongTypeError(argument, "a JobDescription", job)
    for field, reason in _REFUSED_FIELDS.items():
        if getattr(job, field):
            raise InvalidInputError(f"{argument}.{field}", f"must be left out: {reason}")
    support = pool_support(scheduler)
    if support.transfers_files:
        raise InvalidInputError("cluster", "a Dask cluster needs a shared file system, through which its jobs meet")
    values = {
        **fallbacks,
        **{key: value for key, value in over_defaults.items() if key in support.settings.job_defaults},
    }
    added = {field: value for field, value in values.items() if getattr(job, field) in (None, {})}
    try:
        spec = support.check(attrs.evolve(job, command="true", **added))
        if spec.resources.nodes > 1:
            raise InvalidInputError("num_nodes", "must be 1: for more nodes, `scale` the cluster to more workers")
    except InvalidInputError as error:
        locate(error, argument)
        raise
    return spec
