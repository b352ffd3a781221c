"""The check of each field of a `JobDescription`, and of what a program can be given."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import checks, files, units
from cerulean_async.jobs.code import code, shell_command

MAX_LIST_SIZE = 127 * 1024
"""The most bytes in a list of names that a scheduler gets as one argument. It leaves room for the option's name."""

DEFAULT_FIELDS = (
    "queue_name", "account", "time_reserved", "num_nodes", "mpi_processes_per_node", "cpus_per_process",
    "gpus_per_node", "gpu_type", "memory", "memory_per_cpu", "include_nodes", "exclude_nodes", "notify_email",
    "extra_scheduler_options",
)  # fmt: skip
"""The fields for which a scheduler can have defaults."""

# A word is one argument or one variable. Linux passes a program at most 128 KiB in each, and by default 2 MiB in all,
# of which 64 KiB are left here for the login environment. Each word also costs a pointer and a NUL.
_MAX_WORD_SIZE = 2**17 - 1
_MAX_SIZE_OF_ALL_WORDS = 2**21 - 2**16
_WORD_OVERHEAD = 9


def check_defaults(defaults: object, field: str) -> dict[str, Any]:
    """Check a scheduler's defaults for the resources of its jobs. An error's field is as in `job_defaults.memory`."""
    if not isinstance(defaults, Mapping):
        raise WrongTypeError(field, "a dict", defaults)
    for name in defaults:
        if name not in DEFAULT_FIELDS:
            raise InvalidInputError(f"{field}.{name}", f"is none of the resources: {', '.join(DEFAULT_FIELDS)}")
    checked = {name: CHECKS[name](value, f"{field}.{name}") for name, value in defaults.items() if value is not None}
    if "memory" in checked and "memory_per_cpu" in checked:
        raise InvalidInputError(f"{field}.memory_per_cpu", "cannot be set beside memory")
    return {name: value for name, value in checked.items() if value}


def check_command_line_sizes(fields: Mapping[str, Any]) -> None:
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
    check_command_line_sizes({"arguments": _arguments(arguments, "arguments")})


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
CHECKS: dict[str, Callable[[object, str], Any]] = {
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
    "input_files": _list_of(files.input_path),
    "output_files": _list_of(files.output_path),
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
