"""`cerulean logs`."""

import click

from cerulean_async.cli import errors, event_loop, job_format, job_output, job_selection, options, output
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs import JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.scheduler import Scheduler


@click.command()
@job_selection.ids_and_keys
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--stdout", is_flag=True, help="Only its standard output.")
@click.option("--stderr", is_flag=True, help="Only its standard error, on standard output.")
@options.connection_options
@event_loop.blocking
async def logs(ids: tuple[str, ...], keys: tuple[str, ...], follow: bool, stdout: bool, stderr: bool) -> None:
    """Print one job's standard output and error, each on its own stream.

    Ctrl-C leaves the job be.
    """
    if len(ids) + len(keys) > 1:
        raise click.UsageError("Name one job at a time.")
    async with options.open_scheduler() as scheduler:
        (job_id,) = await job_selection.resolve(scheduler, ids, keys)
        job = await scheduler.get_info(job_id)
        if not job.stdout_file:
            raise errors.CommandError(
                f"job {job_id} is not on record, so its output cannot be found; of an array, name a task"
            )
        streams = job_output.both_streams(job.stdout_file, job.stderr_file)
        if stdout != stderr:  # To ask for both is the same as to ask for neither.
            streams = {"stdout" if stdout else "stderr": 1}
        if job.status is JobStatus.WAITING or (job.outcome and not job.started_at):
            output.note(f"Job {job_id} has not started ({job_format.summary(job)}).")
        if follow and job.status is not JobStatus.DONE:
            await job_output.follow(scheduler, job_id, streams)
        elif job.status is not JobStatus.WAITING:
            await _print_so_far(scheduler, job, streams)


async def _print_so_far(scheduler: Scheduler, job: JobInfo, streams: job_output.Descriptors) -> None:
    for stream, descriptor in streams.items():
        path = RemotePath(scheduler.terminal, getattr(job, f"{stream}_file"))
        if not await path.exists():
            if job.outcome is Outcome.SUCCEEDED or job.exit_code:  # Its command ran, so it did have the file.
                raise errors.CommandError(f"job {job.job_id} has ended, and its output file {path} is missing")
        elif job.status is JobStatus.DONE:  # Following ends at once, and never holds the whole file in memory.
            await job_output.follow(scheduler, job.job_id, {stream: descriptor})
        else:
            await job_output.write(descriptor, await path.read_bytes())
