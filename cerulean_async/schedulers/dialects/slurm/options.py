"""Reading a caller's own options as sbatch does: short, long, abbreviated, and with or without `=`."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cerulean_async.errors import InvalidInputError
from cerulean_async.schedulers.dialects import FIELD, PastedOptions, Placeholder, Syntax, parse_clock_time, whole_number

SYNTAX = Syntax(
    prefix="#SBATCH", old_prefix="#SLURM", also_reads="#PBS", backslash="escapes anywhere", comment="is unquoted"
)

# The options of Slurm 20.02 to 26.05. A site's plugins add more, which are passed on as they are.
_WITH_VALUE = """
    account acctg-freq array autocomplete batch bb bbf begin chdir cluster cluster-constraint clusters comment
    constraint container container-id context core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline
    delay-boot dependency distribution error exclude export export-file extra extra-node-info gid gpu-bind gpu-freq gpus
    gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name kill-on-invalid-dep licenses
    mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mem-update mincpus network nodefile nodelist
    nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode output
    partition power prefer priority profile qos reservation resources runtime segment signal sockets-per-node switches
    tasks-per-node thread-spec threads-per-core time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap
"""
# These take no value, or one that must be in the same word.
_WITHOUT_VALUE = """
    consolidate-segments contiguous exclusive external get-user-env help hold ignore-pbs nice no-kill no-requeue
    oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue resv-ports spread-job spread-segments
    stepmgr test-only usage use-min-nodes verbose version wait
