"""`cerulean prune`."""

import click

from cerulean_async.cli import errors, event_loop, job_selection, options, output, progress_bar
from cerulean_async.text import counted


@click.command()
@job_selection.ids_and_keys
@click.option(
    "--older-than", type=options.parse_duration, metavar="DURATION", help="All that ended so long ago, such as 7d."
)
@options.json_option
@options.connection_options
@event_loop.blocking
async def prune(ids: tuple[str, ...], keys: tuple[str, ...], older_than: float | None, as_json: bool) -> None:
    """Remove finished jobs' records, keys and default output.

    Unfinished jobs and their parents are spared, as are output files that you named.
    """
    if bool(ids or keys) == (older_than is not None):
        raise click.UsageError("Either name jobs or pass --older-than, such as 7d, or 0 for all that have ended.")

    def report(was_removed: dict[str, bool]) -> None:
        removed = [job_id for job_id in was_removed if was_removed[job_id]]
        if as_json:
            output.print_json(removed)
        else:
            click.echo(f"Removed {counted(len(removed), 'job')} from the record.")
        if spared := " ".join(job_id for job_id in was_removed if not was_removed[job_id]):
            raise errors.CommandError(f"spared {spared}: unfinished, needed by an unfinished job, or not on record")

    async with options.open_scheduler() as scheduler:
        if older_than is None:
            job_ids = await job_selection.resolve(scheduler, ids, keys)
            await job_selection.for_each(job_ids, scheduler.forget, report)
        else:
            with progress_bar.shown("records") as progress:
                removed = await scheduler.prune(older_than, progress=progress)
            report(dict.fromkeys(removed, True))
