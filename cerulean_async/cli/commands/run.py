"""`cerulean run`."""

import asyncio
import contextlib
import sys
from typing import Any

import click

from cerulean_async.cli import errors, event_loop, job_format, job_options, job_output, options, output
from cerulean_async.errors import CeruleanError
from cerulean_async.jobs import JobDescription, JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.scheduler import Scheduler

_REPORT_WAITING_AFTER = 3
_CANCEL_TIMEOUT = 15
_COMMAND_NOT_FOUND = 127


@click.command(context_settings=job_options.OPTIONS_END_AT_THE_COMMAND)
@job_options.job_options
@options.connection_options
def run(words: tuple[str, ...], key: str | None, **fields: Any) -> None:
    """Run a job, stream its output, and exit with its code.

    The words after -- arrive as they are. For shell code, use bash -c. Ctrl-C cancels the job, unless it has a --key:
    then the same command picks it up again.
    """

    async def work() -> JobInfo:
        async with options.open_scheduler() as scheduler:
            description = job_options.describe_job(scheduler, words, fields)
            job_id = await scheduler.submit(description, key=key)
            try:
                return await _follow_to_the_end(scheduler, job_id, description)
            except (asyncio.CancelledError, CeruleanError, OSError):
                if key is None:
                    await cancel_and_report(scheduler, job_id)
                else:
                    output.note_if_possible(f"Job {job_id} goes on. The same command picks it up again.")
                raise

    job = event_loop.execute(work())
    # A command that fails has printed its own reason, unless a signal ended it.
    failed_by_itself = job.outcome is Outcome.FAILED and 0 < (job.exit_code or 0) < 128
    if job.outcome is not Outcome.SUCCEEDED and not failed_by_itself:
        output.note(f"Job {job.job_id} ended as {job_format.summary(job)}")
    if job.exit_code == _COMMAND_NOT_FOUND and " " in words[0]:
        output.note("The command was one word with spaces in it. For shell code, use: -- bash -c '...'")
    sys.exit(errors.WORK_FAILED if job.exit_code is None else job.exit_code)


async def _follow_to_the_end(scheduler: Scheduler, job_id: str, job: JobDescription) -> JobInfo:
    streams = job_output.both_streams(job.stdout_file or job.system_out_file, job.stderr_file or job.system_err_file)
    reporting = asyncio.create_task(_report_if_waiting(scheduler, job_id))
    try:
        await job_output.follow(scheduler, job_id, streams)
    except FileNotFoundError as error:  # The output file is missing, but the ending is still worth knowing.
        output.note(errors.explain(error))
    finally:
        reporting.cancel()
    return await scheduler.wait(job_id)


async def _report_if_waiting(scheduler: Scheduler, job_id: str) -> None:
    """Tell a person at a terminal why nothing is printed, if the job is still in the queue after a few seconds."""
    if sys.stderr.isatty():
        await asyncio.sleep(_REPORT_WAITING_AFTER)
        with contextlib.suppress(CeruleanError):
            job = await scheduler.get_info(job_id)
            if job.status is JobStatus.WAITING:
                output.note(f"Job {job_id} is {job_format.summary(job)}")


async def cancel_and_report(scheduler: Scheduler, job_id: str) -> None:
    """Cancel a job that nobody waits for any more. If that fails or is interrupted, say that it may still run."""
    message = f"Job {job_id} may still run. End it with: cerulean cancel {job_id}"
    try:
        with contextlib.suppress(CeruleanError, TimeoutError):
            async with asyncio.timeout(_CANCEL_TIMEOUT):
                await scheduler.cancel(job_id)
            message = f"Cancelled job {job_id}, unless it had ended."
    finally:
        output.note_if_possible(message)
