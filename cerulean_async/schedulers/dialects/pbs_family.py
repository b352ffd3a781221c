"""What Torque and PBS have in common, beyond `qsub_family`: ids, options, log lines and queue reports."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import Outcome, QueueInfo, ResourceSpec
from cerulean_async.jobs.environments import JobEnvironment, Variables
from cerulean_async.schedulers.dialects import (
    FIELD,
    WHOLE,
    HistoryQuery,
    JobId,
    Phase,
    Reply,
    Row,
    parse_clock_time,
    search_log,
)
from cerulean_async.schedulers.dialects.qsub_family import QsubOption, untraceable

# Ids.

ID_PATTERN = r"(?P<number>\d{1,12})(?:\[(?P<index>\d{1,9})\])?(?P<server>\.[\w.-]+)?"
ACCEPTED = r"([0-9]+(\[\])?(\.[^[:space:]]+)?)"
JOB_VARIABLES = """
    PBS_JOB* PBS_O_* PBS_ARRAY* PBS_N[PU]* PBS_*NODE* PBS_*FILE PBS_ENVIRONMENT PBS_QUEUE PBS_TASKNUM PBS_MOMPORT
"""


def format_id(job: JobId) -> str:
    index = {None: "", WHOLE: "[]"}.get(job.index, f"[{job.index}]")
    return f"{job.number}{index}{job.server}"


class PbsFamilyEnvironment(JobEnvironment):
    """Both set PBS_JOBID, which has a task's index in it."""

    def identity(self, variables: Variables) -> tuple[str, int | None]:
        job_id = variables[self.marker]
        index = re.search(r"\[(\d+)\]", job_id)
        return job_id, int(index[1]) if index else None

    @staticmethod
    def is_from_pbs(variables: Variables) -> bool:
        """PBS always sets PBS_JOBDIR, and Torque never does."""
        return "PBS_JOBDIR" in variables


# The options of qsub.

UNSAFE_IN_PATHS = r"\s:,$\\\'\"`;&|<>()*?[\]{}#!"  # The nodes deliver files with scp, whose far end is a shell.
_CHOICES = {"-j": ("oe", "eo", "n"), "-r": ("y", "n")}
_NEXT_ATTRIBUTE = re.compile(r",\s*(?=\w+=)")  # The value of an attribute in -W can have commas too.


def parse_options(words: Sequence[str], with_value: str, title: str) -> Iterator[QsubOption]:
    """Yield the options in these words. A word that belongs to no option comes with an empty flag.

    `with_value` has the letters of the options that take a value.
    """
    rest = iter(words)
    for word in rest:
        if re.match(r"--\w", word):
            raise InvalidInputError(FIELD, f"{word[:80]!r} is no option of {title}'s qsub")
        if not re.match(r"-[A-Za-z]", word):
            yield QsubOption("", (word,))
            continue
        for at, letter in enumerate(word[1:], 2):
            if letter not in with_value:
                yield QsubOption(f"-{letter}")
                continue
            value = word[at:] or next(rest, None)
            if value is None:
                raise InvalidInputError(FIELD, f"-{letter} needs a value")
            yield QsubOption(f"-{letter}", (value,))
            break


def check_options(options: Sequence[QsubOption], untraceable_ones: Collection[str]) -> None:
    """Refuse a bad choice, and the flags and attributes that would hide the job from the engine."""
    for name in attributes_in(options):
        if name in untraceable_ones:
            raise untraceable(f"-W {name}")
    for option in options:
        flag, value = option.flag, option.value
        if flag in untraceable_ones:
            raise untraceable(flag)
        if value not in _CHOICES.get(flag, (value,)):
            raise InvalidInputError(FIELD, f"{flag} takes {' or '.join(_CHOICES[flag])}, not {value[:80]!r}")


def attributes_in(options: Sequence[QsubOption]) -> dict[str, str]:
    """Return the attributes that -W gives. Where one is given twice, the last holds."""
    items = (item for option in options if option.flag == "-W" for item in _NEXT_ATTRIBUTE.split(option.value))
    return {name.strip(): value for name, _, value in (item.partition("=") for item in items)}


