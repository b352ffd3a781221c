"""Checks a `JobDescription`, field by field and as a whole, and freezes it into the `JobSpec` that is submitted."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import attrs

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import checks, units
from cerulean_async.jobs.code import check_takes_arguments, code, shell_command
from cerulean_async.jobs.description import Fallback, JobDescription
from cerulean_async.jobs.script import ScriptSpec

MAX_LIST_SIZE = 127 * 1024
"""The most bytes in a list of names that a scheduler gets as one argument. It leaves room for the option's name."""

DEFAULT_MAX_REQUEUES = 100
DEFAULT_FIELDS = (
    "queue_name", "account", "time_reserved", "num_nodes", "mpi_processes_per_node", "cpus_per_process",
    "gpus_per_node", "gpu_type", "memory", "memory_per_cpu", "include_nodes", "exclude_nodes", "notify_email",
    "extra_scheduler_options",
)  # fmt: skip
"""The fields for which a scheduler can have defaults."""

_MAX_DESCRIPTION_SIZE = 2**20
# A word is one argument or one variable. Linux passes a program at most 128 KiB in each, and by default 2 MiB in all,
# of which 64 KiB are left here for the login environment. Each word also costs a pointer and a NUL.
_MAX_WORD_SIZE = 2**17 - 1
_MAX_SIZE_OF_ALL_WORDS = 2**21 - 2**16
_WORD_OVERHEAD = 9


@attrs.frozen(kw_only=True, cache_hash=True)
class ResourceSpec:
    """The part of a `JobSpec` that the scheduler is told. Jobs with equal resources can share an array."""

    queue_name: str | None = None
    account: str | None = None
    time_reserved: int | None = None
    num_nodes: int | None = None
    mpi_processes_per_node: int | None = None
    cpus_per_process: int | None = None
    gpus_per_node: int | None = None
    gpu_type: str | None = None
    memory: int | None = None
    memory_per_cpu: int | None = None
    include_nodes: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    rerunnable: bool = False
    hold: bool = False
    warn_before: int | None = None
    requeue_on: tuple[int, ...] = ()
    max_requeues: int | None = None
    notify_email: str | None = None
    extra_scheduler_options: str | None = None
    system_out_file: str | None = None
    system_err_file: str | None = None

    # The dialect sets the rest, from what it reads in `extra_scheduler_options`.
    options: tuple[str, ...] = ()
    """The words that the scheduler is to be given."""
    append_output: bool = False
    """Whether the options ask that output be added to its file, and not replace it."""
    errors_joined: bool = False
    """Whether `system_err_file` is set only because the options send errors where the output goes."""
    sized_by_options: bool = False
    """Whether the options have a say in the number of processes, so that `processes` may be wrong."""
    bars_arrays: bool = False
    """Whether the options would mean something else in an array, so that the job must be submitted alone."""
    from_script: bool = False
    """Whether the options are a batch script's. They then define its array, and the scheduler handles its files."""

    @property
    def has_several_runs(self) -> bool:
        """Whether the scheduler may start the command more than once."""
        return self.rerunnable or bool(self.requeue_on)

    @property
    def nodes(self) -> int:
        return self.num_nodes or 1

    @property
    def processes(self) -> int:
        return self.nodes * (self.mpi_processes_per_node or 1)

    @property
    def cpus_per_node(self) -> int:
        return (self.mpi_processes_per_node or 1) * (self.cpus_per_process or 1)


@attrs.frozen(kw_only=True, repr=False)
class JobSpec:
    """A checked, frozen copy of a `JobDescription`. It has no `repr`, as `environment` may hold secrets."""

    command: str
    name: str | None = None
    arguments: tuple[str, ...] = ()
    environment: Mapping[str, str] = attrs.Factory(dict)
    working_directory: str | None = None
    setup: str | None = None
    stdin_file: str | None = None
    stdout_file: str | None = None
    stderr_file: str | None = None
    launcher: str | None = None
    script: ScriptSpec | None = None
    """Set if the job is a batch script, which `command` starts."""
    resources: ResourceSpec
    size: int
    """About how many characters the description holds."""
    set_fields: Mapping[str, Any]
    """The fields that the caller set. Keys are bound only to these, so that a field added later spoils none."""
    declined: Collection[str] = ()
    """Further fields that are to take no default, such as a `gpus_per_node` of 0."""
    written: "JobSpec | None" = None
    """The job as it was before the dialect read its native options into it, if that has happened."""
    unexpanded: bool = False
    """Whether its native options cannot be read until bash on the cluster has expanded them."""
    warnings: tuple[str, ...] = ()
    """What the caller is to be told about its native options, such as that one is ignored."""

    @property
    def fields_to_repeat(self) -> dict[str, Any]:
        """The keywords of a `JobDescription` that means the same."""
        return {**dict.fromkeys(self.declined, 0), **self.set_fields}

    @property
    def as_written(self) -> "JobSpec":
        return self.written or self


