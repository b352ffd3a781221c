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
@options.json_option
@options.connection_options
@event_loop.blocking
async def logs(
    ids: tuple[str, ...], keys: tuple[str, ...], follow: bool, stdout: bool, stderr: bool, as_json: bool
) -> None:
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
                f"job {job_id} has no output on record. If it is an array, name one of its tasks, "
                "which `cerulean status` lists."
            )
        streams = job_output.both_streams(job.stdout_file, job.stderr_file)
        if stdout != stderr:  # To ask for both is the same as to ask for neither.
            streams = {"stdout" if stdout else "stderr": 1}
        if job.status is JobStatus.WAITING and any([await _output_file(scheduler, job, name) for name in streams]):
            output.note(f"Job {job_id} has output already, and is {job_format.summary(job)}.")
        elif job.status is JobStatus.WAITING or (job.outcome and not job.started_at):
            output.note(f"Job {job_id} has not started ({job_format.summary(job)}).")
        if as_json:
            job = await scheduler.wait(job_id) if follow else job
            texts = {stream: await _text_so_far(scheduler, job, stream) for stream in streams}
            output.print_json([{"job_id": job_id, **texts}])
        elif follow and job.status is not JobStatus.DONE:
            await job_output.follow(scheduler, job_id, streams)
        else:
            await _print_so_far(scheduler, job, streams)


async def _print_so_far(scheduler: Scheduler, job: JobInfo, streams: job_output.Descriptors) -> None:
    for stream, descriptor in streams.items():
        if not (path := await _output_file(scheduler, job, stream)):
            continue
        if job.status is JobStatus.DONE:  # Following ends at once, and never holds the whole file in memory.
            await job_output.follow(scheduler, job.job_id, {stream: descriptor})
        else:
            await job_output.write(descriptor, await path.read_bytes())


async def _text_so_far(scheduler: Scheduler, job: JobInfo, stream: str) -> str:
    path = await _output_file(scheduler, job, stream)
    return (await path.read_bytes()).decode(errors="replace") if path else ""


async def _output_file(scheduler: Scheduler, job: JobInfo, stream: str) -> RemotePath | None:
    path = RemotePath(scheduler.terminal, getattr(job, f"{stream}_file"))
    if await path.exists():
        if job.status is not JobStatus.WAITING:
            return path
        # A job that waits has output if it was requeued. A file from before its submit is another job's.
        return path if job.submitted_at and (await path.stat()).st_mtime >= job.submitted_at.timestamp() else None
    if job.outcome is Outcome.SUCCEEDED or job.exit_code:  # Its command ran, so it did have the file.
        raise errors.CommandError(f"job {job.job_id} has ended, and its output file {path} is missing")
    return None
