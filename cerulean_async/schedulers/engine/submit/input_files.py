"""Refusing a job whose inputs cannot reach it as named, before it costs a wait in the queue."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cerulean_async.concurrency import cooperatively, in_thread_if_large, retry
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import JobSpec
from cerulean_async.jobs.files import is_outside
from cerulean_async.schedulers.engine.connection import ClusterFacts, Connection
from cerulean_async.schedulers.engine.submit.job_script import directory_of
from cerulean_async.terminals import join

# Each word is a test and a path. It prints the position of the first that fails.
_FIND_FAILURE = """
cr_number=0 cr_previous=''
for cr_word in {words}; do
    cr_path=${{cr_word#* }}
    cr_refresh "$cr_path" "$cr_previous"
    case $cr_word in
    readable*) [[ -r $cr_path ]] ;;
    carriable*) [[ ! -d $cr_path || (! -L $cr_path && (-w $cr_path || ! -O $cr_path)) ]] ;;
    absent*) [[ ! -e $cr_path ]] ;;
    esac || {{ echo "$cr_number"; break; }}
    cr_number=$((cr_number + 1)) cr_previous=$cr_path
done
"""
_PROBLEMS = {
    "readable": "is missing on the cluster, or cannot be read",
    "carriable": "is a link to a folder, or a read-only folder, which HTCondor cannot carry; name the files in it",
    "absent": "would share its name in the job's scratch folder with another input, or with a file of ours",
}


class _Check(NamedTuple):
    test: str
    """A key of `_PROBLEMS`."""
    path: str


async def first_error(connection: Connection, specs: Sequence[JobSpec]) -> InvalidInputError | None:
    """Return the error for the first input that will not do. Jobs that name none cost no round trip."""
    facts, transfers_files = await connection.facts(), connection.dialect.transfers_files
    fields: dict[_Check, str] = {}
    async for position, spec in cooperatively(enumerate(specs)):
        prefix = f"descriptions[{position}]." if len(specs) > 1 else ""
        if transfers_files and (path := _input_with_records(spec, facts)):
            problem = f"{path} holds the state directory, with the secrets of other jobs; name the files in it"
            return InvalidInputError(f"{prefix}input_files", problem)
        for field, check in _checks(spec, facts, transfers_files=transfers_files):
            fields.setdefault(check, prefix + field)
    if not fields:
        return None
    words = (f"{test} {path}" for test, path in fields)
    command = await in_thread_if_large(200 * len(fields), lambda: _FIND_FAILURE.format(words=join(words)))
    trip = await retry(lambda: connection.ask_files(command), connection.settings.submit_timeout)
    if not (number := trip.replies[0].checked("the check of the inputs").strip()):
        return None
    check, field = list(fields.items())[int(number)]
    return InvalidInputError(field, f"{check.path} {_PROBLEMS[check.test]}")


def _input_with_records(spec: JobSpec, facts: ClusterFacts) -> str | None:
    folders = (posixpath.normpath(facts.absolute(path, directory_of(spec, facts))) for path in spec.input_files)
    return next((each for each in folders if f"{posixpath.normpath(facts.root)}/".startswith(f"{each}/")), None)


def _checks(spec: JobSpec, facts: ClusterFacts, *, transfers_files: bool) -> Iterator[tuple[str, _Check]]:
    """Yield each check with its field. The inputs of a job with parents may be missing, as those may yet make them."""
    if not (transfers_files or spec.input_files):
        return
    directory = directory_of(spec, facts)
    if transfers_files and spec.working_directory:
        yield "working_directory", _Check("readable", directory)
    for path in spec.transferred_inputs if transfers_files else spec.input_files:
        field = "input_files" if path in spec.input_files else "stdin_file"
        if not spec.resources.after:
            yield field, _Check("readable", facts.absolute(path, directory))
        if transfers_files and path != ".":
            yield field, _Check("carriable", facts.absolute(path, directory))
    if transfers_files and "." in spec.input_files:  # Only the cluster knows which names that brings.
        for name in [".cerulean", *map(posixpath.basename, filter(is_outside, spec.transferred_inputs))]:
            yield "input_files", _Check("absent", f"{directory}/{name}")
