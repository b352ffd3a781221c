"""The sbatch command: a job's fields merged with the caller's own options. Where they disagree, the fields win."""

import contextlib
import math
import re
from collections.abc import Collection, Sequence

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.hostlist import expand_hostlist
from cerulean_async.jobs.spec import ResourceSpec
from cerulean_async.schedulers.dialects import placeholders
from cerulean_async.schedulers.dialects.base import Submission
from cerulean_async.schedulers.dialects.placeholders import Placeholder
from cerulean_async.schedulers.dialects.slurm_options import FIELD, NODE_COUNTS, TASK_COUNTS, Option, parse
from cerulean_async.schedulers.dialects.text import whole_number
from cerulean_async.terminals.quoting import join, quote

_PATTERNS = {
    Placeholder.OWN_ID: "%{width}j",
    Placeholder.NUMBER: "%{width}A",
    Placeholder.INDEX: "%{width}a",
    Placeholder.SHORT_HOST: "%N",
}
_GPUS = re.compile(r"(?:gres[:/])?gpu(?::(?![0-9]+$)(?P<type>[^:]+))?(?::(?P<count>[0-9]+))?")


class _Component:
    """The options of a job, or of one part of a heterogeneous job, in the order in which sbatch gets them."""

    def __init__(self, options: Sequence[Option]) -> None:
        self.options = list(options)

    def get(self, name: str) -> str | None:
        return dict(self.options).get(name)

    def has(self, names: Collection[str]) -> bool:
        return any(option.name in names for option in self.options)

    def drop(self, *names: str) -> None:
        self.options = [option for option in self.options if option.name not in names]

    def set(self, name: str, value: object) -> None:
        """A field that is not set leaves the option as it is."""
        if value:
            self.drop(name)
            self.options.append(Option(name, str(value)))

    def default(self, name: str, value: object) -> None:
        if not self.has([name]):
            self.set(name, value)


def command(submission: Submission, dependencies: str) -> str:
    """`dependencies` is the value of --dependency for the jobs that the submission must wait for."""
    steps, words = [], []
    for number, options in enumerate(parse(submission.resources.options)):
        job = _Component(options)
        if number:
            words.append(":")
            job.default("job-name", _name(submission))
        else:
            job.set("job-name", _name(submission))
        _set_tracking(job, submission)
        _set_dependencies(job, submission, dependencies)
        _set_size(job, submission.resources)
        _set_gpus(job, submission.resources)
        _set_plain_fields(job, submission.resources)
        exclusion = ""
        if step := _set_hosts(job, submission.resources, excluded := f"excluded-{number}"):
            steps.append(step)
            exclusion = f" $([[ -s {excluded} ]] && echo --exclude=./{excluded})"
        words.append(f"$cr_cluster {join(option.word for option in job.options)}{exclusion}")
    return " && ".join([*steps, f"cr_bounded sbatch {' '.join(words)} job.sh"])


def _name(submission: Submission) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", submission.name)[:200]


def _set_tracking(job: _Component, submission: Submission) -> None:
    rerunnable = submission.resources.rerunnable
    if not (rerunnable and job.has(["requeue"])):  # Theirs may have a value.
        job.drop("requeue")
        job.options.append(Option("requeue" if rerunnable else "no-requeue"))
    job.options += [Option("parsable"), Option("ignore-pbs")]
    job.set("chdir", submission.folder)
    job.set("output", _native_path(submission.stdout))
    job.set("error", _native_path(submission.stderr))
    # A file whose name is known has been emptied at the submit. The others are left to Slurm, unless a job may add to
    # what its earlier run wrote, or several tasks share the record's log.
    all_patterns = placeholders.used_in(submission.stdout) and placeholders.used_in(submission.stderr)
    if any(path.startswith(f"{submission.folder}/log") for path in (submission.stdout, submission.stderr)):
        job.set("open-mode", "append")
    job.default("open-mode", "truncate" if all_patterns and not rerunnable else "append")
    if submission.count > 1:
        throttle = f"%{submission.max_running}" if submission.max_running else ""
        job.set("array", f"0-{submission.count - 1}{throttle}")


def array_log(folder: str, rerunnable: bool) -> str | None:
    """One for each node, as two nodes that append to one file on NFS overwrite each other's verdicts.

    A rerunnable task has one to itself, as the lines of all its runs count, whichever nodes they were on.
    """
    writer = Placeholder.INDEX if rerunnable else Placeholder.SHORT_HOST
    return None if "\\" in folder else f"{folder}/log-{writer.mark()}"


def _native_path(path: str) -> str:
    """A backslash anywhere turns the expansion of `%` off."""
    if "\\" not in path:
        return placeholders.render(path, _PATTERNS, lambda text: text.replace("%", "%%"))
    if placeholders.used_in(path):
        raise InvalidInputError(FIELD, "Slurm expands no pattern in a path that has a backslash in it")
    return path.replace("\\", "\\\\")


def _set_dependencies(job: _Component, submission: Submission, ours: str) -> None:
    theirs = job.get("dependency") or ""
    if ours and "?" in theirs:
        raise InvalidInputError(FIELD, "Slurm cannot join a --dependency that has a ? to `after` or `max_running`")
    job.set("dependency", ",".join(filter(None, [theirs, ours])))
    job.set("kill-on-invalid-dep", submission.after and "yes")


