"""Completing a job's native options with what only the cluster knows: `$VAR`, `$(...)`, defaults and folders."""

from collections.abc import Iterator, Sequence

import attrs

from cerulean_async.concurrency import cooperatively, retry
from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs import BatchScript, JobSpec
from cerulean_async.schedulers.dialects import Dialect, ProbeResult, parse_indices, resolve, split
from cerulean_async.schedulers.engine.connection import ClusterFacts, Connection
from cerulean_async.schedulers.engine.submit.job_script import directory_of
from cerulean_async.terminals import join, quote


async def complete(connection: Connection, probe: ProbeResult, specs: Sequence[JobSpec]) -> list[JobSpec]:
    """The jobs as they are to be submitted. Equal options are expanded once."""
    if probe.obstacle:
        raise SetupError(probe.obstacle)
    dialect = connection.dialect
    defaults = connection.settings.job_defaults
    completed = []
    expanded: dict[str, tuple[str, ...]] = {}
    async for given in cooperatively(specs):
        spec = await _with_default_requests(connection, given, given.script.source) if given.script else given
        if spec.unexpanded or probe.default_options:
            options = spec.resources.extra_scheduler_options or ""
            if options not in expanded:
                expanded[options] = await _expand(connection, options)
            spec = resolve(dialect, spec.as_written, defaults, (*probe.default_options, *expanded[options]))
        for field, cause in probe.refused_fields.items():
            if getattr(spec.resources, field):
                raise InvalidInputError(field, cause)
        if spec.script and spec.script.indices and len(set(parse_indices(spec.script.indices))) > probe.max_array_size:
            raise InvalidInputError(
                "script", f"its array has more tasks than the {probe.max_array_size:,} that fit in one"
            )
        completed.append(spec)
    return await _name_files_in_folders(connection, completed)


async def _with_default_requests(connection: Connection, spec: JobSpec, script: BatchScript) -> JobSpec:
    """The script's job, read again with what the scheduler's own command would have found in files on the cluster."""
    dialect = connection.dialect
    if not (command := dialect.default_requests_command(script)):
        return spec
    trip = await retry(lambda: connection.ask_scheduler([command]), connection.settings.submit_timeout)
    script = attrs.evolve(script, default_requests=trip.replies[0].checked("head"))
    return resolve(dialect, dialect.read_script(script), connection.settings.job_defaults)


async def _expand(connection: Connection, options: str) -> tuple[str, ...]:
    """The words of the options, as bash on the cluster expands them."""
    if not options:
        return ()
    assert connection.dialect.syntax
    parts = split(options, connection.dialect.syntax)
    if parts.texts is not None:
        return parts.texts
    # The first word marks the start, and gives printf something to print if all the others expand to nothing.
    script = f"set -f; printf '%s\\0' start {' '.join(word.code for word in parts.words)}"
    command = f"eval {quote(script)}"  # In `eval`, a syntax error fails this command and not the whole request.
    trip = await retry(lambda: connection.ask_scheduler([command]), connection.settings.submit_timeout)
    [reply] = trip.replies
    if reply.exit_code or not reply.stdout.startswith("start\0"):
        raise InvalidInputError("extra_scheduler_options", f"bash cannot expand them ({reply.words})")
    return tuple(reply.stdout.split("\0")[1:-1])


async def _name_files_in_folders(connection: Connection, specs: list[JobSpec]) -> list[JobSpec]:
    """The jobs with the files that the scheduler will really write, so that those can be reported and followed.

    An option for an output file may name a folder, in which qsub gives the file a default name.
    """
    if not connection.dialect.names_files_in_folders:
        return specs
    facts = await connection.facts()
    paths = list({path async for spec in cooperatively(specs) for _, path in _pasted_paths(spec, facts)})
    if not paths:
        return specs
    folders = await _folders_among(connection, paths)
    return (
        [_with_files(spec, connection.dialect, facts, folders) async for spec in cooperatively(specs)]
        if folders
        else specs
    )


def _pasted_paths(spec: JobSpec, facts: ClusterFacts) -> Iterator[tuple[str, str]]:
    """Each field that a native option has set to a fixed path, with that path. A placeholder contains a NUL."""
    for field in ("system_out_file", "system_err_file"):
        path = getattr(spec.resources, field)
        if path and field not in spec.set_fields and "\0" not in path and path != "/dev/null":
            yield field, facts.absolute(path, directory_of(spec, facts))


async def _folders_among(connection: Connection, paths: Sequence[str]) -> set[str]:
    command = f"""for cr_path in {join(paths)}; do [[ ! -d $cr_path ]] || printf '%s\\0' "$cr_path"; done"""
    trip = await retry(lambda: connection.ask_files(command, paths=paths), connection.settings.submit_timeout)
    return set(trip.replies[0].stdout.split("\0")[:-1])


def _with_files(spec: JobSpec, dialect: Dialect, facts: ClusterFacts, folders: set[str]) -> JobSpec:
    found = {field: path for field, path in _pasted_paths(spec, facts) if path in folders}
    resources = spec.resources
    suffix = spec.script.task_suffix if spec.script else ""
    if "system_out_file" in found:
        file = dialect.file_in_folder(found["system_out_file"], "o", spec.name)
        resources = attrs.evolve(resources, system_out_file=file + suffix)
    if "system_err_file" in found:
        file = dialect.file_in_folder(found["system_err_file"], "o" if resources.errors_joined else "e", spec.name)
        resources = attrs.evolve(resources, system_err_file=file + suffix)
    return attrs.evolve(spec, resources=resources)