def snapshot(description: object) -> JobSpec:
    """Check a description and copy it, so that later changes to it do not reach the job."""
    if not isinstance(description, JobDescription):
        raise WrongTypeError("description", "a JobDescription", description)
    fields: dict[str, Any] = {}
    for field, check in _CHECKS.items():
        value = getattr(description, field)
        if value is None or (type(value) is type(unset := getattr(_UNSET, field)) and value == unset):
            continue
        if isinstance(value, Iterator):  # It is replaced by a list, or a second submit would find it used up.
            value = list(value)
            setattr(description, field, value)
        checked = check(value, field)
        if checked:  # An empty value, 0 and False all count as unset.
            fields[field] = Fallback(checked) if isinstance(value, Fallback) else checked
    if "command" not in fields:
        raise InvalidInputError("command", "a job needs a command")
    if "arguments" in fields:
        check_takes_arguments(fields["command"], "command")
    size = sum(map(_character_count, fields.values()))
    if size > _MAX_DESCRIPTION_SIZE:
        largest = max(fields, key=lambda field: _character_count(fields[field]))
        raise InvalidInputError(largest, "makes the description larger than 1 MiB; upload the data as a file")
    _check_command_line_sizes(fields)
    resources = ResourceSpec(**{field: value for field, value in fields.items() if field in _RESOURCE_FIELDS})
    if both := set(resources.include_nodes) & set(resources.exclude_nodes):
        raise InvalidInputError("exclude_nodes", f"{min(both)} is in include_nodes too")
    if 0 < len(resources.include_nodes) < resources.nodes:
        raise InvalidInputError("include_nodes", f"names fewer hosts than num_nodes ({resources.nodes})")
    if resources.memory and resources.memory_per_cpu:
        raise InvalidInputError("memory_per_cpu", "cannot be set beside memory")
    rest = {field: value for field, value in fields.items() if field not in _RESOURCE_FIELDS}
    declined = ("gpus_per_node",) if description.gpus_per_node == 0 else ()
    return JobSpec(resources=resources, size=size, set_fields=fields, declined=declined, **rest)


def check_combinations(resources: ResourceSpec, time_limit: int | None) -> None:
    """Refuse a field that lacks another. That may be a default, and `time_limit` may also come from a native option."""
    if resources.gpu_type and not resources.gpus_per_node:
        raise InvalidInputError("gpu_type", "needs a number of GPUs too")
    if resources.max_requeues and not resources.requeue_on:
        raise InvalidInputError("max_requeues", "needs the exit codes on which to requeue too")
    if resources.warn_before and not time_limit:
        raise InvalidInputError("warn_before", "needs a time limit too")
    if resources.warn_before and time_limit and resources.warn_before >= time_limit:
        problem = f"must be shorter than the time limit, and {resources.warn_before} s is not under {time_limit} s"
        raise InvalidInputError("warn_before", problem)


def check_defaults(defaults: object, field: str) -> dict[str, Any]:
    """Check a scheduler's defaults for the resources of its jobs. An error's field is as in `job_defaults.memory`."""
    if not isinstance(defaults, Mapping):
        raise WrongTypeError(field, "a dict", defaults)
    for name in defaults:
        if name not in DEFAULT_FIELDS:
            raise InvalidInputError(f"{field}.{name}", f"is none of the resources: {', '.join(DEFAULT_FIELDS)}")
    checked = {name: _CHECKS[name](value, f"{field}.{name}") for name, value in defaults.items() if value is not None}
    if "memory" in checked and "memory_per_cpu" in checked:
        raise InvalidInputError(f"{field}.memory_per_cpu", "cannot be set beside memory")
    return {name: value for name, value in checked.items() if value}


def fingerprint(specs: Iterable[JobSpec]) -> str:
    """Return the digest to which a key is bound. Records hold it, so the way it is made must never change."""
    digest = hashlib.sha256()
    for spec in specs:
        digest.update(json.dumps(spec.set_fields, sort_keys=True).encode())
    return digest.hexdigest()[:32]


def _character_count(value: object) -> int:
    if isinstance(value, dict):
        return _character_count(tuple(value)) + _character_count(tuple(value.values()))
    if isinstance(value, tuple):
        return sum(len(item) for item in value if isinstance(item, str)) + len(value)
    return len(value) if isinstance(value, str) else 0


def _check_command_line_sizes(fields: Mapping[str, Any]) -> None:
    """Refuse what would only fail later, with "Argument list too long"."""
    variables = [f"{name}={value}" for name, value in fields.get("environment", {}).items()]
    words = {"arguments": fields.get("arguments", ()), "environment": variables}
    sizes = {field: _encoded_size("".join(each)) + _WORD_OVERHEAD * len(each) for field, each in words.items()}
    if sum(sizes.values()) > _MAX_SIZE_OF_ALL_WORDS:
        largest = max(sizes, key=sizes.__getitem__)
        raise InvalidInputError(
            largest,
            f"{len(words[largest]):,} are more than fit in the 2 MiB that a program can be given; upload a file",
        )
    for field in ("include_nodes", "exclude_nodes"):
        if _encoded_size(",".join(fields.get(field, ()))) > MAX_LIST_SIZE:
            raise InvalidInputError(field, f"is longer than the {MAX_LIST_SIZE // 1024} KiB that a scheduler is given")


