"""`run` and `submit`."""

import asyncio
import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import click

from cerulean_async.cli import views
from cerulean_async.cli.description import describe_job, job_options
from cerulean_async.cli.options import Connection, connection_options
from cerulean_async.cli.output import note
from cerulean_async.cli.running import WORK_FAILED, execute, explain
from cerulean_async.cli.streaming import relay, routes_apart
from cerulean_async.errors import CeruleanError
from cerulean_async.jobs.description import JobDescription
from cerulean_async.jobs.info import JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.scheduler import Scheduler

_OPTIONS_END_AT_THE_COMMAND = {"allow_interspersed_args": False}
_PATIENCE = 3  # Seconds of silence before a person is told that the job is in the queue.
_CANCEL_DEADLINE = 15
_NOT_FOUND = 127


@click.command(context_settings=_OPTIONS_END_AT_THE_COMMAND)
@job_options
@connection_options
def submit(words: Sequence[str], key: str | None, **fields: Any) -> None:
    """Submit a job, and print its id.

    The words after -- arrive as they are. For shell code, use bash -c.
    """

    async def work() -> None:
        async with Connection.current().open() as scheduler:
            click.echo(await scheduler.submit(describe_job(scheduler, words, fields), key=key))

    execute(work())


@click.command(context_settings=_OPTIONS_END_AT_THE_COMMAND)
@job_options
@connection_options
def run(words: Sequence[str], key: str | None, **fields: Any) -> None:
    """Run a job, stream its output, and exit with its code.

    The words after -- arrive as they are. For shell code, use bash -c. Ctrl-C cancels the job, unless it has a --key:
    then the same command picks it up again.
    """

    async def work() -> JobInfo:
        async with Connection.current().open() as scheduler:
            description = describe_job(scheduler, words, fields)
            job_id = await scheduler.submit(description, key=key)
            try:
                return await _attend(scheduler, job_id, description)
            except (asyncio.CancelledError, CeruleanError, OSError):
                if key is None:
                    await abandon(scheduler, job_id)
                else:
                    _say_if_possible(f"Job {job_id} goes on. The same command picks it up again.")
                raise

    job = execute(work())
    # A command that fails speaks for itself, unless a signal ended it.
    if job.outcome is not Outcome.SUCCEEDED and not (job.outcome is Outcome.FAILED and 0 < (job.exit_code or 0) < 128):
        note(f"Job {job.job_id} ended as {views.summary(job)}")
    if job.exit_code == _NOT_FOUND and " " in words[0]:
        note("The command was one word with spaces in it. For shell code, use: -- bash -c '...'")
    sys.exit(WORK_FAILED if job.exit_code is None else job.exit_code)


async def _attend(scheduler: Scheduler, job_id: str, job: JobDescription) -> JobInfo:
    routes = routes_apart(job.stdout_file or job.system_out_file, job.stderr_file or job.system_err_file)
    herald = asyncio.create_task(_tell_of_a_wait(scheduler, job_id))
    try:
        await relay(scheduler, job_id, routes)
    except FileNotFoundError as error:  # The ending is still worth knowing.
        note(explain(error))
    finally:
        herald.cancel()
    return await scheduler.wait(job_id)


async def _tell_of_a_wait(scheduler: Scheduler, job_id: str) -> None:
    if sys.stderr.isatty():
        await asyncio.sleep(_PATIENCE)
        with contextlib.suppress(CeruleanError):
            if (job := await scheduler.get_info(job_id)).status is JobStatus.WAITING:
                note(f"Job {job_id} is {views.summary(job)}")


async def abandon(scheduler: Scheduler, job_id: str) -> None:
    """Cancel a job that nobody waits for any more, or else say that it may still run."""
    verdict = f"Job {job_id} may still run. End it with: cerulean cancel {job_id}"
    try:
        with contextlib.suppress(CeruleanError, TimeoutError):
            async with asyncio.timeout(_CANCEL_DEADLINE):
                await scheduler.cancel(job_id)
            verdict = f"Cancelled job {job_id}, unless it had ended."
    finally:
        _say_if_possible(verdict)


def _say_if_possible(message: str) -> None:
    with contextlib.suppress(OSError):  # After a hang-up, there is nobody to tell.
        note(message)
