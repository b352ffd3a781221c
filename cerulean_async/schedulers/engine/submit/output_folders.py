"""Native options for output files that name a folder, in which qsub gives the file a default name."""

from collections.abc import Iterator, Sequence

import attrs

from cerulean_async.concurrency.pacing import cooperatively
from cerulean_async.concurrency.retry import retry
from cerulean_async.jobs.spec import JobSpec
from cerulean_async.schedulers.dialects.options.qsub import file_in, plain_name
from cerulean_async.schedulers.engine.connection import ClusterFacts, Connection
from cerulean_async.schedulers.engine.submit.job_script import directory_of
from cerulean_async.terminals.quoting import join


async def name_files_in_folders(connection: Connection, specs: list[JobSpec]) -> list[JobSpec]:
    """The jobs with the files that the scheduler will really write, so that those can be reported and followed."""
    if not connection.dialect.names_files_in_folders:
        return specs
    facts = await connection.facts()
    paths = list({path async for spec in cooperatively(specs) for _, path in _pasted_paths(spec, facts)})
    if not paths:
        return specs
    folders = await _folders_among(connection, paths)
    return [_with_files(spec, facts, folders) async for spec in cooperatively(specs)] if folders else specs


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


def _with_files(spec: JobSpec, facts: ClusterFacts, folders: set[str]) -> JobSpec:
    found = {field: path for field, path in _pasted_paths(spec, facts) if path in folders}
    resources = spec.resources
    name = plain_name(spec.name)
    if "system_out_file" in found:
        resources = attrs.evolve(resources, system_out_file=file_in(found["system_out_file"], "o", name))
    if "system_err_file" in found:
        stream = "o" if resources.errors_joined else "e"
        resources = attrs.evolve(resources, system_err_file=file_in(found["system_err_file"], stream, name))
    return attrs.evolve(spec, resources=resources)
