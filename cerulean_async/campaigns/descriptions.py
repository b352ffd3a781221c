"""Describe one attempt at a task as a job."""

import posixpath
import re

import attrs

from cerulean_async.campaigns.model import Cluster, Resources, Stage, host_of
from cerulean_async.campaigns.planning import StagePlan
from cerulean_async.campaigns.retries import Needs, max_seconds, raised
from cerulean_async.campaigns.templates import fill, shell_template
from cerulean_async.campaigns.values import Params, encode
from cerulean_async.jobs.description import JobDescription
from cerulean_async.terminals.quoting import quote, quote_path, shell_file


def working_directory(plan: StagePlan, cluster: Cluster) -> str:
    """On this machine tasks run beside the campaign file, as they would under sbatch; elsewhere, in the home."""
    base = "~" if host_of(cluster) else str(plan.directory.absolute())
    return on_cluster(base, cluster.working_directory or base)


def resources_for(stage: Stage, sizes: list[int]) -> Resources:
    """`sizes` has one entry for each special case that names files."""
    cases = [(case.files, case.resources) for case in stage.special_cases if case.files]
    for (bounds, resources), size in zip(cases, sizes, strict=True):
        if bounds.size_min <= size and (bounds.size_max is None or size <= bounds.size_max):
            return overridden(stage.resources, resources)
    return stage.resources


def overridden(resources: Resources, by: Resources) -> Resources:
    return attrs.evolve(resources, **attrs.asdict(by, filter=lambda _, value: value is not None))


def describe(plan: StagePlan, cluster: Cluster, params: Params, resources: Resources, needs: Needs) -> JobDescription:
    stage, properties = plan.stage, plan.properties
    seconds = int(resources.time.total_seconds()) if resources.time else None
    return JobDescription(
        name=stage.name,
        command=f"exec <<<{quote(encode(params))}\n{_command(plan, params)}",
        setup=_setup(plan, cluster, params),
        environment={name: fill(value, params) for name, value in stage.environment.items()},
        working_directory=working_directory(plan, cluster),
        queue_name=resources.partition or cluster.partition,
        account=cluster.account or properties.account,
        time_reserved=raised(seconds, needs.too_little_time, properties.exp_backoff_factor, max_seconds(cluster)),
        memory=raised(resources.mem, needs.too_little_memory, properties.exp_backoff_factor, cluster.max_mem),
        num_nodes=resources.nodes,
        cpus_per_process=resources.cpus,
        gpus_per_node=resources.gpus,
        notify_email=stage.notify_email,
        extra_scheduler_options=cluster.extra_scheduler_options,
    )


def on_cluster(folder: str, path: str) -> str:
    return path if path == "~" or path.startswith("~/") else posixpath.join(folder, path)


def log_folder(plan: StagePlan, cluster: Cluster, params: Params, state_directory: str, campaign_id: str) -> str:
    """Outside the job's record, which goes after a success, and apart from that of any earlier campaign."""
    stage = plan.stage
    parent = fill(stage.log_dir, params) if stage.log_dir else f"{state_directory}/campaign-logs"
    label = re.sub(r"[^A-Za-z0-9_]+", "-", stage.name)[:100].strip("-") or "stage"
    return posixpath.join(on_cluster(working_directory(plan, cluster), parent), f"{label}-{campaign_id}")


def _command(plan: StagePlan, params: Params) -> str:
    if plan.stage.script:
        return f"{_python(plan)} -u {quote_path(fill(plan.stage.script, params))}"
    return shell_template(plan.stage.command or "").render(params)


def readable_command(plan: StagePlan, params: Params) -> str:
    """What a task runs, for people to read. It is never executed."""
    if plan.stage.script:
        return f"{_command(plan, params)} <<< {encode(params)}"
    return fill(plan.stage.command or "", params).strip()


def _python(plan: StagePlan) -> str:
    return "python" if plan.properties.conda_env else "python3"


def _setup(plan: StagePlan, cluster: Cluster, params: Params) -> str:
    lines = [cluster.setup or "", shell_template(plan.stage.setup or "").render(params)]
    if environment := plan.properties.conda_env:
        name = quote_path(environment) if environment.startswith("~/") else quote(environment)
        lines += [f"cerulean_conda_env={name}", shell_file(__package__, "conda.sh")]
    return "\n".join(filter(None, lines))
