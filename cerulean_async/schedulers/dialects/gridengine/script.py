"""Reading a batch script as Grid Engine's qsub does."""

import posixpath

from cerulean_async.jobs import BatchScript, JobSpec, ScriptSpec
from cerulean_async.schedulers.dialects import Placeholder, qsub_family
from cerulean_async.schedulers.dialects.gridengine import options
from cerulean_async.schedulers.dialects.options import script as common
from cerulean_async.schedulers.dialects.qsub_family import QsubOption
from cerulean_async.terminals import quote

_READ_HERE = ("-t", "-cwd", "-wd", "-i", "-S", "-o", "-e")
# Grid Engine starts these as login shells, unless a site changes its list.
_LOGIN_SHELLS = ("sh", "bash", "ksh", "csh", "tcsh")
_IN_JOB = {
    **{part: f'"${name}"' for name, part in options.PATH_VARIABLES.items()},
    Placeholder.INDEX_FROM_ONE: '"${SGE_TASK_ID/undefined/0}"',
}


def read(script: BatchScript) -> JobSpec:
    directives = common.read_directives(script, options.SYNTAX, "Grid Engine")
    given = list(options.parse(directives.words))
    cleared = max((place for place, option in enumerate(given) if option.flag == "-clear"), default=0)
    given = [QsubOption("-wd", (".",)) if option.flag == "-cwd" else option for option in given[cleared:]]
    values = qsub_family.last_values(given)
    folder = common.submit_directory(script)
    pasted_directory = (
        qsub_family.plain_path(f":{values['-wd']}", options.PLACEHOLDERS, "-wd") if "-wd" in values else None
    )
    directory = common.path_in(folder, pasted_directory or "~")
    array = values.get("-t")
    name = values.get("-N") or posixpath.basename(script.path)
    suffix = ".$TASK_ID" if array else ""
    files = [QsubOption(flag, (_output(values.get(flag), flag, suffix),)) for flag in ("-o", "-e")]
    spec = ScriptSpec(
        text=script.text,
        options=qsub_family.words_of([*(option for option in given if option.flag not in _READ_HERE), *files]),
        array_options=("-t", array) if array else (),
        indices=common.checked_indices(array, "-t", lowest=1) if array else None,
        task_suffix=f".{Placeholder.INDEX_FROM_ONE.mark()}" if array else "",
    )
    # The scheduler's name for the job has our tag in it.
    setup = [f"export JOB_NAME={quote(name)} REQUEST={quote(name)} JOB_SCRIPT=$cr_root/jobs/$cr_tag/script"]
    setup += common.input_setup(qsub_family.read_path(values.get("-i"), options.PLACEHOLDERS), directory, _IN_JOB)
    setup += ["export SGE_STDIN_PATH=$cr_stdin"] if "-i" in values else []
    setup += ["export CERULEAN_ARRAY_INDEX=$SGE_TASK_ID"] if array else []
    setup += [] if pasted_directory else ["unset SGE_CWD_PATH"]
    shell = [values["-S"].rpartition(":")[2]] if "-S" in values else common.interpreter_of(script) or ["/bin/sh"]
    setup += [f"export SHELL={quote(shell[0])}"] if "-S" in values else []
    return common.script_job(
        script,
        spec,
        start=["-l", *shell] if posixpath.basename(shell[0]) in _LOGIN_SHELLS else shell,
        directory=directory,
        variables={"SGE_O_WORKDIR": folder, **({"SGE_CWD_PATH": directory} if pasted_directory else {})},
        setup=setup,
        warnings=directives.warnings,
    )


def _output(path: str | None, flag: str, suffix: str) -> str:
    """Return the path of an output file, with the default name written out if it is plainly that of a folder."""
    if path and posixpath.basename(path) not in ("", ".", "..", "~"):
        return path
    return posixpath.join(path or "", f"$JOB_NAME.{flag[1]}$JOB_ID{suffix}")
