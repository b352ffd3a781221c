"""`cerulean campaign logs`: choose a task, and print its output."""

import asyncio
import contextlib
import sys
from pathlib import Path
from sqlite3 import Row
from typing import Literal, TextIO

from cerulean_async.campaigns.command_interface import CampaignFile, as_text, decode, describe_ending, summary
from cerulean_async.cli import errors, event_loop, output
from cerulean_async.cli.campaign.state import login_options, state_errors_as_wrong_use
from cerulean_async.errors import InvalidInputError, UnknownJobError
from cerulean_async.files.path import RemotePath
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals import encode


def print_logs(
    path: Path,
    number: int | None,
    stage: str | None,
    params: tuple[str, ...],
    which: int | None,
    stream: str | None,
    follow: bool,
) -> None:
    """Print the output of the task that `number`, `stage` and `params` choose. `which` picks one of its attempts."""
    file = CampaignFile(path)
    task = file.to_task(_choose_task(file, number, stage, params))
    which = which or task.attempts
    title = f"{task.stage} #{task.number} {summary(task.params)}"
    if which > task.attempts or not (attempt := file.attempt_row(task.number, which)):
        why = describe_ending(task.outcome, None, task.reason) or task.state.lower()
        raise errors.CommandError(f"{title} has had {task.attempts} attempts, so there is no such output: {why}")
    ending = describe_ending(attempt["outcome"], attempt["exit_code"], attempt["reason"]) or "under way"
    output.note(f"{title}, attempt {which} of {task.attempts} on {attempt['cluster']}: {ending}")
    event_loop.execute(_print_output(file.connect(attempt["cluster"], login_options()), attempt, stream, follow))


@state_errors_as_wrong_use()
def _choose_task(file: CampaignFile, number: int | None, stage: str | None, params: tuple[str, ...]) -> Row:
    """Among the tasks that fit, return the first that failed, or else the first that has had a job."""
    if not all("=" in pair for pair in params):
        raise errors.CommandError("--param takes NAME=VALUE", errors.WRONG_USE)

    def fits(row: Row) -> bool:
        own = {f"{name}={as_text(value)}" for name, value in decode(row["params"]).items()} if params else set()
        return number in (None, row["number"]) and stage in (None, row["stage"]) and own.issuperset(params)

    rows = list(filter(fits, file.task_rows()))
    if not rows:
        wanted = [str(number or ""), f"of {stage}" if stage else "", *(f"with {pair}" for pair in params)]
        raise errors.CommandError(
            f"there is no task {' '.join(filter(None, wanted))}; `campaign export` lists them", errors.WRONG_USE
        )
    return min(rows, key=lambda row: (not row["attempts"], row["state"] != "FAILED"))


async def _print_output(scheduler: Scheduler, attempt: Row, only: str | None, follow: bool) -> None:
    """Print each of the job's streams to our own of the same name. One that is chosen alone goes to standard output."""
    sinks: dict[Literal["stdout", "stderr"], TextIO] = {"stdout": sys.stdout, "stderr": sys.stderr}
    if only:
        sinks = {name: sys.stdout for name in sinks if name == only}
    async with scheduler:
        if follow and attempt["job_id"] and not attempt["outcome"]:
            await asyncio.gather(*(_follow(scheduler, attempt, name, sink) for name, sink in sinks.items()))
            return
        for name, sink in sinks.items():
            path = attempt[f"{name}_file"]
            try:
                sink.buffer.write(await RemotePath(scheduler.terminal, path).read_bytes())
                sink.buffer.flush()
            except FileNotFoundError:
                raise errors.CommandError(
                    f"there is no {path}: the job has not started, or the file was removed"
                ) from None


async def _follow(scheduler: Scheduler, attempt: Row, stream: Literal["stdout", "stderr"], sink: TextIO) -> None:
    shown = 0
    # A run removes the job's record as soon as it has succeeded, and following stops there. The file stays.
    with contextlib.suppress(InvalidInputError, UnknownJobError):
        async for text in scheduler.follow(attempt["job_id"], stream, errors="surrogateescape"):
            shown += sink.buffer.write(encode(text))
            sink.buffer.flush()
    path = RemotePath(scheduler.terminal, attempt[f"{stream}_file"])
    with contextlib.suppress(FileNotFoundError):
        if (await path.stat()).st_size > shown:
            sink.buffer.write((await path.read_bytes())[shown:])
            sink.buffer.flush()
