"""The files of a new submission: job.sh, gate.sh and `tasks`.

The scripts are put together from shell/job/ and the dialect's own bash. All of the caller's data is in `tasks`, one
line for each task, and none of it in a script or a directive.
"""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from cerulean_async.files.refresh import refresh_script
from cerulean_async.jobs import JobSpec, ScriptSpec
from cerulean_async.jobs.files import outermost, place_in_scratch
from cerulean_async.schedulers.dialects import Dialect, Placeholder, TaskFiles, fill, render, used_in
from cerulean_async.schedulers.dialects.known import BATCH_ENVIRONMENTS
from cerulean_async.schedulers.engine.connection import ClusterFacts
from cerulean_async.schedulers.engine.record.format import Label
from cerulean_async.schedulers.shell import shell_code
from cerulean_async.terminals import join, quote

# A command that is one program and its arguments, with nothing in it that needs a shell to stay around.
_LONE_PROGRAM = re.compile(r"(?P<program>[\w./+-]+|'[^']*')(?: [^;&|<>(){}\n`$#]*)?")
# These have the scheduler's daemons start programs, whose usage the job cannot count by itself.
_STARTS_STEPS = re.compile(r"^[^#\n]*?(?<![\w.-])(srun|pbsdsh|qrsh|blaunch|jsrun)(?![\w./-])", re.MULTILINE)
_IN_JOB = {Placeholder.NUMBER: "${CERULEAN_JOB_ID%%[!0-9]*}", Placeholder.INDEX: "${cr_task}"}
# Jobs can be nested, so launch.sh is told the variables of every scheduler, and not only of the job's own.
_SCHEDULER_VARIABLES = f"""\
cr_marker_variables=({join(each.marker for each in BATCH_ENVIRONMENTS)})
cr_submit_directory_variables=({join(each.submit_directory for each in BATCH_ENVIRONMENTS if each.submit_directory)})
"""
# Any scheduler may set these for a job, beside its own.
_COMMON_JOB_VARIABLES = """
    PMI_* PMIX_RANK PMIX_NAMESPACE PMIX_SERVER_* PMIX_HOSTNAME PMIX_DSTORE_*
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK TMPDIR
"""


class SystemFiles(NamedTuple):
    """Where the scheduler's own output goes, if not into the record."""

    out: str | None
    err: str | None


def settings_lines(dialect: Dialect, facts: ClusterFacts, **values: object) -> str:
    """Return the start of job.sh and gate.sh, which sets `cr_NAME` for each value. One that is false is empty."""
    values |= {"root": facts.root, "home": facts.home}
    # A batch script starts as the scheduler would start it, with no profile or umask besides.
    if not values.get("is_script"):
        values |= {"umask": facts.umask, "login": not dialect.inherits_environment}
    else:
        values |= {"umask": None, "login": None}
    assignments = "".join(f"cr_{name}={quote(str(value or ''))}\n" for name, value in values.items())
    return f"#!/bin/bash\n{assignments}export CERULEAN_SCHEDULER={dialect.name}\n"


def job_script(dialect: Dialect) -> str:
    """Return what follows the settings in every job.sh.

    The script runs twice. The scheduler starts it as the wrapper, which starts it again to become the command. That
    second run ends within launch.sh, so all that it needs comes first.
    """
    shared = f"{refresh_script()}{shell_code('record.sh', 'job/hooks.sh')}{dialect.hooks}\n"
    inner = _SCHEDULER_VARIABLES + shell_code("job/launch.sh")
    outer = f"{dialect.identity}\nexport CERULEAN_JOB_ID\n"
    if not dialect.inherits_environment:  # Such a scheduler may set no variables at all, not even these.
        outer += 'export HOME=$cr_home USER=${USER:-$(id -un)} PATH\n[[ -z $cr_umask ]] || umask "$cr_umask"\n'
    parts = ("parents", "claim", "requeue", "files", "signals", "usage", "foreground", "monitor", "wrapper")
    outer += shell_code("logs.sh", *(f"job/{part}.sh" for part in parts))
    return shared + inner + outer


def gate_script(dialect: Dialect, settings: str) -> str:
    """Return gate.sh, which holds a submission back on a scheduler that cannot."""
    functions = refresh_script() + shell_code("record.sh", "job/parents.sh")
    return f"{settings}{functions}{dialect.gate}\n{shell_code('job/gate.sh')}"


