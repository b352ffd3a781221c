"""The files of a new submission. All of the caller's data is in `tasks`, and none of it in a directive."""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from cerulean_async.files.refresh import refresh_script
from cerulean_async.jobs.spec import JobSpec
from cerulean_async.schedulers.dialects.base import Dialect
from cerulean_async.schedulers.dialects.placeholders import Placeholder, fill, used_in
from cerulean_async.schedulers.engine.connection import ClusterFacts
from cerulean_async.schedulers.engine.record.format import Label
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals.quoting import join, quote

_LONE_PROGRAM = re.compile(r"(?P<program>[\w./+-]+|'[^']*')(?: [^;&|<>(){}\n`$#]*)?")


class SystemFiles(NamedTuple):
    """Where the scheduler's own output goes, if not into the record."""

    out: str | None
    err: str | None


def job_script(dialect: Dialect) -> str:
    """What follows the settings in every job.sh."""
    outer = f"{dialect.identity}export CERULEAN_JOB_ID\n"
    if not dialect.inherits_environment:  # HTCondor passes on nothing at all.
        outer += 'export HOME=$cr_home USER=${USER:-$(id -un)} PATH\numask "$cr_umask"\n'
    inner = refresh_script() + shell_code("record.sh", "job/launch.sh", "job/parents.sh")
    return inner + outer + shell_code("logs.sh", "job/claim.sh", "job/signals.sh", "job/wrapper.sh")


def gate_script(dialect: Dialect, settings: str) -> str:
    assert dialect.gate
    return settings + refresh_script() + shell_code("record.sh", "job/parents.sh", dialect.gate, "job/gate.sh")


def settings_lines(dialect: Dialect, facts: ClusterFacts, **values: object) -> str:
    values |= {"root": facts.root, "home": facts.home, "umask": facts.umask, "login": not dialect.inherits_environment}
    assignments = "".join(f"cr_{name}={quote(str(value or ''))}\n" for name, value in values.items())
    return f"#!/bin/bash\n{assignments}export CERULEAN_SCHEDULER={dialect.name}\n"


def directory_of(spec: JobSpec, facts: ClusterFacts) -> str:
    return facts.absolute(spec.working_directory or "~")


def native_name(spec: JobSpec) -> str:
    return spec.name or "cerulean"


def system_files(specs: Sequence[JobSpec], position: int | None, dialect: Dialect, facts: ClusterFacts) -> SystemFiles:
    """Those of a submission, with the placeholders filled that can be. `position` is its place in a `submit_many`."""
    spec = specs[0]
    values: dict[Placeholder, object] = {Placeholder.NAME: native_name(spec), Placeholder.USER: facts.site.user}
    if len(specs) == 1:
        values[Placeholder.INDEX] = dialect.index_outside_arrays if position is None else position
        values[Placeholder.INDEX_FROM_ONE] = dialect.index_outside_arrays if position is None else position + 1
    out, err = (
        path and fill(facts.absolute(path, directory_of(spec, facts)), values)
        for path in (spec.resources.system_out_file, spec.resources.system_err_file)
    )
    return SystemFiles(out, err)


def prepare_system_files(spec: JobSpec, files: SystemFiles, facts: ClusterFacts) -> str:
    """Bash that makes their folders and empties them, as the scheduler opens them itself."""
    paths = list(dict.fromkeys(filter(None, files)))
    lines = [refresh_script([directory_of(spec, facts), *(path for path in paths if not used_in(path))])] * bool(paths)
    for path in paths:
        if not used_in(folder := posixpath.dirname(path)):  # This must not make a working directory that is missing.
            lines.append(f"[[ -d {quote(directory_of(spec, facts))} ]] && mkdir -p {quote(folder)}\n")
        if not used_in(path) and not spec.resources.append_output:
            lines.append(f"[[ ! -f {quote(path)} ]] || true >{quote(path)}\n")
    return "".join(lines)


def task_lines(
    specs: Sequence[JobSpec], positions: Sequence[int | None], dialect: Dialect, facts: ClusterFacts, folder: str
) -> str:
    files = system_files(specs, positions[0], dialect, facts)
    return "".join(
        _task_line(spec, position, dialect, facts, f"{folder}/{task}", files)
        for task, (spec, position) in enumerate(zip(specs, positions, strict=True))
    )


def _task_line(
    spec: JobSpec, position: int | None, dialect: Dialect, facts: ClusterFacts, stem: str, files: SystemFiles
) -> str:
    """A label for the engine, a tab, and assignments for launch.sh."""
    directory = directory_of(spec, facts)
    stdin, stdout, stderr = (
        path and facts.absolute(path, directory) for path in (spec.stdin_file, spec.stdout_file, spec.stderr_file)
    )
    system_out, system_err = files
    label = Label(name=spec.name, stdout=stdout or system_out, stderr=stderr or system_err)
    environment = dict(spec.environment)
    command = spec.command
    if spec.launcher == "srun":
        cpus = spec.resources.cpus_per_process  # Some versions do not take it from the job.
        command = f"srun --export=ALL {f'--cpus-per-task={cpus} ' if cpus else ''}{command}"
    elif spec.launcher:
        count = "" if spec.resources.sized_by_options else f"-np {spec.resources.processes} "  # Or all of its slots.
        command = f"mpirun {count}{command}"
        if environment:  # Open MPI's way to forward them by name. Other MPIs forward everything, and have no -x.
            environment.setdefault("OMPI_MCA_mca_base_env_list", ";".join(spec.environment))
    lone = _LONE_PROGRAM.fullmatch(command)
    values = {
        "directory": directory,
        "stdin": stdin or "/dev/null",
        # Empty means that the stream stays the scheduler's.
        "stdout": stdout or ("" if system_out else f"{stem}.out"),
        "stderr": stderr or ("" if system_err else f"{stem}.err"),
        "setup": spec.setup or "",
        "environment": " ".join(f"{name}={quote(value)}" for name, value in environment.items()),
        "program": lone["program"].strip("'") if lone else "",
        "command": f"{command} {join(spec.arguments)}" if spec.arguments else command,
    }
    if values["environment"]:
        values["environment"] = f"export {values['environment']}"
    line = " ".join(f"cr_{name}={quote(value)}" for name, value in values.items())
    if position is not None:
        line += f"; export CERULEAN_ARRAY_INDEX={position}"
    if not dialect.is_batch_system:
        line += f"; export CERULEAN_SLOTS={spec.resources.nodes * spec.resources.cpus_per_node}"
    return f"{json.dumps(attrs.asdict(label, filter=lambda _, value: value is not None))}\t{line}\n"
