"""`logs`, and passing a job's output on byte for byte."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Sequence
from typing import Literal

import click

from cerulean_async.cli import views
from cerulean_async.cli.jobs import chosen, job_choice
from cerulean_async.cli.options import Connection, connection_options
from cerulean_async.cli.output import note
from cerulean_async.cli.running import Failure, execute
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs.info import JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals.quoting import encode

Stream = Literal["stdout", "stderr"]
Routes = dict[Stream, int]
"""Which of the job's streams go to which of our descriptors."""


def routes_apart(stdout_file: object, stderr_file: object) -> Routes:
    """A file that takes both streams is shown once."""
    return {"stdout": 1} if stdout_file and stdout_file == stderr_file else {"stdout": 1, "stderr": 2}


async def relay(scheduler: Scheduler, job_id: str, routes: Routes) -> None:
    """Pass the output on as it is written, until the job ends."""

    async def pass_on(stream: Stream) -> None:
        async for text in scheduler.follow(job_id, stream, errors="surrogateescape"):
            await _write(routes[stream], encode(text))

    tasks = [asyncio.create_task(pass_on(stream)) for stream in routes]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def _write(descriptor: int, data: bytes) -> None:
    """A pager may not read for hours. It must hold up neither the link nor, as `to_thread` would, the exit."""
    written: concurrent.futures.Future[None] = concurrent.futures.Future()
    written.set_running_or_notify_cancel()

    def write() -> None:
        try:
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        except OSError as error:
            written.set_exception(error)
        else:
            written.set_result(None)

    threading.Thread(target=write, daemon=True).start()
    await asyncio.wrap_future(written)


async def _print_so_far(scheduler: Scheduler, job: JobInfo, routes: Routes) -> None:
    for stream, descriptor in routes.items():
        path = RemotePath(scheduler.terminal, getattr(job, f"{stream}_file"))
        if not await path.exists():
            if job.outcome is Outcome.SUCCEEDED or job.exit_code:
                raise Failure(f"job {job.job_id} has ended, and its output file {path} is missing")
        elif job.status is JobStatus.DONE:
            await relay(scheduler, job.job_id, {stream: descriptor})
        else:
            await _write(descriptor, await path.read_bytes())


@click.command()
@job_choice
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--stdout", is_flag=True, help="Only its standard output.")
@click.option("--stderr", is_flag=True, help="Only its standard error, on standard output.")
@connection_options
def logs(ids: Sequence[str], keys: Sequence[str], follow: bool, stdout: bool, stderr: bool) -> None:
    """Print one job's standard output and error, each on its own stream.

    Ctrl-C leaves the job be.
    """
    if len(ids) + len(keys) > 1:
        raise click.UsageError("Name one job at a time.")

    async def work() -> None:
        async with Connection.current().open() as scheduler:
            (job_id,) = await chosen(scheduler, ids, keys)
            job = await scheduler.get_info(job_id)
            if not job.stdout_file:
                raise Failure(f"job {job_id} is not on record, so its output cannot be found; of an array, name a task")
            routes = routes_apart(job.stdout_file, job.stderr_file)
            if stdout != stderr:
                routes = {"stdout" if stdout else "stderr": 1}
            if job.status is JobStatus.WAITING or (job.outcome and not job.started_at):
                note(f"Job {job_id} has not started ({views.summary(job)}).")
            if follow and job.status is not JobStatus.DONE:
                await relay(scheduler, job_id, routes)
            elif job.status is not JobStatus.WAITING:
                await _print_so_far(scheduler, job, routes)

    execute(work())