"""
_TAKES_VALUE = dict.fromkeys(_WITH_VALUE.split(), True) | dict.fromkeys(_WITHOUT_VALUE.split(), False)
_SHORT = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint", "c": "cpus-per-task",
    "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile", "G": "gpus", "H": "hold", "h": "help", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks",
    "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos", "S": "core-spec",
    "s": "oversubscribe", "t": "time", "V": "version", "v": "verbose", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}

TASK_COUNTS = frozenset({"ntasks", *(f"ntasks-per-{unit}" for unit in ("node", "core", "socket", "gpu", "tres"))})
NODE_COUNTS = frozenset({"nodes", "nodelist", "nodefile"})
_UNTRACEABLE = {"array", "wait", "wrap", "test-only", "external", "help", "usage", "version", "autocomplete"}
_PATH_OPTIONS = {"chdir", "input", "output", "error"}
# These are not passed on as they are. The submit sets most of them itself, and with --quiet sbatch would print no id.
_NOT_PASSED_ON = _PATH_OPTIONS | {"no-requeue", "clusters", "quiet"}

_GPU_OPTIONS = {"gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"}
_OPTIONS_BY_FIELD = {
    "queue_name": {"partition"},
    "account": {"account"},
    "time_reserved": {"time"},
    "num_nodes": NODE_COUNTS | {"ntasks"},
    "mpi_processes_per_node": TASK_COUNTS,
    "cpus_per_process": {"cpus-per-task", "cpus-per-gpu"},
    "gpus_per_node": _GPU_OPTIONS,
    "memory": {"mem", "mem-per-cpu", "mem-per-gpu"},
    "include_nodes": {"nodelist", "nodefile", "exclude"},
    "notify_email": {"mail-type", "mail-user"},
}

_PATTERN = re.compile(r"%([0-9]*)(.)", re.DOTALL)
_PLACEHOLDERS = {"j": Placeholder.OWN_ID, "J": Placeholder.OWN_ID, "A": Placeholder.NUMBER, "a": Placeholder.INDEX}
_UNPADDED = {"x": Placeholder.NAME.mark(), "u": Placeholder.USER.mark(), "N": Placeholder.SHORT_HOST.mark()}


class SbatchOption(NamedTuple):
    """One option of sbatch, in its long form however it was written."""

    name: str
    """Its long name in full. Empty for a word that we do not know, which is then the `value`."""
    value: str | None = None

    @property
    def word(self) -> str:
        if not self.name:
            return self.value or ""
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


def parse(words: Sequence[str]) -> list[list[SbatchOption]]:
    """Return the options of each component. Only a heterogeneous job has more than one."""
    components: list[list[SbatchOption]] = [[]]
    rest = iter(words)
    may_be_a_value = False  # Whether the last word was a long option that we do not know, and had no value in it.
    for word in rest:
        options = components[-1]
        if word.lower() in (":", "hetjob", "packjob"):
            components.append([])
        elif word.startswith("--") and word != "--":
            options.append(_long(word, rest))
        elif word.startswith("-") and word.strip("-"):
            options += _short(word, rest)
        elif may_be_a_value:
            options.append(SbatchOption("", word))
        else:
            raise InvalidInputError(FIELD, f"{word[:80]!r} is no option of sbatch; quote a value that has spaces")
        may_be_a_value = word.startswith("--") and "=" not in word and not options[-1].name
    return components


def _long(word: str, rest: Iterator[str]) -> SbatchOption:
    """Read a long option, which may be abbreviated, and whose value may be the next of the `rest`."""
    given, equals, value = word[2:].partition("=")
    fitting = [given] if given in _TAKES_VALUE else [name for name in _TAKES_VALUE if name.startswith(given)]
    if len(fitting) != 1:
        return SbatchOption("", word)
    name = _ALIASES.get(fitting[0], fitting[0])
    if equals:
        return SbatchOption(name, value)
    return SbatchOption(name, _next_value(word, rest) if _TAKES_VALUE[name] else None)


def _short(word: str, rest: Iterator[str]) -> Iterator[SbatchOption]:
    """Read short options, of which several may share a word, as in `-HN2`."""
    for at, letter in enumerate(word[1:], 2):
        name, attached = _SHORT.get(letter), word[at:]
        if not name:
            yield SbatchOption("", f"-{letter}{attached}")
            return
        if _TAKES_VALUE[name] or (name == "no-kill" and attached):
            yield SbatchOption(name, attached or _next_value(f"-{letter}", rest))
            return
        yield SbatchOption(name)


def _next_value(option: str, rest: Iterator[str]) -> str:
    value = next(rest, None)
    if value is None:
        raise InvalidInputError(FIELD, f"{option} needs a value")
    return value


def read(words: Sequence[str], cluster: str | None) -> PastedOptions:
    """Check the options, and take out what the engine must know. `cluster` is the `slurm_cluster` setting."""
    components = parse(words)
    first, *others = components
    for option in (option for options in components for option in options):
        _check(option, cluster)
    values = dict(first)  # Where an option is given twice, the last holds.
    reruns = [name for options in components for name, _ in options if name in ("requeue", "no-requeue")]
    ignored = sorted({name for options in others for name, _ in options} & _PATH_OPTIONS)
    stdin_file = read_path(values.get("input"))
    if stdin_file and "\0" in stdin_file:
        raise InvalidInputError(FIELD, "--input cannot have a pattern in it; redirect the input in the command")
    kept: list[str] = []
    for options in components:
        kept += [":", *(option.word for option in options if option.name not in _NOT_PASSED_ON)]
    return PastedOptions(
        options=tuple(kept[1:]),
        name=values.get("job-name"),
        working_directory=values.get("chdir"),
        stdin_file=stdin_file,
        output=read_path(values.get("output")),
        error=read_path(values.get("error")),
        errors_join_output=True,
        append_output=(values.get("open-mode") or "").lower().startswith("a"),
        rerunnable=reruns[-1:] == ["requeue"],
        cpus_per_process=None if others else whole_number(values.get("cpus-per-task")),
        sets_process_count=bool(others or values.keys() & (TASK_COUNTS | NODE_COUNTS)),
        bars_arrays=bool(others),
        warnings=tuple(f"--{name} counts only in the first component of a heterogeneous job" for name in ignored),
    )


def fields_in(words: Sequence[str]) -> list[str]:
    """Return the fields that these options stand for."""
    options = [option for component in parse(words) for option in component]
    names = {"gpus" if name == "gres" and "gpu" in (value or "") else name for name, value in options}
    fields = [field for field, own in _OPTIONS_BY_FIELD.items() if names & own]
    gpus = (
        f"gpu:{value}" if name in _GPU_OPTIONS else value for name, value in options if name in {"gres", *_GPU_OPTIONS}
    )
    return [*fields, "gpu_type"] if any(re.search(r"gpu:(?!\d+(,|$))", text or "") for text in gpus) else fields


def time_limit_in(words: Sequence[str]) -> int | None:
    """Return the seconds of --time, which Slurm rounds up to minutes."""
    seconds = parse_clock_time(dict(parse(words)[0]).get("time"), bare="slurm")
    return 60 * math.ceil(seconds / 60) if seconds else None


def _check(option: SbatchOption, cluster: str | None) -> None:
    if option.name in _UNTRACEABLE:
        advice = "; use submit_many" if option.name == "array" else ""
        raise InvalidInputError(FIELD, f"--{option.name} would make the job untraceable{advice}")
    if option.name == "clusters" and option.value != cluster:
        raise InvalidInputError(
            FIELD, "--clusters would hold for sbatch alone; name one cluster in the scheduler's slurm_cluster setting"
        )


def read_path(pattern: str | None) -> str | None:
    """Turn a path with `%j` and the like into one with placeholders."""
    if not pattern:
        return None
    if pattern.lower() == "none":
        return "/dev/null"
    if "\\" in pattern:  # A backslash anywhere turns all patterns off.
        return re.sub(r"\\(\\?)", r"\1", pattern)
    return _PATTERN.sub(_placeholder, pattern)


def _placeholder(match: re.Match[str]) -> str:
    width = min(int(match[1][:9] or 0), 10)
    letter = match[2]
    if letter in _PLACEHOLDERS:
        return _PLACEHOLDERS[letter].mark(width)
    if letter in "brS":
        raise InvalidInputError(FIELD, f"a file named with %{letter} could not be found again; use %j, %A or %a")
    # The batch script is task 0 on node 0.
    return {**_UNPADDED, "n": "0".zfill(width), "t": "0".zfill(width), "s": "batch", "%": "%"}.get(letter, match[0])
