"""`cerulean forward`."""

import json

import click

from cerulean_async.cli import event_loop, job_format, job_selection, options, output
from cerulean_async.jobs import JobStatus


@click.command()
@job_selection.ids_and_keys
@click.argument("port", type=click.IntRange(1, 65535))
@options.json_option
@options.connection_options
@event_loop.blocking
async def forward(ids: tuple[str, ...], keys: tuple[str, ...], port: int, as_json: bool) -> None:
    """Print an address on 127.0.0.1 that leads to PORT on one job's first node, and keep it open.

    It waits for the job to start, and ends with the job. Ctrl-C closes the port, and leaves the job be.
    """
    if len(ids) + len(keys) != 1:
        raise click.UsageError("Name one job, by its id or with --key, and then the port.")
    async with options.open_scheduler() as scheduler:
        (job_id,) = await job_selection.resolve(scheduler, ids, keys)
        if (job := await scheduler.get_info(job_id)).status is JobStatus.WAITING:
            output.note(f"Job {job_id} is {job_format.summary(job)}. The port opens when it starts.")
        async with scheduler.forward(job_id, port) as local_port:
            # The JSON is one line, as a program must read it while this one goes on.
            found = [{"job_id": job_id, "port": port, "local_port": local_port}]
            click.echo(json.dumps(found) if as_json else f"127.0.0.1:{local_port}")
            output.note(f"http://127.0.0.1:{local_port} leads to port {port} of job {job_id}. Ctrl-C closes it.")
            job = await scheduler.wait(job_id)
    output.note(f"The port is closed, as job {job_id} ended as {job_format.summary(job)}")
