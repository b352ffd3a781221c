"""The sbatch command: a job's fields merged with the caller's own options. Where they disagree, the fields win."""

import math
import re
from collections.abc import Collection, Sequence

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import ResourceSpec, expand_hostlist
from cerulean_async.schedulers.dialects import (
    FIELD,
    Placeholder,
    Submission,
    parse_clock_time,
    render,
    used_in,
    whole_number,
)
from cerulean_async.schedulers.dialects.slurm.options import NODE_COUNTS, TASK_COUNTS, SbatchOption, parse
from cerulean_async.terminals import join, quote

_PATTERNS = {
    Placeholder.OWN_ID: "%{width}j",
    Placeholder.NUMBER: "%{width}A",
    Placeholder.INDEX: "%{width}a",
    Placeholder.SHORT_HOST: "%N",
}
_GPU_COUNTS = ("gpus", "gpus-per-task", "gpus-per-socket")
_GPUS = re.compile(r"(?:gres[:/])?gpu(?::(?![0-9]+$)(?P<type>[^:]+))?(?::(?P<count>[0-9]+))?")


class _ComponentOptions:
    """The options of a job, or of one part of a heterogeneous job, in the order in which sbatch gets them."""

    def __init__(self, options: list[SbatchOption]) -> None:
        self.options = options

    def get(self, name: str) -> str | None:
        return dict(self.options).get(name)

    def has(self, names: Collection[str]) -> bool:
        return any(option.name in names for option in self.options)

    def drop(self, *names: str) -> None:
        self.options = [option for option in self.options if option.name not in names]

    def set(self, name: str, value: object) -> None:
        """Replace the option. A value that is not set leaves it as it is."""
        if value:
            self.drop(name)
            self.options.append(SbatchOption(name, str(value)))

    def default(self, name: str, value: object) -> None:
        """Set the option, unless the caller has."""
        if not self.has([name]):
            self.set(name, value)


def command(submission: Submission, dependencies: str) -> str:
    """Return bash that submits the job. `dependencies` is the --dependency for the jobs that it must wait for."""
    name = re.sub(r"[\x00-\x1f\x7f]", " ", submission.name)[:200]
    steps = []
    words = []
    for number, options in enumerate(parse(submission.resources.options)):
        job = _ComponentOptions(options)
        if number:
            words.append(":")
            job.default("job-name", name)
        else:
            job.set("job-name", name)
        _set_tracking(job, submission)
        _set_dependencies(job, submission, dependencies)
        _set_size(job, submission.resources)
        _set_gpus(job, submission.resources)
        _set_plain_fields(job, submission.resources)
        excluded = f"excluded-{number}"
        write_excluded = _set_hosts(job, submission.resources, excluded)
        words += ["$cr_cluster", join(option.word for option in job.options)]
        if write_excluded:
            steps.append(write_excluded)
            words.append(f"$([[ -s {excluded} ]] && echo --exclude=./{excluded})")
    return " && ".join([*steps, f"cr_bounded sbatch {' '.join(words)} job.sh"])


def _set_tracking(job: _ComponentOptions, submission: Submission) -> None:
    """Set the options by which the engine keeps track of the job: its folder, its logs, its reruns and its array."""
    rerunnable = submission.resources.has_several_runs
    if not (rerunnable and job.has(["requeue"])):  # The caller's own --requeue stays, as it may have a value.
        job.drop("requeue")
        job.options.append(SbatchOption("requeue" if rerunnable else "no-requeue"))
    job.options.append(SbatchOption("parsable"))
    job.set("chdir", submission.folder)
    job.set("output", _native_path(submission.stdout))
    job.set("error", _native_path(submission.stderr))
    if submission.resources.hold:
        job.options.append(SbatchOption("hold"))
    if submission.resources.from_script:
        return
    job.options.append(SbatchOption("ignore-pbs"))
    # A file whose name is known has been emptied at the submit. The others are left to Slurm, unless a job may add to
    # what its earlier run wrote, or several tasks share the record's log.
    all_patterns = used_in(submission.stdout) and used_in(submission.stderr)
    if any(path.startswith(f"{submission.folder}/log") for path in (submission.stdout, submission.stderr)):
        job.set("open-mode", "append")
    job.default("open-mode", "truncate" if all_patterns and not rerunnable else "append")
    job.set("array", submission.index_range)