def _encoded_size(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))


def _refuse_set(value: object, field: str) -> object:
    if isinstance(value, set | frozenset):
        raise InvalidInputError(field, "is a set, whose order changes from run to run; give a list")
    return value


def check_passable(word: str, field: str) -> None:
    """Refuse an argument or a variable that is too long to be passed to a program."""
    if _encoded_size(word) > _MAX_WORD_SIZE:
        raise InvalidInputError(field, "is longer than the 128 KiB that a program can be given; upload it as a file")


def check_arguments(arguments: tuple[str, ...]) -> None:
    """Refuse more or longer arguments than a program can be given."""
    _check_command_line_sizes({"arguments": _arguments(arguments, "arguments")})


def _arguments(value: object, field: str) -> tuple[str, ...]:
    arguments = checks.words(_refuse_set(value, field), field)
    for position, argument in enumerate(arguments):
        check_passable(argument, f"{field}[{position}]")
    return arguments


def _environment(value: object, field: str) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise WrongTypeError(field, "a dict", value)
    variables = {}
    for name, content in value.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            shown = re.sub("(?s)=.+", "=...", name) if isinstance(name, str) else name  # The value may be a secret.
            raise InvalidInputError(field, f"{shown!r} is not a valid variable name")
        variables[name] = checks.word(content, f"{field}[{name!r}]")
        check_passable(f"{name}={variables[name]}", f"{field}[{name!r}]")
    return variables


def _lines(value: object, field: str) -> str:
    """Accept code as one string, or as a list of lines."""
    lines = [value] if isinstance(value, str) else checks.items(_refuse_set(value, field), field)
    return code("\n".join(checks.text(line, field) for line in lines), field).strip()


def _matching(pattern: str, kind: str) -> Callable[[object, str], str]:
    """Return a check of a name. A scheduler parses names again, so `pattern` must allow nothing special to any."""

    def check(value: object, field: str) -> str:
        name = checks.text(value, field)
        if not re.fullmatch(pattern, name) or len(name) > 255:
            raise InvalidInputError(field, f"{name[:80]!r} is not {kind}")
        return name

    return check


def _list_of(check: Callable[[object, str], str]) -> Callable[[object, str], tuple[str, ...]]:
    """Return a check of a list, which drops repeated items."""

    def check_each(value: object, field: str) -> tuple[str, ...]:
        names = dict.fromkeys(check(item, field) for item in checks.items(value, field))
        # A set has another order in the next process, where the same key must still fit, so it is sorted.
        return tuple(sorted(names) if isinstance(value, set | frozenset) else names)

    return check_each


def _whole_seconds(value: object, field: str) -> int:
    return math.ceil(units.seconds(value, field))


def _exit_codes(value: object, field: str) -> tuple[int, ...]:
    """Accept codes that a command can choose. Those above 128 stand for the signal that ended it."""
    codes = sorted({checks.count(code, field) for code in checks.items(value, field)})
    if codes and codes[-1] > 128:
        raise InvalidInputError(field, f"{codes[-1]} cannot be told from a death by a signal; use a code up to 128")
    return tuple(codes)


# The check of each field of `JobDescription`.
_CHECKS: dict[str, Callable[[object, str], Any]] = {
    "name": checks.text,
    "command": shell_command,
    "arguments": _arguments,
    "environment": _environment,
    "working_directory": checks.path,
    "setup": _lines,
    "stdin_file": checks.path,
    "stdout_file": checks.path,
    "stderr_file": checks.path,
    "system_out_file": checks.path,
    "system_err_file": checks.path,
    "queue_name": _matching(r"[\w*@][\w.,@*+-]*", "a queue's name"),
    "account": _matching(r"\w[\w.:/@+-]*", "an account's name"),
    "time_reserved": _whole_seconds,
    "num_nodes": checks.count,
    "mpi_processes_per_node": checks.count,
    "cpus_per_process": checks.count,
    "gpus_per_node": lambda value, field: checks.count(value, field, least=0),
    "gpu_type": _matching(r"\w[\w.+-]*( [\w.+-]+)*", "a model of GPU"),
    "memory": units.megabytes,
    "memory_per_cpu": units.megabytes,
    "launcher": _matching("mpirun|srun", '"mpirun" or "srun"'),
    "include_nodes": _list_of(_matching(r"\w[\w.-]*", "a host's name")),
    "exclude_nodes": _list_of(_matching(r"\w[\w.-]*", "a host's name")),
    "after": _list_of(checks.filled),
    "rerunnable": checks.flag,
    "hold": checks.flag,
    "warn_before": _whole_seconds,
    "requeue_on": _exit_codes,
    "max_requeues": checks.count,
    "notify_email": _matching(r"\w[\w.%+'=-]*(@[\w.-]+)?", "a mail address"),
    "extra_scheduler_options": _lines,
}
_UNSET = JobDescription()
_RESOURCE_FIELDS = frozenset(attrs.fields_dict(ResourceSpec))
