"""Reading a caller's own options as Grid Engine's qsub does, and merging them with the job's fields."""

import math
import re
from collections.abc import Iterator, Sequence

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spec import ResourceSpec
from cerulean_async.schedulers.dialects import placeholders
from cerulean_async.schedulers.dialects.base import Submission
from cerulean_async.schedulers.dialects.options import qsub
from cerulean_async.schedulers.dialects.options.directives import Syntax
from cerulean_async.schedulers.dialects.options.qsub import FIELD, Option, QsubPasted
from cerulean_async.schedulers.dialects.placeholders import Placeholder
from cerulean_async.schedulers.dialects.text import whole_number

# What a node expands in the names of output files. It needs no end to a name, so $JOB_NAME_$JOB_ID works.
_OF_THE_JOB = {
    "JOB_ID": Placeholder.NUMBER,
    "JOB_NAME": Placeholder.NAME,
    "TASK_ID": Placeholder.INDEX_FROM_ONE,
    "HOSTNAME": Placeholder.HOST,
    "USER": Placeholder.USER,
}
_VARIABLES = {name: part.mark() for name, part in _OF_THE_JOB.items()}
_NAMES = "|".join(_VARIABLES)
SYNTAX = Syntax(
    prefix="#$", backslash="is text", comment="is anywhere", path_variables=rf"\$(?:{_NAMES})|\$\{{(?:{_NAMES})\}}"
)

# Each variant has options of its own. One that is not here takes the words up to the next option.
_WITH_VALUE = "-A -b -C -e -hold_jid -i -j -js -l -M -m -N -o -P -p -q -r -S -sync -t -tc -v -w -wd"
_VALUE_COUNTS = {
    **dict.fromkeys(("-clear", "-cwd", "-h", "-hard", "-notify", "-soft", "-terse", "-V"), 0),
    **dict.fromkeys(_WITH_VALUE.split(), 1),
    "-pe": 2,
}
_YES_OR_NO = ("-b", "-j", "-r", "-sync")
_SENT_BY_US = ("-N", "-wd", "-cwd", "-i", "-o", "-e", "-j", "-r", "-S", "-C", "-b", "-terse")
_HOST_RESOURCES, _QUEUE_RESOURCES = ("h", "hostname"), ("q", "qname")
_ANY_TAG = "." + "?" * 20


@attrs.frozen
class SiteNames:
    """The scheduler's settings."""

    one_node: str
    many_nodes: str | None
    memory: str
    gpu: str | None


def _parse(words: Sequence[str]) -> Iterator[Option]:
    at = 0
    while at < len(words):
        flag, end = words[at], at + 1
        if not flag.startswith("-") or not flag.strip("-"):
            raise InvalidInputError(FIELD, f"{flag[:80]!r} is no option of qsub; quote a value that has spaces")
        if flag in _VALUE_COUNTS:
            end += _VALUE_COUNTS[flag]
        while flag not in _VALUE_COUNTS and end < len(words) and not words[end].startswith("-"):
            end += 1
        if end > len(words):
            raise InvalidInputError(
                FIELD, f"{flag} needs {'a name and a number of slots' if flag == '-pe' else 'a value'}"
            )
        yield Option(flag, tuple(words[at + 1 : end]))
        at = end


def read(words: Sequence[str]) -> QsubPasted:
    options: list[Option] = []
    for option in _parse(words):
        _check(option)
        if option.flag == "-clear":  # It undoes those before it, and the site's defaults.
            options.clear()
        options.append(Option("-wd", ("",)) if option.flag == "-cwd" else option)
    values = qsub.last_values(options)
    joined = _is_yes(values.get("-j", ""))
    return QsubPasted(
        options=qsub.words_of([option for option in options if option.flag not in _SENT_BY_US]),
        name=values.get("-N"),
        working_directory=qsub.plain_path(values.get("-wd") and f":{values['-wd']}", _VARIABLES, "-wd"),
        stdin_file=qsub.plain_path(values.get("-i"), _VARIABLES, "-i"),
        output=qsub.read_path(values.get("-o"), _VARIABLES, "o"),
        error=None if joined else qsub.read_path(values.get("-e"), _VARIABLES, "e"),
        joined=joined,
        append_output=bool(values.keys() & {"-o", "-e"}),
        rerunnable=_is_yes(values.get("-r", "")),
        sets_process_count="-pe" in values,
        warnings=tuple(qsub.warnings_about(values)),
    )


def _check(option: Option) -> None:
    flag, value = option.flag, option.value
    if flag in _YES_OR_NO and value.lower() not in ("y", "yes", "n", "no"):
        raise InvalidInputError(FIELD, f"{flag} takes y or n, not {value[:80]!r}")
    only_verifies = flag in ("-verify", "-help") or (flag == "-w" and value in ("v", "p"))
    if flag == "-t" or only_verifies or (flag in ("-b", "-sync") and _is_yes(value)):
        raise qsub.untraceable(flag)


def _is_yes(value: str) -> bool:
    return value.lower() in ("y", "yes")


def names_environment(wanted: ResourceSpec) -> bool:
    return any(option.flag == "-pe" for option in _parse(wanted.options))


