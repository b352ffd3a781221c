"""Reading a caller's own options as Torque's qsub does, and merging them with the job's fields."""

import math
import posixpath
import re
from collections.abc import Iterator, Sequence

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spec import ResourceSpec
from cerulean_async.schedulers.dialects import placeholders
from cerulean_async.schedulers.dialects.base import WHOLE, Submission
from cerulean_async.schedulers.dialects.options import qsub
from cerulean_async.schedulers.dialects.options.directives import Syntax
from cerulean_async.schedulers.dialects.options.qsub import FIELD, Option, QsubPasted
from cerulean_async.schedulers.dialects.placeholders import Placeholder
from cerulean_async.schedulers.dialects.text import clock_time, whole_number
from cerulean_async.schedulers.dialects.torque_queries import format_id

# What a node expands in the names of output files.
_VARIABLES = {
    "PBS_JOBID": Placeholder.OWN_ID.mark(),
    "PBS_JOBNAME": Placeholder.NAME.mark(),
    "PBS_ARRAYID": Placeholder.INDEX.mark(),
    "PBS_O_WORKDIR": ".",
    "PBS_O_LOGNAME": Placeholder.USER.mark(),
}
_NAMES = "|".join([*_VARIABLES, "PBS_O_HOME"])
SYNTAX = Syntax(
    prefix="#PBS",
    backslash="escapes outside quotes",
    comment="has no option behind it",  # qsub knows no comments, but passes over words that are no options.
    path_variables=rf"\$(?:{_NAMES})\b|\$\{{(?:{_NAMES})\}}",
)

_WITH_VALUE = "aAbcCdDeFijJkKlLmMNopPqrStTuvwW"
_UNTRACEABLE = ("-t", "-I", "-z")
_SENT_BY_US = ("-N", "-d", "-w", "-o", "-e", "-j", "-k", "-r", "-S", "-C")
_UNTRACEABLE_ATTRIBUTES = ("job_array_request", "interactive")
_CORE_COUNTS = ("procs", "ncpus")
_CHOICES = {"-j": ("oe", "eo", "n"), "-r": ("y", "n")}
_NEXT_ATTRIBUTE = re.compile(r",\s*(?=\w+=)")  # The value of an attribute in -W can have commas too.


def _parse(words: Sequence[str]) -> Iterator[Option]:
    """A word that belongs to no option comes with an empty flag."""
    rest = iter(words)
    for word in rest:
        if re.match(r"--\w", word):
            raise InvalidInputError(FIELD, f"{word[:80]!r} is no option of Torque's qsub")
        if not re.match(r"-[A-Za-z]", word):
            yield Option("", (word,))
            continue
        for at, letter in enumerate(word[1:], 2):
            if letter not in _WITH_VALUE:
                yield Option(f"-{letter}")
                continue
            value = word[at:] or next(rest, None)
            if value is None:
                raise InvalidInputError(FIELD, f"-{letter} needs a value")
            yield Option(f"-{letter}", (value,))
            break


def _attributes(options: Sequence[Option]) -> dict[str, str]:
    """Those in -W. The last of a name holds."""
    items = (item for option in options if option.flag == "-W" for item in _NEXT_ATTRIBUTE.split(option.value))
    return {name.strip(): value for name, _, value in (item.partition("=") for item in items)}


