"""`cerulean submit`."""

from typing import Any

import click

from cerulean_async.cli import event_loop, job_options, options


@click.command(context_settings=job_options.OPTIONS_END_AT_THE_COMMAND)
@job_options.job_options
@options.connection_options
@event_loop.blocking
async def submit(words: tuple[str, ...], key: str | None, **fields: Any) -> None:
    """Submit a job, and print its id.

    The words after -- arrive as they are. For shell code, use bash -c.
    """
    async with options.open_scheduler() as scheduler:
        click.echo(await scheduler.submit(job_options.describe_job(scheduler, words, fields), key=key))
