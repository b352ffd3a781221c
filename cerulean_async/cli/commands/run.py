"""`cerulean run`."""

import asyncio
import contextlib
import sys
from collections import Counter
from typing import Any

import click

from cerulean_async.cli import errors, event_loop, job_format, job_options, job_output, options, output
from cerulean_async.errors import CeruleanError
from cerulean_async.jobs import JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.scheduler import Scheduler

_REPORT_WAITING_AFTER = 3
_CANCEL_TIMEOUT = 15
_COMMAND_NOT_FOUND = 127


@click.command(context_settings=job_options.OPTIONS_END_AT_THE_COMMAND)
@job_options.job_options
@options.json_option
@options.connection_options
def run(as_json: bool, **given: Any) -> None:
    """Run a job, stream its output, and exit with its code.

    The words after -- arrive as they are. For shell code, use bash -c. Ctrl-C cancels the job, unless it has a --key:
    then the same command picks it up again. With --json, all of the job's output goes to standard error.
    """
    request = job_options.JobRequest.from_options(given)

    async def work() -> list[JobInfo]:
        async with options.open_scheduler() as scheduler:
            job_ids = await request.submit(scheduler)
            try:
                return await _follow_to_the_end(scheduler, job_ids, request, as_json)
            except (asyncio.CancelledError, CeruleanError, OSError):
                if request.key is None:
                    await cancel_and_report(scheduler, *job_ids)
                else:
                    goes_on = f"Job {job_ids[0]} goes on" if len(job_ids) == 1 else "The array goes on"
                    output.note_if_possible(f"{goes_on}. The same command picks it up again.")
                raise

    jobs = event_loop.execute(work())
    failed = [job for job in jobs if job.outcome is not Outcome.SUCCEEDED]
    for job in failed:
        # A command that fails has printed its own reason, unless a signal ended it. In an array, it must be named.
        is_own_code = job.outcome is Outcome.FAILED and 0 < (job.exit_code or 0) < 128
        if len(jobs) > 1 or not is_own_code or (job.reason or "").startswith("it exited with code 0, but"):
            output.note(f"Job {job.job_id} ended as {job_format.summary(job)}")
    if jobs[0].exit_code == _COMMAND_NOT_FOUND and not request.is_script and " " in request.words[0]:
        output.note("The command was one word with spaces in it. For shell code, use: -- bash -c '...'")
    if as_json:
        output.print_json([job.to_dict() for job in jobs])
    if failed:
        sys.exit(failed[0].exit_code or errors.WORK_FAILED)


async def _follow_to_the_end(
    scheduler: Scheduler, job_ids: list[str], request: job_options.JobRequest, as_json: bool
) -> list[JobInfo]:
    """Pass on the output of one job after the other, so that the tasks of an array do not mix theirs."""
    reporting = asyncio.create_task(_report_if_waiting(scheduler, job_ids[0]))
    shown: Counter[str | None] = Counter()  # The bytes of each file, as several tasks may write to one.
    try:
        for job_id in job_ids:
            files = await _output_files(scheduler, job_id, request)
            streams = job_output.both_streams(*files.values())
            counts: Counter[str] = Counter({stream: shown[files[stream]] if files[stream] else 0 for stream in streams})
            try:
                await job_output.follow(scheduler, job_id, dict.fromkeys(streams, 2) if as_json else streams, counts)
            except FileNotFoundError as error:  # The output file is missing, but the ending is still worth knowing.
                output.note(errors.explain(error))
            shown |= Counter({files[stream]: counts[stream] for stream in streams})
    finally:
        reporting.cancel()
    return await asyncio.gather(*map(scheduler.wait, job_ids))


async def _output_files(scheduler: Scheduler, job_id: str, request: job_options.JobRequest) -> dict[str, str | None]:
    """Return the file of each stream. `None` stands for one that is the stream's own."""
    if not request.is_script:
        fields = request.fields
        return {
            "stdout": fields["stdout_file"] or fields["system_out_file"],
            "stderr": fields["stderr_file"] or fields["system_err_file"],
        }
    async with contextlib.aclosing(scheduler.watch(job_id)) as changes:
        async for job in changes:
            if job.stdout_file:  # A name that holds the node's is known only once the job runs.
                break
    return {"stdout": job.stdout_file, "stderr": job.stderr_file}


async def _report_if_waiting(scheduler: Scheduler, job_id: str) -> None:
    """Tell a person at a terminal why nothing is printed, if the job is still in the queue after a few seconds."""
    if sys.stderr.isatty():
        await asyncio.sleep(_REPORT_WAITING_AFTER)
        with contextlib.suppress(CeruleanError):
            job = await scheduler.get_info(job_id)
            if job.status is JobStatus.WAITING:
                output.note(f"Job {job_id} is {job_format.summary(job)}")


async def cancel_and_report(scheduler: Scheduler, *job_ids: str) -> None:
    """Cancel jobs that nobody waits for any more. If that fails or is interrupted, say that they may still run."""
    ids = " ".join(job_ids)
    jobs, it, they = (f"job {ids}", "it", "it") if len(job_ids) == 1 else (f"{len(job_ids):,} jobs", "them", "they")
    message = f"{jobs[0].upper()}{jobs[1:]} may still run. End {it} with: cerulean cancel {ids}"
    try:
        with contextlib.suppress(CeruleanError, TimeoutError):
            async with asyncio.timeout(_CANCEL_TIMEOUT):
                await asyncio.gather(*map(scheduler.cancel, job_ids))
            message = f"Cancelled {jobs}, unless {they} had ended."
    finally:
        output.note_if_possible(message)
