"""Describe one attempt at a task as a job."""

import posixpath
import re

import attrs

from cerulean_async.campaigns.model import Cluster, Resources, Stage, host_of
from cerulean_async.campaigns.plan.stages import StagePlan
from cerulean_async.campaigns.plan.templates import fill, shell_template
from cerulean_async.campaigns.policy import RetryHistory, max_seconds, raised_limit
from cerulean_async.campaigns.values import Params, encode
from cerulean_async.jobs import JobDescription
from cerulean_async.terminals import quote, quote_path, shell_file


def working_directory(plan: StagePlan, cluster: Cluster) -> str:
    """On this machine tasks run beside the campaign file, as they would under sbatch; elsewhere, in the home."""
    base = "~" if host_of(cluster) else str(plan.directory.absolute())
    return remote_path(base, cluster.working_directory or base)


def resources_for(stage: Stage, sizes: list[int]) -> Resources:
    """Return a task's resources. `sizes` has the size of its input for each special case that names files."""
    cases = [(case.files, case.resources) for case in stage.special_cases if case.files]
    for (bounds, resources), size in zip(cases, sizes, strict=True):
        if bounds.size_min <= size and (bounds.size_max is None or size <= bounds.size_max):
            return overridden(stage.resources, resources)
    return stage.resources


def overridden(resources: Resources, by: Resources) -> Resources:
    """Return `resources`, with every key that `by` sets taken from there."""
    return attrs.evolve(resources, **attrs.asdict(by, filter=lambda _, value: value is not None))


def describe(
    plan: StagePlan, cluster: Cluster, params: Params, resources: Resources, history: RetryHistory
) -> JobDescription:
    """Return a task's job, without its log files. The command gets the parameters as JSON on standard input."""
    stage = plan.stage
    factor = plan.properties.exp_backoff_factor
    seconds = int(resources.time.total_seconds()) if resources.time else None
    return JobDescription(
        name=stage.name,
        command=f"exec <<<{quote(encode(params))}\n{_command(plan, params)}",
        setup=_setup(plan, cluster, params),
        environment={name: fill(value, params) for name, value in stage.environment.items()},
        working_directory=working_directory(plan, cluster),
        queue_name=resources.partition or cluster.partition,
        account=cluster.account or plan.properties.account,
        time_reserved=raised_limit(seconds, history.too_little_time, factor, max_seconds(cluster)),
        memory=raised_limit(resources.mem, history.too_little_memory, factor, cluster.max_mem),
        num_nodes=resources.nodes,
        cpus_per_process=resources.cpus,
        gpus_per_node=resources.gpus,
        notify_email=stage.notify_email,
        extra_scheduler_options=cluster.extra_scheduler_options,
    )


def remote_path(folder: str, path: str) -> str:
    """Return a path on the cluster. A relative one starts at `folder`."""
    return path if path == "~" or path.startswith("~/") else posixpath.join(folder, path)


def log_folder(plan: StagePlan, cluster: Cluster, params: Params, state_directory: str, label: str) -> str:
    """Return the folder for a task's output.

    It is outside the job's record, which is removed after a success. The label sets it apart from other campaigns'.
    """
    parent = fill(plan.stage.log_dir, params) if plan.stage.log_dir else f"{state_directory}/campaign-logs"
    name = re.sub(r"[^A-Za-z0-9_]+", "-", plan.name)[:100].strip("-") or "stage"
    return posixpath.join(remote_path(working_directory(plan, cluster), parent), f"{name}-{label}")


def _command(plan: StagePlan, params: Params) -> str:
    if plan.stage.script:
        python = "python" if plan.properties.conda_env else "python3"
        return f"{python} -u {quote_path(fill(plan.stage.script, params))}"
    return shell_template(plan.stage.command or "").render(params)


def readable_command(plan: StagePlan, params: Params) -> str:
    """Return what a task runs, for people to read. It has no quoting, and must never be executed."""
    if plan.stage.script:
        return f"{_command(plan, params)} <<< {encode(params)}"
    return fill(plan.stage.command or "", params).strip()


def _setup(plan: StagePlan, cluster: Cluster, params: Params) -> str:
    lines = [cluster.setup or "", shell_template(plan.stage.setup or "").render(params)]
    if environment := plan.properties.conda_env:
        name = quote_path(environment) if environment.startswith("~/") else quote(environment)
        lines += [f"cerulean_conda_env={name}", shell_file(__package__, "conda.sh")]
    return "\n".join(filter(None, lines))
