"""`cerulean queues`."""

import attrs
import click

from cerulean_async.cli import all_clusters, event_loop, job_format, options, output, tables
from cerulean_async.jobs import QueueInfo
from cerulean_async.text import printable


@click.command()
@all_clusters.option
@options.json_option
@options.connection_options
@event_loop.blocking
async def queues(everywhere: bool, as_json: bool) -> None:
    """Show each queue or partition, with its limits and its load.

    MEMORY is the most that a job can get on one node. A * marks the default. A dash stands for what the scheduler does
    not say, or for no time limit.
    """

    def report(found: list[QueueInfo], clusters: list[str] | None = None) -> None:
        if as_json:
            output.print_json(tables.labelled([attrs.asdict(queue) for queue in found], "cluster", clusters))
        elif found:
            click.echo(tables.table(tables.labelled([_row(queue) for queue in found], "CLUSTER", clusters)))
        else:
            output.note("There are no queues.")

    if everywhere:
        await all_clusters.ask(lambda scheduler: scheduler.queues(), report)
    else:
        async with options.open_scheduler() as scheduler:
            report(await scheduler.queues())


def _row(queue: QueueInfo) -> dict[str, str]:
    cells = {
        "QUEUE": f"{queue.name}*" if queue.default else queue.name,
        "STATE": {True: "up", False: "down", None: None}[queue.up],
        "TIME LIMIT": None if queue.max_time is None else job_format.duration(queue.max_time),
        "MEMORY": None if queue.max_memory is None else f"{queue.max_memory}M",
        "CPUS": queue.cpus,
        "IDLE": queue.idle_cpus,
        "GPUS": queue.gpus,
        "WAITING": queue.waiting_jobs,
    }
    return {heading: "-" if cell is None else printable(cell) for heading, cell in cells.items()}