def resources_in(options: Sequence[QsubOption]) -> dict[str, str]:
    """Return the resources that -l asks for."""
    items = (item for option in options if option.flag == "-l" for item in option.value.split(","))
    return {name: value for name, _, value in (item.partition("=") for item in items)}


def without_resources(names: Collection[str], options: Sequence[QsubOption]) -> Iterator[QsubOption]:
    for option in options:
        if option.flag != "-l":
            yield option
        elif kept := [item for item in option.value.split(",") if item.partition("=")[0] not in names]:
            yield QsubOption("-l", (",".join(kept),))


def walltime(seconds: int) -> str:
    return f"walltime={seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def mail_events(wanted: ResourceSpec, pasted: Mapping[str, str]) -> str | None:
    """Return the value of -m. The default is to mail on an abort, so that is turned off unless mail is asked for."""
    if wanted.notify_email:
        return "a" + re.sub("[anp]", "", pasted.get("-m", ""))
    return None if wanted.from_script or pasted.keys() & {"-m", "-M"} else "n"


def depend_attribute(ours: Sequence[tuple[str, JobId]], pasted: Sequence[QsubOption]) -> str | None:
    """Return the value of -W that adds these kinds of dependency to the pasted ones, if there are any to add."""
    if not ours:
        return None
    by_kind: dict[str, list[str]] = {}
    for kind, *ids in (group.split(":") for group in attributes_in(pasted).get("depend", "").split(",") if group):
        by_kind.setdefault(kind, []).extend(ids)
    for kind, job in ours:
        by_kind.setdefault(kind, []).append(format_id(job))
    return "depend=" + ",".join(":".join([kind, *dict.fromkeys(ids)]) for kind, ids in by_kind.items())


def script_output(path: str | None, folder: str) -> str:
    """Return the path of a script's output file from the root or the home. A folder's ends in a slash."""
    host, _, path = (path or "./").rpartition(":")
    if not path.startswith(("/", "~", "$HOME", "${HOME", "$PBS_O_HOME", "${PBS_O_HOME")):
        path = f"{folder}/{path.removeprefix('./')}"
    return f"{host}:{path}" if host else path


# What becomes of jobs.

_HOLDS = {
    "u": "it is held by its user",
    "o": "it is held by an operator",
    "s": "it is held by the system",
    "l": "it waits for its turn in the array",
}
_OUTCOMES_BY_RESOURCE = {"mem": Outcome.OUT_OF_MEMORY, "walltime": Outcome.TIMEOUT, "cput": Outcome.TIMEOUT}
# The second comes from PBS's hook for cgroups. It has words behind the colon only if the kernel has killed a process.
_VERDICT = "^(=>> PBS: job killed: .*exceeded limit|Cgroup mem(sw)? limit exceeded: .)"


def why_held(kinds: str, comment: str | None, *, has_parents: bool) -> str:
    """Name each of a job's holds. Its comment may date from before them, and explains only a hold by the system."""
    holds = _HOLDS | {"s": "it waits for another job" if has_parents else comment or _HOLDS["s"]}
    return "; ".join(why for kind, why in holds.items() if kind in kinds) or comment or "it is held"


def hosts_in(exec_host: str) -> tuple[str, ...]:
    """Return the hosts in a text such as `n1/0+n1/1+n2/0`."""
    return tuple(dict.fromkeys(slot.partition("/")[0] for slot in exec_host.split("+") if slot))


def search_logs(queries: Sequence[HistoryQuery], log_file: Callable[[HistoryQuery], str | None]) -> str:
    """Return bash that searches the jobs' error files, which are all that is left where ended jobs are not kept."""
    logs = enumerate(map(log_file, queries))
    return "\n".join([*(f"echo job {position}\n{search_log(log, _VERDICT)}" for position, log in logs if log), "true"])


