"""The checked, frozen snapshot of a description, from which the engine works."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import checks, units
from cerulean_async.jobs.code import check_takes_arguments, code, shell_command
from cerulean_async.jobs.description import Fallback, JobDescription

MAX_DESCRIPTION_SIZE = 2**20
_MAX_WORD_SIZE = 2**17 - 1  # Linux passes no longer argument or variable to a program.
MAX_LIST_SIZE = 127 * 1024
"""For names that a scheduler gets as one argument, with room for the option around them."""
_MAX_WORDS_SIZE = 2**21 - 2**16  # Nor more in all by default. The rest is for the login environment.
_WORD_OVERHEAD = 9  # Its pointer and its NUL.


@attrs.frozen(kw_only=True, cache_hash=True)
class ResourceSpec:
    """All that the scheduler is told. Jobs with equal resources can share an array."""

    queue_name: str | None = None
    account: str | None = None
    time_reserved: int | None = None
    num_nodes: int | None = None
    mpi_processes_per_node: int | None = None
    cpus_per_process: int | None = None
    gpus_per_node: int | None = None
    memory: int | None = None
    include_nodes: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    rerunnable: bool = False
    notify_email: str | None = None
    extra_scheduler_options: str | None = None
    system_out_file: str | None = None
    system_err_file: str | None = None

    # The rest come from `extra_scheduler_options`.
    options: tuple[str, ...] = ()
    """The words that the scheduler is to be given."""
    append_output: bool = False
    errors_joined: bool = False
    """`system_err_file` is set only because errors were asked to go where the output goes."""
    sized_by_options: bool = False
    """The options have a say in the number of processes, so `processes` may be wrong."""
    bars_arrays: bool = False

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
    resources: ResourceSpec
    size: int
    set_fields: Mapping[str, Any]
    """Only what the caller set, so that a field added later does not spoil stored keys."""
    written: "JobSpec | None" = None
    """The job before its native options were read into it."""
    unexpanded: bool = False
    """Its native options cannot be read until bash on the cluster has expanded them."""
    warnings: tuple[str, ...] = ()

    @property
    def as_written(self) -> "JobSpec":
        return self.written or self


def snapshot(description: object) -> JobSpec:
    if not isinstance(description, JobDescription):
        raise WrongTypeError("description", "a JobDescription", description)
    fields: dict[str, Any] = {}
    for field, check in _CHECKS.items():
        value = getattr(description, field)
        if isinstance(value, Iterator):  # Or a second submit would find it used up, and run without.
            setattr(description, field, value := list(value))
        if value is not None and (checked := check(value, field)):
            fields[field] = Fallback(checked) if isinstance(value, Fallback) else checked
    if "command" not in fields:
        raise InvalidInputError("command", "a job needs a command")
    if "arguments" in fields:
        check_takes_arguments(fields["command"], "command")
    size = sum(map(_size, fields.values()))
    if size > MAX_DESCRIPTION_SIZE:
        largest = max(fields, key=lambda field: _size(fields[field]))
        raise InvalidInputError(largest, "makes the description larger than 1 MiB; upload the data as a file")
    _check_startable(fields)
    resources = ResourceSpec(**{field: value for field, value in fields.items() if field in _RESOURCE_FIELDS})
    if both := set(resources.include_nodes) & set(resources.exclude_nodes):
        raise InvalidInputError("exclude_nodes", f"{min(both)} is in include_nodes too")
    if 0 < len(resources.include_nodes) < resources.nodes:
        raise InvalidInputError("include_nodes", f"names fewer hosts than num_nodes ({resources.nodes})")
    rest = {field: value for field, value in fields.items() if field not in _RESOURCE_FIELDS}
    return JobSpec(resources=resources, size=size, set_fields=fields, **rest)


def fingerprint(specs: Iterable[JobSpec]) -> str:
    """What a key is bound to. Records hold it, so the method is part of their format."""
    digest = hashlib.sha256()
    for spec in specs:
        digest.update(json.dumps(spec.set_fields, sort_keys=True).encode())
    return digest.hexdigest()[:32]


def _size(value: object) -> int:
    if isinstance(value, dict):
        return _size(tuple(value)) + _size(tuple(value.values()))
    if isinstance(value, tuple):
        return sum(map(len, value)) + len(value)
    return len(value) if isinstance(value, str) else 0


def _check_startable(fields: Mapping[str, Any]) -> None:
    """Refuse what would only fail later, with "Argument list too long"."""
    variables = [f"{name}={value}" for name, value in fields.get("environment", {}).items()]
    words = {"arguments": fields.get("arguments", ()), "environment": variables}
    sizes = {field: _bytes("".join(each)) + _WORD_OVERHEAD * len(each) for field, each in words.items()}
    if sum(sizes.values()) > _MAX_WORDS_SIZE:
        largest = max(sizes, key=sizes.__getitem__)
        raise InvalidInputError(
            largest,
            f"{len(words[largest]):,} are more than fit in the 2 MiB that a program can be given; upload a file",
        )
    for field in ("include_nodes", "exclude_nodes"):
        if _bytes(",".join(fields.get(field, ()))) > MAX_LIST_SIZE:
            raise InvalidInputError(field, f"is longer than the {MAX_LIST_SIZE // 1024} KiB that a scheduler is given")


def _bytes(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))


def _ordered(value: object, field: str) -> object:
    if isinstance(value, set | frozenset):
        raise InvalidInputError(field, "is a set, whose order changes from run to run; give a list")
    return value


def check_passable(word: str, field: str) -> None:
    if _bytes(word) > _MAX_WORD_SIZE:
        raise InvalidInputError(field, "is longer than the 128 KiB that a program can be given; upload it as a file")


def _arguments(value: object, field: str) -> tuple[str, ...]:
    arguments = checks.words(_ordered(value, field), field)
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
    lines = [value] if isinstance(value, str) else checks.items(_ordered(value, field), field)
    return code("\n".join(checks.text(line, field) for line in lines), field).strip()


def _matching(pattern: str, kind: str) -> Callable[[object, str], str]:
    def check(value: object, field: str) -> str:
        name = checks.text(value, field)
        if not re.fullmatch(pattern, name) or len(name) > 255:
            raise InvalidInputError(field, f"{name[:80]!r} is not {kind}")
        return name

    return check


def _list_of(check: Callable[[object, str], str]) -> Callable[[object, str], tuple[str, ...]]:
    def check_each(value: object, field: str) -> tuple[str, ...]:
        names = dict.fromkeys(check(item, field) for item in checks.items(value, field))
        # A key must fit again in the next process, where a set has another order.
        return tuple(sorted(names) if isinstance(value, set | frozenset) else names)

    return check_each


def _flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise WrongTypeError(field, "True or False", value)
    return value


# Schedulers parse these again, each in its own way, so they are kept to characters that mean nothing to any.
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
    "time_reserved": lambda value, field: math.ceil(units.seconds(value, field)),
    "num_nodes": checks.count,
    "mpi_processes_per_node": checks.count,
    "cpus_per_process": checks.count,
    "gpus_per_node": lambda value, field: checks.count(value, field, least=0),
    "memory": units.megabytes,
    "launcher": _matching("mpirun|srun", '"mpirun" or "srun"'),
    "include_nodes": _list_of(_matching(r"\w[\w.-]*", "a host's name")),
    "exclude_nodes": _list_of(_matching(r"\w[\w.-]*", "a host's name")),
    "after": _list_of(checks.filled),
    "rerunnable": _flag,
    "notify_email": _matching(r"\w[\w.%+'=-]*(@[\w.-]+)?", "a mail address"),
    "extra_scheduler_options": _lines,
}
_RESOURCE_FIELDS = frozenset(attrs.fields_dict(ResourceSpec))