def forget_allocation() -> str:
    """Return bash that unsets what a scheduler has told the client, if that is itself a job, before it submits one."""
    markers = "".join(f"${{{each.marker}-}}" for each in BATCH_ENVIRONMENTS)
    patterns = " ".join([*(each.job_variables for each in BATCH_ENVIRONMENTS), _COMMON_JOB_VARIABLES]).split()
    unset = f'for cr_name in $(compgen -e); do case $cr_name in {"|".join(patterns)}) unset "$cr_name" ;; esac; done'
    return "\n".join([f"if [[ {markers} ]]; then", unset, *(each.unset_more for each in BATCH_ENVIRONMENTS), "fi\n"])


def directory_of(spec: JobSpec, facts: ClusterFacts) -> str:
    """Return the job's working directory as an absolute path."""
    return facts.absolute(spec.working_directory or "~")


def native_name(spec: JobSpec) -> str:
    """Return the name under which the scheduler lists the job."""
    return spec.name or "cerulean"


def system_files(specs: Sequence[JobSpec], position: int | None, dialect: Dialect, facts: ClusterFacts) -> SystemFiles:
    """Return a submission's files, with the placeholders filled that can be. `position` is its place in a list."""
    spec = specs[0]
    values: dict[Placeholder, object] = {Placeholder.NAME: native_name(spec), Placeholder.USER: facts.probe.user}
    is_array = len(specs) > 1 or (spec.script and spec.script.indices)
    if not is_array:  # In an array, the scheduler fills in each task's index.
        values[Placeholder.INDEX] = dialect.index_outside_arrays if position is None else position
        values[Placeholder.INDEX_FROM_ONE] = dialect.index_outside_arrays if position is None else position + 1
    out, err = (
        fill(facts.absolute(path, directory_of(spec, facts)), values) if path else None
        for path in (spec.resources.system_out_file, spec.resources.system_err_file)
    )
    return SystemFiles(out, err)


def prepare_system_files(spec: JobSpec, files: SystemFiles, facts: ClusterFacts) -> str:
    """Return bash that makes their folders and empties them. It runs at the submit, as the scheduler opens them."""
    paths = list(dict.fromkeys(filter(None, files)))
    if not paths:
        return ""
    directory = directory_of(spec, facts)
    lines = [refresh_script([directory, *(path for path in paths if not used_in(path))])]
    for path in paths:
        folder = posixpath.dirname(path)
        if not used_in(folder):  # The test keeps mkdir from making a working directory that is missing.
            lines.append(f"[[ -d {quote(directory)} ]] && mkdir -p {quote(folder)}\n")
        if not used_in(path) and not (spec.resources.append_output or spec.script):
            lines.append(f"[[ ! -f {quote(path)} ]] || true >{quote(path)}\n")
    return "".join(lines)


def submit_script(script: ScriptSpec, command: str, facts: ClusterFacts) -> str:
    """Return bash that runs a batch script's submit command, if the folder is there in which it would be typed.

    The script is made executable, as it may start itself again, as in `srun "$0"`.
    """
    folder = facts.absolute(script.source.working_directory or "~")
    refuse = f"echo {quote(f'the working directory {folder} is missing')} >&2; false"
    return (
        f"{refresh_script([folder])}if [[ -d {quote(folder)} ]]; then\nchmod u+x script\n{command}\nelse {refuse}; fi"
    )


def task_lines(
    specs: Sequence[JobSpec], positions: Sequence[int | None], dialect: Dialect, facts: ClusterFacts, folder: str
) -> str:
    """Return the file `tasks`."""
    files = system_files(specs, positions[0], dialect, facts)
    return "".join(
        _task_line(spec, position, dialect, facts, f"{folder}/{task}", files)
        for task, (spec, position) in enumerate(zip(specs, positions, strict=True))
    )


