"""`cerulean status`."""

import shutil
import sys
from datetime import UTC, datetime

import click

from cerulean_async.cli import event_loop, job_format, job_selection, options, output
from cerulean_async.jobs import JobInfo


@click.command()
@job_selection.ids_and_keys
@options.json_option
@options.connection_options
@event_loop.blocking
async def status(ids: tuple[str, ...], keys: tuple[str, ...], as_json: bool) -> None:
    """Show all about one job, or a line for each of several.

    With no JOB, list the jobs on record, oldest first.
    """

    def report(jobs: list[JobInfo]) -> None:
        if as_json:
            output.print_json(jobs)
        elif not jobs:
            output.note("No jobs are on record.")
        elif len(ids) + len(keys) == 1:
            click.echo(job_format.details(jobs[0], datetime.now(UTC)))
        else:
            columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
            click.echo(job_format.table(jobs, datetime.now(UTC), columns))

    async with options.open_scheduler() as scheduler:
        if ids or keys:
            job_ids = await job_selection.resolve(scheduler, ids, keys)
            await job_selection.for_each(job_ids, scheduler.get_info, lambda jobs: report(list(jobs.values())))
        else:
            report(await scheduler.list_jobs())
