"""Reading a caller's own lines as condor_submit does."""

import functools
import re
from collections.abc import Iterator, Mapping

from cerulean_async.errors import InvalidInputError
from cerulean_async.schedulers.dialects import FIELD, PastedOptions, Placeholder, prefix_of, warnings_about_foreign

_LONG_VALUE = re.compile(r"^[ \t]*([\w.+]+)[ \t]*@=(\w+)[ \t]*\n(.*?)^[ \t]*@\2", re.MULTILINE | re.DOTALL)
_ASSIGNMENT = re.compile(r"([\w.+]+)\s*=\s*(.*)")
_MACRO = re.compile(r"(?<!\$)\$\((\w+)(?::([^()]*))?\)")
# Macros may refer to one another, so their expansion is bounded in length and in depth.
_MAX_VALUE = 4096
_MAX_DEPTH = 10

# Most commands can also be written as the attribute that they set.
_ALIASES = {
    "cmd": "executable",
    "args": "arguments",
    "userlog": "log",
    "stdin": "input",
    "stdout": "output",
    "stderr": "error",
    **dict.fromkeys(("initial_dir", "job_iwd", "iwd"), "initialdir"),
    "jobbatchname": "batch_name",
    "jobnotification": "notification",
    "jobuniverse": "universe",
    "shouldtransferfiles": "should_transfer_files",
    "transferinputfiles": "transfer_input_files",
    "transferoutputfiles": "transfer_output_files",
    "onexitremove": "on_exit_remove",
    "periodicrelease": "periodic_release",
    "periodicvacate": "periodic_vacate",
    "jobmaxretries": "max_retries",
    "jobmaterializelimit": "max_materialize",
    **dict.fromkeys(("jobmaterializemaxidle", "materialize_max_idle"), "max_idle"),
    "jobsuccessexitcode": "success_exit_code",
    "successcheckpointexitcode": "checkpoint_exit_code",
}
# A line such as `+Cmd = "x"` sets an attribute directly, and overrides every command. Here they are spelled with "+".
_ALIASES |= {
    f"+{name}": _ALIASES[name]
    for name in ("onexitremove", "periodicrelease", "periodicvacate", "successcheckpointexitcode")
}
_UNTRACEABLE = (
    *("executable", "arguments", "shell", "log"),
    *("+cmd", "+args", "+arguments", "+userlog", "+iwd", "+in", "+out", "+err"),
)
_PATH_COMMANDS = ("initialdir", "input", "output", "error")
# The commands that can start a job again, each with the value at which it does not.
_RERUNS = {
    "on_exit_remove": "true",
    "max_retries": "0",
    "periodic_release": "false",
    "periodic_vacate": "false",
    **dict.fromkeys(("retry_until", "success_exit_code", "checkpoint_exit_code", "on_evict_checks")),
    **dict.fromkeys(("retry_request_memory", "retry_request_memory_max", "retry_request_disk")),
}
# Without underscores, a command and its attribute mostly have the same name.
_COMMANDS_BY_FIELD = {
    "account": "accountinggroup",
    "time_reserved": "allowedjobduration",
    "mpi_processes_per_node": "requestcpus",
    "cpus_per_process": "requestcpus",
    "gpus_per_node": "requestgpus",
    "gpu_type": "requiregpus",
    "memory": "requestmemory",
    "notify_email": "notifyuser",
}
_PLACEHOLDERS = {
    **dict.fromkeys(("cluster", "clusterid"), Placeholder.NUMBER.mark()),
    **dict.fromkeys(("process", "procid", "step"), Placeholder.INDEX.mark()),
}


@functools.lru_cache(maxsize=16)
def settings(text: str | None) -> Mapping[str, str]:
    """Return the last value of each command or macro, by its usual name in lower case."""
    text = _LONG_VALUE.sub(lambda match: f"{match[1]} = {' '.join(match[3].split())}", text or "")
    values: dict[str, str] = {}
    depth = 0
    for line in _whole_lines(text):
        if assignment := _ASSIGNMENT.fullmatch(line):
            name = _usual_name(assignment[1])
            if depth and name in _PATH_COMMANDS:
                raise InvalidInputError(FIELD, f"{name} cannot stand inside an if; set it outside, or as a field")
            values[name] = assignment[2]
        elif re.match(r"queue\b", line, re.IGNORECASE):
            raise InvalidInputError(FIELD, "queue would make the job untraceable; use submit_many")
        elif keyword := re.match(r"(if|endif)\b", line, re.IGNORECASE):
            depth += 1 if keyword[1].lower() == "if" else -1
    return {name: value for name, value in values.items() if value}


