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


async def complete(cluster: Connection, site: ProbeResult, specs: Sequence[JobSpec]) -> list[JobSpec]:
    """The jobs as they are to be submitted. Equal options are expanded once."""
    if site.obstacle:
        raise SetupError(site.obstacle)
    dialect, completed = cluster.dialect, []
    expanded: dict[str, tuple[str, ...]] = {}
    async for given in cooperatively(specs):
        spec = given
        if spec.unexpanded or site.default_options:
            options = spec.resources.extra_scheduler_options or ""
            if options not in expanded:
                expanded[options] = await _words(cluster, options)
            spec = dialect.interpret_words(spec.as_written, (*site.default_options, *expanded[options]))
            dialect.check(spec)
        completed.append(spec)
    return await name_files_in_folders(cluster, completed)


async def _words(cluster: Connection, options: str) -> tuple[str, ...]:
    assert cluster.dialect.syntax
    parts = split(options, cluster.dialect.syntax)
    if parts.texts is not None:
        return parts.texts
    # The first word marks the start, and gives printf something to print if all the others expand to nothing.
    script = f"set -f; printf '%s\\0' start {' '.join(word.code for word in parts.words)}"
    command = f"eval {quote(script)}"  # So that a syntax error fails this command alone.
    trip = await retry(lambda: cluster.ask_scheduler([command]), cluster.settings.submit_timeout)
    if (reply := trip.replies[0]).exit_code or not reply.stdout.startswith("start\0"):
        raise InvalidInputError("extra_scheduler_options", f"bash cannot expand them ({reply.words})")
    return tuple(reply.stdout.split("\0")[1:-1])
