"""Describe one attempt at a task as a job."""

import itertools
import posixpath
import re
from pathlib import PurePosixPath
from typing import Any

import attrs

from cerulean_async.campaigns.model import Cluster, Resources, Stage, host_of
from cerulean_async.campaigns.plan import transfers
from cerulean_async.campaigns.plan.stages import StagePlan, saved_defaults
from cerulean_async.campaigns.plan.templates import fill, placeholders, shell_template
from cerulean_async.campaigns.policy import RetryHistory, max_seconds, raised_limit
from cerulean_async.campaigns.values import Params, encode
from cerulean_async.jobs import JobDescription, files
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
    """Return `resources`, with every key that `by` sets taken from there. Either kind of memory replaces both."""
    changes = attrs.asdict(by, filter=lambda _, value: value is not None)
    if by.mem or by.memory_per_cpu:
        changes |= {"mem": by.mem, "memory_per_cpu": by.memory_per_cpu}
    if by.gpus == 0:
        changes["gpu_type"] = by.gpu_type
    return attrs.evolve(resources, **changes)


def memory_by_node(plan: StagePlan, cluster: Cluster, resources: Resources, history: RetryHistory) -> int | None:
    """Return the megabytes that an attempt is to have on each node, in whichever way they are asked for."""
    per_cpu = _memory_per_cpu(cluster, resources)
    asked = per_cpu * _cpus(cluster, resources) if per_cpu else resources.mem or saved_defaults(cluster).get("memory")
    return raised_limit(asked, history.too_little_memory, plan.properties.exp_backoff_factor, cluster.max_mem)


def _memory_fields(plan: StagePlan, cluster: Cluster, resources: Resources, history: RetryHistory) -> dict[str, Any]:
    """A retry asks for more in the same way as the first attempt did, as a site may refuse the other way."""
    if not history.too_little_memory:
        return {"memory": resources.mem, "memory_per_cpu": resources.memory_per_cpu}
    memory = memory_by_node(plan, cluster, resources, history)
    if memory and _memory_per_cpu(cluster, resources):
        return {"memory_per_cpu": max(1, memory // _cpus(cluster, resources))}  # Rounding up could pass `max_mem`.
    return {"memory": memory}


def _memory_per_cpu(cluster: Cluster, resources: Resources) -> int | None:
    return None if resources.mem else resources.memory_per_cpu or saved_defaults(cluster).get("memory_per_cpu")


def _cpus(cluster: Cluster, resources: Resources) -> int:
    """Return how many a task has on each node."""
    defaults = saved_defaults(cluster)
    return int((resources.cpus or defaults.get("cpus_per_process", 1)) * defaults.get("mpi_processes_per_node", 1))


def excluded_nodes(cluster: Cluster, failed: list[str]) -> list[str]:
    """Return the nodes that a retry avoids. A job's own list replaces the saved one, so it must repeat that."""
    defaults = saved_defaults(cluster)
    avoided = [node for node in failed if node not in defaults.get("include_nodes", ())]
    return [*defaults.get("exclude_nodes", ()), *avoided] if avoided else []


def describe(
    plan: StagePlan,
    cluster: Cluster,
    params: Params,
    resources: Resources,
    history: RetryHistory,
    python: PurePosixPath | None = None,
    *,
    transfers_files: bool = False,
) -> JobDescription:
    """Return a task's job, without its log files. The command gets the parameters as JSON on standard input.

    `python` is the interpreter that has the stage's `requirements`. With `transfers_files`, the nodes see only the
    files that the job names.
    """
    stage = plan.stage
    factor = plan.properties.exp_backoff_factor
    seconds = int(resources.time.total_seconds()) if resources.time else None
    return JobDescription(
        name=stage.name,
        command=f"exec <<<{quote(encode(params))}\n{_command(plan, params)}",
        setup=_setup(plan, cluster, params, python),
        environment={name: fill(value, params) for name, value in stage.environment.items()},
        working_directory=working_directory(plan, cluster),
        input_files=_input_files(stage, params, transfers_files=transfers_files),
        output_files=_output_files(stage, params, transfers_files=transfers_files),
        queue_name=resources.partition or cluster.partition,
        account=cluster.account or plan.properties.account,
        time_reserved=raised_limit(seconds, history.too_little_time, factor, max_seconds(cluster)),
        **_memory_fields(plan, cluster, resources, history),
        num_nodes=resources.nodes,
        cpus_per_process=resources.cpus,
        gpus_per_node=resources.gpus,
        gpu_type=resources.gpu_type,
        warn_before=stage.warn_before,
        requeue_on=stage.requeue_on,
        max_requeues=stage.max_requeues,
        hold=stage.hold,
        notify_email=stage.notify_email,
        extra_scheduler_options=cluster.extra_scheduler_options,
    )


def inputs_on_cluster(stage: Stage, *, transfers_files: bool) -> list[str]:
    """Return the templates of the inputs that no upload vouches for. A script with an absolute path is the node's."""
    is_carried = transfers_files and stage.script and not files.is_outside(stage.script)
    return [*stage.input_files, *([stage.script] if stage.script and is_carried else [])]


def _input_files(stage: Stage, params: Params, *, transfers_files: bool) -> list[str]:
    named = [fill(path, params) for path in inputs_on_cluster(stage, transfers_files=transfers_files)]
    uploaded = [transfers.upload_paths(upload, params)[1] for upload in stage.upload if transfers_files]
    return [*named, *itertools.filterfalse(files.is_outside, uploaded)]


def _output_files(stage: Stage, params: Params, *, transfers_files: bool) -> list[str]:
    downloaded = [transfers.download_paths(each, params)[0] for each in stage.download if transfers_files]
    return [*(fill(path, params) for path in stage.output_files), *itertools.filterfalse(files.is_outside, downloaded)]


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


def setup_for_building(plan: StagePlan, cluster: Cluster) -> str:
    """Return what runs before the stage's environment is built. All tasks share that, so no parameter has a say."""
    own = plan.stage.setup or ""
    return "\n".join(filter(None, [cluster.setup, "" if placeholders(own) else shell_template(own).render({})]))


def _setup(plan: StagePlan, cluster: Cluster, params: Params, python: PurePosixPath | None) -> str:
    lines = [cluster.setup or "", shell_template(plan.stage.setup or "").render(params)]
    if environment := plan.properties.conda_env:
        name = quote_path(environment) if environment.startswith("~/") else quote(environment)
        lines += [f"cerulean_conda_env={name}", shell_file(__package__, "conda.sh")]
    if python:
        # Without this check, the task would find another Python further down its PATH.
        missing = quote(f"requirements: {python} is missing or does not start on this node")
        lines.append(f"[[ -x {quote(str(python))} ]] || {{ echo {missing} >&2; false; }}")
        lines.append(f'export VIRTUAL_ENV={quote(str(python.parents[1]))} PATH={quote(str(python.parent))}:"$PATH"')
    return "\n".join(filter(None, lines))
