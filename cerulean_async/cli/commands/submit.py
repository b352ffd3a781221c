"""`cerulean submit`."""

import asyncio
from typing import Any

import click

from cerulean_async.cli import errors, event_loop, job_options, options, output
from cerulean_async.errors import CeruleanError


@click.command(context_settings=job_options.OPTIONS_END_AT_THE_COMMAND)
@job_options.job_options
@options.json_option
@options.connection_options
@event_loop.blocking
async def submit(as_json: bool, **given: Any) -> None:
    """Submit a job, and print its id. A batch script with an array gives an id for each task.

    The words after -- arrive as they are. For shell code, use bash -c.
    """
    request = job_options.JobRequest.from_options(given)
    async with options.open_scheduler() as scheduler:
        job_ids = await request.submit(scheduler)
        if not as_json:
            click.echo("\n".join(job_ids))
            return
        try:
            jobs = await asyncio.gather(*map(scheduler.get_info, job_ids))
        except CeruleanError as error:
            message = f"submitted {' '.join(job_ids)}, but could not look afterwards: {errors.explain(error)}"
            raise errors.CommandError(message) from error
        output.print_json([job.to_dict() for job in jobs])
