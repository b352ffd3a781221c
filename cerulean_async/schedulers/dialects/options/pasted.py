"""What a job's native options say, and how that meets its fields."""

import posixpath

import attrs

from cerulean_async.jobs import Fallback, JobSpec, ResourceSpec


@attrs.frozen(kw_only=True)
class PastedOptions:
    """A job's native options, as its dialect has read them. Whatever the engine must know has an attribute here."""

    options: tuple[str, ...] = ()
    """The words that are left for the scheduler."""
    name: str | None = None
    working_directory: str | None = None
    stdin_file: str | None = None
    output: str | None = None
    """The file for the scheduler's output. Like `error`, it may hold placeholders."""
    error: str | None = None
    errors_join_output: bool = False
    """Whether errors go to `output` when there is no `error`."""
    append_output: bool = False
    rerunnable: bool = False
    cpus_per_process: int | None = None
    sets_process_count: bool = False
    """Whether the options have a say in the number of processes."""
    bars_arrays: bool = False
    """Whether the options would mean something else in an array, so that each job must be submitted by itself."""
    warnings: tuple[str, ...] = ()

    def apply(self, spec: JobSpec) -> JobSpec:
        """Return the job with these values wherever no field is set."""
        wanted = spec.resources
        output = None if spec.stdout_file or wanted.system_out_file else self.output
        error = self.error or (output if self.errors_join_output else None)
        resources = attrs.evolve(
            wanted,
            options=self.options,
            system_out_file=wanted.system_out_file or output,
            system_err_file=wanted.system_err_file or (None if spec.stderr_file else error),
            append_output=self.append_output,
            rerunnable=wanted.rerunnable or self.rerunnable,
            cpus_per_process=wanted.cpus_per_process or self.cpus_per_process,
            sized_by_options=self.sets_process_count and not (wanted.num_nodes and wanted.mpi_processes_per_node),
            bars_arrays=self.bars_arrays,
        )
        return attrs.evolve(
            spec,
            name=_chosen(spec.name, self.name),
            working_directory=self._directory(spec),
            stdin_file=spec.stdin_file or self.stdin_file,
            resources=resources,
            warnings=(*spec.warnings, *self.warnings, *self._overruled(spec)),
            written=spec,
        )

    def _directory(self, spec: JobSpec) -> str | None:
        """Return the working directory. A `Fallback` is the user's current one, so a relative path starts there."""
        given, pasted = spec.working_directory, self.working_directory
        if isinstance(given, Fallback) and pasted and pasted.partition("/")[0] != "~":
            return posixpath.join(given, pasted)
        return _chosen(given, pasted)

    def _overruled(self, spec: JobSpec) -> list[str]:
        """Return a warning for each pasted path that lost to a field.

        Maps and campaigns set these fields themselves, so the user might look for a file that was never written.
        """
        pairs = {
            "output file": (self.output, spec.stdout_file or spec.resources.system_out_file),
            "error file": (self.error, spec.stderr_file or spec.resources.system_err_file),
            "directory": (self.working_directory, _chosen(spec.working_directory, self.working_directory)),
        }
        return [
            f"The {what} in extra_scheduler_options is ignored, as the job's fields name another"
            for what, (pasted, field) in pairs.items()
            if pasted and field and pasted != field
        ]


def sets_cpus(wanted: ResourceSpec) -> bool:
    """Whether a field gives the number of CPUs on each node, and so wins over a pasted count."""
    return bool(wanted.mpi_processes_per_node or wanted.cpus_per_process)


def _chosen(given: str | None, pasted: str | None) -> str | None:
    """Return the value that holds: a field wins over an option, unless it is only a `Fallback`."""
    return (pasted or given) if isinstance(given, Fallback) else (given or pasted)