def array_log(folder: str, rerunnable: bool) -> str | None:
    """Return a log for each node, as two nodes that append to one file on NFS overwrite each other's verdicts.

    A rerunnable task has a log to itself, as the lines of all its runs count, whichever nodes they were on.
    """
    writer = Placeholder.INDEX if rerunnable else Placeholder.SHORT_HOST
    return None if "\\" in folder else f"{folder}/log-{writer.mark()}"


def _native_path(path: str) -> str:
    """Return the path as sbatch reads it. A backslash anywhere turns the expansion of `%` off."""
    if "\\" not in path:
        return render(path, _PATTERNS, lambda text: text.replace("%", "%%"))
    if used_in(path):
        raise InvalidInputError(FIELD, "Slurm expands no pattern in a path that has a backslash in it")
    return path.replace("\\", "\\\\")


def _set_dependencies(job: _ComponentOptions, submission: Submission, ours: str) -> None:
    pasted = job.get("dependency") or ""
    if ours and "?" in pasted:
        raise InvalidInputError(FIELD, "Slurm cannot join a --dependency that has a ? to `after` or `max_running`")
    job.set("dependency", ",".join(filter(None, [pasted, ours])))
    if submission.after:
        job.set("kill-on-invalid-dep", "yes")


def _set_size(job: _ComponentOptions, wanted: ResourceSpec) -> None:
    """Set the counts of nodes and of processes, and drop the pasted counts that contradict them."""
    nodes, per_node = wanted.num_nodes, wanted.mpi_processes_per_node
    if total := whole_number(job.get("ntasks")):
        most_per_node = per_node or whole_number(job.get("ntasks-per-node")) or total
        if not _can_share_out(total, per_node, job, wanted) or (nodes and total > nodes * most_per_node):
            job.drop("ntasks")
    if per_node:
        job.drop("ntasks-per-gpu", "ntasks-per-tres")  # sbatch takes only one of the three.
    if (per_node or wanted.include_nodes) and not job.has({"ntasks", *NODE_COUNTS}):
        job.set("nodes", 1)
    if nodes and not job.has(TASK_COUNTS):
        job.set("ntasks-per-node", 1)
    job.set("nodes", nodes)
    job.set("ntasks-per-node", per_node)


def _can_share_out(total: int, per_node: int | None, job: _ComponentOptions, wanted: ResourceSpec) -> bool:
    """Whether a total agrees with `num_nodes`, and with the field that gives its share for each node."""
    if per_node:
        nodes = wanted.num_nodes or whole_number(job.get("nodes"))
        return total == nodes * per_node if nodes else total % per_node == 0
    return total >= wanted.nodes


def _set_gpus(job: _ComponentOptions, wanted: ResourceSpec) -> None:
    """Set --gres. The field gives the count of GPUs, and `gpu_type` or else the options their type."""
    count = wanted.gpus_per_node
    if not count:
        return
    resources = [entry for entry in (job.get("gres") or "").split(",") if entry and entry.lower() != "none"]
    others = [entry for entry in resources if not _GPUS.fullmatch(entry)]
    per_node = _gpus(resources) or _gpus_in(job, "gpus-per-node")
    total = _gpus_in(job, "gpus")
    if _sum_of(per_node) != count or not all(kind for kind, _ in per_node):
        named = [*per_node, *total, *_gpus_in(job, "gpus-per-task"), *_gpus_in(job, "gpus-per-socket")]
        per_node = [(next((kind for kind, _ in named if kind), ""), count)]
    if wanted.gpu_type:
        per_node = [(wanted.gpu_type, count)]
        if any(kind not in ("", wanted.gpu_type) for name in _GPU_COUNTS for kind, _ in _gpus_in(job, name)):
            job.drop(*_GPU_COUNTS)
    job.drop("gpus-per-node")
    if not _can_share_out(_sum_of(total), count, job, wanted):
        job.drop("gpus")
    job.drop(*(name for name in ("gpus-per-task", "gpus-per-socket") if _sum_of(_gpus_in(job, name)) > count))
    job.set("gres", ",".join([*(f"gpu:{kind}:{n}" if kind else f"gpu:{n}" for kind, n in per_node), *others]))


def _gpus(resources: Sequence[str]) -> list[tuple[str, int]]:
    """Return the type and the count of each resource that is a GPU."""
    matches = filter(None, map(_GPUS.fullmatch, resources))
    return [(match["type"] or "", int(match["count"] or 1)) for match in matches]


