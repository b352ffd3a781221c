"""Reading a batch script as Torque's qsub does."""

import posixpath
import shlex

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import BatchScript, JobSpec, ScriptSpec
from cerulean_async.schedulers.dialects import qsub_family
from cerulean_async.schedulers.dialects.options import script as common
from cerulean_async.schedulers.dialects.pbs_family import script_output
from cerulean_async.schedulers.dialects.qsub_family import QsubOption
from cerulean_async.schedulers.dialects.torque import options
from cerulean_async.terminals import join, quote

_READ_HERE = ("-t", "-d", "-w", "-S", "-F", "-o", "-e")


def read(script: BatchScript) -> JobSpec:
    directives = common.read_directives(script, options.SYNTAX, "Torque")
    given = options.parse(directives.words)
    values = qsub_family.last_values(given)
    folder = common.submit_directory(script)
    directory, named_folder = (
        common.path_in(folder, values[flag]) if flag in values else None for flag in ("-d", "-w")
    )
    array = values.get("-t")
    # The job runs in the home, but its files go to the folder of the submit, unless -d names another for both.
    files = [QsubOption(flag, (script_output(values.get(flag), directory or folder),)) for flag in ("-o", "-e")]
    spec = ScriptSpec(
        source=script,
        options=qsub_family.words_of([*(option for option in given if option.flag not in _READ_HERE), *files]),
        passed_options=("-t", array) if array else (),
        indices=common.checked_indices(array, "-t") if array else None,
    )
    setup = ["export CERULEAN_ARRAY_INDEX=$PBS_ARRAYID"] if array else []
    shell = values.get("-S", "").partition("@")[0]
    setup += [f"export SHELL={quote(shell)}"] if shell else []
    setup += [] if directory else ["unset PBS_O_INITDIR"]
    variables = {"PBS_O_WORKDIR": named_folder or directory or folder}
    if directory:  # Torque leaves this one as it was written.
        variables["PBS_O_INITDIR"] = directory if values["-d"].startswith("~") else posixpath.join(folder, values["-d"])
    return common.script_job(
        attrs.evolve(script, arguments=script.arguments or _arguments(values.get("-F", ""))),
        spec,
        start=join(common.interpreter_of(script) or [shell or "/bin/bash"]),
        directory=directory or "~",
        variables=variables,
        setup=setup,
        warnings=directives.warnings,
    )


def _arguments(words: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(words))
    except ValueError as error:
        raise InvalidInputError("script", f"the arguments of -F cannot be read: {error}") from None