def read(words: Sequence[str]) -> QsubPasted:
    options = list(_parse(words))
    values = qsub.last_values(options)
    _check(values, _attributes(options))
    output, error = (qsub.read_path(values.get(f"-{stream}"), _VARIABLES, stream) for stream in "oe")
    join = values.get("-j", "n")
    warnings = qsub.warnings_about(values)
    if values.get("-k", "n") != "n":
        warnings.append("-k is ignored: set stdout_file and stderr_file, which are written as the job runs")
    if stray := " ".join(option.value for option in options if not option.flag):
        warnings.append(f"{stray[:80]!r} in {FIELD} belongs to no option, and is ignored as qsub would ignore it")
    resources = _resources(options)
    return QsubPasted(
        options=qsub.words_of([option for option in options if option.flag not in ("", *_SENT_BY_US)]),
        name=values.get("-N"),
        working_directory=qsub.plain_path(values.get("-d") or values.get("-w"), _VARIABLES, "-d"),
        output=error if join == "eo" else output,
        error=error if join == "n" else None,
        joined=join != "n",
        rerunnable=values.get("-r") == "y",
        sets_process_count=bool(resources.keys() & {"nodes", *_CORE_COUNTS}),
        num_nodes=_node_count(_split_nodes(resources["nodes"])) if "nodes" in resources else None,
        bars_arrays=bool(output or error),  # Torque would append each task's index to the names.
        setup=_umask_command(_attributes(options).get("umask", "")),
        warnings=tuple(warnings),
    )


def _check(values: dict[str, str], attributes: dict[str, str]) -> None:
    for name in _UNTRACEABLE_ATTRIBUTES:
        if name in attributes:
            raise qsub.untraceable(f"-W {name}")
    for flag, value in values.items():
        if flag in _UNTRACEABLE:
            raise qsub.untraceable(flag)
        if flag == "-F":
            raise InvalidInputError(FIELD, "-F would not reach the command; give its words as arguments")
        if value not in _CHOICES.get(flag, (value,)):
            raise InvalidInputError(FIELD, f"{flag} takes {' or '.join(_CHOICES[flag])}, not {value[:80]!r}")


def _umask_command(mask: str) -> str | None:
    """A job's script sets the submitter's umask, which would undo this one. Torque reads it as C does."""
    if re.fullmatch(r"0[0-7]{0,3}", mask):
        return f"umask {mask}"
    return f"umask {int(mask) & 0o777:03o}" if re.fullmatch(r"[1-9][0-9]{0,3}", mask) else None


def _resources(options: Sequence[Option]) -> dict[str, str]:
    items = (item for option in options if option.flag == "-l" for item in option.value.split(","))
    return {name: value for name, _, value in (item.partition("=") for item in items)}


def _without_core_counts(options: Sequence[Option]) -> Iterator[Option]:
    for option in options:
        if option.flag != "-l":
            yield option
        elif kept := [item for item in option.value.split(",") if item.partition("=")[0] not in _CORE_COUNTS]:
            yield Option("-l", (",".join(kept),))


def merged(submission: Submission) -> tuple[str, ...]:
    """All of qsub's options. It lets the last of a kind hold, so ours come last, with whatever they must keep."""
    wanted = submission.resources
    theirs = list(_parse(wanted.options))
    values = qsub.last_values(theirs)
    their_nodes = _their_nodes(wanted, _resources(theirs))
    if _needs_nodes(wanted, their_nodes) and "nodes" not in _resources(theirs):
        theirs = list(_without_core_counts(theirs))  # Torque would add them to the cores of our nodes.
    throttle = f"%{submission.max_running}" if submission.max_running else ""
    depend = _dependencies(submission, _attributes(theirs).get("depend", ""))
    ours = {
        "-N": qsub.plain_name(submission.name),
        "-d": submission.folder,
        "-S": "/bin/bash",
        "-r": "y" if wanted.rerunnable else "n",
        "-o": _native_path(submission.stdout),
        "-e": _native_path(submission.stderr),
        "-j": submission.stdout == submission.stderr and "oe",
        "-q": wanted.queue_name,
        "-A": wanted.account,
        "-l": _resource_list(wanted, their_nodes),
        "-m": _mail_events(wanted, values),
        "-M": wanted.notify_email,
        "-t": submission.count > 1 and f"0-{submission.count - 1}{throttle}",
        "-W": depend and f"depend={depend}",
    }
    return qsub.words_of([*theirs, *(Option(flag, (str(value),)) for flag, value in ours.items() if value)])


