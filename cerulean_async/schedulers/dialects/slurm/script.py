"""Reading a batch script as sbatch does."""

import re
from collections.abc import Iterator

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import BatchScript, JobSpec, ScriptSpec
from cerulean_async.schedulers.dialects import Placeholder
from cerulean_async.schedulers.dialects.options import script as common
from cerulean_async.schedulers.dialects.slurm import options
from cerulean_async.terminals import join

_READ_HERE = ("array", "chdir", "input")
_PBS_OPTIONS = {
    "N": "job-name",
    "o": "output",
    "e": "error",
    "t": "array",
    "J": "array",
    "A": "account",
    "q": "partition",
}
_PBS_RESOURCES = {
    "mem=": ("memory",),
    "(nodes|select|ncpus|procs?)=": ("num_nodes", "mpi_processes_per_node", "cpus_per_process"),
    "(gpus|accelerators?)=": ("gpus_per_node",),
}
_IN_JOB = {
    Placeholder.OWN_ID: '"$(printf %0{width}d "$SLURM_JOB_ID")"',
    Placeholder.NUMBER: '"$(printf %0{width}d "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}")"',
    Placeholder.INDEX: '"$(printf %0{width}d "${SLURM_ARRAY_TASK_ID:-4294967294}")"',
    Placeholder.NAME: '"$SLURM_JOB_NAME"',
    Placeholder.USER: '"$SLURM_JOB_USER"',
    Placeholder.SHORT_HOST: '"${HOSTNAME%%.*}"',
}


def read(script: BatchScript) -> JobSpec:
    directives = common.read_directives(script, options.SYNTAX, "Slurm")
    interpreter = common.interpreter_of(script)
    if not interpreter:
        raise InvalidInputError("script", "sbatch needs a first line that names an interpreter, such as #!/bin/bash")
    first, *others = options.parse(directives.words)
    first += _from_pbs(directives.also_read)
    values = dict(first)
    array = values.get("array")
    folder = common.submit_directory(script)
    directory = common.path_in(folder, values.get("chdir") or ".")
    words = [f"--output={'slurm-%A_%a.out' if array else 'slurm-%j.out'}"]
    words += [option.word for option in first if option.name not in _READ_HERE]
    words += [word for component in others for word in (":", *(option.word for option in component))]
    setup = common.input_setup(options.read_path(values.get("input")), directory, _IN_JOB)
    if array:
        setup.append("export CERULEAN_ARRAY_INDEX=$SLURM_ARRAY_TASK_ID")
    spec = ScriptSpec(
        source=script,
        options=tuple(words),
        passed_options=(f"--array={array}",) if array else (),
        kept_lines=directives.also_read,
        indices=common.checked_indices(array.strip("[]"), "--array") if array else None,
    )
    warnings = list(directives.warnings)
    if re.search(r"^[^#\n]*\bscontrol +requeue", script.text, re.MULTILINE) and "requeue" not in values:
        warnings.append(
            f"{script.path} calls scontrol requeue, which Slurm will refuse unless it has #SBATCH --requeue"
        )
    job = common.script_job(
        script,
        spec,
        start=join(interpreter),
        directory=directory,
        variables={"SLURM_SUBMIT_DIR": folder},
        setup=setup,
        warnings=warnings,
    )
    asked = (fields for pattern, fields in _PBS_RESOURCES.items() if re.search(pattern, directives.also_read))
    return attrs.evolve(job, declined=[field for fields in asked for field in fields])


def _from_pbs(lines: str) -> Iterator[options.SbatchOption]:
    """Yield what the engine must know of the #PBS lines. sbatch translates the rest itself."""
    words = iter(common.words_in(lines, attrs.evolve(options.SYNTAX, prefix="#PBS")))
    for word in words:
        if word.startswith("-") and word[1:2] in _PBS_OPTIONS:
            yield options.SbatchOption(_PBS_OPTIONS[word[1]], word[2:] or next(words, ""))
        elif limit := re.search(r"walltime=(\d+:\d+:\d+)", word):
            yield options.SbatchOption("time", limit[1])
