"""`cerulean wait`."""

import asyncio
import contextlib
import sys

import click

from cerulean_async.cli import errors, event_loop, job_format, job_selection, options, output
from cerulean_async.jobs import JobInfo, JobStatus, Outcome
from cerulean_async.text import counted

_MOST_IDS_SHOWN = 10


@click.command()
@job_selection.ids_and_keys
@click.option(
    "--timeout", type=options.parse_duration, metavar="DURATION", help="Give up after so long. The jobs go on."
)
@options.json_option
@options.connection_options
def wait(ids: tuple[str, ...], keys: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs, and print each one's outcome as it ends.

    Exits with 0 only if all succeeded. Ctrl-C leaves the jobs be.
    """
    ended: dict[str, JobInfo] = {}

    async def work() -> list[str]:
        async with options.open_scheduler() as scheduler:

            async def wait_for(job_id: str) -> None:
                # A timeout of 0 means one look at each job, however long that takes.
                job = await (scheduler.get_info(job_id) if timeout == 0 else scheduler.wait(job_id))
                if job.status is JobStatus.DONE:
                    ended[job_id] = job
                    if not as_json:
                        click.echo(f"{job.job_id} {job_format.summary(job)}")

            job_ids = await job_selection.resolve(scheduler, ids, keys)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout or None):
                    await asyncio.gather(*map(wait_for, job_ids))
            return job_ids

    job_ids = event_loop.execute(work())
    if as_json:
        output.print_json([ended[job_id].to_dict() for job_id in job_ids if job_id in ended])
    if left := [job_id for job_id in job_ids if job_id not in ended]:
        shown = " ".join(left if len(left) <= _MOST_IDS_SHOWN else [*left[:_MOST_IDS_SHOWN], "..."])
        raise errors.CommandError(f"the time is up, with {counted(len(left), 'job')} not seen to end: {shown}")
    if any(job.outcome is not Outcome.SUCCEEDED for job in ended.values()):
        sys.exit(errors.WORK_FAILED)
