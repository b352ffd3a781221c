"""`cerulean status`."""

from datetime import UTC, datetime

import click

from cerulean_async.cli import all_clusters, event_loop, job_format, job_selection, options, output, tables
from cerulean_async.jobs import JobInfo
from cerulean_async.schedulers.scheduler import Scheduler


@click.command()
@job_selection.ids_and_keys
@click.option("-a", "--active", is_flag=True, help="List only the jobs that have not ended.")
@job_selection.names_and_foreign
@all_clusters.option
@options.json_option
@options.connection_options
@event_loop.blocking
async def status(
    ids: tuple[str, ...],
    keys: tuple[str, ...],
    active: bool,
    names: tuple[str, ...],
    foreign: bool,
    everywhere: bool,
    as_json: bool,
) -> None:
    """Show all about one job, or a line for each of several.

    With no JOB, list the jobs on record, oldest first.
    """
    if (ids or keys) and (active or names or foreign or everywhere):
        raise click.UsageError("--active, --name, --foreign and --all-clusters are for the list, so name no job.")

    def report(jobs: list[JobInfo], clusters: list[str] | None = None) -> None:
        if as_json:
            output.print_json(tables.labelled([job.to_dict() for job in jobs], "cluster", clusters))
        elif not jobs:
            output.note("No jobs match." if names else "No jobs are active." if active else "No jobs are on record.")
        elif len(ids) + len(keys) == 1:
            click.echo(job_format.details(jobs[0], datetime.now(UTC)))
        else:
            click.echo(job_format.table(jobs, datetime.now(UTC), tables.terminal_width(), clusters))

    async def listed(scheduler: Scheduler) -> list[JobInfo]:
        return job_selection.named(await scheduler.list_jobs(active=active, foreign=foreign), names)

    if everywhere:
        await all_clusters.ask(listed, report)
        return
    async with options.open_scheduler() as scheduler:
        if ids or keys:
            job_ids = await job_selection.resolve(scheduler, ids, keys)
            await job_selection.for_each(job_ids, scheduler.get_info, lambda jobs: report(list(jobs.values())))
        else:
            report(await listed(scheduler))
