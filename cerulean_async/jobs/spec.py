"""Checks a `JobDescription` as a whole, and freezes it into the `JobSpec` that is submitted."""

import hashlib
import json
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import attrs

from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs.code import check_takes_arguments
from cerulean_async.jobs.description import Fallback, JobDescription
from cerulean_async.jobs.fields import CHECKS, check_command_line_sizes
from cerulean_async.jobs.script import ScriptSpec

DEFAULT_MAX_REQUEUES = 100
_MAX_DESCRIPTION_SIZE = 2**20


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
    input_files: tuple[str, ...] = ()
    output_files: tuple[str, ...] = ()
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
    def transferred_inputs(self) -> list[str]:
        """What must be carried to a node that cannot see the working directory."""
        stdin = posixpath.normpath(self.stdin_file or "/dev/null")
        return [*self.input_files, *([] if stdin == "/dev/null" else [stdin])]

    @property
    def as_written(self) -> "JobSpec":
        return self.written or self


def snapshot(description: object) -> JobSpec:
    """Check a description and copy it, so that later changes to it do not reach the job."""
    if not isinstance(description, JobDescription):
        raise WrongTypeError("description", "a JobDescription", description)
    fields: dict[str, Any] = {}
    for field, check in CHECKS.items():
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
    check_command_line_sizes(fields)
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


_UNSET = JobDescription()
_RESOURCE_FIELDS = frozenset(attrs.fields_dict(ResourceSpec))
