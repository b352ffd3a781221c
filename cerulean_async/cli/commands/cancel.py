"""`cerulean cancel`."""

import sys
from datetime import UTC, datetime

import click

from cerulean_async.cli import errors, event_loop, job_format, job_selection, options, output, prompt, tables
from cerulean_async.jobs import JobInfo
from cerulean_async.text import counted

_MOST_JOBS_SHOWN = 20


@click.command()
@job_selection.ids_and_keys
@click.option("--all", "all_jobs", is_flag=True, help="Every unfinished job on record.")
@job_selection.names_and_foreign
@click.option("-y", "--yes", is_flag=True, help="With --all or --name, do not ask first.")
@options.json_option
@options.connection_options
@event_loop.blocking
async def cancel(
    ids: tuple[str, ...],
    keys: tuple[str, ...],
    all_jobs: bool,
    names: tuple[str, ...],
    foreign: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Ask the scheduler to end jobs. It is harmless on finished ones.

    On a terminal, --all and --name show the jobs and ask first.
    """
    if [bool(ids or keys), all_jobs, bool(names)].count(True) != 1:
        raise click.UsageError("Name a job, by its id or with --key, or else pass either --name or --all.")
    if foreign and (ids or keys):
        raise click.UsageError("--foreign goes with --name or --all. An id needs no such option.")

    def report(before: dict[str, JobInfo]) -> None:
        if as_json:
            output.print_json([{"job_id": job.job_id, "had_ended": job.outcome is not None} for job in before.values()])
            return
        for job in before.values():
            click.echo(f"{job.job_id} had ended: {job.outcome}" if job.outcome else f"{job.job_id} is being cancelled")

    async with options.open_scheduler() as scheduler:

        async def look_and_cancel(job_id: str) -> JobInfo:
            before = await scheduler.get_info(job_id)
            await scheduler.cancel(job_id)
            return before

        if ids or keys:
            job_ids = await job_selection.resolve(scheduler, ids, keys)
        elif jobs := job_selection.named(await scheduler.list_jobs(active=True, foreign=foreign), names):
            if not yes and sys.stdin and sys.stdin.isatty():
                await _ask_first(jobs, options.ConnectionOptions.current().url or (await scheduler.describe()).host)
            job_ids = [job.job_id for job in jobs]  # Only these were agreed to, whatever has been submitted since.
        else:
            output.note("No unfinished job has that name." if names else "No jobs are active.")
            report({})
            return
        await job_selection.for_each(job_ids, look_and_cancel, report)


async def _ask_first(jobs: list[JobInfo], host: str) -> None:
    shown = job_format.table(jobs[:_MOST_JOBS_SHOWN], datetime.now(UTC), tables.terminal_width())
    if len(jobs) > _MOST_JOBS_SHOWN:
        shown += f"\n... and {len(jobs) - _MOST_JOBS_SHOWN:,} more"
    if not await prompt.confirm(f"{shown}\nCancel {counted(len(jobs), 'job')} on {output.one_line(host)}?"):
        raise errors.CommandError("nothing was cancelled")
