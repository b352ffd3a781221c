"""The submit file of an HTCondor job: the caller's own lines, and then ours, which replace or extend them."""

import re
from collections.abc import Mapping, Sequence

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import ResourceSpec
from cerulean_async.schedulers.dialects import (
    FIELD,
    Placeholder,
    ProbeResult,
    Submission,
    render,
    sets_cpus,
    version_numbers,
)
from cerulean_async.schedulers.dialects.condor import ads, options

_HELD_BY_ERROR = " && ".join(["JobStatus == 5", *(f"HoldReasonCode =!= {code}" for code in ads.DELIBERATE_HOLDS)])
MACROS = {Placeholder.NUMBER: "$(Cluster)", Placeholder.INDEX: "$(Process)"}


@attrs.frozen
class CondorPool(ProbeResult):
    """What the probe finds of a pool, and what that means for submit files."""

    file_system_domain: str | None = None
    """If only some nodes share the submit host's files: HTCondor's name for those."""

    @property
    def has_time_limits(self) -> bool:
        """Whether it knows allowed_job_duration, which older versions ignore."""
        return version_numbers(self.version) >= [9, 4]

    @property
    def factories_may_drop_holds(self) -> bool:
        """25.14 drops the hold of each job that a factory makes, and 23.9 keeps it. Those between are untested."""
        return version_numbers(self.version) >= [24]


def bars_factory(submission: Submission, pool: CondorPool) -> bool:
    """Whether a job factory could start the jobs before their gate releases them."""
    return submission.gated and pool.factories_may_drop_holds


def submit_file(submission: Submission, pool: CondorPool) -> str:
    """Return the text for condor_submit.

    The job starts in its record's folder, so the text needs none of the caller's data, in which `$(...)` would be code.
    """
    pasted = options.settings(submission.resources.extra_scheduler_options)
    return text(submission, settings(submission, pool), _transfers(pasted), str(submission.count))


def text(submission: Submission, ours: Mapping[str, object], lines: Sequence[str], queue: str) -> str:
    """Return a submit file with the caller's own lines, then these, and then those of our settings that are set."""
    assignments = [f"{name} = {value}" for name, value in ours.items() if value]
    pasted = submission.resources.extra_scheduler_options or ""
    return "\n".join([pasted, "", *lines, *assignments, f"queue {queue}"])


def settings(submission: Submission, pool: CondorPool) -> dict[str, object]:
    wanted = submission.resources
    pasted = options.settings(wanted.extra_scheduler_options)
    _check_gate_holds(submission, pool, pasted)
    # A name with macros that we could not expand is left to HTCondor, unless a field has named the job.
    keeps_name = "$" in pasted.get("batch_name", "") and submission.name == "cerulean"
    memory = _memory(wanted, pasted)
    opens_files = not wanted.has_several_runs  # Otherwise job.sh does, as HTCondor would empty them for each run.
    return {
        "executable": "job.sh",
        "arguments": "$(Cluster) $(Process)",
        "batch_name": None if keeps_name else re.sub(r"[^\w .+-]", "_", submission.name, flags=re.ASCII)[:200],
        # job.sh itself enters the pasted directory and opens the pasted input, so HTCondor must not.
        "initialdir": submission.folder if "initialdir" in pasted else None,
        "input": "/dev/null" if "input" in pasted else None,
        "output": render(submission.stdout, MACROS) if wanted.system_out_file and opens_files else "/dev/null",
        "error": render(submission.stderr, MACROS) if wanted.system_err_file and opens_files else "log",
        "log": "userlog",
        "request_cpus": wanted.cpus_per_node if sets_cpus(wanted) else None,
        "request_memory": f"{memory}M" if isinstance(memory, int) else memory,  # A site may insist on the unit.
        "request_gpus": wanted.gpus_per_node,
        "require_gpus": wanted.gpu_type and f'regexp("{_pattern(wanted.gpu_type)}", DeviceName, "i")',
        "accounting_group": wanted.account,
        **(_mail(wanted.notify_email, pasted) if wanted.notify_email else {}),
        "hold": "true" if submission.gated or wanted.hold else None,
        # holds.py explains these two.
        "MY.CeruleanGated": "true" if submission.gated else None,
        "MY.CeruleanHeld": "true" if submission.gated and wanted.hold else None,
        "on_exit_remove": _joined("on_exit_remove", "&&", "ExitCode =!= 99" if wanted.requeue_on else "", pasted),
        "requirements": _joined("requirements", "&&", _requirements(wanted, pool, pasted), pasted),
        **_policy_on_holds(submission, pasted),
        **_time_limit(wanted.time_reserved, pool, pasted),
        **_overruled_attributes(wanted, pasted),
    }


def _check_gate_holds(submission: Submission, pool: CondorPool, pasted: Mapping[str, str]) -> None:
    """Refuse the lines that cannot go with a gate, which works by holding jobs and releasing them."""
    if submission.gated and options.is_true(pasted.get("hold")):
        raise InvalidInputError(
            FIELD, "hold cannot go with after or max_running, which release the job; set the field hold=True"
        )
    if bars_factory(submission, pool) and (commands := pasted.keys() & {"max_idle", "max_materialize"}):
        raise InvalidInputError(
            FIELD,
            f"{min(commands)} cannot go with after or max_running, as HTCondor {pool.version} may then "
            "start the job too early; leave it out, and limit an array with max_running",
        )


