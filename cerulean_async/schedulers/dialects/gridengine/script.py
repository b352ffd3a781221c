"""Reading a batch script as Grid Engine's qsub does."""

import posixpath
import re

from cerulean_async.jobs import BatchScript, JobSpec, ScriptSpec
from cerulean_async.schedulers.dialects import Placeholder, qsub_family
from cerulean_async.schedulers.dialects.gridengine import options
from cerulean_async.schedulers.dialects.options import script as common
from cerulean_async.schedulers.dialects.qsub_family import QsubOption
from cerulean_async.terminals import join, quote, quote_path, shell_file

_READ_HERE = ("-t", "-cwd", "-wd", "-i", "-S", "-o", "-e")
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh")
_IN_JOB = {
    **{part: f'"${name}"' for name, part in options.PATH_VARIABLES.items()},
    Placeholder.INDEX_FROM_ONE: '"${SGE_TASK_ID/undefined/0}"',
}


def read(script: BatchScript) -> JobSpec:
    directives = common.read_directives(script, options.SYNTAX, "Grid Engine")
    given = [*_default_requests(script), *options.parse(directives.words)]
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
    shell = values.get("-S", "").rpartition(":")[2]
    # A shell can start job.sh, and so set up the environment that the script expects. Python, say, cannot.
    passed = ["-S", shell if posixpath.basename(shell) in _SHELLS else "/bin/bash"] if shell else []
    spec = ScriptSpec(
        source=script,
        options=qsub_family.words_of([*(option for option in given if option.flag not in _READ_HERE), *files]),
        passed_options=(*passed, "-t", array) if array else tuple(passed),
        indices=common.checked_indices(array, "-t", lowest=1) if array else None,
        task_suffix=f".{Placeholder.INDEX_FROM_ONE.mark()}" if array else "",
    )
    setup = [
        f"cr_name={quote(name)} cr_shell={quote(shell)} cr_interpreter=({join(common.interpreter_of(script))})",
        *common.input_setup(qsub_family.read_path(values.get("-i"), options.PLACEHOLDERS), directory, _IN_JOB),
        shell_file(__package__, "script.sh"),
    ]
    return common.script_job(
        script,
        spec,
        start='"${cr_start[@]}"',
        directory=directory,
        variables={"SGE_O_WORKDIR": folder, "SGE_CWD_PATH": directory},
        setup=setup,
        warnings=directives.warnings,
    )


def default_requests_command(script: BatchScript) -> str:
    """Return bash that prints the site's and the user's default requests, a NUL, and those of the submit's folder."""
    own = f"{quote_path(common.submit_directory(script))}/.sge_request"
    show = 'cr_show() { if [[ -f $1 && -r $1 ]]; then head -c 65536 "$1"; echo; fi; }'
    site = '"$SGE_ROOT/${SGE_CELL:-default}/common/sge_request"'
    return (
        f"{show}; cr_show {site}; cr_show ~/.sge_request; printf '\\0'; [[ {own} -ef ~/.sge_request ]] || cr_show {own}"
    )


def _default_requests(script: BatchScript) -> list[QsubOption]:
    """qsub itself still reads the first two files. Of those, only the options count here that our submit overrides."""
    general, own = (
        options.parse(common.words_in(re.sub(r"(?m)^", "#$ ", text), options.SYNTAX))
        for text in script.default_requests.partition("\0")[::2]
    )
    return [*(option for option in general if option.flag in (*_READ_HERE, "-j", "-N")), *own]


def _output(path: str | None, flag: str, suffix: str) -> str:
    """Return the path of an output file, with the default name written out if it is plainly that of a folder."""
    if path and posixpath.basename(path) not in ("", ".", "..", "~"):
        return path
    return posixpath.join(path or "", f"$JOB_NAME.{flag[1]}$JOB_ID{suffix}")
