"""Refusing a job whose input is missing, before it costs a wait in the queue."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cerulean_async.concurrency import cooperatively, in_thread_if_large, retry
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import JobSpec
from cerulean_async.schedulers.engine.connection import ClusterFacts, Connection
from cerulean_async.schedulers.engine.submit.job_script import directory_of
from cerulean_async.terminals import join

# It prints the position of the first path that cannot be read.
_FIND_MISSING = """
cr_number=0 cr_previous=''
for cr_path in {paths}; do
    cr_refresh "$cr_path" "$cr_previous"
    [[ -r $cr_path ]] || {{ echo "$cr_number"; break; }}
    cr_number=$((cr_number + 1)) cr_previous=$cr_path
done
"""


class _Use(NamedTuple):
    """The field that names a path, and the position of its job."""

    position: int
    field: str


async def error_for_missing(connection: Connection, specs: Sequence[JobSpec]) -> InvalidInputError | None:
    """Return the error for the first input that is missing. Jobs that name none cost no round trip."""
    facts = await connection.facts()
    uses: dict[str, _Use] = {}
    async for position, spec in cooperatively(enumerate(specs)):
        for field, path in _needed_now(spec, facts, transfers_files=connection.dialect.transfers_files):
            uses.setdefault(path, _Use(position, field))
    if not uses:
        return None
    command = await in_thread_if_large(200 * len(uses), lambda: _FIND_MISSING.format(paths=join(uses)))
    trip = await retry(lambda: connection.ask_files(command), connection.settings.submit_timeout)
    if not (number := trip.replies[0].checked("the check of the inputs").strip()):
        return None
    path, (position, field) = list(uses.items())[int(number)]
    field = f"descriptions[{position}].{field}" if len(specs) > 1 else field
    return InvalidInputError(field, f"{path} is missing on the cluster, or cannot be read")


def _needed_now(spec: JobSpec, facts: ClusterFacts, *, transfers_files: bool) -> Iterator[tuple[str, str]]:
    """Yield fields and absolute paths. The inputs of a job with parents are left out, as those may yet make them."""
    if not (transfers_files or spec.input_files):
        return
    directory = directory_of(spec, facts)
    if transfers_files and spec.working_directory:
        yield "working_directory", directory
    if not spec.resources.after:
        yield from (("input_files", facts.absolute(path, directory)) for path in spec.input_files)
        if transfers_files and spec.stdin_file:
            yield "stdin_file", facts.absolute(spec.stdin_file, directory)
