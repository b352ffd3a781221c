"""Naming jobs on the command line, by id, key or name, and acting on each of them."""

import asyncio
import fnmatch
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from cerulean_async.cli import errors, options, output
from cerulean_async.errors import UnknownJobError
from cerulean_async.jobs import JobInfo
from cerulean_async.schedulers.scheduler import Scheduler

T = TypeVar("T")

_TASK = re.compile(r"(\d+)(?:_\d+|\[\d+\].*|\.[1-9]\d*)")  # The id of an array's task, but for HTCondor's first.

ids_and_keys = options.together(
    click.argument("ids", nargs=-1, metavar="[JOB]..."),
    click.option("-k", "--key", "keys", multiple=True, metavar="KEY", help="Name a job by its key."),
)


def _check_names(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    if "" in names:
        raise click.BadParameter("it is empty")
    return names


names_and_foreign = options.together(
    click.option(
        "-n",
        "--name",
        "names",
        multiple=True,
        callback=_check_names,
        metavar="NAME",
        help="The jobs with this name, in which * is any text.",
    ),
    click.option("--foreign", is_flag=True, help="Also your jobs that were submitted by other means."),
)


def named(jobs: list[JobInfo], names: tuple[str, ...]) -> list[JobInfo]:
    """Return the jobs that have one of the names, or all if none is given. Only `*` is special in a name."""
    patterns = [name.replace("[", "[[]").replace("?", "[?]") for name in names]
    return [job for job in jobs if not names or any(fnmatch.fnmatchcase(job.name or "", each) for each in patterns)]


async def resolve(scheduler: Scheduler, ids: tuple[str, ...], keys: tuple[str, ...]) -> list[str]:
    """Return the ids of the jobs that `ids_and_keys` names, each once."""
    if not ids and not keys:
        raise click.UsageError("Name a job, by its id or with --key. `cerulean status` lists them.")
    job_ids = list(ids)
    for key in keys:
        if not (job := await scheduler.find(key)):
            raise UnknownJobError(f"no job has the key {key!r}")
        if array := _TASK.fullmatch(job.job_id):
            output.note(
                f"The key {key!r} names only the first task of its array. For all of them, give the id {array[1]}."
            )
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
    failures = {str(answer): answer for answer in answers.values() if isinstance(answer, BaseException)}
    errors.report_and_raise(list(failures.values()))


async def change_each(
    scheduler: Scheduler, job_ids: list[str], change: Callable[[str], Awaitable[None]], done: str, as_json: bool
) -> None:
    """Make a change to each job, and print a line that ends in `done`, or as JSON the job as it is afterwards."""

    async def change_and_look(job_id: str) -> object:
        await change(job_id)
        return (await scheduler.get_info(job_id)).to_dict() if as_json else None

    def report(jobs: dict[str, object]) -> None:
        if as_json:
            output.print_json(list(jobs.values()))
        else:
            click.echo("\n".join(f"{job_id} {done}" for job_id in jobs))

    await for_each(job_ids, change_and_look, report)