def _memory(wanted: ResourceSpec, pasted: Mapping[str, str]) -> int | str | None:
    """Return the megabytes. They are an expression only if the count of CPUs is the caller's."""
    if not wanted.memory_per_cpu:
        return wanted.memory
    if "cpus_per_process" in options.fields_in(pasted) and not sets_cpus(wanted):
        return f"RequestCpus * {wanted.memory_per_cpu}"
    return wanted.cpus_per_node * wanted.memory_per_cpu


def _pattern(text: str) -> str:
    """Return a regular expression for a checked name, in which only these two characters are special."""
    return re.sub(r"[.+]", r"[\g<0>]", text)


def _joined(name: str, operator: str, ours: str, pasted: Mapping[str, str]) -> str:
    """Join our expression to the pasted one, if there is one. A setting can refer to its own earlier value."""
    return f"($({name})) {operator} ({ours})" if name in pasted and ours else ours


def _mail(address: str, pasted: Mapping[str, str]) -> dict[str, object]:
    """Return the settings for mail on failure. HTCondor calls an exit code an error only if it knows the good one."""
    return {
        "notification": "Error" if pasted.get("notification", "never").lower() == "never" else None,
        "notify_user": address,
        "MY.JobSuccessExitCode": None if pasted.keys() & {"success_exit_code", "+jobsuccessexitcode"} else "0",
    }


def _policy_on_holds(submission: Submission, pasted: Mapping[str, str]) -> dict[str, str]:
    """Return the settings that remove a job which is held by an error, and that leave the gate's hold to the gate."""
    policy = {}
    if not options.is_true(pasted.get("periodic_release")):  # A job that is to be released must stay in the queue.
        policy["periodic_remove"] = _joined("periodic_remove", "||", _HELD_BY_ERROR, pasted)
    if submission.gated and "periodic_release" in pasted:
        policy["periodic_release"] = f"({pasted['periodic_release']}) && HoldReasonCode =!= 15"
    return policy


def _overruled_attributes(wanted: ResourceSpec, pasted: Mapping[str, str]) -> dict[str, object]:
    """A line such as `+RequestMemory = 100` beats every command, so a field must take that form to win."""
    attributes = {
        "RequestCpus": wanted.cpus_per_node if sets_cpus(wanted) else None,
        "RequestMemory": _memory(wanted, pasted),
        "RequestGPUs": wanted.gpus_per_node,
        "AllowedJobDuration": wanted.time_reserved,
    }
    return {f"MY.{name}": value for name, value in attributes.items() if f"+{name.lower()}" in pasted}


def _transfers(pasted: Mapping[str, str]) -> list[str]:
    """Return the lines on file transfer, of which a job needs none.

    With NO, a job would wait for ever on a pool without a shared file system. With IF_NEEDED it starts, and says so.
    """
    lines = [f"{command} =" for command in options.pointless_transfers(pasted)]
    if "should_transfer_files" not in pasted:
        lines.append("should_transfer_files = IF_NEEDED")
    if options.is_true(pasted.get("should_transfer_files", "IF_NEEDED")):
        lines.append('transfer_output_files = ""')
    return lines


def _requirements(wanted: ResourceSpec, pool: CondorPool, pasted: Mapping[str, str]) -> str:
    """Return an expression that keeps the job to the hosts that it may use, and that can see its files."""
    clauses = []
    if hosts := wanted.include_nodes or wanted.exclude_nodes:
        names = "|".join(map(_pattern, hosts))
        clauses.append(f'{"" if wanted.include_nodes else "!"}regexp("^({names})([.]|$)", TARGET.Machine, "i")')
    runs_on_a_node = pasted.get("universe", "").lower() not in ("local", "scheduler", "grid")
    if pool.file_system_domain and runs_on_a_node and "filesystemdomain" not in pasted.get("requirements", "").lower():
        clauses.append(f'TARGET.FileSystemDomain == "{pool.file_system_domain}"')
    return " && ".join(clauses)


def _time_limit(limit: int | None, pool: CondorPool, pasted: Mapping[str, str]) -> dict[str, object]:
    """Return the settings for a time limit. On a version that has none, the job's own policy holds it."""
    if not limit or pool.has_time_limits:
        return {"allowed_job_duration": limit}
    overrun = f"JobStatus == 2 && time() - JobCurrentStartDate > {limit}"
    other_reason = "$(periodic_hold_reason)" if "periodic_hold_reason" in pasted else "undefined"
    return {
        "MY.AllowedJobDuration": limit,
        "periodic_hold": _joined("periodic_hold", "||", overrun, pasted),
        "periodic_hold_reason": f'ifThenElse({overrun}, "{ads.OVERRUN}", {other_reason})',
    }