def _native_path(path: str) -> str:
    if Placeholder.NUMBER in placeholders.used_in(path):  # Only Torque's default name has the bare number.
        path = f"{posixpath.dirname(path)}/"
    return placeholders.render(path, {Placeholder.OWN_ID: "${PBS_JOBID}"})


def _mail_events(wanted: ResourceSpec, theirs: dict[str, str]) -> str | None:
    if wanted.notify_email:
        return "a" + re.sub("[anp]", "", theirs.get("-m", ""))
    return None if theirs.keys() & {"-m", "-M"} else "n"


def _dependencies(submission: Submission, theirs: str) -> str:
    if not submission.after and not submission.behind:
        return ""
    by_kind: dict[str, list[str]] = {}
    for kind, *ids in (group.split(":") for group in theirs.split(",") if group):
        by_kind.setdefault(kind, []).extend(ids)
    for kind, jobs in (("afterok", submission.after), ("afterany", submission.behind)):
        for job in jobs:
            by_kind.setdefault(f"{kind}array" if job.index == WHOLE else kind, []).append(format_id(job))
    return ",".join(":".join([kind, *dict.fromkeys(ids)]) for kind, ids in by_kind.items())


def _their_nodes(wanted: ResourceSpec, resources: dict[str, str]) -> str | None:
    """The pasted `nodes`, or a pasted count of cores in that form."""
    cores = whole_number(resources.get("procs") or resources.get("ncpus"))
    if "nodes" in resources or not cores:
        return resources.get("nodes")
    return f"{wanted.nodes}:ppn={math.ceil(cores / wanted.nodes)}"


def _needs_nodes(wanted: ResourceSpec, their_nodes: str | None) -> bool:
    sized = wanted.mpi_processes_per_node or wanted.cpus_per_process if their_nodes else wanted.cpus_per_node > 1
    return bool(wanted.num_nodes or sized or wanted.gpus_per_node or wanted.include_nodes)


def _resource_list(wanted: ResourceSpec, their_nodes: str | None) -> str:
    """Commas part resources, and colons the properties of nodes. Torque misreads a mix-up in silence."""
    resources = []
    if wanted.time_reserved:
        resources.append(f"walltime={clock_time(wanted.time_reserved)}")
    groups = _node_groups(wanted, their_nodes)
    if _needs_nodes(wanted, their_nodes):
        resources.append("nodes=" + "+".join(":".join(group) for group in groups))
    if wanted.memory:
        resources.append(f"mem={wanted.memory * _node_count(groups)}mb")  # For the whole job.
    return ",".join(resources)


def _split_nodes(nodes: str) -> list[list[str]]:
    """The parts of `2:ppn=4:fast+n7:ppn=1`. Each is a count or a host, and then its properties."""
    return [group.split(":") for group in nodes.split("+")]


def _node_groups(wanted: ResourceSpec, theirs: str | None) -> list[list[str]]:
    groups = _split_nodes(theirs or "1")
    properties = groups[0][1:]
    if wanted.include_nodes:  # Torque offers no choice among hosts.
        groups = [[host, *properties] for host in wanted.include_nodes[: wanted.num_nodes or _node_count(groups)]]
    elif wanted.num_nodes and wanted.num_nodes != _node_count(groups):
        groups = [[str(wanted.num_nodes), *properties]]
    counts = {
        "ppn": (wanted.mpi_processes_per_node or wanted.cpus_per_process or not theirs) and wanted.cpus_per_node,
        "gpus": wanted.gpus_per_node,
    }
    ours = [f"{name}={count}" for name, count in counts.items() if count]
    return [[head, *ours, *(p for p in rest if not counts.get(p.partition("=")[0]))] for head, *rest in groups]


def _node_count(groups: Sequence[Sequence[str]]) -> int:
    return sum(whole_number(group[0]) or 1 for group in groups)
