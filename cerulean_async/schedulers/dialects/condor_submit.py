"""The submit file of an HTCondor job: the caller's own lines, and then ours, which replace or extend them."""

import re
from collections.abc import Mapping

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spec import ResourceSpec
from cerulean_async.schedulers.dialects import condor_options, placeholders
from cerulean_async.schedulers.dialects.base import Submission, version_numbers
from cerulean_async.schedulers.dialects.condor_queries import OVERRUN, WILLED_HOLDS
from cerulean_async.schedulers.dialects.placeholders import Placeholder

_HELD_BY_ERROR = " && ".join(["JobStatus == 5", *(f"HoldReasonCode =!= {code}" for code in WILLED_HOLDS)])
_MACROS = {Placeholder.NUMBER: "$(Cluster)", Placeholder.INDEX: "$(Process)"}
_FIRST_WITH_TIME_LIMITS = [9, 4]
# 25.14 drops the hold of each job that a factory makes, and 23.9 keeps it. The versions between are untested.
_FIRST_THAT_MAY_DROP_HOLDS = [24]


def bars_factory(submission: Submission) -> bool:
    """Whether a job factory could start the jobs before their gate releases them."""
    return submission.gated and version_numbers(submission.site.version) >= _FIRST_THAT_MAY_DROP_HOLDS


def submit_file(submission: Submission) -> str:
    """It runs in the record's folder, so none of the caller's data is needed in it, where `$(...)` would be code."""
    wanted = submission.resources
    theirs = condor_options.settings(wanted.extra_scheduler_options)
    if submission.gated and condor_options.is_true(theirs.get("hold")):
        raise InvalidInputError(
            condor_options.FIELD, "hold cannot go with after or max_running, which release the job; hold its parent"
        )
    if bars_factory(submission) and (commands := theirs.keys() & {"max_idle", "max_materialize"}):
        raise InvalidInputError(
            condor_options.FIELD,
            f"{min(commands)} cannot go with after or max_running, as HTCondor {submission.site.version} may then "
            "start the job too early; leave it out, and limit an array with max_running",
        )
    keeps_name = "$" in theirs.get("batch_name", "") and submission.name == "cerulean"  # HTCondor must expand it.
    notifies = theirs.get("notification", "never").lower() != "never"
    ours = {
        "executable": "job.sh",
        "arguments": "$(Cluster) $(Process)",
        "batch_name": not keeps_name and re.sub(r"[^\w .+-]", "_", submission.name, flags=re.ASCII)[:200],
        "initialdir": "initialdir" in theirs and submission.folder,
        "input": "input" in theirs and "/dev/null",
        "output": placeholders.render(submission.stdout, _MACROS) if wanted.system_out_file else "/dev/null",
        "error": placeholders.render(submission.stderr, _MACROS) if wanted.system_err_file else "log",
        "log": "userlog",
        "request_cpus": (wanted.cpus_per_process or wanted.mpi_processes_per_node) and wanted.cpus_per_node,
        "request_memory": wanted.memory and f"{wanted.memory}M",
        "request_gpus": wanted.gpus_per_node,
        "accounting_group": wanted.account,
        "notification": wanted.notify_email and not notifies and "Error",
        "notify_user": wanted.notify_email,
        "MY.JobSuccessExitCode": wanted.notify_email
        and not theirs.keys() & {"success_exit_code", "+jobsuccessexitcode"}
        and "0",
        "hold": submission.gated and "true",
        "requirements": _joined("requirements", "&&", _requirements(submission, theirs), theirs),
        # A job that is to be released must stay in the queue for that.
        "periodic_remove": not condor_options.is_true(theirs.get("periodic_release"))
        and _joined("periodic_remove", "||", _HELD_BY_ERROR, theirs),
        # Only the gate may release a job that was submitted on hold.
        "periodic_release": submission.gated
        and "periodic_release" in theirs
        and f"({theirs['periodic_release']}) && HoldReasonCode =!= 15",
        **_time_limit(submission, theirs),
        **_overruled_attributes(wanted, theirs),
    }
    lines = [f"{name} = {value}" for name, value in ours.items() if value]
    return "\n".join(
        [wanted.extra_scheduler_options or "", "", *_transfers(theirs), *lines, f"queue {submission.count}"]
    )


def _joined(name: str, operator: str, ours: str, theirs: Mapping[str, str]) -> str:
    """A setting can refer to its own earlier value."""
    return f"($({name})) {operator} ({ours})" if name in theirs and ours else ours


def _overruled_attributes(wanted: ResourceSpec, theirs: Mapping[str, str]) -> dict[str, object]:
    """A line such as `+RequestMemory = 100` beats every command, so a field must take that form to win."""
    attributes = {
        "RequestCpus": (wanted.cpus_per_process or wanted.mpi_processes_per_node) and wanted.cpus_per_node,
        "RequestMemory": wanted.memory,
        "RequestGPUs": wanted.gpus_per_node,
        "AllowedJobDuration": wanted.time_reserved,
    }
    return {f"MY.{name}": value for name, value in attributes.items() if f"+{name.lower()}" in theirs}


def _transfers(theirs: Mapping[str, str]) -> list[str]:
    """With NO, a job would wait for ever on a pool without a shared file system. This way it starts, and says so."""
    lines = [f"{command} =" for command in condor_options.pointless_transfers(theirs)]
    if "should_transfer_files" not in theirs:
        lines.append("should_transfer_files = IF_NEEDED")
    if condor_options.is_true(theirs.get("should_transfer_files", "IF_NEEDED")):
        lines.append('transfer_output_files = ""')
    return lines


def _requirements(submission: Submission, theirs: Mapping[str, str]) -> str:
    clauses = [_host_requirement(submission.resources)]
    domain = submission.site.file_system_domain
    runs_on_a_node = theirs.get("universe", "").lower() not in ("local", "scheduler", "grid")
    if domain and runs_on_a_node and "filesystemdomain" not in theirs.get("requirements", "").lower():
        clauses.append(f'TARGET.FileSystemDomain == "{domain}"')
    return " && ".join(filter(None, clauses))


def _host_requirement(wanted: ResourceSpec) -> str:
    hosts = wanted.include_nodes or wanted.exclude_nodes
    if not hosts:
        return ""
    names = "|".join(host.replace(".", "[.]") for host in hosts)
    return f'{"" if wanted.include_nodes else "!"}regexp("^({names})([.]|$)", TARGET.Machine, "i")'


def _time_limit(submission: Submission, theirs: Mapping[str, str]) -> dict[str, object]:
    """Older versions ignore allowed_job_duration, so there the job's own policy holds it."""
    limit = submission.resources.time_reserved
    if not limit or version_numbers(submission.site.version) >= _FIRST_WITH_TIME_LIMITS:
        return {"allowed_job_duration": limit}
    overrun = f"JobStatus == 2 && time() - JobCurrentStartDate > {limit}"
    their_reason = "$(periodic_hold_reason)" if "periodic_hold_reason" in theirs else "undefined"
    return {
        "MY.AllowedJobDuration": limit,
        "periodic_hold": _joined("periodic_hold", "||", overrun, theirs),
        "periodic_hold_reason": f'ifThenElse({overrun}, "{OVERRUN}", {their_reason})',
    }