def merged(submission: Submission, names: SiteNames) -> tuple[str, ...]:
    """All of qsub's options. It adds up repeats of most, so those that a field replaces are taken out."""
    wanted = submission.resources
    theirs = list(_parse(wanted.options))
    environment, slots, slots_per_node = _slots(wanted, theirs, names)
    label = _label(submission.name)
    # It waits for whole jobs, whatever their outcome. The wrapper then looks at the parents' records.
    awaited = [job.number for job in (*submission.after, *submission.behind)] + _tagged_names(theirs)
    ours = {
        "-N": f"{label}.{submission.tag}",
        "-wd": submission.folder,
        "-S": "/bin/bash",  # The #! line is ignored.
        "-b": "n",
        "-r": "y" if wanted.rerunnable else "n",
        "-o": _native_path(submission.stdout),
        "-e": _native_path(submission.stderr),
        "-j": "n",
        "-q": wanted.queue_name,
        "-A": wanted.account,
        "-m": wanted.notify_email and "a",
        "-M": wanted.notify_email,
        "-t": submission.count > 1 and f"1-{submission.count}",
        "-tc": submission.count > 1 and submission.max_running,
        "-hold_jid": ",".join(dict.fromkeys(awaited)),
    }
    replaced = {"-pe", *(flag for flag in ("-q", "-A", "-M", "-tc") if ours[flag])}
    options, hard_resources = _less(theirs, replaced)
    ours["-l"] = _resource_list(wanted, hard_resources, slots_per_node, names)
    if any(option.flag == "-scope" for option in options):
        options.append(Option("-scope", ("global",)))
    options += [Option("-hard"), Option("-terse"), Option("-C", ("",))]
    options += (Option(flag, (str(value),)) for flag, value in ours.items() if value)
    if environment:
        options.append(Option("-pe", (environment, slots)))
    return qsub.words_of(options)


def _label(name: str) -> str:
    return re.sub(r"^(?=[^A-Za-z_])", "_", qsub.plain_name(name))[:200]


def _less(theirs: Sequence[Option], replaced: set[str]) -> tuple[list[Option], list[str]]:
    """The options that stay as they are, and the job's hard requests for resources. Soft ones clash with no field."""
    kept, resources, hard, scope = [], [], True, "global"
    for option in theirs:
        hard = option.flag == "-hard" or (hard and option.flag != "-soft")
        scope = option.value if option.flag == "-scope" else scope
        binding = hard and scope == "global"
        if option.flag == "-l" and binding:
            resources += re.findall(r"[^,\s]+", option.value)
        elif option.flag not in replaced or (option.flag == "-q" and not binding):
            kept.append(option)
    return kept, resources


def _slots(wanted: ResourceSpec, theirs: Sequence[Option], names: SiteNames) -> tuple[str | None, str, int]:
    """The parallel environment, if any; the slots to ask of it; and how many of them are sure to be on one node."""
    total = wanted.nodes * wanted.cpus_per_node
    pasted = [option.values for option in theirs if option.flag == "-pe"]
    if not pasted:
        environment = names.many_nodes if wanted.nodes > 1 else names.one_node
        return environment if total > 1 else None, str(total), wanted.cpus_per_node
    environment, slots = pasted[-1]
    if wanted.mpi_processes_per_node or wanted.cpus_per_process:
        return environment, str(total), wanted.cpus_per_node
    least = whole_number(slots.partition("-")[0]) or 1
    nodes = 1 if environment == names.one_node else wanted.num_nodes
    return environment, slots, max(least // nodes, 1) if nodes else 1


def _tagged_names(theirs: Sequence[Option]) -> list[str]:
    """A job of ours has a tag behind its name, so a hold on the name alone would not wait for it."""
    names = (name for option in theirs if option.flag == "-hold_jid" for name in option.value.split(","))
    return [name + _ANY_TAG for name in names if name and not name[0].isdigit() and name.upper() != "NONE"]


def _resource_list(wanted: ResourceSpec, theirs: Sequence[str], slots_per_node: int, names: SiteNames) -> str:
    requests = {request.partition("=")[0]: request for request in theirs}
    hosts = "|".join(wanted.include_nodes)
    if wanted.exclude_nodes and not hosts:
        allowed = (f"({requests[name].partition('=')[2]})&" for name in _HOST_RESOURCES if name in requests)
        hosts = f"{''.join(allowed)}!({'|'.join(wanted.exclude_nodes)})"
    for name in (*(_HOST_RESOURCES if hosts else ()), *(_QUEUE_RESOURCES if wanted.queue_name else ())):
        requests.pop(name, None)
    ours = {
        "h_rt": wanted.time_reserved,
        names.memory: wanted.memory and f"{math.ceil(wanted.memory / slots_per_node)}M",  # It counts for each slot.
        names.gpu or "": wanted.gpus_per_node,
        "hostname": hosts,
    }
    requests |= {name: f"{name}={value}" for name, value in ours.items() if value}
    return ",".join(requests.values())


def _native_path(path: str) -> str:
    """What stands before a colon would be a host."""
    return ":" + placeholders.render(path, {part: f"${name}" for name, part in _OF_THE_JOB.items()})
