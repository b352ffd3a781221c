"""What the native options of Torque's and Grid Engine's qsub have in common."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.spec import JobSpec
from cerulean_async.schedulers.dialects.options.pasted import Pasted
from cerulean_async.schedulers.dialects.placeholders import Placeholder, fill

FIELD = "extra_scheduler_options"


class Option(NamedTuple):
    flag: str
    values: tuple[str, ...] = ()

    @property
    def value(self) -> str:
        return self.values[0] if self.values else ""


def words_of(options: Sequence[Option]) -> tuple[str, ...]:
    return tuple(word for flag, values in options for word in (flag, *values))


def last_values(options: Sequence[Option]) -> dict[str, str]:
    return {option.flag: option.value for option in options}


def untraceable(flag: str) -> InvalidInputError:
    return InvalidInputError(
        FIELD, f"{flag} would make the job untraceable{'; use submit_many' if flag == '-t' else ''}"
    )


def plain_name(name: str | None) -> str:
    """A job's name in the characters that both schedulers take, and that mean nothing in a path."""
    return re.sub(r"[^\w.+-]", "_", name or "cerulean", flags=re.ASCII)[:200]


def file_in(folder: str, stream: str, name: str) -> str:
    """The file that qsub makes if it is given a folder. `stream` is `o` or `e`."""
    return posixpath.join(folder, f"{name}.{stream}{Placeholder.NUMBER.mark()}")


def read_path(value: str | None, variables: Mapping[str, str], stream: str = "") -> str | None:
    """`[host:]path`, with the scheduler's `variables` replaced. That of an output `stream` may be a folder."""
    if not value:
        return None
    path = re.sub(r"^[\w.-]*:", "", value)
    path = re.sub(r"^\$(PBS_O_)?HOME\b|^\$\{(PBS_O_)?HOME\}", "~", path)
    names = "|".join(variables)
    path = re.sub(rf"\$(?:({names})|\{{({names})\}})", lambda match: variables[match[1] or match[2]], path)
    if stream and posixpath.basename(path) in ("", ".", "..", "~"):
        return file_in(path, stream, Placeholder.NAME.mark())
    return path


def plain_path(value: str | None, variables: Mapping[str, str], flag: str) -> str | None:
    path = read_path(value, variables)
    if path and "\0" in path:
        raise InvalidInputError(FIELD, f"the path of {flag} cannot use the scheduler's variables; give it as a field")
    return path


def warnings_about(values: Mapping[str, str]) -> list[str]:
    """For the options that cannot mean here what they mean to qsub."""
    warnings = [
        f"The host in {flag} {values[flag]} is ignored: the file is on the shared file system"
        for flag in ("-o", "-e")
        if re.match(r"(?!localhost:)[\w.-]+:", values.get(flag, ""))
    ]
    if posixpath.basename(values.get("-S", "bash")) not in ("bash", "sh"):
        warnings.append(f"-S {values['-S']} is ignored: a job's command is always bash")
    return warnings


@attrs.frozen(kw_only=True)
class QsubPasted(Pasted):
    joined: bool = False
    """Errors go wherever the output goes, be that a field's file, a pasted one or the default."""
    setup: str | None = None
    num_nodes: int | None = None

    def apply(self, spec: JobSpec) -> JobSpec:
        job, setup = super().apply(spec), [self.setup, spec.setup]
        name = {Placeholder.NAME: plain_name(job.name)}
        wanted = job.resources
        wanted = attrs.evolve(
            wanted,
            num_nodes=wanted.num_nodes
            or (self.num_nodes and min(self.num_nodes, len(wanted.include_nodes) or self.num_nodes)),
            system_out_file=wanted.system_out_file and fill(wanted.system_out_file, name),
            system_err_file=wanted.system_err_file and fill(wanted.system_err_file, name),
        )
        if wanted.mpi_processes_per_node or wanted.cpus_per_process:  # These replace the pasted count of slots.
            wanted = attrs.evolve(wanted, sized_by_options=False)
        if self.joined and not (job.stderr_file or wanted.system_err_file):
            if job.stdout_file:
                job = attrs.evolve(job, stderr_file=job.stdout_file)
            elif wanted.system_out_file:
                wanted = attrs.evolve(wanted, system_err_file=wanted.system_out_file, errors_joined=True)
            else:
                setup.insert(0, "exec 2>&1")
        return attrs.evolve(job, resources=wanted, setup="\n".join(filter(None, setup)) or None)
