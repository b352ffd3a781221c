"""Reading a caller's own options as Torque's qsub does."""

import re
from collections.abc import Sequence

from cerulean_async.errors import InvalidInputError
from cerulean_async.schedulers.dialects import FIELD, Placeholder, Syntax, whole_number
from cerulean_async.schedulers.dialects.pbs_family import attributes_in, check_options, parse_options, resources_in
from cerulean_async.schedulers.dialects.qsub_family import (
    PastedQsubOptions,
    QsubOption,
    last_values,
    plain_path,
    read_path,
    warnings_about,
    words_of,
)

# The variables that a node expands in the names of output files.
_VARIABLES = {
    "PBS_JOBID": Placeholder.OWN_ID.mark(),
    "PBS_JOBNAME": Placeholder.NAME.mark(),
    "PBS_ARRAYID": Placeholder.INDEX.mark(),
    "PBS_O_WORKDIR": ".",
    "PBS_O_LOGNAME": Placeholder.USER.mark(),
}
_NAMES = "|".join([*_VARIABLES, "PBS_O_HOME"])
SYNTAX = Syntax(
    prefix="#PBS",
    backslash="escapes outside quotes",
    comment="has no option behind it",  # qsub knows no comments, but passes over words that are no options.
    reads_indented=True,
    path_variables=rf"\$(?:{_NAMES})\b|\$\{{(?:{_NAMES})\}}",
)

_WITH_VALUE = "aAbcCdDeFijJkKlLmMNopPqrStTuvwW"
_UNTRACEABLE = ("-t", "-I", "-z", "job_array_request", "interactive")
# The submit sets these itself, or ignores them.
_NOT_PASSED_ON = ("-N", "-d", "-w", "-o", "-e", "-j", "-k", "-r", "-S", "-C")
CORE_COUNTS = ("procs", "ncpus")
_OPTIONS_BY_FIELD = {
    "queue_name": {"-q"},
    "account": {"-A"},
    "time_reserved": {"walltime"},
    **{field: {"nodes", *CORE_COUNTS} for field in ("num_nodes", "mpi_processes_per_node", "cpus_per_process")},
    "include_nodes": {"nodes"},
    "gpus_per_node": {"gpus"},
    "memory": {"mem", "pmem", "vmem", "pvmem"},
    "notify_email": {"-m", "-M"},
}


def parse(words: Sequence[str]) -> list[QsubOption]:
    return list(parse_options(words, _WITH_VALUE, "Torque"))


def read(words: Sequence[str]) -> PastedQsubOptions:
    """Check the options, and take out what the engine must know."""
    options = parse(words)
    values = last_values(options)
    check_options(options, _UNTRACEABLE)
    if "-F" in values:
        raise InvalidInputError(FIELD, "-F would not reach the command; give its words as arguments")
    output, error = (read_path(values.get(f"-{stream}"), _VARIABLES, stream) for stream in "oe")
    join = values.get("-j", "n")
    warnings = warnings_about(values)
    if values.get("-k", "n") != "n":
        warnings.append("-k is ignored: set stdout_file and stderr_file, which are written as the job runs")
    if stray := " ".join(option.value for option in options if not option.flag):
        warnings.append(f"{stray[:80]!r} in {FIELD} belongs to no option, and is ignored as qsub would ignore it")
    resources = resources_in(options)
    return PastedQsubOptions(
        options=words_of([option for option in options if option.flag not in ("", *_NOT_PASSED_ON)]),
        name=values.get("-N"),
        working_directory=plain_path(values.get("-d") or values.get("-w"), _VARIABLES, "-d"),
        output=error if join == "eo" else output,
        error=error if join == "n" else None,
        joined=join != "n",
        rerunnable=values.get("-r") == "y",
        sets_process_count=bool(resources.keys() & {"nodes", *CORE_COUNTS}),
        num_nodes=node_count(split_nodes(resources["nodes"])) if "nodes" in resources else None,
        bars_arrays=bool(output or error),  # Torque would append each task's index to the names.
        setup=_umask_command(attributes_in(options).get("umask", "")),
        warnings=tuple(warnings),
    )


def fields_in(words: Sequence[str]) -> list[str]:
    """Return the fields that these options stand for."""
    options = parse(words)
    resources = resources_in(options)
    names = {*resources, *(option.flag for option in options), *re.findall(r":(gpus)=", resources.get("nodes", ""))}
    return [field for field, own in _OPTIONS_BY_FIELD.items() if names & own]


def _umask_command(mask: str) -> str | None:
    """Return bash that sets the pasted umask again, after job.sh has set the submitter's. Torque reads it as C does."""
    if re.fullmatch(r"0[0-7]{0,3}", mask):
        return f"umask {mask}"
    return f"umask {int(mask) & 0o777:03o}" if re.fullmatch(r"[1-9][0-9]{0,3}", mask) else None


def split_nodes(nodes: str) -> list[list[str]]:
    """Return the parts of `2:ppn=4:fast+n7:ppn=1`. Each is a count or a host, and then its properties."""
    return [group.split(":") for group in nodes.split("+")]


def node_count(groups: Sequence[Sequence[str]]) -> int:
    return sum(whole_number(group[0]) or 1 for group in groups)