# job 0
# =>> PBS: job killed: walltime 32 exceeded limit 5
def parse_logs(reply: Reply, queries: Sequence[HistoryQuery], state: str) -> Iterator[Row]:
    """Read the reply to `search_logs`. `state` is the scheduler's letter for a job that has ended."""
    for position, lines in re.findall(r"^job (\d+)\n((?:(?:=>>|Cgroup).*\n)+)", reply.stdout, re.MULTILINE):
        job = queries[int(position)].job
        words = lines.split("\n")[-2].removeprefix("=>> PBS: job killed: ")
        outcomes = (each for name, each in _OUTCOMES_BY_RESOURCE.items() if name in words.partition("exceeded")[0])
        yield Row(
            number=job.number,
            indices=(job.index,),
            phase=Phase.ENDED,
            state=state,
            outcome=next(outcomes, Outcome.FAILED),
            reason=words,
            from_log=True,
        )


# Queues.

_WAITING_STATES = ("Transit", "Queued", "Held", "Waiting")
_MULTIPLES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40, "p": 2**50}
_BYTES_IN_WORD = 8


class Node(NamedTuple):
    """What a host has, and the words by which a queue can choose it."""

    properties: frozenset[str]
    cpus: int
    idle_cpus: int
    gpus: int
    memory: int | None


def settings_in(text: str) -> dict[str, str]:
    """Read the indented lines of a report, such as `    enabled = True`."""
    return dict(re.findall(r"^[ \t]+(\S+) = (.*?) *$", text, re.MULTILINE))


# Queue: short
#     state_count = Transit:0 Queued:0 Held:0 Waiting:0 Running:0 Exiting:0 Complete:0
#     resources_max.walltime = 00:01:00
#     enabled = True
def parse_queues(
    qstat: Reply, server: Mapping[str, str] | None, nodes_of: Callable[[str, Mapping[str, str]], Sequence[Node] | None]
) -> list[QueueInfo]:
    """Read `qstat -Q -f`. `nodes_of` gives a queue's nodes from its name and its settings, if they are known."""
    qstat.check_usage("qstat")
    # A long value goes on in the next line, behind a tab. An empty line ends each queue.
    *blocks, rest = qstat.checked("qstat").replace("\n\t", "").split("\n\n")
    names = [match[1] for block in blocks if (match := re.match(r"Queue: (\S+)", block))]
    if rest.strip() or not names or len(names) != len(blocks):
        raise qstat.unusable("qstat")
    queues = zip(names, map(settings_in, blocks), strict=True)
    return [_queue(name, queue, server, nodes_of(name, queue)) for name, queue in queues]


def _queue(
    name: str, queue: Mapping[str, str], server: Mapping[str, str] | None, nodes: Sequence[Node] | None
) -> QueueInfo:
    counts = dict(re.findall(r"(\w+):(\d+)", queue.get("state_count", "")))
    limits = {**(server or {}), **queue}
    return QueueInfo(
        name=name,
        up=queue.get("enabled") == queue.get("started") == "True",
        default=None if server is None else server.get("default_queue") == name,
        max_time=parse_clock_time(limits.get("resources_max.walltime")),
        max_memory=_max_memory(megabytes(limits.get("resources_max.mem")), nodes or ()),
        cpus=None if nodes is None else sum(node.cpus for node in nodes),
        idle_cpus=None if nodes is None else sum(node.idle_cpus for node in nodes),
        gpus=None if nodes is None else sum(node.gpus for node in nodes),
        waiting_jobs=sum(int(counts.get(state, 0)) for state in _WAITING_STATES) if counts else None,
    )


def _max_memory(limit: int | None, nodes: Iterable[Node]) -> int | None:
    """A node that is down may not tell its memory, and may be the largest. Then only the limit is known."""
    sizes = [node.memory or 0 for node in nodes]
    largest = max(sizes) if sizes and all(sizes) else None
    return min(filter(None, [limit, largest]), default=None)


def megabytes(text: str | None) -> int | None:
    """Return the whole megabytes in a size such as `4gb` or `512mw`. Without a unit, it is in bytes."""
    size = re.fullmatch(r"(\d{1,20})([kmgtp]?)([bw]?)", (text or "").lower())
    if not size:
        return None
    return int(size[1]) * _MULTIPLES[size[2]] * (_BYTES_IN_WORD if size[3] == "w" else 1) // 2**20