def task_files(spec: JobSpec, facts: ClusterFacts, stem: str, files: SystemFiles) -> TaskFiles:
    """Return what the scheduler is to carry for a task. Default output files begin with `stem`."""
    directory = directory_of(spec, facts)
    stdout = facts.absolute(spec.stdout_file, directory) if spec.stdout_file else files.out or f"{stem}.out"
    stderr = facts.absolute(spec.stderr_file, directory) if spec.stderr_file else files.err or f"{stem}.err"
    streamed = {posixpath.normpath(stdout), posixpath.normpath(stderr)}  # These never lie on the node.
    return TaskFiles(
        directory=directory,
        inputs=[facts.absolute(path) if path.startswith("~/") else path for path in outermost(spec.transferred_inputs)],
        outputs=[path for path in spec.output_files if posixpath.normpath(f"{directory}/{path}") not in streamed],
        stdout=stdout,
        stderr=stderr,
    )


def _in_scratch_folder(spec: JobSpec, carried: TaskFiles) -> str:
    """Return assignments that replace the task's paths with those on a node to which its files are carried."""
    words = [
        "cr_directory=$cr_home cr_stdout='' cr_stderr=''",
        f"cr_joins_streams={'1' if carried.stdout == carried.stderr else ''}",
        f"cr_inputs=({join(map(place_in_scratch, carried.inputs))})",
        f"cr_outputs=({join(carried.outputs)}) cr_outputs_to_collect=({join(outermost(carried.outputs))})",
    ]
    if spec.transferred_inputs != list(spec.input_files):
        words.append(f"cr_stdin=$cr_home/{quote(place_in_scratch(spec.transferred_inputs[-1]))}")
    return " ".join(words)


def _task_line(
    spec: JobSpec, position: int | None, dialect: Dialect, facts: ClusterFacts, stem: str, files: SystemFiles
) -> str:
    """Return a label for the engine, a tab, and assignments for launch.sh. Default output files begin with `stem`."""
    directory = directory_of(spec, facts)
    stdin, stdout, stderr = (
        facts.absolute(path, directory) if path else None
        for path in (spec.stdin_file, spec.stdout_file, spec.stderr_file)
    )
    label = Label(name=spec.name, stdout=stdout or files.out, stderr=stderr or files.err)
    command = f"{dialect.launcher_command(spec)} {spec.command}" if spec.launcher else spec.command
    lone = _LONE_PROGRAM.fullmatch(command)
    values = {
        "directory": directory,
        "stdin": stdin or "/dev/null",
        # Empty means that the stream stays the scheduler's.
        "stdout": stdout or ("" if files.out else f"{stem}.out"),
        "stderr": stderr or ("" if files.err else f"{stem}.err"),
        "setup": spec.setup or "",
        "environment": _export_command(spec) if spec.environment else "",
        "program": lone["program"].strip("'") if lone else "",
        "command": f"{command} {join(spec.arguments)}" if spec.arguments else command,
    }
    if _STARTS_STEPS.search(f"{spec.setup}\n{command}\n{spec.script and spec.script.source.text}"):
        values["spreads"] = "steps"
    line = " ".join(f"cr_{name}={quote(value)}" for name, value in values.items())
    if dialect.transfers_files:
        line += f" {_in_scratch_folder(spec, task_files(spec, facts, stem, files))}"
    elif spec.input_files or spec.output_files:
        inputs = join(facts.absolute(path, directory) for path in spec.input_files)
        line += f" cr_inputs=({inputs}) cr_outputs=({join(spec.output_files)})"
    if dialect.empties_files_on_restart and spec.resources.has_several_runs:
        for name, own, system in (("stdout", stdout, files.out), ("stderr", stderr, files.err)):
            if system and not own:
                line += f" cr_{name}={render(system, _IN_JOB, quote)}"
    if position is not None:
        line += f"; export CERULEAN_ARRAY_INDEX={position}"
    if not dialect.is_batch_system:
        line += f"; export CERULEAN_SLOTS={spec.resources.nodes * spec.resources.cpus_per_node}"
    return f"{json.dumps(attrs.asdict(label, filter=lambda _, value: value is not None))}\t{line}\n"


def _export_command(spec: JobSpec) -> str:
    environment = dict(spec.environment)
    if spec.launcher == "mpirun":  # This has Open MPI forward them by name. Other MPIs forward everything.
        environment.setdefault("OMPI_MCA_mca_base_env_list", ";".join(spec.environment))
    return "export " + " ".join(f"{name}={quote(value)}" for name, value in environment.items())
