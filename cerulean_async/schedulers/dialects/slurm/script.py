"""Reading a batch script as sbatch does."""

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import BatchScript, JobSpec, ScriptSpec
from cerulean_async.schedulers.dialects import Placeholder
from cerulean_async.schedulers.dialects.options import script as common
from cerulean_async.schedulers.dialects.slurm import options

_READ_HERE = ("array", "chdir", "input")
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
        text=script.text,
        options=tuple(words),
        array_options=(f"--array={array}",) if array else (),
        indices=common.checked_indices(array, "--array") if array else None,
    )
    return common.script_job(
        script,
        spec,
        start=interpreter,
        directory=directory,
        variables={"SLURM_SUBMIT_DIR": folder},
        setup=setup,
        warnings=directives.warnings,
    )
