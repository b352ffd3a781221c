"""What the schedulers have in common that all call their commands qsub, qstat and qdel.

That is how to tell them apart, and the native options that their qsubs share.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs import JobSpec
from cerulean_async.schedulers.dialects import FIELD, Dialect, PastedOptions, Placeholder, Reply, fill, sets_cpus

# Grid Engine does not know the option, but begins its complaint with its version.
VERSION_COMMAND = "qstat --version"

# For each scheduler: a pattern for its version in the reply, and the advice to a user who expected another.
_SCHEDULERS = {
    "Torque": (r"^[Vv]ersion: (\S+)", "use torque in the URL"),
    "PBS": (r"^pbs_version = (\S+)", "use pbs in the URL"),
    "Grid Engine": (r"^(?:[SUA]?GE|OGS/GE|OCS|GCS) (\d\S*)", "use gridengine in the URL"),
}


class QsubDialect(Dialect):
    """The base of their dialects. It keeps one of them from being taken for another."""

    commands = ("qsub", "qstat", "qdel", "timeout")
    names_files_in_folders = True
    cancel_program = "qdel"
    hold_program = "qhold -h u"
    release_program = "qrls -h u"

    def file_in_folder(self, folder: str, stream: str, name: str | None) -> str:
        return file_in(folder, stream, plain_name(name))

    def read_version(self, reply: Reply) -> str:
        """Return the version in the reply to `VERSION_COMMAND`. Raise if it is too old, or another scheduler's."""
        for title, (pattern, advice) in _SCHEDULERS.items():
            if match := re.search(pattern, f"{reply.stdout}\n{reply.stderr}", re.MULTILINE):
                if title != self.title:
                    raise SetupError(f"qstat belongs to {title} {match[1]}, not to {self.title}; {advice}")
                self.check_version(match[1])
                return match[1]
        if reply.exit_code and "SGE_ROOT" not in reply.stderr:
            raise reply.unusable("qstat")
        raise SetupError(
            f"qstat does not answer as that of {self.title} does ({reply.words}); check the URL and the prefix"
        )


class QsubOption(NamedTuple):
    """One option of qsub, such as `-pe smp 4`."""

    flag: str
    values: tuple[str, ...] = ()

    @property
    def value(self) -> str:
        return self.values[0] if self.values else ""


def words_of(options: Sequence[QsubOption]) -> tuple[str, ...]:
    return tuple(word for flag, values in options for word in (flag, *values))


def options_from(values: Mapping[str, object]) -> list[QsubOption]:
    """Return an option for each flag whose value is set."""
    return [QsubOption(flag, (str(value),)) for flag, value in values.items() if value]


def last_values(options: Sequence[QsubOption]) -> dict[str, str]:
    """Return the value of each flag. Where one is given twice, the last holds."""
    return {option.flag: option.value for option in options}


def untraceable(flag: str) -> InvalidInputError:
    """Return the error for an option that would hide the job from the engine."""
    advice = "; use submit_many" if flag in ("-t", "-J") else ""
    return InvalidInputError(FIELD, f"{flag} would make the job untraceable{advice}")


def plain_name(name: str | None) -> str:
    """Return a job's name in the characters that all of these schedulers take, and that mean nothing in a path."""
    return re.sub(r"[^\w.+-]", "_", name or "cerulean", flags=re.ASCII)[:200]


def file_in(folder: str, stream: str, name: str) -> str:
    """Return the file that qsub makes if it is given a folder. `stream` is `o` or `e`."""
    return posixpath.join(folder, f"{name}.{stream}{Placeholder.NUMBER.mark()}")


def read_path(value: str | None, variables: Mapping[str, str], stream: str = "") -> str | None:
    """Read a `[host:]path`, and replace the scheduler's `variables`. The path of an output `stream` may be a folder."""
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
    """Like `read_path`, for a path that must be known before the job has an id."""
    path = read_path(value, variables)
    if path and "\0" in path:
        raise InvalidInputError(FIELD, f"the path of {flag} cannot use the scheduler's variables; give it as a field")
    return path


def warnings_about(values: Mapping[str, str]) -> list[str]:
    """Return warnings for the options that cannot mean here what they mean to qsub."""
    warnings = [
        f"The host in {flag} {values[flag]} is ignored: the file is on the shared file system"
        for flag in ("-o", "-e")
        if re.match(r"(?!localhost:)[\w.-]+:", values.get(flag, ""))
    ]
    if posixpath.basename(values.get("-S", "bash")) not in ("bash", "sh"):
        warnings.append(f"-S {values['-S']} is ignored: a job's command is always bash")
    return warnings


@attrs.frozen(kw_only=True)
class PastedQsubOptions(PastedOptions):
    """Native options, with what only those of qsub can say."""

    joined: bool = False
    """Whether errors go wherever the output goes, be that a field's file, a pasted one or the default."""
    setup: str | None = None
    """Bash that carries out an option, and runs before the job's own `setup`."""
    num_nodes: int | None = None

    def apply(self, spec: JobSpec) -> JobSpec:
        job = super().apply(spec)
        setup = [self.setup, spec.setup]
        name = {Placeholder.NAME: plain_name(job.name)}
        wanted = job.resources
        pasted_nodes = self.num_nodes
        if pasted_nodes and wanted.include_nodes:
            pasted_nodes = min(pasted_nodes, len(wanted.include_nodes))
        wanted = attrs.evolve(
            wanted,
            num_nodes=wanted.num_nodes or pasted_nodes,
            system_out_file=wanted.system_out_file and fill(wanted.system_out_file, name),
            system_err_file=wanted.system_err_file and fill(wanted.system_err_file, name),
        )
        if sets_cpus(wanted):  # The fields then replace the pasted count of slots.
            wanted = attrs.evolve(wanted, sized_by_options=False)
        if self.joined and not (job.stderr_file or wanted.system_err_file):
            if job.stdout_file:
                job = attrs.evolve(job, stderr_file=job.stdout_file)
            elif wanted.system_out_file:
                wanted = attrs.evolve(wanted, system_err_file=wanted.system_out_file, errors_joined=True)
            else:
                setup.insert(0, "exec 2>&1")
        return attrs.evolve(job, resources=wanted, setup="\n".join(filter(None, setup)) or None)
