"""`cerulean cancel`."""

import click

from cerulean_async.cli import event_loop, job_selection, options, output
from cerulean_async.jobs import JobInfo


@click.command()
@job_selection.ids_and_keys
@options.json_option
@options.connection_options
@event_loop.blocking
async def cancel(ids: tuple[str, ...], keys: tuple[str, ...], as_json: bool) -> None:
    """Ask the scheduler to end jobs. It is harmless on finished ones."""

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

        await job_selection.for_each(await job_selection.resolve(scheduler, ids, keys), look_and_cancel, report)
