"""`cerulean signal`."""

import click

from cerulean_async.cli import event_loop, job_selection, options
from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs.signals import signal_name


@click.command()
@job_selection.ids_and_keys
@click.argument("name", metavar="SIGNAL")
@options.json_option
@options.connection_options
@event_loop.blocking
async def signal(ids: tuple[str, ...], keys: tuple[str, ...], name: str, as_json: bool) -> None:
    """Send a signal to the commands of running jobs.

    SIGNAL is a name, such as USR1 or TERM. Numbers differ between systems, and are refused.
    """
    try:
        name = signal_name(name, "")
    except InvalidInputError as error:
        raise click.UsageError(f"The last argument must be a signal's name: {error.problem}.") from None
    async with options.open_scheduler() as scheduler:
        job_ids = await job_selection.resolve(scheduler, ids, keys)
        await job_selection.change_each(
            scheduler, job_ids, lambda job_id: scheduler.signal(job_id, name), f"was sent SIG{name}", as_json
        )
