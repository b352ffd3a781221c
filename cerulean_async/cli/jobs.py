"""`status`, `wait`, `cancel` and `prune`."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import click

from cerulean_async.cli import views
from cerulean_async.cli.options import Connection, connection_options, json_option, together
from cerulean_async.cli.output import note, print_json
from cerulean_async.cli.running import WORK_FAILED, Failure, execute
from cerulean_async.cli.values import read_duration
from cerulean_async.errors import UnknownJobError
from cerulean_async.jobs.info import JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.scheduler import Scheduler

_Result = TypeVar("_Result")
_MOST_NAMED = 10

job_choice = together(
    click.argument("ids", nargs=-1, metavar="[JOB]..."),
    click.option("-k", "--key", "keys", multiple=True, metavar="KEY", help="Name a job by its key."),
)


async def chosen(scheduler: Scheduler, ids: Sequence[str], keys: Sequence[str]) -> list[str]:
    """The ids of the jobs that `job_choice` names, each once."""
    if not ids and not keys:
        raise click.UsageError("Name a job, by its id or with --key. `cerulean status` lists them.")
    found = []
    for key in keys:
        if not (job := await scheduler.find(key)):
            raise UnknownJobError(f"no job has the key {key!r}")
        found.append(job.job_id)
    return list(dict.fromkeys([*ids, *found]))


async def _for_each(
    action: Callable[[str], Awaitable[_Result]], ids: Sequence[str], report: Callable[[dict[str, _Result]], None]
) -> None:
    """One bad id does not keep the others from being dealt with, and still fails the command."""
    results = dict(zip(ids, await asyncio.gather(*map(action, ids), return_exceptions=True), strict=True))
    errors = {str(result): result for result in results.values() if isinstance(result, BaseException)}
    if done := {job_id: result for job_id, result in results.items() if not isinstance(result, BaseException)}:
        report(done)
    if errors:
        *others, last = errors.values()
        for error in others:
            note(error)
        raise last


@click.command()
@job_choice
@json_option
@connection_options
def status(ids: Sequence[str], keys: Sequence[str], as_json: bool) -> None:
    """Show all about one job, or a line for each of several.

    With no JOB, list the jobs on record, oldest first.
    """

    def show(jobs: list[JobInfo]) -> None:
        if as_json:
            print_json(jobs)
        elif not jobs:
            note("No jobs are on record.")
        elif len(ids) + len(keys) == 1:
            views.print_details(jobs[0])
        else:
            views.print_table(jobs)

    async def work() -> None:
        async with Connection.current().open() as scheduler:
            if ids or keys:
                job_ids = await chosen(scheduler, ids, keys)
                await _for_each(scheduler.get_info, job_ids, lambda jobs: show(list(jobs.values())))
            else:
                show(await scheduler.list_jobs())

    execute(work())


@click.command()
@job_choice
@click.option("--timeout", type=read_duration, metavar="DURATION", help="Give up after so long. The jobs go on.")
@json_option
@connection_options
def wait(ids: Sequence[str], keys: Sequence[str], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs, and print each one's outcome as it ends.

    Exits with 0 only if all succeeded. Ctrl-C leaves the jobs be.
    """
    ended: dict[str, JobInfo] = {}

    def take(job_id: str, job: JobInfo) -> None:
        if job.status is JobStatus.DONE:
            ended[job_id] = job
            if not as_json:
                click.echo(f"{job.job_id} {views.summary(job)}")

    async def work() -> list[str]:
        async with Connection.current().open() as scheduler:

            async def watch(job_id: str) -> None:
                take(job_id, await (scheduler.get_info if timeout == 0 else scheduler.wait)(job_id))

            job_ids = await chosen(scheduler, ids, keys)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout or None):  # No time at all still allows one look.
                    await asyncio.gather(*map(watch, job_ids))
            return job_ids

    job_ids = execute(work())
    if as_json:
        print_json([ended[job_id] for job_id in job_ids if job_id in ended])
    if left := [job_id for job_id in job_ids if job_id not in ended]:
        named = " ".join(left[:_MOST_NAMED]) + " ..." * (len(left) > _MOST_NAMED)
        raise Failure(f"the time is up, with {views.counted(len(left), 'job')} not seen to end: {named}")
    if any(job.outcome is not Outcome.SUCCEEDED for job in ended.values()):
        sys.exit(WORK_FAILED)


@click.command()
@job_choice
@json_option
@connection_options
def cancel(ids: Sequence[str], keys: Sequence[str], as_json: bool) -> None:
    """Ask the scheduler to end jobs. It is harmless on finished ones."""

    def report(jobs: dict[str, JobInfo]) -> None:
        if as_json:
            print_json([{"job_id": job.job_id, "had_ended": job.outcome is not None} for job in jobs.values()])
            return
        for job in jobs.values():
            click.echo(f"{job.job_id} had ended: {job.outcome}" if job.outcome else f"{job.job_id} is being cancelled")

    async def work() -> None:
        async with Connection.current().open() as scheduler:

            async def end(job_id: str) -> JobInfo:
                before = await scheduler.get_info(job_id)
                await scheduler.cancel(job_id)
                return before

            await _for_each(end, await chosen(scheduler, ids, keys), report)

    execute(work())


@click.command()
@job_choice
@click.option("--older-than", type=read_duration, metavar="DURATION", help="All that ended so long ago, such as 7d.")
@json_option
@connection_options
def prune(ids: Sequence[str], keys: Sequence[str], older_than: float | None, as_json: bool) -> None:
    """Remove finished jobs' records, keys and default output.

    Unfinished jobs and their parents are spared, as are output files that you named.
    """
    if (older_than is None) == (not ids and not keys):
        raise click.UsageError("Either name jobs or pass --older-than, such as 7d, or 0 for all that have ended.")

    def report(gone: dict[str, bool]) -> None:
        removed = [job_id for job_id in gone if gone[job_id]]
        if as_json:
            print_json(removed)
        else:
            click.echo(f"Removed {views.counted(len(removed), 'job')} from the record.")
        if spared := [job_id for job_id in gone if not gone[job_id]]:
            raise Failure(f"spared {' '.join(spared)}: unfinished, needed by an unfinished job, or not on record")

    async def work() -> None:
        async with Connection.current().open() as scheduler:
            if older_than is None:
                await _for_each(scheduler.forget, await chosen(scheduler, ids, keys), report)
            else:
                report(dict.fromkeys(await scheduler.prune(older_than), True))

    execute(work())