def _sum_of(gpus: Sequence[tuple[str, int]]) -> int:
    return sum(count for _, count in gpus)


def _gpus_in(job: _ComponentOptions, option: str) -> list[tuple[str, int]]:
    """Return the types and counts that an option such as `--gpus=a100:2` asks for."""
    return _gpus([f"gpu:{entry}" for entry in (job.get(option) or "").split(",")])


def _set_plain_fields(job: _ComponentOptions, wanted: ResourceSpec) -> None:
    job.set("partition", wanted.queue_name)
    job.set("account", wanted.account)
    if wanted.time_reserved:
        minutes = math.ceil(wanted.time_reserved / 60)
        job.set("time", minutes)
        if (parse_clock_time(job.get("time-min"), bare="slurm") or 0) > 60 * minutes:
            job.drop("time-min")
    if wanted.cpus_per_process:
        job.drop("cpus-per-gpu")  # sbatch refuses it beside --cpus-per-task, as it does the others beside --mem.
        job.set("cpus-per-task", wanted.cpus_per_process)
    if wanted.memory:
        job.drop("mem-per-cpu", "mem-per-gpu")
        job.set("mem", f"{wanted.memory}M")
    if wanted.memory_per_cpu:
        job.drop("mem", "mem-per-gpu")
        job.set("mem-per-cpu", f"{wanted.memory_per_cpu}M")
    if wanted.notify_email:
        asked = [kind for name, value in job.options if name == "mail-type" for kind in (value or "").split(",")]
        job.set("mail-type", ",".join([*(kind for kind in asked if kind.upper() != "NONE"), "FAIL"]))
        job.set("mail-user", wanted.notify_email)


def _set_hosts(job: _ComponentOptions, wanted: ResourceSpec, file: str) -> str | None:
    """Set --nodelist and --exclude. If only the cluster can tell the hosts to exclude, return bash that lists them.

    That bash writes them into `file`.
    """
    _drop_contrary_hosts(job, wanted)
    pasted = job.get("exclude")
    allowed = wanted.include_nodes
    asked = tuple(dict.fromkeys(_hosts(job.get("nodelist"))))
    if wanted.num_nodes and len(asked) > wanted.num_nodes:
        job.drop("nodelist")
        allowed = asked
    # --nodelist means "all of these" before 23.02, so a choice among hosts excludes all the others.
    if len(allowed) > wanted.nodes or (allowed and wanted.sized_by_options):
        find = "cr_hosts=$(cr_bounded sinfo $cr_cluster --all -hN -o %N) && [[ $cr_hosts ]]"
        names = quote("\n".join(allowed))
        ours = f'grep -vxF -e {names} -e \'CLUSTER: \'"${{cr_cluster#*=}}" <<<"$cr_hosts"'
    elif wanted.exclude_nodes and pasted and "/" in pasted:  # The pasted --exclude names a file.
        find = "true"
        ours = f"printf '%s\\n' {join(wanted.exclude_nodes)}"
    else:
        job.set("nodelist", ",".join(allowed))
        job.set("exclude", ",".join(filter(None, [pasted, *wanted.exclude_nodes])))
        return None
    job.drop("exclude")
    step = f"{find} && {{ {ours} | sort -u >{file}; }}"
    return f"{step} && {'cat' if '/' in pasted else 'echo'} {quote(pasted)} >>{file}" if pasted else step


def _drop_contrary_hosts(job: _ComponentOptions, wanted: ResourceSpec) -> None:
    """Drop from the pasted --exclude and --nodelist whatever contradicts `include_nodes` and `exclude_nodes`."""
    allowed = set(wanted.include_nodes)
    if allowed and len(allowed - set(_hosts(job.get("exclude")))) < wanted.nodes:
        job.drop("exclude")
    if not job.has(["nodelist"]):
        return
    asked = _hosts(job.get("nodelist"))
    kept = [host for host in asked if (not allowed or host in allowed) and host not in wanted.exclude_nodes]
    if kept != asked or (allowed and not asked):
        job.drop("nodelist")
        job.set("nodelist", ",".join(kept))


def _hosts(hostlist: str | None) -> list[str]:
    """Return the hosts in a list. There are none in the name of a file, or in a list that sbatch will refuse."""
    try:
        return expand_hostlist(hostlist) if hostlist and "/" not in hostlist else []
    except ValueError:
        return []