def _whole_lines(text: str) -> Iterator[str]:
    """Yield the lines, less comments. A backslash joins a line to the next, even at the end of a comment."""
    start = ""
    for line in map(str.strip, [*text.split("\n"), ""]):
        is_comment = line.startswith("#")
        if line.endswith("\\"):
            start += "" if is_comment else line[:-1]
        else:
            yield start.strip() if is_comment else (start + line).strip()
            start = ""


def _usual_name(written: str) -> str:
    name = re.sub(r"^my\.", "+", written.lower())
    return _ALIASES.get(name, name)


def is_true(value: str | None) -> bool:
    """Whether a setting may be true, as any expression may."""
    return value is not None and value.lower() not in ("false", "f", "no", "0")


def fields_in(values: Mapping[str, str]) -> list[str]:
    """Return the fields that these commands stand for."""
    names = {name.lstrip("+").replace("_", "") for name in values}
    return [field for field, name in _COMMANDS_BY_FIELD.items() if name in names]


def rerun_command(values: Mapping[str, str]) -> str | None:
    """Return a command that asks for the job to be started again, if there is any."""
    asking = [name for name, never in _RERUNS.items() if name in values and values[name].lower() != never]
    if values.get("max_retries") == "0":
        asking = [name for name in asking if name not in ("retry_until", "success_exit_code")]
    if is_true(values.get("hold")):  # The release may be meant for the first start.
        asking = [name for name in asking if name != "periodic_release"]
    return asking[0] if asking else None


def pointless_transfers(values: Mapping[str, str]) -> list[str]:
    """Return the commands for file transfer that mean nothing here.

    A job runs in its working directory, so it has those files already, and leaves none in the scratch folder.
    """
    names = [name for name in ("transfer_output_files", "transfer_output_remaps") if values.get(name, '""') != '""']
    inputs = re.findall(r"[^,\s]+", values.get("transfer_input_files", ""))
    if not all(path.startswith("/") or "://" in path for path in inputs):
        names.append("transfer_input_files")
    return names


@functools.lru_cache(maxsize=16)
def read(text: str, *, transfers_files: bool = False) -> PastedOptions:
    """Check the lines, and take out what the engine must know."""
    values = settings(text)
    for command in _UNTRACEABLE:
        if command in values:
            raise InvalidInputError(FIELD, f"{command} would make the job untraceable")
    foreign = [prefix for line in text.split("\n") if (prefix := prefix_of(line.strip()))]
    if foreign and not values:
        raise InvalidInputError(FIELD, f"{foreign[0]} lines are another scheduler's; write lines for condor_submit")
    paths = {command: _path(command, values) for command in _PATH_COMMANDS}
    for command in ("initialdir", "input"):
        if "\0" in (paths[command] or ""):
            raise InvalidInputError(
                FIELD, f"{command} cannot depend on the job's id; give each job its own, as a field"
            )
    name = _expand(values.get("batch_name", ""), values).strip('"')
    return PastedOptions(
        name=name if re.fullmatch(r"[^\0$]+", name) else None,  # One with macros left in it is HTCondor's to expand.
        working_directory=paths["initialdir"],
        stdin_file=paths["input"],
        output=paths["output"],
        error=paths["error"],
        warnings=(
            *warnings_about_foreign(foreign),
            *(
                f"{command} is ignored: the job runs in its working directory, on the shared file system"
                for command in pointless_transfers(values)
                if not transfers_files
            ),
        ),
    )


def _path(command: str, values: Mapping[str, str]) -> str | None:
    path = re.sub(r"^\$ENV\(HOME\)", "~", _expand(values.get(command, ""), values))
    if "$" in path or len(path) > _MAX_VALUE:
        raise InvalidInputError(
            FIELD, f"{command} can use only $(Cluster), $(Process), $ENV(HOME) and macros that these lines define"
        )
    return path or None


def _expand(value: str, values: Mapping[str, str]) -> str:
    """Expand the macros in a value. One that is not known stays, as does one that refers to itself."""

    def replacement(macro: re.Match[str]) -> str:
        name = macro[1].lower()
        default = macro[0] if macro[2] is None else macro[2]
        return _PLACEHOLDERS.get(name) or values.get(name, default)[: _MAX_VALUE + 1]

    for _ in range(_MAX_DEPTH):
        if len(value) <= _MAX_VALUE:
            value = _MACRO.sub(replacement, value)
    return value
