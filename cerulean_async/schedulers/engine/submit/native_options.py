"""Completing a job's native options with what only the cluster knows: `$VAR`, `$(...)` and the site's defaults."""

from collections.abc import Sequence

from cerulean_async.concurrency.pacing import cooperatively
from cerulean_async.concurrency.retry import retry
from cerulean_async.errors import InvalidInputError, SetupError
from cerulean_async.jobs.spec import JobSpec
from cerulean_async.schedulers.dialects.base import ProbeResult
from cerulean_async.schedulers.dialects.options.directives import split
from cerulean_async.schedulers.engine.connection import Connection
from cerulean_async.schedulers.engine.submit.output_folders import name_files_in_folders
from cerulean_async.terminals.quoting import quote


async def complete(connection: Connection, probe: ProbeResult, specs: Sequence[JobSpec]) -> list[JobSpec]:
    """The jobs as they are to be submitted. Equal options are expanded once."""
    if probe.obstacle:
        raise SetupError(probe.obstacle)
    dialect = connection.dialect
    completed = []
    expanded: dict[str, tuple[str, ...]] = {}
    async for given in cooperatively(specs):
        spec = given
        if spec.unexpanded or probe.default_options:
            options = spec.resources.extra_scheduler_options or ""
            if options not in expanded:
                expanded[options] = await _expand(connection, options)
            spec = dialect.interpret_words(spec.as_written, (*probe.default_options, *expanded[options]))
            dialect.check(spec)
        completed.append(spec)
    return await name_files_in_folders(connection, completed)


async def _expand(connection: Connection, options: str) -> tuple[str, ...]:
    """The words of the options, as bash on the cluster expands them."""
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
