"""`cerulean hold` and `cerulean release`."""

import click

from cerulean_async.cli import event_loop, job_selection, options


@click.command()
@job_selection.ids_and_keys
@options.json_option
@options.connection_options
@event_loop.blocking
async def hold(ids: tuple[str, ...], keys: tuple[str, ...], as_json: bool) -> None:
    """Keep waiting jobs from starting, until they are released."""
    async with options.open_scheduler() as scheduler:
        job_ids = await job_selection.resolve(scheduler, ids, keys)
        await job_selection.change_each(scheduler, job_ids, scheduler.hold, "is on hold", as_json)


@click.command()
@job_selection.ids_and_keys
@options.json_option
@options.connection_options
@event_loop.blocking
async def release(ids: tuple[str, ...], keys: tuple[str, ...], as_json: bool) -> None:
    """Lift your own hold on jobs. They go on waiting for their parents, and for their turn."""
    async with options.open_scheduler() as scheduler:
        job_ids = await job_selection.resolve(scheduler, ids, keys)
        await job_selection.change_each(scheduler, job_ids, scheduler.release, "has no hold of yours now", as_json)