def _set_size(job: _Component, wanted: ResourceSpec) -> None:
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


def _can_share_out(total: int, per_node: int | None, job: _Component, wanted: ResourceSpec) -> bool:
    """Whether a total agrees with `num_nodes`, and with the field that gives its share for each node."""
    if per_node:
        nodes = wanted.num_nodes or whole_number(job.get("nodes"))
        return total == nodes * per_node if nodes else total % per_node == 0
    return total >= wanted.nodes


def _set_gpus(job: _Component, wanted: ResourceSpec) -> None:
    """The field gives the count, and the options the type."""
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
    job.drop("gpus-per-node")
    if not _can_share_out(_sum_of(total), count, job, wanted):
        job.drop("gpus")
    job.drop(*(name for name in ("gpus-per-task", "gpus-per-socket") if _sum_of(_gpus_in(job, name)) > count))
    job.set("gres", ",".join([*(f"gpu:{kind}:{n}" if kind else f"gpu:{n}" for kind, n in per_node), *others]))


def _gpus(resources: Sequence[str]) -> list[tuple[str, int]]:
    """The type and count of each that is a GPU."""
    matches = filter(None, map(_GPUS.fullmatch, resources))
    return [(match["type"] or "", int(match["count"] or 1)) for match in matches]


def _sum_of(gpus: Sequence[tuple[str, int]]) -> int:
    return sum(count for _, count in gpus)


def _gpus_in(job: _Component, option: str) -> list[tuple[str, int]]:
    return _gpus([f"gpu:{entry}" for entry in (job.get(option) or "").split(",")])


def _set_plain_fields(job: _Component, wanted: ResourceSpec) -> None:
    job.set("partition", wanted.queue_name)
    job.set("account", wanted.account)
    if wanted.time_reserved:
        minutes = math.ceil(wanted.time_reserved / 60)
        job.set("time", minutes)
        if _seconds(job.get("time-min") or "") > 60 * minutes:
            job.drop("time-min")
    if wanted.cpus_per_process:
        job.drop("cpus-per-gpu")  # Like those for memory, these exclude each other.
        job.set("cpus-per-task", wanted.cpus_per_process)
    if wanted.memory:
        job.drop("mem-per-cpu", "mem-per-gpu")
        job.set("mem", f"{wanted.memory}M")
    if wanted.notify_email:
        asked = [kind for name, value in job.options if name == "mail-type" for kind in (value or "").split(",")]
        job.set("mail-type", ",".join([*(kind for kind in asked if kind.upper() != "NONE"), "FAIL"]))
        job.set("mail-user", wanted.notify_email)


def _seconds(time: str) -> int:
    """Of a time in one of sbatch's six forms, or 0."""
    if not re.fullmatch(r"([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2}", time):
        return 0
    numbers = [int(number) for number in re.split("[-:]", time)]
    units = (86400, 3600, 60, 1) if "-" in time else (3600, 60, 1) if len(numbers) == 3 else (60, 1)
    return sum(number * unit for number, unit in zip(numbers, units, strict=False))


def _set_hosts(job: _Component, wanted: ResourceSpec, file: str) -> str | None:
    """Bash that writes the hosts to exclude into `file`, if only the cluster can tell them."""
    _drop_contrary_hosts(job, wanted)
    theirs, allowed = job.get("exclude"), wanted.include_nodes
    asked = tuple(dict.fromkeys(_hosts(job.get("nodelist"))))
    if wanted.num_nodes and len(asked) > wanted.num_nodes:
        job.drop("nodelist")
        allowed = asked
    # --nodelist means "all of these" before 23.02, so a choice among hosts excludes all the others.
    if len(allowed) > wanted.nodes or (allowed and wanted.sized_by_options):
        find = "cr_hosts=$(cr_bounded sinfo $cr_cluster --all -hN -o %N) && [[ $cr_hosts ]]"
        ours = f'grep -vxF -e {quote(chr(10).join(allowed))} -e \'CLUSTER: \'"${{cr_cluster#*=}}" <<<"$cr_hosts"'
    elif wanted.exclude_nodes and theirs and "/" in theirs:  # Theirs is a file.
        find, ours = "true", f"printf '%s\\n' {join(wanted.exclude_nodes)}"
    else:
        job.set("nodelist", ",".join(allowed))
        job.set("exclude", ",".join(filter(None, [theirs, *wanted.exclude_nodes])))
        return None
    job.drop("exclude")
    step = f"{find} && {{ {ours} | sort -u >{file}; }}"
    return f"{step} && {'cat' if '/' in theirs else 'echo'} {quote(theirs)} >>{file}" if theirs else step


def _drop_contrary_hosts(job: _Component, wanted: ResourceSpec) -> None:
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
    """Empty for the name of a file, and for a list that is left to sbatch to refuse."""
    with contextlib.suppress(ValueError):
        return expand_hostlist(hostlist) if hostlist and "/" not in hostlist else []
    return []
