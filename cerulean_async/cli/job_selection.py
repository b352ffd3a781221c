"""Naming jobs on the command line, by id or by key, and acting on each of them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from cerulean_async.cli import options, output
from cerulean_async.errors import UnknownJobError
from cerulean_async.schedulers.scheduler import Scheduler

T = TypeVar("T")

ids_and_keys = options.together(
    click.argument("ids", nargs=-1, metavar="[JOB]..."),
    click.option("-k", "--key", "keys", multiple=True, metavar="KEY", help="Name a job by its key."),
)


async def resolve(scheduler: Scheduler, ids: tuple[str, ...], keys: tuple[str, ...]) -> list[str]:
    """Return the ids of the jobs that `ids_and_keys` names, each once."""
    if not ids and not keys:
        raise click.UsageError("Name a job, by its id or with --key. `cerulean status` lists them.")
    job_ids = list(ids)
    for key in keys:
        if not (job := await scheduler.find(key)):
            raise UnknownJobError(f"no job has the key {key!r}")
        job_ids.append(job.job_id)
    return list(dict.fromkeys(job_ids))


async def for_each(
    job_ids: list[str], action: Callable[[str], Awaitable[T]], report: Callable[[dict[str, T]], None]
) -> None:
    """Do the action for all the jobs at once, `report` its results by id, and only then raise any error.

    So one bad id fails the command, but does not keep the other jobs from being dealt with.
    """
    answers = dict(zip(job_ids, await asyncio.gather(*map(action, job_ids), return_exceptions=True), strict=True))
    results = {job_id: answer for job_id, answer in answers.items() if not isinstance(answer, BaseException)}
    if results:
        report(results)
    # An outage gives every job the same error, which is shown once.
    errors = {str(answer): answer for answer in answers.values() if isinstance(answer, BaseException)}
    if errors:
        *others, last = errors.values()
        for error in others:
            output.note(error)
        raise last
